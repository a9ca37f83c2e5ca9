package dispatcher

import (
	"time"

	"github.com/baton/baton/internal/clock"
)

// A Timer runs a function on a worker, once or periodically. It never fires
// early, and its runs never overlap. No timer fires after Shutdown or Close.
type Timer struct {
	loop     *loop
	callback func()

	// loop.mu guards the remaining fields.
	timerIndex timerIndex
	period     time.Duration // zero for a one-shot timer
	expired    bool          // it has expired, and that run has not started
	scheduled  bool          // it is queued or running
}

// AfterFunc runs f once, after delay.
func (d *Dispatcher) AfterFunc(delay time.Duration, f func()) *Timer {
	return d.selectTimerLoop().newTimer(delay, 0, f)
}

// Every runs f at each multiple of period from now. Ticks that pass while f is
// still running are coalesced into one. It panics unless period is positive.
func (d *Dispatcher) Every(period time.Duration, f func()) *Timer {
	checkPeriod(period)
	return d.selectTimerLoop().newTimer(period, period, f)
}

func checkPeriod(period time.Duration) {
	if period <= 0 {
		panic("dispatcher: timer period is " + period.String() + "; it must be positive")
	}
}

func (l *loop) newTimer(delay, period time.Duration, f func()) *Timer {
	t := &Timer{loop: l, callback: f, period: period}
	t.Reset(delay)
	return t
}

// Stop reports whether it prevented a run. It does not wait for one that has begun.
func (t *Timer) Stop() bool {
	t.loop.mu.Lock()
	defer t.loop.mu.Unlock()
	return t.cancel()
}

func (t *Timer) cancel() bool {
	pending := t.timerIndex.isScheduled() || t.expired
	t.loop.cancelTimer(&t.timerIndex)
	t.expired = false
	return pending
}

// Reset is Stop, and then restarts t with a new delay or period.
func (t *Timer) Reset(delay time.Duration) bool {
	deadline := clock.Now().Add(delay)
	t.loop.mu.Lock()
	defer t.loop.mu.Unlock()
	if t.period > 0 {
		checkPeriod(delay)
		t.period = delay
	}
	pending := t.cancel()
	if t.loop.phase == phaseServing {
		t.loop.scheduleTimer(&t.timerIndex, t, deadline)
	}
	return pending
}

func (t *Timer) handleExpiry(l *loop, deadline clock.Instant) {
	if l.phase != phaseServing {
		return
	}
	if t.period > 0 {
		lateness := l.lastPoll.Sub(deadline)
		l.scheduleTimer(&t.timerIndex, t, l.lastPoll.Add(t.period-lateness%t.period))
	}
	t.expired = true
	if !t.scheduled {
		t.scheduled = true
		l.enqueueUserTask(t)
	}
}

func (t *Timer) beforeRun(l *loop) bool {
	t.scheduled = t.expired && l.phase == phaseServing
	t.expired = false
	return t.scheduled
}

func (t *Timer) run(*worker) { t.callback() }

func (t *Timer) afterRun(*worker) {
	t.scheduled = t.expired
	if t.scheduled {
		t.loop.enqueueUserTask(t)
	}
}
