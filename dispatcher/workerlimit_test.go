package dispatcher_test

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
)

func postToLoopOf(t *testing.T, task *socketTask, funcs ...func()) {
	t.Helper()
	runAcquired(t, task, func() { task.PostUserTasks(funcs...) })
}

func TestOneLoopMayUseAllOfMaxWorkers(t *testing.T) {
	const maxWorkers = 100
	d := startDispatcher(t, dispatcher.Options{Loops: 3, MaxWorkers: maxWorkers})
	tasks := watchEachLoop(t, d, 3)
	for index, task := range tasks {
		unblock, ran := testbed.NewLatch(t), testbed.NewLatch(t)
		for range maxWorkers {
			postToLoopOf(t, task, unblock.Wait)
		}
		testbed.WaitUntil(t, "the worker limit is reached", func() bool { return d.Stats().Running == maxWorkers })
		postToLoopOf(t, tasks[(index+1)%3], ran.Open)
		if stats := d.Stats(); stats.Running != maxWorkers || stats.Queued == 0 || stats.MaxWorkers != maxWorkers {
			t.Fatalf("at the worker limit: %+v", stats)
		}
		unblock.Open()
		testbed.Receive(t, ran.C, "the task of the other loop")
	}
}

func TestMaxWorkersHoldsAcrossLoopsAndLosesNoTask(t *testing.T) {
	testbed.RunForEachGOMAXPROCS(t, func(t *testing.T) {
		for _, maxWorkers := range []int32{1, 2, 30} {
			d := startDispatcher(t, dispatcher.Options{Loops: 3, MaxWorkers: int(maxWorkers)})
			var running atomic.Int32
			var remaining sync.WaitGroup
			tasks := watchEachLoop(t, d, 3)
			for index := range 3000 {
				remaining.Add(1)
				postToLoopOf(t, tasks[index%3], func() {
					defer remaining.Done()
					defer running.Add(-1)
					if count := running.Add(1); count > maxWorkers {
						t.Errorf("%d tasks run, and MaxWorkers is %d", count, maxWorkers)
					}
					runtime.Gosched()
					if index%100 == 0 {
						runtime.Goexit()
					}
				})
				if index%7 == 0 {
					remaining.Wait() // idle loops must be woken too
				}
			}
			shutDownAndWait(t, d)
			remaining.Wait()
		}
	})
}

func TestBusyLoopDoesNotStarveOthersAtWorkerLimit(t *testing.T) {
	d := startDispatcher(t, dispatcher.Options{Loops: 3, MaxWorkers: 1})
	var repost func()
	repost = func() { _ = d.Go(repost) } // it fails at the end of the test
	repost()
	repost()
	for range 3 {
		task := watchNewSocket(t, d, (*socketTask).echo)
		testbed.Send(t, task.peer, "ping")
		testbed.Expect(t, task.peer, "ping")
	}
}

func TestShutdownWaitsForTaskThatAwaitsAnotherLoopsWorker(t *testing.T) {
	d := startDispatcher(t, dispatcher.Options{Loops: 2, MaxWorkers: 1})
	_, err := d.StartLoops()
	testbed.RequireNoError(t, err)
	task, unblock, blocked := watchNewSocket(t, d, func(*socketTask) {}), testbed.NewLatch(t), testbed.NewLatch(t)
	runAcquired(t, task, func() { task.PostToLoop(0, func() { blocked.Open(); unblock.Wait() }) })
	testbed.Receive(t, blocked.C, "the blocking task")
	ran := false
	runAcquired(t, task, func() { task.PostToLoop(1, func() { ran = true }) })
	beginShutdown(t, d)
	unblock.Open()
	shutDownAndWait(t, d)
	if !ran {
		t.Error("Shutdown returned before the queued task ran")
	}
}
