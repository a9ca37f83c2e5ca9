package coord

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/baton/baton/internal/backoff"
	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/mesh/coord/internal/backend"
)

const (
	minBackoff = 5 * time.Millisecond
	// maxBackoff bounds the delay between the end of an outage and the next attempt.
	maxBackoff = 250 * time.Millisecond
)

// call runs op for the application, with retries. It returns ErrClosed if the node is closed.
func (n *Node) call(ctx context.Context, op func(context.Context) error) error {
	if n.ctx.Err() != nil {
		return ErrClosed
	}
	return n.retryWhileUnavailable(ctx, op)
}

// callOnce is call without retries, for an op that is not idempotent.
func (n *Node) callOnce(ctx context.Context, op func(context.Context) error) (err error) {
	if callErr := n.call(ctx, func(ctx context.Context) error { err = op(ctx); return nil }); callErr != nil {
		return callErr
	}
	return err
}

// retryWhileUnavailable repeats op while it returns ErrUnavailable, for at most Options.Timeout.
func (n *Node) retryWhileUnavailable(ctx context.Context, op func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if n.timeout != limit.NoTimeout {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, n.timeout)
		defer cancel()
	}
	for delay := minBackoff; ; delay = backoff.Next(delay, minBackoff, maxBackoff) {
		err := op(ctx)
		if !errors.Is(err, ErrUnavailable) {
			return err
		}
		if !sleep(ctx, backoff.Jitter(delay), nil) {
			return contextError(ctx, err)
		}
	}
}

// releaseUnconfirmed runs release in the background, for a lease request that got no reply and may have been
// granted. If release fails too, the lease expires. The caller must have called beginOperation.
func (n *Node) releaseUnconfirmed(release func(context.Context)) {
	n.operations.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), maxBackoff)
		defer cancel()
		release(ctx)
	})
}

// contextError returns the error of ctx, which has ended, combined with lastErr if that is not nil.
func contextError(ctx context.Context, lastErr error) error {
	err := ctx.Err()
	switch {
	case errors.Is(context.Cause(ctx), ErrClosed):
		return ErrClosed
	case lastErr == nil:
		return err
	case errors.Is(lastErr, err):
		return lastErr
	}
	return fmt.Errorf("%w (%w)", lastErr, err)
}

// logAvailability logs the result of a background operation: once when the store starts to fail, and once when
// it recovers.
func (n *Node) logAvailability(err error) {
	if errors.Is(err, context.Canceled) || errors.Is(err, ErrClosed) {
		return
	}
	n.mu.Lock()
	wasUnavailable := n.unavailable
	n.unavailable = err != nil
	n.mu.Unlock()
	if err != nil && !wasUnavailable {
		n.log.Warn("coord: store operation failed; retrying", "instance", n.id, "error", err)
	} else if err == nil && wasUnavailable {
		n.log.Info("coord: the store is available again", "instance", n.id)
	}
}

// sleep waits for d, a notification on wakeup or the end of ctx, and reports whether ctx is still active.
func sleep(ctx context.Context, d time.Duration, wakeup notifier) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wakeup:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// A notifier is a channel that coalesces notifications: at most one is pending.
type notifier chan struct{}

func newNotifier() notifier { return make(notifier, 1) }

func (n notifier) notify() {
	select {
	case n <- struct{}{}:
	default:
	}
}

// pollUntilDone calls poll until it reports done: again after the delay that poll returns, and on each
// notification for key. Notifications can be lost, so the delay is at most the node's TTL. It retries after
// ErrUnavailable, and returns any other error.
func (n *Node) pollUntilDone(ctx context.Context, key backend.Key, poll func(context.Context) (done bool, delay time.Duration, err error)) error {
	done, delay, err := poll(ctx)
	if done || err != nil && !errors.Is(err, ErrUnavailable) {
		return err
	}
	ctx, cancel := n.withCancelOnClose(ctx)
	defer cancel()
	wakeup := newNotifier()
	defer n.store.Subscribe(key, wakeup.notify, func(string) { wakeup.notify() })()
	for {
		if err != nil {
			delay = backoff.Jitter(maxBackoff)
		} else if delay < 0 || delay > n.ttl {
			delay = n.ttl
		}
		if !sleep(ctx, delay, wakeup) {
			return contextError(ctx, err)
		}
		done, delay, err = poll(ctx)
		if done {
			return err
		}
		if ctx.Err() == nil {
			if err != nil && !errors.Is(err, ErrUnavailable) {
				return err
			}
			n.logAvailability(err)
		}
	}
}
