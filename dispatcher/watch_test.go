package dispatcher_test

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/poller"
)

// A socketTask watches one end of a socket pair.
type socketTask struct {
	dispatcher.Socket
	fd      int
	peer    testbed.Conn
	onInput func(*socketTask)
	runs    int // a plain counter, for the race detector
	closed  chan int
}

func (task *socketTask) HandleEvent(ready poller.Ready) {
	task.runs++
	if ready&poller.Readable != 0 {
		task.onInput(task)
	}
}

func (task *socketTask) HandleClose() { task.closed <- task.runs }

func (task *socketTask) echo() {
	buf := make([]byte, 64)
	for {
		n, _ := unix.Read(task.fd, buf)
		if n <= 0 {
			return
		}
		_, _ = unix.Write(task.fd, buf[:n])
	}
}

func newSocketTask(t *testing.T, onInput func(*socketTask)) *socketTask {
	t.Helper()
	task := &socketTask{onInput: onInput, closed: make(chan int, 2)}
	task.fd, task.peer = testbed.NewOwnedSocketPair(t)
	return task
}

func watchNewSocket(t *testing.T, d *dispatcher.Dispatcher, onInput func(*socketTask)) *socketTask {
	t.Helper()
	task := newSocketTask(t, onInput)
	testbed.RequireNoError(t, d.Watch(&task.Watch, task.fd, task))
	return task
}

func TestSetWorkerLimitExemptAppliesToQueuedRun(t *testing.T) {
	d := testbed.NewDispatcher(t, &dispatcher.Options{MaxWorkers: 1})
	busy := testbed.NewLatch(t)
	testbed.RequireNoError(t, d.Go(busy.Wait))
	// This many make the queue grow while the tasks are in it.
	tasks := make([]*socketTask, 3)
	for i := range tasks {
		tasks[i] = newSocketTask(t, (*socketTask).echo)
		testbed.Send(t, tasks[i].peer, "ping")
		testbed.RequireNoError(t, tasks[i].RegisterLazily(d, tasks[i].fd, tasks[i]))
		for range 200 {
			testbed.RequireNoError(t, d.Go(func() {}))
		}
	}
	for _, task := range []*socketTask{tasks[2], tasks[0]} {
		task.Acquire()
		task.SetWorkerLimitExempt(true)
		task.SetWorkerLimitExempt(true)
		task.Release()
		testbed.Expect(t, task.peer, "ping")
	}
	busy.Open()
	testbed.Expect(t, tasks[1].peer, "ping")
	testbed.WaitUntil(t, "the queue is empty", func() bool { return d.Stats().Queued == 0 })
	for i, task := range tasks {
		testbed.RequireNoError(t, task.Close())
		if runs := testbed.Receive(t, task.closed, "the close"); runs != 1 {
			t.Errorf("task %d ran %d times", i, runs)
		}
	}
}

// watchPipeFromChild calls onClose when a child process closes a pipe, which wakes this process as
// a client would. Shortly before, the child causes an event whose task takes busyTime.
func watchPipeFromChild(t *testing.T, d *dispatcher.Dispatcher, busyTime time.Duration, onClose func()) {
	t.Helper()
	var ends [2]int
	testbed.RequireNoError(t, errors.Join(unix.Pipe(ends[:]), unix.SetNonblock(ends[0], true)))
	events := 0
	task := &socketTask{closed: make(chan int, 1), onInput: func(*socketTask) {
		events++
		if events == 1 {
			time.Sleep(busyTime)
		} else {
			onClose()
		}
	}}
	testbed.RequireNoError(t, d.Watch(&task.Watch, ends[0], task))
	child := exec.Command("sh", "-c", "sleep 0.1; echo; sleep 0.1")
	pipe := os.NewFile(uintptr(ends[1]), "pipe")
	child.Stdout = pipe
	testbed.RequireNoError(t, errors.Join(child.Start(), pipe.Close()))
	t.Cleanup(func() { testbed.RequireNoError(t, child.Wait()) })
}

func TestBlockedTaskDoesNotBlockOtherTasks(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, loops int) {
		d := startDispatcher(t, dispatcher.Options{Loops: loops})
		unblock, entered := testbed.NewLatch(t), testbed.NewLatch(t)
		blocked := watchNewSocket(t, d, func(*socketTask) { entered.Open(); unblock.Wait() })
		other := watchNewSocket(t, d, (*socketTask).echo)
		testbed.Send(t, blocked.peer, "x")
		testbed.Receive(t, entered.C, "the task to block")
		testbed.Send(t, other.peer, "ping")
		testbed.Expect(t, other.peer, "ping")
		fired := make(chan struct{})
		d.AfterFunc(time.Millisecond, func() { close(fired) })
		testbed.Receive(t, fired, "a timer")
	})
}

