package dispatcher

// With several loops, Options.MaxWorkers is a semaphore, and a loop's scheduler.maxWorkers is the number of permits
// that the loop holds. Whenever loop.mu is free:
//
//   - the loop holds a permit for each running user task, and at most one for each that is queued or in a batch;
//   - if a user task is queued, the loop has a spare permit or awaitsPermit is set.
//
// A task releases its permit when it ends, even if another is queued. So at the limit, loops are served round-robin.

// countMissingPermits returns how many more permits s needs before nextAction: one for the task that it starts,
// and one for the task for which it then promotes a worker.
func (s *scheduler) countMissingPermits() int {
	return s.runningUserTasks + min(s.queuedUserTasks, 2) - s.maxWorkers
}

func (s *scheduler) hasUnneededPermit() bool {
	return s.maxWorkers > s.runningUserTasks+s.queuedUserTasks
}

// acquirePermits acquires the missing permits, or else makes l wait for one. It releases any that are no longer needed,
// because a batch may have moved its tasks to the system queue. The caller must hold l.mu.
func (l *loop) acquirePermits() {
	if l.workerPermits != nil {
		l.adjustPermits() // a separate function, so that this one is inlined
	}
}

func (l *loop) adjustPermits() {
	for l.scheduler.hasUnneededPermit() {
		l.releasePermit()
	}
	for !l.awaitsPermit && l.scheduler.countMissingPermits() > 0 {
		l.awaitsPermit = !l.workerPermits.AcquireOrEnqueue(l.index)
		if !l.awaitsPermit {
			l.scheduler.maxWorkers++
		}
	}
}

// releasePermit passes a permit to the loop that has waited longest, if any. The caller must hold l.mu, and
// l.workerPermits must not be nil.
func (l *loop) releasePermit() {
	l.scheduler.maxWorkers--
	index, hasWaiter := l.workerPermits.Release(l.index)
	switch {
	case !hasWaiter:
	case index == l.index:
		l.addAwaitedPermit()
	default:
		go l.dispatcher.loops[index].receivePermit() // a worker must not lock a second loop
	}
}

func (l *loop) receivePermit() {
	l.mu.Lock()
	defer l.unlockAndWake()
	if l.workerPermits != nil {
		l.addAwaitedPermit()
		l.adjustPermits()
	}
}

// addAwaitedPermit ends l's wait. The caller must hold l.mu.
func (l *loop) addAwaitedPermit() {
	l.awaitsPermit = false
	l.scheduler.maxWorkers++
}
