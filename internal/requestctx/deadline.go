package requestctx

import (
	"context"
	"errors"
	"time"

	"github.com/baton/baton/internal/clock"
)

// A revocableDeadline is a *reqtrack.Deadline.
type revocableDeadline interface {
	// At returns the expiry time, or zero for none. It may become zero later.
	At() clock.Instant
}

// withRevocableDeadline is context.WithDeadline for a deadline that may be absent, or be disabled later.
func withRevocableDeadline(parent context.Context, deadline revocableDeadline) (context.Context, context.CancelFunc) {
	at := deadline.At()
	if at == 0 {
		return context.WithCancel(parent)
	}
	remaining := at.Sub(clock.Now())
	if remaining <= 0 || parent.Err() != nil {
		return context.WithDeadline(parent, at.Time()) // the result is already cancelled
	}
	inner, cancelInner := context.WithCancelCause(parent)
	timer := time.AfterFunc(remaining, func() {
		if deadline.At() != 0 {
			cancelInner(context.DeadlineExceeded)
		}
	})
	ctx, cancel := context.WithCancel(deadlineContext{parent, inner})
	return ctx, func() {
		// The server closes the connection of a timed-out request, and that disconnect may precede timer.
		if clock.Now() >= at && deadline.At() != 0 {
			cancelInner(context.DeadlineExceeded)
		} else {
			cancel()
		}
		timer.Stop()
		cancelInner(nil)
	}
}

// A deadlineContext reports inner's cause DeadlineExceeded as its Err, where inner's own Err is Canceled.
// Its values are the parent's, or the context package would bypass it and attach children to inner.
type deadlineContext struct {
	context.Context
	inner context.Context
}

func (c deadlineContext) Done() <-chan struct{} { return c.inner.Done() }

func (c deadlineContext) Err() error {
	if errors.Is(context.Cause(c.inner), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return c.inner.Err()
}

// AfterFunc prevents the context package from starting a goroutine to wait on Done.
func (c deadlineContext) AfterFunc(f func()) (stop func() bool) { return context.AfterFunc(c.inner, f) }
