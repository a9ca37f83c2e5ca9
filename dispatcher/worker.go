package dispatcher

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/baton/baton/internal/clock"
)

// maxPollAge is the age of the last poll beyond which a promoted worker polls before it
// runs a task.
const maxPollAge = 250 * time.Microsecond

// A worker is one goroutine of a loop.
type worker struct {
	loop *loop

	// The goroutine that creates the worker, or removes it from the followers' stack, sets
	// these before it wakes the worker. At all other times the worker owns them.
	wakeup  chan struct{} // capacity 1; nil until the goroutine starts
	reaped  bool          // the worker must exit
	wokenBy *worker       // the worker that is blocked in wakeViaGlobalQueue

	// The worker owns these.
	current      runnable // nil between tasks
	inSystemTask bool     // current came from loop.systemQueue
	// outcome is the result of the watch that the worker ran. It is not stored in the
	// Watch, which another goroutine may own by the time that afterRun reads it.
	outcome watchOutcome
}

// wake unparks a follower or starts a new worker. It does nothing if w is nil.
func (w *worker) wake() {
	switch {
	case w == nil:
	case w.wakeup == nil:
		w.wakeup = make(chan struct{}, 1)
		go w.run()
	default:
		w.wakeup <- struct{}{}
	}
}

// wakeViaGlobalQueue is promoted.wake for a lightly loaded process with an idle P.
//
// The runtime puts a newly runnable goroutine in the runnext slot of the waker's P, and a
// thread that would steal it from there first sleeps for about 55 µs. That costs one more
// thread wake-up, during which no worker polls. So w blocks, and promoted runs on this P
// just long enough to call completeHandoff.
func (w *worker) wakeViaGlobalQueue(promoted *worker) {
	promoted.wokenBy = w
	promoted.wake()
	<-w.wakeup
}

// completeHandoff unblocks the worker that woke w with wakeViaGlobalQueue, if there is
// one. It then yields to the runtime's global run queue, from which any thread takes w
// without delay. A worker must call it after every wake-up.
func (w *worker) completeHandoff() {
	if waker := w.wokenBy; waker != nil {
		w.wokenBy = nil
		waker.wake()
		runtime.Gosched()
	}
}

// run is the worker's goroutine. It holds loop.mu except while it polls, is parked or
// runs a task.
func (w *worker) run() {
	l := w.loop
	clearProfilerLabels()
	w.completeHandoff()
	l.mu.Lock()
	defer w.exit()
	pollOverdue := w.handleWakeup()
	for {
		l.acquirePermits()
		next, needsWakeup := l.scheduler.nextAction(pollOverdue)
		promoted := l.promoteFollower(needsWakeup)
		pollOverdue = false
		switch next {
		case actionRunUserTask, actionRunSystemTask:
			// This case is not a function of its own, because each stack frame that a system
			// call returns through costs a mispredicted return.
			task := w.dequeueTask(next == actionRunSystemTask)
			isOnlyTask := l.scheduler.runningUserTasks <= 1 && !l.scheduler.hasRunnableTask()
			l.mu.Unlock()
			if promoted != nil && l.hasMultipleProcs && isOnlyTask {
				w.wakeViaGlobalQueue(promoted)
			} else {
				promoted.wake()
			}
			if task != nil {
				task.run(w)
				clearProfilerLabels()
			}
			l.mu.Lock()
			w.finishTask()
		case actionPollBlocking, actionPollNonblocking:
			l.lead(next == actionPollBlocking)
		case actionPark:
			if !w.park(promoted) {
				return
			}
			pollOverdue = w.handleWakeup()
		}
	}
}

// handleWakeup acknowledges w's promotion, and reports whether w should poll before it
// runs a task. The caller must hold loop.mu, which is released during a yield.
func (w *worker) handleWakeup() (pollOverdue bool) {
	l, s := w.loop, &w.loop.scheduler
	mustYield := s.mustYield
	if mustYield {
		// wakeupPending stays set during the yield, so no other worker is started.
		l.mu.Unlock()
		l.dispatcher.resumeReadyLeaders()
		runtime.Gosched()
		l.mu.Lock()
		l.sliceStart = clock.Now()
	}
	s.acknowledgeWakeup()
	return mustYield || !s.hasLeader && s.hasRunnableTask() && clock.Now().Sub(l.lastPoll) > maxPollAge
}

// park wakes promoted, which may be nil, and blocks until w is promoted. It returns false
// if w must exit instead. The caller must hold loop.mu, which is released meanwhile.
func (w *worker) park(promoted *worker) bool {
	l := w.loop
	canPark := !l.pollerStopped
	if canPark {
		l.addFollower(w)
	}
	l.mu.Unlock()
	promoted.wake()
	if canPark {
		<-w.wakeup
		w.completeHandoff()
	}
	l.mu.Lock()
	return canPark && !w.reaped
}

