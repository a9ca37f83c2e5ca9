package mesh

import (
	"context"
	"sync"
	"time"

	"github.com/baton/baton/dispatcher"
)

// A Timer runs a callback through a component's mailbox, never early and never concurrently with itself.
type Timer struct {
	component *Component
	callback  func(context.Context)
	periodic  bool

	mu              sync.Mutex        // guards the fields below
	dispatcherTimer *dispatcher.Timer // nil if the component had stopped before the first Reset
	earliestExpiry  time.Time
	armed           bool // set by Reset; cleared by Stop, and by the expiry of a one-shot timer
	expired         bool // set by an expiry; cleared when the callback starts, and by Stop and Reset
	enqueued        bool // runCallback is in the mailbox, or is running
}

// AfterFunc calls f once, after delay.
func (c *Component) AfterFunc(delay time.Duration, f func(context.Context)) *Timer {
	t := &Timer{component: c, callback: f}
	t.Reset(delay)
	return t
}

// Every calls f at each multiple of period from now, with no drift. Ticks that occur while
// f is queued or running are coalesced into one. It panics unless period is positive.
func (c *Component) Every(period time.Duration, f func(context.Context)) *Timer {
	t := &Timer{component: c, callback: f, periodic: true}
	t.Reset(period)
	return t
}

// timerCloser adapts a Timer to io.Closer.
type timerCloser Timer

func (t *timerCloser) Close() error {
	(*Timer)(t).Stop()
	return nil
}

// Stop stops t, and reports whether that prevented a call, including one that is queued in the mailbox.
func (t *Timer) Stop() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.component.unregisterCloser((*timerCloser)(t))
	if t.dispatcherTimer != nil {
		t.dispatcherTimer.Stop()
	}
	prevented := t.armed || t.expired
	t.armed, t.expired = false, false
	return prevented
}

// Reset stops t as Stop does, and restarts it with a new delay or period.
func (t *Timer) Reset(delay time.Duration) (prevented bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	prevented = t.armed || t.expired
	t.expired, t.earliestExpiry = false, time.Now().Add(delay)
	// t.mu must be held here. Otherwise a timer that expires immediately could be unregistered first, and then leak.
	t.armed = t.component.registerCloser((*timerCloser)(t))
	switch {
	case !t.armed:
	case t.dispatcherTimer != nil:
		t.dispatcherTimer.Reset(delay)
	case t.periodic:
		t.dispatcherTimer = t.component.dispatcher.Every(delay, t.handleExpiry)
	default:
		t.dispatcherTimer = t.component.dispatcher.AfterFunc(delay, t.handleExpiry)
	}
	return prevented
}

func (t *Timer) handleExpiry() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.armed || time.Now().Before(t.earliestExpiry) { // this expiry raced with Stop or Reset
		return
	}
	t.expired, t.armed = true, t.periodic
	if !t.armed {
		t.component.unregisterCloser((*timerCloser)(t))
	}
	if !t.enqueued {
		t.enqueueCallback()
	}
}

// enqueueCallback queues runCallback in the mailbox. The caller must hold t.mu.
func (t *Timer) enqueueCallback() {
	err := t.component.mailbox.enqueue(taskFunc(t.runCallback), 0, ignoreLimit)
	t.enqueued = err == nil
}

func (t *Timer) runCallback(ctx context.Context) {
	t.mu.Lock()
	expired := t.expired
	t.expired = false
	t.mu.Unlock()
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.enqueued = false
		if t.expired {
			t.enqueueCallback()
		}
	}()
	if expired {
		t.callback(ctx)
	}
}
