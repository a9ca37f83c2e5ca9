package child

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// CPUTime returns the total CPU time of the process's threads, including those that have exited and the
// kernel's io_uring workers. It excludes the current time slice of a thread that is running.
func (p *Process) CPUTime() (cpu time.Duration, err error) {
	pid := p.cmd.Process.Pid
	if p.MainThreadOnly {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/schedstat", pid))
		if err == nil {
			_, err = fmt.Sscan(string(text), &cpu)
		}
		return cpu, err
	}
	const schedulerClock = 2 // CPUCLOCK_SCHED; the clock ID is the one that clock_getcpuclockid(3) returns
	var now unix.Timespec
	err = unix.ClockGettime(int32(^pid<<3|schedulerClock), &now)
	return time.Duration(now.Nano()), os.NewSyscallError("clock_gettime", err)
}

// ReadMemory returns the statistics of a process that runs Main.
func (p *Process) ReadMemory() (m MemoryStats, err error) { return p.sendCommand(commandReadStats) }

// ReadLiveMemory is ReadMemory after a garbage collection.
func (p *Process) ReadLiveMemory() (m MemoryStats, err error) {
	return p.sendCommand(commandReadLiveStats)
}

func (p *Process) sendCommand(command byte) (m MemoryStats, err error) {
	_, err = p.control.Write([]byte{command})
	if err == nil {
		_, err = fmt.Fscanln(p.controlReader, &m.Allocations, &m.Bytes, &m.Goroutines)
	}
	return m, err
}

// ReadPeakRSS returns the process's peak resident set size in bytes.
func (p *Process) ReadPeakRSS() (peak int64, err error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	if err == nil {
		_, line, _ := strings.Cut(string(status), "VmHWM:")
		_, err = fmt.Sscan(line, &peak)
	}
	return peak << 10, err
}

// CountDescriptors returns the number of open file descriptors.
func (p *Process) CountDescriptors() (int, error) {
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.cmd.Process.Pid))
	return len(entries), err
}

// SetDescriptorLimit sets the soft RLIMIT_NOFILE of the process to n, and returns the previous value.
func (p *Process) SetDescriptorLimit(n uint64) (previous uint64, err error) {
	var limit unix.Rlimit
	err = unix.Prlimit(p.cmd.Process.Pid, unix.RLIMIT_NOFILE, nil, &limit)
	if err == nil {
		err = unix.Prlimit(p.cmd.Process.Pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: n, Max: limit.Max}, nil)
	}
	return limit.Cur, os.NewSyscallError("prlimit", err)
}
