package httpclient

import (
	"cmp"
	"context"
	"errors"
	"time"
)

// cancelWatchDelay is how long a request runs before a goroutine watches its Request.Cancel. http.Client sets
// that field on every request if it has a Timeout, and a fast request should not pay for the goroutine.
const cancelWatchDelay = 10 * time.Millisecond

// clientTimerGrace is how long an expired deadline waits for Request.Cancel to be closed. For a transport other than
// net/http's, http.Client implements Timeout with both a deadline and a separate timer, which closes that channel.
// It adds "Client.Timeout" to an error, which libraries match, only if the timer has fired. Only tests change it.
var clientTimerGrace = 5 * time.Millisecond

// watchCancelChannel returns a context that is cancelled with parent, or when channel, a Request.Cancel, is closed.
// The caller must call release.
func watchCancelChannel(parent context.Context, channel <-chan struct{}) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(parent))
	cancelWithCause := func() { cancel(cmp.Or(context.Cause(parent), errRequestCanceled)) }
	select {
	case <-channel:
		cancelWithCause()
	case <-parent.Done():
		cancelWithCause()
	default:
	}
	gracePeriod := clientTimerGrace
	stopParentWatch := context.AfterFunc(parent, func() {
		if errors.Is(parent.Err(), context.DeadlineExceeded) {
			select {
			case <-channel:
			case <-ctx.Done():
			case <-time.After(gracePeriod):
			}
		}
		cancelWithCause()
	})
	timer := time.AfterFunc(cancelWatchDelay, func() {
		select {
		case <-channel:
			cancelWithCause()
		case <-ctx.Done():
		}
	})
	return ctx, func() {
		stopParentWatch()
		timer.Stop()
		cancel(nil)
	}
}
