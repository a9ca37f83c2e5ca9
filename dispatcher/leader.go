package dispatcher

import (
	"errors"
	"time"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/poller"
)

const (
	// maxEvents is the maximum number of events that one poll returns.
	maxEvents = 256
	// maxSliceDuration ends a time slice whose tasks are too slow to reach maxRunsPerSlice
	// soon. Goroutines that the leader has woken would otherwise wait until the runtime
	// preempts the workers.
	maxSliceDuration = time.Millisecond
	// minParkDuration is the duration beyond which a poll is assumed to have parked the
	// leader, and so to have let other goroutines run.
	minParkDuration = 30 * time.Microsecond
)

// A pollBatch holds the results of one poll. The leader owns it.
type pollBatch struct {
	events          [maxEvents]poller.Event
	wakeups         []chan struct{} // of goroutines in Socket.Wait, and of reaped workers
	hangupCallbacks []func()
}

// lead polls once, queues the tasks of the events and expired timers, and gives up
// leadership. The caller must hold l.mu, which is released during the poll.
func (l *loop) lead(blocking bool) {
	if !l.needsPolling() {
		l.closePoller()
		return
	}
	l.armDeferredWatches()
	pollStart := clock.Now()
	eventCount, err := l.poll(blocking)
	if err != nil {
		l.mu.Unlock()
		l.logger.Error("dispatcher: closing, because the poller failed", "error", err)
		l.dispatcher.stopLoops(phaseClosed, (*Watch).close)
		l.mu.Lock()
	}
	l.stats.Polls++
	l.stats.Events += uint64(eventCount)
	for _, e := range l.batch.events[:eventCount] {
		if w := l.lookupWatch(e.Token); w != nil {
			w.deliverEvent(e.Ready)
		}
	}
	now := clock.Now()
	l.updateTimeSlice(pollStart, now)
	l.lastPoll = now
	l.runExpiredTimers(now)
	l.notifyWaiters()
	l.scheduler.hasLeader = false
}

// updateTimeSlice starts a new time slice after a poll that parked, and ends one that has
// exceeded maxSliceDuration. The caller must hold l.mu.
func (l *loop) updateTimeSlice(pollStart, now clock.Instant) {
	switch {
	case now.Sub(pollStart) > minParkDuration:
		l.sliceStart = now
	case now.Sub(l.sliceStart) > maxSliceDuration && l.scheduler.hasRunnableTask():
		l.scheduler.sliceRunCount = maxRunsPerSlice
	}
}

// deferArm postpones the registration of w for input until the next poll, before which no
// event could be seen anyway. Most handlers that watch for a hang-up have closed their
// connection by then. It returns false, and does nothing, if a poll is in progress.
func (l *loop) deferArm(w *Watch) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.scheduler.hasLeader {
		return false
	}
	l.deferredArms = append(l.deferredArms, w.token())
	return true
}

// armDeferredWatches registers the watches given to deferArm. The caller must hold l.mu.
func (l *loop) armDeferredWatches() {
	for _, token := range l.deferredArms {
		// The descriptor stays open while the watch is in l.watches and l.mu is held.
		if w := l.lookupWatch(token); w != nil && w.state.load().has(stateHasWaitState) {
			if err := w.arm(poller.Readable); err != nil {
				l.logger.Error("dispatcher: cannot watch for a hang-up", "error", err)
			}
		}
	}
	l.deferredArms = l.deferredArms[:0]
}

// poll fills l.batch.events. The caller must hold l.mu, which is released meanwhile.
func (l *loop) poll(blocking bool) (eventCount int, err error) {
	if !blocking {
		l.mu.Unlock()
		defer l.mu.Lock()
		return l.poller.Poll(l.batch.events[:])
	}
	// Keep pollDeadline even if its timer was cancelled. Timeouts are scheduled and cancelled
	// constantly, and scheduling one that expires after pollDeadline need not wake the leader.
	if next := l.timers.nextDeadline(); next < l.pollDeadline || l.pollDeadline <= l.lastPoll {
		l.pollDeadline = next
	}
	deadline := l.pollDeadline
	l.leaderBlocked = true
	l.mu.Unlock()
	eventCount, err = l.poller.Wait(l.batch.events[:], deadline.Time())
	l.mu.Lock()
	l.leaderBlocked = false
	return eventCount, err
}

// notifyWaiters delivers the batch's wake-ups and hang-up callbacks. The leader does so
// itself, so that they continue at the worker limit. The caller must hold l.mu, which is
// released meanwhile.
func (l *loop) notifyWaiters() {
	b := &l.batch
	if len(b.wakeups)+len(b.hangupCallbacks) == 0 {
		return
	}
	l.mu.Unlock()
	for _, wakeup := range b.wakeups {
		sendWakeup(wakeup)
	}
	for _, callback := range b.hangupCallbacks {
		callback()
	}
	clear(b.wakeups)
	clear(b.hangupCallbacks)
	b.wakeups, b.hangupCallbacks = b.wakeups[:0], b.hangupCallbacks[:0]
	l.mu.Lock()
}

// sendWakeup sends on wakeup, whose capacity is 1, unless a value is buffered already.
func sendWakeup(wakeup chan struct{}) {
	select {
	case wakeup <- struct{}{}:
	default:
	}
}

// wakeLeader interrupts a blocking poll, so that the timers and the phase are checked
// again. The caller must hold l.mu.
func (l *loop) wakeLeader() {
	if !l.leaderBlocked {
		return
	}
	l.leaderBlocked = false
	if err := l.poller.Wake(); err != nil && !errors.Is(err, poller.ErrClosed) {
		l.logger.Error("dispatcher: cannot wake the leader", "error", err)
	}
}

// closePoller is called by the last leader, under l.mu. It leaves hasLeader set, so that no
// other worker tries to poll.
func (l *loop) closePoller() {
	l.pollerStopped = true
	if err := l.poller.Close(); err != nil {
		l.logger.Error("dispatcher: cannot close the poller", "error", err)
	}
	l.batchPool.closeBatches()
	close(l.pollerClosed)
	for len(l.timers.entries) > 0 {
		l.cancelTimer(l.timers.entries[0].index)
	}
	l.followers.reapWorkers(l, len(l.followers.stack))
	l.notifyWaiters()
}