func TestBlockedTaskDoesNotDelayItsBatch(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, loops int) {
		d := startDispatcher(t, dispatcher.Options{Loops: loops})
		unblock, served := testbed.NewLatch(t), make(chan struct{}, 64)
		var first atomic.Bool
		tasks := make([]*socketTask, 64)
		for i := range tasks {
			tasks[i] = watchNewSocket(t, d, func(task *socketTask) {
				if first.CompareAndSwap(false, true) {
					unblock.Wait()
				}
				_ = task.Close()
				served <- struct{}{}
			})
		}
		// A hang-up callback runs on the leader, and blocks it until every socket is ready.
		unblockLeader, leaderBlocked := testbed.NewLatch(t), testbed.NewLatch(t)
		hangupSource := watchNewSocket(t, d, func(*socketTask) {})
		runAcquired(t, hangupSource, func() {
			testbed.RequireNoError(t, hangupSource.OnHangup(func() { leaderBlocked.Open(); unblockLeader.Wait() }))
		})
		testbed.RequireNoError(t, hangupSource.peer.Close())
		testbed.Receive(t, leaderBlocked.C, "the leader to block")
		for _, task := range tasks {
			testbed.Send(t, task.peer, "x")
		}
		unblockLeader.Open()
		for range 63 {
			testbed.Receive(t, served, "the rest of the batch")
		}
	})
}

func runAcquired(t *testing.T, task *socketTask, f func()) {
	t.Helper()
	if _, ok := task.Acquire(); !ok {
		t.Fatal("the watch is closed")
	}
	defer task.Release()
	f()
}

func TestHandleEventNeverRunsConcurrently(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, loops int) {
		d := startDispatcher(t, dispatcher.Options{Loops: loops})
		for range 100 / loops {
			var isRunning atomic.Bool
			entered := testbed.NewLatch(t)
			task := watchNewSocket(t, d, func(task *socketTask) {
				if isRunning.Swap(true) {
					t.Error("two runs overlap")
				}
				entered.Open()
				task.SetAlarm(0)
				for range 10 {
					runtime.Gosched()
				}
				isRunning.Store(false)
			})
			testbed.Send(t, task.peer, "x")
			testbed.Receive(t, entered.C, "a run")
			var closes atomic.Int32
			var all sync.WaitGroup
			for range 3 {
				all.Go(func() {
					_, _ = task.peer.Write([]byte("x"))
					task.Requeue()
					if task.Close() == nil {
						closes.Add(1)
					}
				})
			}
			all.Wait()
			testbed.Receive(t, task.closed, "HandleClose")
			if closes.Load() != 1 || len(task.closed) != 0 {
				t.Fatalf("%d closes succeeded, and %d more callbacks came", closes.Load(), len(task.closed))
			}
		}
	})
}

func TestDescriptorStaysOpenUntilLastRelease(t *testing.T) {
	d := startDispatcher(t, dispatcher.Options{})
	task := watchNewSocket(t, d, func(*socketTask) {})
	runAcquired(t, task, func() {
		testbed.RequireNoError(t, task.Close())
		_, err := unix.Write(task.fd, []byte("still"))
		testbed.RequireNoError(t, err)
		if _, ok := task.Acquire(); ok {
			t.Error("a call began after Close")
		}
	})
	testbed.Expect(t, task.peer, "still")
	testbed.ExpectEOF(t, task.peer)
}

func TestStaleEventDoesNotReachWatchOfReusedDescriptor(t *testing.T) {
	runForEachLoopCount(t, func(t *testing.T, loops int) {
		d := startDispatcher(t, dispatcher.Options{Loops: loops})
		// A duplicate keeps the first registration alive, so its events continue.
		old := newSocketTask(t, func(task *socketTask) { _ = task.Arm(poller.Readable); _ = task.Close() })
		duplicate, err := unix.Dup(old.fd)
		testbed.RequireNoError(t, err)
		defer unix.Close(duplicate)
		next := newSocketTask(t, (*socketTask).echo)
		testbed.RequireNoError(t, old.RegisterLazily(d, old.fd, old))
		testbed.Receive(t, old.closed, "HandleClose")

		testbed.RequireNoError(t, errors.Join(unix.Dup2(next.fd, old.fd), unix.Close(next.fd)))
		next.fd = old.fd
		testbed.RequireNoError(t, d.Watch(&next.Watch, next.fd, next))
		testbed.RequireNoError(t, old.peer.Close())
		for range 2 {
			testbed.Send(t, next.peer, "ping")
			testbed.Expect(t, next.peer, "ping")
		}
		runAcquired(t, next, func() {
			testbed.RequireNoError(t, next.OnHangup(func() { t.Error("the old peer's hang-up reached the new watch") }))
			testbed.RequireNoError(t, next.OnHangup(nil))
		})
	})
}

