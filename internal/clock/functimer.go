package clock

import "time"

// A FuncTimer is a LazyTimer with its runtime timer, which calls a function on a new goroutine. The owner's lock guards it.
type FuncTimer struct {
	state    LazyTimer
	timer    *time.Timer // nil until it is first armed
	onExpiry func()
}

// NewFuncTimer returns a timer that is not armed. onExpiry must call Disarm, and check the real deadline.
func NewFuncTimer(onExpiry func()) FuncTimer { return FuncTimer{onExpiry: onExpiry} }

// ArmBy makes the timer fire no later than deadline, which may be Never.
func (t *FuncTimer) ArmBy(now, deadline Instant) {
	switch mustReset := t.state.ArmBy(deadline); {
	case !mustReset:
	case t.timer == nil:
		t.timer = time.AfterFunc(deadline.Sub(now), t.onExpiry)
	default:
		t.timer.Reset(deadline.Sub(now))
	}
}

// Disarm stops the timer, or records that it has fired. A call of onExpiry that has started is not affected.
func (t *FuncTimer) Disarm() {
	t.state.Disarm()
	if t.timer != nil {
		t.timer.Stop()
	}
}
