package dispatcher

import "github.com/baton/baton/poller"

// A Socket is a Watch with the operations that a transport needs: lazy registration, system tasks,
// and blocking calls with deadlines. Package net is built on it, and most programs should use that
// instead.
//
// Except to register a descriptor, call its own methods only between Acquire and Release.
//
// A system task must call no user code. It runs even at the worker limit, in a batch with other
// system tasks, ahead of the queued user tasks.
type Socket struct{ Watch }

// A beforeCloser is a Task that uses its descriptor just before close(2).
type beforeCloser interface {
	BeforeClose(fd int)
}

// RegisterLazily is a cheaper Dispatcher.Watch for a new non-blocking socket that has no duplicate.
// It queues t immediately as Readable and does not add fd to the poller, so a connection that is
// served in one run is never added. t calls Arm by its first EAGAIN, and is then run for input
// only. It must bracket each use of fd with Acquire and Release, so that Close need not wait for a
// run to end.
//
// If t has a method BeforeClose(fd int), that is called once, just before close(2), when no
// reference to the socket remains. It may run on any goroutine, also during a run of t, and must
// not block.
func (w *Socket) RegisterLazily(d *Dispatcher, fd int, t Task) error {
	return w.RegisterOnLoop(d, d.nextLoop().index, fd, t)
}

// RegisterOnLoop is RegisterLazily on a given loop. loopIndex must be less than the result of d.StartLoops.
func (w *Socket) RegisterOnLoop(d *Dispatcher, loopIndex, fd int, t Task) error {
	return d.loops[loopIndex].openAndEnqueue(&w.Watch, fd, t, watchState(poller.Readable)|directionBits(poller.Readable, interestShift))
}

// LoopIndex returns the index of the socket's loop. The task may also call it during a run or HandleClose, and after a
// registration has failed with ErrClosed.
func (w *Socket) LoopIndex() int { return w.loop.index }

// PostToLoop runs f once, as a user task of a given loop of the socket's dispatcher, unless that is stopping. loopIndex
// is as for RegisterOnLoop. Options.MaxPosted does not apply.
func (w *Socket) PostToLoop(loopIndex int, f func()) {
	l := w.loop.dispatcher.loops[loopIndex]
	l.mu.Lock()
	if l.phase == phaseServing {
		l.postedCount++
		l.enqueueUserTask(postedFunc(f))
	}
	l.unlockAndWake()
}

// RegisterConnecting is RegisterLazily for a socket whose connect is in progress. t is exempt from
// the worker limit until it calls SetWorkerLimitExempt, and is run for output until it calls
// SetInterest.
func (w *Socket) RegisterConnecting(d *Dispatcher, fd int, t Task) error {
	return d.nextLoop().openAndEnqueue(&w.Watch, fd, t, stateLimitExempt|directionBits(poller.Writable, interestShift))
}

// Arm makes the poller watch direction dir from now on. Arm Writable only after a write has failed
// with EAGAIN, because a unix socket raises an event each time that its peer reads.
func (w *Socket) Arm(dir poller.Ready) error { return w.arm(dir) }

// IsArmed reports whether the poller watches direction dir.
func (w *Socket) IsArmed(dir poller.Ready) bool { return w.isArmed(dir) }

// IsArmedWithoutEvent reports whether the poller watches direction dir, and has reported no
// edge there that Wait has not consumed.
func (w *Socket) IsArmedWithoutEvent(dir poller.Ready) bool {
	return w.isArmed(dir) && !w.state.load().has(directionBits(dir, edgeShift))
}

// ShortReadMeansDrained reports whether a read that did not fill its buffer is equivalent to
// EAGAIN, so that any further input raises an event. Neither an end of input that arrived with the
// bytes nor the bytes after urgent data raise one, so the poller must be able to report both
// conditions, and must have reported neither.
func (w *Socket) ShortReadMeansDrained() bool {
	return w.isArmed(poller.Readable) && !w.state.load().has(stateHungUp|stateUrgent) && !w.loop.omitsHangup
}

// SetInterest chooses the directions whose events run the task. With none, Wait,
// Requeue and SetAlarm still work.
func (w *Socket) SetInterest(dirs poller.Ready) {
	if applyTransition(&w.state, func(s watchState) (watchState, bool) { return s.setInterest(dirs) }) {
		w.enqueueAndWake()
	}
}

// ScheduleSystemRun schedules another run of the task, as a system task. Use it for a system call
// that follows user code. Only the task may call it, during a run; it needs no Acquire.
func (w *Socket) ScheduleSystemRun() { w.state.set(stateRerun | stateSystemRun) }

// SetWorkerLimitExempt sets whether every later run is a system task, including a run that is
// already queued. Use it for a task on which user code may be blocked.
func (w *Socket) SetWorkerLimitExempt(exempt bool) {
	if !exempt {
		w.state.clear(stateLimitExempt)
		return
	}
	w.state.set(stateLimitExempt)
	if w.state.load().has(stateScheduled) {
		w.moveToSystemQueue()
	}
}

// IsWorkerLimitExempt reports the latest setting of SetWorkerLimitExempt.
func (w *Socket) IsWorkerLimitExempt() bool { return w.state.load().has(stateLimitExempt) }

// PostUserTasks runs each function exactly once, as a user task of the socket's loop, even if the
// socket closes. They may be concurrent with the socket's task. Options.MaxPosted does not apply:
// the caller must bound how many are queued. Several functions start ahead of the queued system tasks.
func (w *Socket) PostUserTasks(funcs ...func()) {
	l := w.loop
	l.mu.Lock()
	for _, f := range funcs {
		l.postedCount++
		l.enqueueUserTask(postedFunc(f))
	}
	if len(funcs) > 1 {
		l.scheduler.startUserBatch(len(funcs))
	}
	l.unlockAndWake()
}

// PostSystemTask is PostUserTasks for one system task.
func (w *Socket) PostSystemTask(f func()) { w.postSystemTask(f) }
