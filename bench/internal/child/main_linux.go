package child

import (
	"bytes"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"runtime"
	"runtime/pprof"
	"syscall"
)

const (
	serveSubcommand = "serve"
	controlFD       = 3
	profileEnvVar   = "BATON_BENCH_PROFILE"
)

// The commands on the control socket. The response to each is one line with the fields of MemoryStats.
const (
	commandReadStats     = 'c'
	commandReadLiveStats = 'l' // collect garbage first
	commandSaveProfiles  = 'p' // save the profiles first
)

// A ServeFunc listens on addr and serves until the process is killed.
type ServeFunc func(network, addr string) error

// MemoryStats are the runtime statistics that a Go server reports.
type MemoryStats struct {
	Allocations uint64 // since it started
	Bytes       uint64 // of heap and stacks
	Goroutines  int
}

// Command returns a command that runs this executable as the server called name.
func Command(name string, addr net.Addr) *exec.Cmd {
	return exec.Command("/proc/self/exe", serveSubcommand, name, addr.Network(), addr.String())
}

// Main runs the requested one of servers if this process was started by Command, and then does not return.
func Main(servers map[string]ServeFunc) {
	if len(os.Args) != 5 || os.Args[1] != serveSubcommand {
		return
	}
	serve, ok := servers[os.Args[2]]
	if !ok {
		log.Fatalf("unknown server %q", os.Args[2])
	}
	go serveControlSocket(startProfiles(os.Getenv(profileEnvVar)))
	log.Fatal(serve(os.Args[3], os.Args[4]))
}

// EnableProfiling makes a Command write prefix.cpu.pprof and prefix.heap.pprof before it is killed.
func EnableProfiling(cmd *exec.Cmd, prefix string) {
	cmd.Env = append(cmd.Environ(), profileEnvVar+"="+prefix)
}

func startProfiles(prefix string) (save func() error) {
	if prefix == "" {
		return nil
	}
	var cpu, heap bytes.Buffer
	err := pprof.StartCPUProfile(&cpu)
	return func() error {
		pprof.StopCPUProfile()
		runtime.GC()
		return errors.Join(err, pprof.WriteHeapProfile(&heap),
			os.WriteFile(prefix+".cpu.pprof", cpu.Bytes(), 0o644), os.WriteFile(prefix+".heap.pprof", heap.Bytes(), 0o644))
	}
}

func serveControlSocket(saveProfiles func() error) {
	// A blocking read would occupy a thread, which every SIGSTOP and SIGCONT would wake.
	if err := syscall.SetNonblock(controlFD, true); err != nil {
		log.Fatal(err)
	}
	control := os.NewFile(controlFD, "control")
	var command [1]byte
	for {
		if _, err := control.Read(command[:]); err != nil {
			return
		}
		if command[0] == commandSaveProfiles {
			if err := saveProfiles(); err != nil {
				log.Fatal(err)
			}
		}
		if command[0] == commandReadLiveStats {
			// The second collection empties every sync.Pool.
			runtime.GC()
			runtime.GC()
		}
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		fmt.Fprintln(control, stats.Mallocs, stats.HeapAlloc+stats.StackInuse, runtime.NumGoroutine())
	}
}
