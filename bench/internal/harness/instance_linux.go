package harness

import (
	"cmp"
	"errors"
	"net"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/bench/internal/report"
)

// An Implementation is a program under test: Baton or a baseline. It is one row of a table.
type Implementation struct {
	Label string // the row name; empty for a backend, which is not measured
	// Server is a key of servers.All. If it is empty, Command returns an external program to start.
	Server  string
	Command func(net.Addr) *exec.Cmd
	Env     []string // additional environment variables, each as NAME=VALUE
	// Probe returns an error if this machine cannot run the implementation, which is then skipped. It may be nil.
	Probe func() error
}

func (impl Implementation) isSyscallOnly() bool {
	return strings.HasSuffix(impl.Server, "/syscall-only")
}

// reportsMemory reports whether the process serves the control socket. A floor never yields to the goroutine
// that does.
func (impl Implementation) reportsMemory() bool { return impl.Server != "" && !impl.isSyscallOnly() }

// ListLabels returns the row names of implementations.
func ListLabels(implementations []Implementation) (all []string) {
	for _, impl := range implementations {
		all = append(all, impl.Label)
	}
	return all
}

// An Instance is an implementation whose process is running.
type Instance struct {
	Implementation
	*child.Process
}

// readAllocationCount returns 0 unless inst.reportsMemory.
func (inst Instance) readAllocationCount() (float64, error) {
	if !inst.reportsMemory() {
		return 0, nil
	}
	memory, err := inst.ReadMemory()
	return float64(memory.Allocations), err
}

// WithServers starts the selected implementations on cores, calls measure, and then kills them. An
// implementation whose program is not installed, or whose Probe fails, is skipped with a note.
func (s *Session) WithServers(implementations []Implementation, network string, cores []int, measure func([]Instance) error) error {
	var instances []Instance
	for _, impl := range implementations {
		if !s.IsSelected(impl) {
			continue
		}
		if impl.Probe != nil {
			if err := impl.Probe(); err != nil {
				s.currentTable.AddNote("skipped %s: %v", impl.Label, err)
				continue
			}
		}
		addr, err := s.AllocateAddr(network)
		if err != nil {
			return err
		}
		cmd := child.Command(impl.Server, addr)
		if impl.Server == "" {
			cmd = impl.Command(addr)
		}
		if cmd.Err != nil {
			if err := s.SkipIfMissing(cmp.Or(impl.Label, "this table"), cmd.Err); err != nil {
				return err
			}
			continue
		}
		cmd.Env = append(cmd.Environ(), impl.Env...)
		if impl.isSyscallOnly() {
			cmd.Env = append(cmd.Env, "GODEBUG=asyncpreemptoff=1", "GOGC=off") // so that the runtime sends it no signals
		}
		s.EnableProfiling(impl, cmd)
		p, err := child.Start(cmd, addr, cores)
		if err != nil {
			return err
		}
		defer p.Kill()
		p.MainThreadOnly = impl.isSyscallOnly() && !strings.Contains(impl.Server, "/ring/") // io_uring may use worker threads
		instances = append(instances, Instance{impl, p})
	}
	if len(instances) == 0 {
		return nil
	}
	return measure(instances)
}

// WithBackend starts a backend server, stores its address in the environment variable, and calls measure.
func (s *Session) WithBackend(impl Implementation, network, variable string, cores []int, measure func() error) error {
	return s.WithServers([]Implementation{impl}, network, cores, func(backend []Instance) error {
		if err := os.Setenv(variable, backend[0].Addr.String()); err != nil {
			return err
		}
		return measure()
	})
}

// RestartCount returns how many times each implementation is started. A process's memory layout changes its
// CPU time by a few percent.
func (s *Session) RestartCount() int { return s.SelectByMode(5, 1, 1) }

// RunPerRestart calls WithServers on the server core RestartCount times.
func (s *Session) RunPerRestart(implementations []Implementation, network string, measure func([]Instance) error) (err error) {
	for i := 0; i < s.RestartCount() && err == nil; i++ {
		err = s.WithServers(implementations, network, s.ServerCore, measure)
	}
	return err
}

// IsSelected reports whether impl is a backend, a Baton implementation, or a baseline that matches the
// filter.
func (s *Session) IsSelected(impl Implementation) bool {
	return impl.Label == "" || report.IsBaton(impl.Label) || s.BaselineFilter.MatchString(impl.Label)
}

var unsafeFileNameChars = regexp.MustCompile(`[^a-zA-Z0-9]+`)

// EnableProfiling makes cmd save profiles in ProfileDir, if that is set and impl is one of Baton's.
func (s *Session) EnableProfiling(impl Implementation, cmd *exec.Cmd) {
	if s.ProfileDir != "" && report.IsBaton(impl.Label) {
		child.EnableProfiling(cmd, filepath.Join(s.ProfileDir, unsafeFileNameChars.ReplaceAllString(s.currentTable.Heading()+" "+impl.Label, "-")))
	}
}

// SkipIfMissing adds a note and returns nil if err reports a missing program. It returns any other error,
// and with BATON_REQUIRE_PEERS=1, as in CI, that one too.
func (s *Session) SkipIfMissing(name string, err error) error {
	if !errors.Is(err, exec.ErrNotFound) || os.Getenv("BATON_REQUIRE_PEERS") == "1" {
		return err
	}
	s.currentTable.AddNote("skipped %s: %v", name, err)
	return nil
}

// AllocateAddr returns an unused local address on network, which is "unix", "udp" or "tcp".
func (s *Session) AllocateAddr(network string) (net.Addr, error) {
	if network == "unix" {
		s.socketCount++
		return &net.UnixAddr{Net: "unix", Name: filepath.Join(s.TempDir, strconv.Itoa(s.socketCount))}, nil
	}
	if network == "udp" {
		conn, err := net.ListenPacket(network, "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		return conn.LocalAddr(), conn.Close()
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	return l.Addr(), l.Close()
}

// NewCommand is exec.Command that also searches /usr/sbin, where Debian installs servers.
func NewCommand(name string, args ...string) *exec.Cmd {
	if _, err := exec.LookPath(name); err != nil {
		if found, err := exec.LookPath(path.Join("/usr/sbin", name)); err == nil {
			name = found
		}
	}
	return exec.Command(name, args...)
}
