// Package child runs each server in a child process, and measures its resource usage.
package child

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const startTimeout = 10 * time.Second

// A Process is a running server.
type Process struct {
	Addr net.Addr
	// MainThreadOnly excludes the Go runtime's background threads from CPUTime.
	MainThreadOnly bool

	cmd           *exec.Cmd
	control       *os.File // the control socket, which Main serves in the child
	controlReader *bufio.Reader
	stderr        bytes.Buffer
}

// Start runs cmd on cores, and waits until addr accepts connections.
func Start(cmd *exec.Cmd, addr net.Addr, cores []int) (*Process, error) {
	p := &Process{Addr: addr, cmd: cmd}
	cmd.Stderr, cmd.WaitDelay = &p.stderr, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true} // terminal signals must reach only the harness
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	childEnd := os.NewFile(uintptr(fds[0]), "control")
	defer childEnd.Close()
	cmd.ExtraFiles = []*os.File{childEnd}
	p.control = os.NewFile(uintptr(fds[1]), "control")
	p.controlReader = bufio.NewReader(p.control)
	// A child inherits the CPU affinity of the thread that starts it.
	if err := RunOnCores(cores, cmd.Start); err != nil {
		return nil, errors.Join(err, p.control.Close())
	}
	if err := WaitForListener(addr); err != nil {
		p.Kill()
		return nil, fmt.Errorf("%v did not start: %w\n%s", cmd.Args, err, &p.stderr)
	}
	return p, nil
}

// WaitForListener waits up to startTimeout until addr accepts connections.
func WaitForListener(addr net.Addr) error {
	for start := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		if err := probeListener(addr); err == nil || time.Since(start) > startTimeout {
			return err
		}
	}
}

// probeListener connects to addr. A UDP server must also echo one datagram.
func probeListener(addr net.Addr) error {
	conn, err := net.Dial(addr.Network(), addr.String())
	if err != nil {
		return err
	}
	defer conn.Close()
	if addr.Network() == "udp" {
		_, err = conn.Write([]byte{0})
		if err == nil {
			_ = conn.SetDeadline(time.Now().Add(time.Second)) // cannot fail on an open socket
			_, err = conn.Read([]byte{0})
		}
	}
	return err
}

// ListCores returns the cores in this process's CPU affinity mask.
func ListCores() ([]int, error) {
	var set unix.CPUSet
	if err := unix.SchedGetaffinity(0, &set); err != nil {
		return nil, err
	}
	var cores []int
	for core := 0; len(cores) < set.Count(); core++ {
		if set.IsSet(core) {
			cores = append(cores, core)
		}
	}
	return cores, nil
}

// RunOnCores runs f on one thread that is pinned to cores.
func RunOnCores(cores []int, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var previous, pinned unix.CPUSet
	for _, core := range cores {
		pinned.Set(core)
	}
	if err := errors.Join(unix.SchedGetaffinity(0, &previous), unix.SchedSetaffinity(0, &pinned)); err != nil {
		return err
	}
	return errors.Join(f(), unix.SchedSetaffinity(0, &previous))
}

// Kill terminates the process and waits for it to exit. A profiled process saves its profiles first.
func (p *Process) Kill() {
	if slices.ContainsFunc(p.cmd.Env, func(v string) bool { return strings.HasPrefix(v, profileEnvVar) }) && p.Continue() == nil {
		_, _ = p.sendCommand(commandSaveProfiles) // a process that has exited has logged the cause
	}
	_ = p.cmd.Process.Kill() // it may have exited already
	_ = p.cmd.Wait()
	_ = p.control.Close()
}

// Stop sends SIGSTOP, and returns when all threads of the process have stopped.
func (p *Process) Stop() error {
	if err := p.cmd.Process.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	var info unix.Siginfo
	for {
		err := unix.Waitid(unix.P_PID, p.cmd.Process.Pid, &info, unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil)
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// Continue sends SIGCONT, which resumes a stopped process.
func (p *Process) Continue() error { return p.cmd.Process.Signal(syscall.SIGCONT) }