func TestWaitReturnsAtWorkerLimit(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, loops int) {
		d := startDispatcher(t, dispatcher.Options{Loops: loops, MaxWorkers: 1})
		task := watchNewSocket(t, d, func(*socketTask) {})
		blockWorkers(t, d, 1)
		wait := func(timeout time.Duration, concurrentAction func()) (err error) {
			result := make(chan error)
			runAcquired(t, task, func() {
				go func() { result <- task.Wait(poller.Readable, timeout) }()
				concurrentAction()
				err = testbed.Receive(t, result, "Wait to return")
			})
			return err
		}
		testbed.RequireNoError(t, wait(0, func() { testbed.Send(t, task.peer, "x") }))
		if err := wait(time.Millisecond, func() {}); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the timeout returned %v", err)
		}
		if err := wait(0, func() { task.SetDeadline(poller.Readable, time.Now().Add(time.Millisecond)) }); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the deadline returned %v", err)
		}
		runAcquired(t, task, func() { task.SetDeadline(poller.Readable, time.Time{}) })
		if err := wait(0, func() { testbed.RequireNoError(t, task.Close()) }); !errors.Is(err, dispatcher.ErrClosed) {
			t.Errorf("Close returned %v", err)
		}
	})
}

// A systemRunTask requests a system run, and then calls afterRequest.
type systemRunTask struct {
	dispatcher.Socket
	requested     bool
	afterRequest  func()
	systemRunDone chan struct{}
}

func (s *systemRunTask) HandleEvent(poller.Ready) {
	if s.requested {
		close(s.systemRunDone)
		return
	}
	s.requested = true
	s.ScheduleSystemRun()
	s.afterRequest()
}

func TestScheduleSystemRunRunsAtWorkerLimit(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, loops int) {
		d := startDispatcher(t, dispatcher.Options{Loops: loops, MaxWorkers: 1})
		unblock := testbed.NewLatch(t)
		s := &systemRunTask{afterRequest: func() { _ = d.Go(unblock.Wait) }, systemRunDone: make(chan struct{})}
		fd, _ := testbed.NewOwnedSocketPair(t)
		testbed.RequireNoError(t, s.RegisterLazily(d, fd, s))
		testbed.Receive(t, s.systemRunDone, "the system run")
	})
}

func TestPanicInHandleEventClosesWatch(t *testing.T) {
	runForEachLoopCount(t, func(t *testing.T, loops int) {
		var log testbed.Log
		d := startDispatcher(t, dispatcher.Options{Loops: loops, Logger: log.Logger()})
		task := watchNewSocket(t, d, func(*socketTask) { panic("boom") })
		testbed.Send(t, task.peer, "x")
		testbed.Receive(t, task.closed, "HandleClose")
		testbed.ExpectClosed(t, task.peer)
		log.WaitForText(t, "boom")
	})
}

func TestWatchRejectsInvalidArguments(t *testing.T) {
	runForEachLoopCount(t, func(t *testing.T, loops int) {
		d := startDispatcher(t, dispatcher.Options{Loops: loops})
		task := watchNewSocket(t, d, func(*socketTask) {})
		unusedFD, _ := testbed.NewSocketPair(t)
		var unusedWatch dispatcher.Watch
		for name, err := range map[string]error{
			"a watch in use":        d.Watch(&task.Watch, unusedFD, task),
			"a descriptor in use":   d.Watch(&unusedWatch, task.fd, task),
			"a negative descriptor": d.Watch(&unusedWatch, -1, task),
			"a closed descriptor":   d.Watch(&unusedWatch, 1<<30, task),
			"Close of a zero Watch": unusedWatch.Close(),
		} {
			if err == nil {
				t.Errorf("%s was accepted", name)
			}
		}
	})
}
