package dispatcher_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
)

func startDispatcher(t *testing.T, opts dispatcher.Options) *dispatcher.Dispatcher {
	t.Helper()
	testbed.CheckLeaks(t)
	return testbed.NewDispatcher(t, &opts)
}

// postAndWait posts a function and waits for it.
func postAndWait(t *testing.T, d *dispatcher.Dispatcher) {
	t.Helper()
	ran := make(chan struct{})
	testbed.RequireNoError(t, d.Go(func() { close(ran) }))
	testbed.Receive(t, ran, "a posted function")
}

// blockWorkers blocks n workers until the returned latch opens.
func blockWorkers(t *testing.T, d *dispatcher.Dispatcher, n int) *testbed.Latch {
	t.Helper()
	unblock := testbed.NewLatch(t)
	blocked := make(chan struct{}, n)
	for range n {
		testbed.RequireNoError(t, d.Go(func() { blocked <- struct{}{}; unblock.Wait() }))
	}
	for range n {
		testbed.Receive(t, blocked, "a worker to block")
	}
	return unblock
}

func TestPostingToIdleDispatcherLosesNoWakeup(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, loops int) {
		d := startDispatcher(t, dispatcher.Options{Loops: loops})
		tasks, ran := watchEachLoop(t, d, loops), make(chan struct{})
		for i := range 5000 {
			postAndWait(t, d)
			task := tasks[i%loops]
			runAcquired(t, task, func() { task.PostUserTasks(func() { ran <- struct{}{} }) })
			testbed.Receive(t, ran, "a function of PostUserTasks")
		}
	})
}

func TestGoStartsFunctionsInOrder(t *testing.T) {
	d := startDispatcher(t, dispatcher.Options{MaxWorkers: 1})
	unblock := blockWorkers(t, d, 1)
	var order []int
	for i := range 1000 {
		testbed.RequireNoError(t, d.Go(func() { order = append(order, i) }))
	}
	unblock.Open()
	postAndWait(t, d)
	if len(order) != 1000 || !slices.IsSorted(order) {
		t.Fatalf("%d functions ran, in the order %v", len(order), order)
	}
}

func TestGoReturnsErrFullAtMaxPosted(t *testing.T) {
	d := startDispatcher(t, dispatcher.Options{MaxWorkers: 1, MaxPosted: 3})
	unblock := blockWorkers(t, d, 1)
	for range 3 {
		testbed.RequireNoError(t, d.Go(func() {}))
	}
	if err := d.Go(func() {}); !errors.Is(err, dispatcher.ErrFull) {
		t.Fatalf("the fourth returned %v", err)
	}
	if stats := d.Stats(); stats.Running != 1 || stats.Queued != 3 {
		t.Fatalf("at the worker limit: %+v", stats)
	}
	unblock.Open()
	testbed.WaitUntil(t, "the queue empties", func() bool { return d.Stats().Queued == 0 })
	postAndWait(t, d)
}

func TestIdleWorkersAreReapedAndPollingStops(t *testing.T) {
	d := startDispatcher(t, dispatcher.Options{})
	unblock := blockWorkers(t, d, 2000)
	postAndWait(t, d)
	unblock.Open()
	testbed.WaitUntil(t, "idle workers are reaped", func() bool { return d.Stats().Workers <= 3 })
	polls := d.Stats().Polls
	time.Sleep(300 * time.Millisecond) // the idle period under test
	if now := d.Stats().Polls; now != polls {
		t.Fatalf("the leader woke %d times with nothing to do", now-polls)
	}
}

func TestNonblockingTasksStartFewWorkers(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	d := startDispatcher(t, dispatcher.Options{})
	var all sync.WaitGroup
	all.Add(20_000)
	for range 20_000 {
		testbed.RequireNoError(t, d.Go(all.Done))
	}
	all.Wait()
	if workers := d.Stats().Workers; workers > 100 {
		t.Fatalf("%d workers were started", workers)
	}
}

func TestGoContainsPanicAndGoexit(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, loops int) {
		var log testbed.Log
		d := startDispatcher(t, dispatcher.Options{Loops: loops, MaxWorkers: 2, Logger: log.Logger()})
		for range 10 {
			testbed.RequireNoError(t, d.Go(func() { panic("boom") }))
			testbed.RequireNoError(t, d.Go(runtime.Goexit))
		}
		postAndWait(t, d)
		testbed.WaitUntil(t, "all are counted", func() bool { return d.Stats().Panics == 20 })
		log.WaitForText(t, "panic=boom")
		log.WaitForText(t, "TestGoContainsPanicAndGoexit")
	})
}

// The runtime's sysmon thread sleeps while the process is idle. If the poller let it sleep, the
// loop below would never be preempted.
func TestCPUBoundTaskIsPreemptedOnOneP(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for name, traffic := range map[string]time.Duration{"after an idle period": 0, "while the sysmon ticker is armed": 5 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			d := startDispatcher(t, dispatcher.Options{})
			var postedFuncRan atomic.Bool
			result := make(chan bool, 1)
			watchPipeFromChild(t, d, traffic, func() {
				_ = d.Go(func() { postedFuncRan.Store(true) })
				for start := time.Now(); !postedFuncRan.Load() && time.Since(start) < testbed.DefaultTimeout/4; {
					continue
				}
				result <- postedFuncRan.Load()
			})
			// No timer may be pending here, since it would wake sysmon.
			if !<-result {
				t.Fatal("nothing else ran while the task computed")
			}
		})
	}
}

func TestShutdownFinishesAcceptedTasks(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, loops int) {
		d := startDispatcher(t, dispatcher.Options{Loops: loops, MaxWorkers: 1})
		idle := watchNewSocket(t, d, func(*socketTask) {})
		unblock := blockWorkers(t, d, 1)
		ran := false
		testbed.RequireNoError(t, d.Go(func() { ran = true }))
		d.AfterFunc(time.Hour, func() { t.Error("a timer fired") })

		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		if err := d.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("Shutdown with a blocked task returned %v", err)
		}
		if err := d.Go(func() {}); !errors.Is(err, dispatcher.ErrClosed) {
			t.Fatalf("Go during Shutdown returned %v", err)
		}
		unblock.Open()
		ctx, cancel = context.WithTimeout(t.Context(), testbed.DefaultTimeout)
		defer cancel()
		testbed.RequireNoError(t, d.Shutdown(ctx))
		if stats := d.Stats(); !ran || len(idle.closed) != 1 || stats.Workers+stats.Watches != 0 {
			t.Fatalf("ran %t, %d close callbacks, %+v", ran, len(idle.closed), stats)
		}
	})
}

func TestCloseDoesNotWaitForBlockedTask(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, loops int) {
		d := startDispatcher(t, dispatcher.Options{Loops: loops, MaxWorkers: 1})
		idle := watchNewSocket(t, d, func(*socketTask) {})
		blockWorkers(t, d, 1)
		queued := testbed.NewLatch(t)
		testbed.RequireNoError(t, d.Go(queued.Open))
		testbed.RequireNoError(t, d.Close())
		testbed.Receive(t, queued.C, "the function that was accepted")
		testbed.ExpectEOF(t, idle.peer)
		testbed.Receive(t, idle.closed, "HandleClose")
	})
}

func TestCloseFromTaskReturns(t *testing.T) {
	d := startDispatcher(t, dispatcher.Options{MaxWorkers: 1})
	closed := make(chan error)
	testbed.RequireNoError(t, d.Go(func() { closed <- d.Close() }))
	testbed.RequireNoError(t, testbed.Receive(t, closed, "Close"))
}
