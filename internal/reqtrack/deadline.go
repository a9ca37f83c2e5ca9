package reqtrack

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/internal/clock"
)

// A Deadline decides whether the handler or the RequestTimeout timer responds to a request.
// A nil Deadline never expires. It is safe for concurrent use.
type Deadline struct {
	at         clock.Instant
	state      atomic.Int32
	timer      *time.Timer
	disabled   atomic.Bool
	expireDone chan struct{} // closed when the expire callback has returned

	label           *handlerLabel
	labelPool       *sync.Pool // nil once Stop has returned label to it
	handlerReturned atomic.Bool
}

// The states of a Deadline. Each transition is one compare-and-swap.
//
//	stateNoOutput      -> stateOutputStarted  the handler calls TryBeginWrite or Stop
//	stateOutputStarted -> stateStopped        the handler calls Stop
//	stateNoOutput      -> stateExpired        the timer fires, and sends the timeout response
//	stateOutputStarted -> stateExpired        the timer fires, and aborts the response
const (
	stateNoOutput int32 = iota
	stateOutputStarted
	stateStopped
	stateExpired
)

// HasTimeout reports whether requests have a deadline.
func (t *Tracker) HasTimeout() bool { return t.timeout > 0 }

// NewDeadline returns a Deadline that expires at the timeout after startTime. The caller must call StartTimer.
func (t *Tracker) NewDeadline(startTime clock.Instant) *Deadline {
	return &Deadline{at: startTime.Add(t.timeout), expireDone: make(chan struct{}), label: t.acquireLabel(), labelPool: &t.labelPool}
}

// StartDeadline calls NewDeadline and StartTimer.
func (t *Tracker) StartDeadline(startTime clock.Instant, fields LogFields, expire func(outputStarted bool)) *Deadline {
	d := t.NewDeadline(startTime)
	t.StartTimer(d, fields, expire)
	return d
}

// StartTimer logs the timeout and calls expire on a new goroutine, unless d.Stop is called before d
// expires. outputStarted reports whether part of the response has been sent.
func (t *Tracker) StartTimer(d *Deadline, fields LogFields, expire func(outputStarted bool)) {
	d.timer = time.AfterFunc(d.at.Sub(clock.Now()), func() {
		hadNoOutput := d.state.CompareAndSwap(stateNoOutput, stateExpired)
		if !hadNoOutput && !d.state.CompareAndSwap(stateOutputStarted, stateExpired) {
			return
		}
		defer close(d.expireDone)
		t.timedOut.Add(1)
		t.logTimeout(d, fields)
		expire(!hadNoOutput)
	})
}

// At returns the expiry time, or zero if d is nil or disabled.
func (d *Deadline) At() clock.Instant {
	if d == nil || d.disabled.Load() {
		return 0
	}
	return d.at
}

// Exceeded reports whether the request has timed out. It reads the clock, because a handler
// that its context has woken may run before the timer does.
func (d *Deadline) Exceeded() bool {
	return d != nil && d.state.Load() != stateStopped && clock.Now() >= d.at
}

// TryBeginWrite reports whether the handler may send a part of the response, and if so records that it does.
func (d *Deadline) TryBeginWrite() bool {
	return d == nil || !d.Exceeded() && (d.state.CompareAndSwap(stateNoOutput, stateOutputStarted) || d.state.Load() != stateExpired)
}

// Stop is called on the handler's goroutine after Run, and may be repeated. It stops the timer, and reports
// whether the handler was in time. If not, it waits until expire has returned.
func (d *Deadline) Stop() (inTime bool) {
	if d == nil {
		return true
	}
	inTime = d.stopTimer()
	if d.labelPool != nil {
		d.labelPool.Put(d.label)
		d.labelPool = nil
	}
	return inTime
}

// Disable is Stop for a handler that continues to run without a deadline. Any goroutine may call it.
func (d *Deadline) Disable() (inTime bool) {
	if d == nil {
		return true
	}
	inTime = d.stopTimer()
	if inTime {
		d.disabled.Store(true)
	}
	return inTime
}

func (d *Deadline) stopTimer() (inTime bool) {
	if d.TryBeginWrite() && (d.state.CompareAndSwap(stateOutputStarted, stateStopped) || d.state.Load() == stateStopped) {
		d.timer.Stop()
		return true
	}
	<-d.expireDone
	return false
}
