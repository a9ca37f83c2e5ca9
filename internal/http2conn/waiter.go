package http2conn

import (
	"cmp"
	"time"

	"github.com/baton/baton/internal/clock"
)

// A waiter blocks the one goroutine that reads a stream, or the one that writes it. Its timer is the
// runtime's, so waking needs no worker. A pooled stream keeps the channel and the timer.
type waiter struct {
	deadline  clock.Instant // from SetReadDeadline or SetWriteDeadline: zero if it is not set, Never if it was cleared
	isWaiting bool
	signal    chan struct{} // capacity 1; empty unless wake has cleared isWaiting
	timer     *time.Timer
}

func (w *waiter) wake() {
	if w.isWaiting {
		w.isWaiting = false
		w.signal <- struct{}{}
	}
}

func (w *waiter) isPastDeadline() bool { return w.deadline != 0 && clock.Now() >= w.deadline }

// wait unlocks c.mu until w is woken, and reports false if it timed out instead. w.deadline replaces stallDeadline if it is set.
func (c *conn) wait(w *waiter, stallDeadline clock.Instant) (isInTime bool) {
	if w.signal == nil {
		w.signal = make(chan struct{}, 1)
	}
	deadline := cmp.Or(w.deadline, stallDeadline)
	w.isWaiting = true
	c.unlock()
	isInTime = w.receiveSignal(deadline)
	c.mu.Lock()
	if !isInTime && !w.isWaiting { // the signal followed the timeout
		<-w.signal
		isInTime = true
	}
	w.isWaiting = false
	return isInTime
}

// receiveSignal is called without the lock.
func (w *waiter) receiveSignal(deadline clock.Instant) (isInTime bool) {
	if deadline == clock.Never {
		<-w.signal
		return true
	}
	if timeout := deadline.Sub(clock.Now()); w.timer == nil {
		w.timer = time.NewTimer(timeout)
	} else {
		w.timer.Reset(timeout)
	}
	select {
	case <-w.signal:
		w.timer.Stop()
		return true
	case <-w.timer.C:
		return false
	}
}