// dequeueTask returns the first task of a queue, or nil if that task was cancelled. The
// caller must hold loop.mu.
func (w *worker) dequeueTask(isSystemTask bool) runnable {
	l := w.loop
	queue, queuedCount := &l.userQueue, &l.scheduler.queuedUserTasks
	w.inSystemTask = isSystemTask
	if isSystemTask {
		queue, queuedCount = &l.systemQueue, &l.scheduler.queuedSystemTasks
	}
	task := l.takeTask(queue, queuedCount)
	if task.beforeRun(l) {
		l.stats.Runs++
		w.current = task
	}
	return w.current
}

// finishTask follows each dequeueTask. The caller must hold loop.mu.
func (w *worker) finishTask() {
	if l := w.loop; !w.inSystemTask {
		l.scheduler.runningUserTasks--
		if l.workerPermits != nil {
			l.releasePermit()
		}
	}
	if task := w.current; task != nil {
		w.current = nil
		task.afterRun(w)
	}
}

// exit is deferred by run. loop.mu is held on entry, unless a task panicked or called
// runtime.Goexit. Losing the worker then is safe, because the scheduler's invariants
// already held when the task started.
func (w *worker) exit() {
	l := w.loop
	if w.current != nil {
		if cause := recover(); cause != nil {
			l.logger.Error("dispatcher: task panicked", "panic", cause, "stack", string(debug.Stack()))
		}
		l.mu.Lock()
		l.stats.Panics++
		w.finishTask()
		l.acquirePermits()
	}
	l.stats.Workers--
	if l.stats.Workers == 0 && l.stats.Watches == 0 && l.pendingOffloads == 0 && l.userQueue.size+l.systemQueue.size == 0 {
		close(l.done)
	}
	l.unlockAndWake()
}

// clearProfilerLabels removes the calling goroutine's pprof labels. A worker keeps those
// that its last task set, and a new goroutine inherits those of its creator. Either
// would attribute one client's work to another in profiles and tracebacks.
func clearProfilerLabels() { pprof.SetGoroutineLabels(context.Background()) }

const (
	// minIdleWorkers followers are never reaped, so that light traffic starts no goroutine
	// and sets no timer.
	minIdleWorkers = 2
	// workerIdleTimeout is how long any other follower must stay parked to be reaped.
	workerIdleTimeout = 2 * time.Second
)

// followers holds the parked workers. The last to park is the first to be promoted, since
// its stack is still cached, and that leaves the longest idle at the bottom. loop.mu guards it.
type followers struct {
	stack      []*worker
	minDepth   int // the minimum of len(stack) since the reap timer was scheduled
	timerIndex timerIndex
}

// promoteFollower returns a follower, or else a new worker, which the caller must wake
// after it releases l.mu. It returns nil unless needsWakeup. The caller must hold l.mu.
func (l *loop) promoteFollower(needsWakeup bool) *worker {
	if !needsWakeup {
		return nil
	}
	l.stats.Handovers++
	f := &l.followers
	top := len(f.stack) - 1
	if top < 0 {
		l.stats.Workers++
		return &worker{loop: l}
	}
	w := f.stack[top]
	f.stack[top] = nil
	f.stack = f.stack[:top]
	f.minDepth = min(f.minDepth, top)
	return w
}

// addFollower pushes w, which is about to park. The caller must hold l.mu.
func (l *loop) addFollower(w *worker) {
	l.followers.stack = append(l.followers.stack, w)
	l.followers.scheduleIdleReap(l)
}

func (f *followers) scheduleIdleReap(l *loop) {
	if len(f.stack) > minIdleWorkers && !f.timerIndex.isScheduled() {
		f.minDepth = len(f.stack)
		l.scheduleTimer(&f.timerIndex, f, clock.Now().Add(workerIdleTimeout))
	}
}

func (f *followers) handleExpiry(l *loop, _ clock.Instant) {
	f.reapWorkers(l, f.minDepth-minIdleWorkers)
	f.scheduleIdleReap(l)
}

// reapWorkers makes the count longest-idle followers exit. Only the leader calls it.
func (f *followers) reapWorkers(l *loop, count int) {
	if count <= 0 {
		return
	}
	for _, w := range f.stack[:count] {
		w.reaped = true
		l.batch.wakeups = append(l.batch.wakeups, w.wakeup)
	}
	f.stack = slices.Clone(f.stack[count:])
}
