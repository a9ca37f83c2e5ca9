package dispatcher_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
)

func runForEachLoopCount(t *testing.T, test func(t *testing.T, loops int)) {
	t.Helper()
	for _, loops := range []int{1, 3} {
		t.Run(fmt.Sprintf("%dL", loops), func(t *testing.T) { test(t, loops) })
	}
}

// runForEachConfig is runForEachLoopCount within RunForEachGOMAXPROCS.
func runForEachConfig(t *testing.T, test func(t *testing.T, loops int)) {
	t.Helper()
	testbed.RunForEachGOMAXPROCS(t, func(t *testing.T) { runForEachLoopCount(t, test) })
}

// watchEachLoop returns an idle task of each loop, since descriptors are assigned round-robin.
func watchEachLoop(t *testing.T, d *dispatcher.Dispatcher, loops int) (tasks []*socketTask) {
	t.Helper()
	for range loops {
		tasks = append(tasks, watchNewSocket(t, d, func(*socketTask) {}))
	}
	return tasks
}

func shutDownAndWait(t *testing.T, d *dispatcher.Dispatcher) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testbed.DefaultTimeout)
	defer cancel()
	testbed.RequireNoError(t, d.Shutdown(ctx))
}

// beginShutdown starts a shutdown, which unfinished work must block.
func beginShutdown(t *testing.T, d *dispatcher.Dispatcher) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := d.Shutdown(ctx); !errors.Is(err, context.Canceled) {
		t.Fatalf("Shutdown returned %v with work left", err)
	}
}

func TestLoopsShareDescriptorsAndMaxWorkersAndSumStats(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(3))
	for _, loops := range []int{3, -1} {
		d := startDispatcher(t, dispatcher.Options{Loops: loops, MaxWorkers: 6})
		unblock := testbed.NewLatch(t)
		var tasks []*socketTask
		for range 9 {
			task := watchNewSocket(t, d, func(task *socketTask) { unblock.Wait(); task.echo() })
			runAcquired(t, task, func() { task.SetAlarm(10 * testbed.DefaultTimeout) })
			testbed.Send(t, task.peer, "x")
			tasks = append(tasks, task)
		}
		testbed.WaitUntil(t, "the worker limit is reached", func() bool {
			s := d.Stats()
			return s.Loops == 3 && s.Running == 6 && s.Queued == 3 && s.Watches == 9 && s.Timers == 9
		})
		unblock.Open()
		for _, task := range tasks {
			testbed.Expect(t, task.peer, "x")
		}
		if s := d.Stats(); s.Runs < 9 || s.Events < 9 {
			t.Errorf("after nine events: %+v", s)
		}
	}
}

func TestShutdownWaitsForEveryLoop(t *testing.T) {
	for busy := range 3 {
		d := startDispatcher(t, dispatcher.Options{Loops: 3})
		tasks, unblock := watchEachLoop(t, d, 3), testbed.NewLatch(t)
		runAcquired(t, tasks[busy], func() { tasks[busy].PostUserTasks(unblock.Wait) })
		beginShutdown(t, d)
		for _, task := range tasks {
			testbed.Receive(t, task.closed, "HandleClose")
		}
		testbed.WaitUntil(t, "only the busy worker is left", func() bool { return d.Stats().Workers == 1 })
		beginShutdown(t, d)
		unblock.Open()
		shutDownAndWait(t, d)
	}
}

func TestCloseStopsEveryLoop(t *testing.T) {
	d := startDispatcher(t, dispatcher.Options{Loops: 3})
	tasks := watchEachLoop(t, d, 3)
	testbed.RequireNoError(t, d.Close())
	fd, _ := testbed.NewSocketPair(t)
	for _, task := range tasks {
		testbed.ExpectEOF(t, task.peer)
		testbed.Receive(t, task.closed, "HandleClose")
		if err := d.Watch(&task.Watch, fd, task); !errors.Is(err, dispatcher.ErrClosed) {
			t.Errorf("Watch after Close returned %v", err)
		}
	}
}

// The delay is counted in tasks of the busy loop, so a slow machine only shortens it.
func TestBusyLoopDoesNotDelayEventsOfIdleLoop(t *testing.T) {
	const taskDuration, maxTaskCount = 6 * time.Microsecond, 4 * 192 // a time slice is 192 tasks
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	d := startDispatcher(t, dispatcher.Options{Loops: 2})
	watchNewSocket(t, d, func(*socketTask) {}) // the next descriptor goes to the second loop
	var taskCount atomic.Int64
	handledAt := make(chan int64, 1)
	task := watchNewSocket(t, d, func(task *socketTask) {
		if n, _ := unix.Read(task.fd, make([]byte, 8)); n > 0 {
			handledAt <- taskCount.Load()
		}
	})
	var repost func()
	repost = func() {
		for start := time.Now(); time.Since(start) < taskDuration; {
			continue
		}
		taskCount.Add(1)
		_ = d.Go(repost) // it fails at the end of the test
	}
	repost()
	for range 20 {
		runtime.Gosched() // the leader parks
		testbed.Send(t, task.peer, "x")
		sentAt := taskCount.Load()
		if count := testbed.Receive(t, handledAt, "the event") - sentAt; count > maxTaskCount {
			t.Fatalf("the busy loop ran %d tasks before the event was handled", count)
		}
	}
}
