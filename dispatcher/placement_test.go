package dispatcher_test

import (
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
)

func TestDefaultLoopsFollowsGOMAXPROCSAndMaxWorkers(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for _, c := range []struct{ procs, maxWorkers, expected int }{
		{1, 0, 1}, {7, 0, 1}, {8, 0, 2}, {16, 0, 4}, {16, -1, 4}, {16, 8, 2}, {16, 1, 1},
	} {
		runtime.GOMAXPROCS(c.procs)
		if loops := startDispatcher(t, dispatcher.Options{MaxWorkers: c.maxWorkers}).Stats().Loops; loops != c.expected {
			t.Errorf("GOMAXPROCS %d, MaxWorkers %d: Loops is %d, expected %d", c.procs, c.maxWorkers, loops, c.expected)
		}
	}
}

func TestLoopStartsWithItsFirstDescriptor(t *testing.T) {
	d := startDispatcher(t, dispatcher.Options{Loops: 64})
	for range 64 {
		d.AfterFunc(time.Hour, func() {})
	}
	if workers := d.Stats().Workers; workers != 1 {
		t.Fatalf("%d workers were started without a descriptor, expected 1", workers)
	}
	for expected, task := range watchEachLoop(t, d, 3) {
		if index := task.LoopIndex(); index != expected {
			t.Errorf("LoopIndex is %d, expected %d", index, expected)
		}
	}
	shutDownAndWait(t, d)
	if _, err := d.StartLoops(); err == nil {
		t.Error("StartLoops succeeded after Shutdown")
	}
}

func TestTimersOfOneWorkerFireInOrderOnSeveralLoops(t *testing.T) {
	d := startDispatcher(t, dispatcher.Options{Loops: 3, MaxWorkers: 1})
	_, err := d.StartLoops()
	testbed.RequireNoError(t, err)
	unblock := blockWorkers(t, d, 1)
	var order []int
	for index := range 100 {
		d.AfterFunc(time.Duration(index)*time.Microsecond, func() { order = append(order, index) })
	}
	testbed.WaitUntil(t, "the timers are queued", func() bool { return d.Stats().Queued == 100 })
	unblock.Open()
	postAndWait(t, d)
	if len(order) != 100 || !slices.IsSorted(order) {
		t.Errorf("the timers fired in the order %v", order)
	}
}
