package testbed

import (
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// CheckLeaks fails the test if it ends with a goroutine or a descriptor that it
// did not start with. Call it first, and not from a parallel test.
func CheckLeaks(t testing.TB) {
	t.Helper()
	startRuntimePoller()
	goroutinesBefore, descriptorsBefore := getGoroutineStacks(), ListDescriptors()
	t.Cleanup(func() {
		// A finalizer would close a leaked file, and hide the leak.
		defer debug.SetGCPercent(debug.SetGCPercent(-1))
		var stacks []string
		var descriptors []int
		hasNoLeaks := func() bool {
			stacks = stacks[:0]
			for id, stack := range getGoroutineStacks() {
				if goroutinesBefore[id] == "" {
					stacks = append(stacks, stack)
				}
			}
			descriptors = slices.DeleteFunc(ListDescriptors(), func(fd int) bool { return slices.Contains(descriptorsBefore, fd) })
			return len(stacks)+len(descriptors) == 0
		}
		if !t.Failed() && !pollUntil(hasNoLeaks) {
			t.Errorf("leaked descriptors %v and %d goroutines:\n%s", descriptors, len(stacks),
				strings.Join(stacks[:min(len(stacks), 5)], "\n\n"))
		}
	})
}

// startRuntimePoller has the runtime open the descriptors that it keeps until exit.
func startRuntimePoller() { time.AfterFunc(time.Hour, func() {}).Stop() }

// getGoroutineStacks returns the stack of each goroutine by its number.
func getGoroutineStacks() map[string]string {
	dump := make([]byte, 1<<18)
	for {
		n := runtime.Stack(dump, true)
		if n < len(dump) {
			dump = dump[:n]
			break
		}
		dump = make([]byte, 4*n)
	}
	stacks := make(map[string]string)
	for stack := range strings.SplitSeq(string(dump), "\n\n") {
		if !strings.Contains(stack, "os/signal.") { // it lives as long as the process
			stacks[strings.Fields(stack)[1]] = stack
		}
	}
	return stacks
}

// ListDescriptors returns the open descriptors among the first few thousand.
func ListDescriptors() []int {
	var open []int
	for fd := range 4096 {
		if _, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil {
			open = append(open, fd)
		}
	}
	return open
}

// MeasureHeap returns the bytes of live objects and stacks.
func MeasureHeap() int64 {
	// The second collection empties the pools.
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc + stats.StackInuse)
}

// SkipUnderRace skips a test that counts allocations, since the race detector
// makes sync.Pool drop what it is given.
func SkipUnderRace(t testing.TB) {
	t.Helper()
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("allocations are counted without -race")
	}
}
