package coord

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/baton/baton/mesh/coord/internal/backend"
)

// A Delivery is a claimed message. Until the claim ends, no other consumer receives a message of its session.
type Delivery struct {
	Message
	Attempt int   // from 1
	Token   int64 // a fencing token, which increases with each claim on the session

	session   string                    // with its prefix, as in the store
	claimTime atomic.Pointer[time.Time] // when the claim, or its last renewal, was requested
}

func (d *Delivery) head() backend.Head {
	return backend.Head{Session: d.session, Token: d.Token}
}

// Poll claims up to maxCount messages, each of a different session, without blocking. If none is due, the
// slice is empty and the error nil. Each claim lasts for ClaimTTL, after which the message is delivered again.
// End it with Ack or Nack, or extend it with Renew.
func (q *Queue) Poll(ctx context.Context, maxCount int) ([]*Delivery, error) {
	deliveries, _, err := q.claim(ctx, maxCount)
	return deliveries, err
}

// Receive is like Poll, but blocks until a message is due or ctx ends. It retries during outages.
func (q *Queue) Receive(ctx context.Context, maxCount int) (deliveries []*Delivery, err error) {
	err = q.node.pollUntilDone(ctx, q.key, func(ctx context.Context) (_ bool, nextDue time.Duration, err error) {
		deliveries, nextDue, err = q.claim(ctx, maxCount)
		return len(deliveries) > 0, nextDue, err
	})
	return deliveries, err
}

func (q *Queue) claim(ctx context.Context, maxCount int) ([]*Delivery, time.Duration, error) {
	if maxCount < 1 {
		return nil, 0, fmt.Errorf("coord: maxCount is %d, and must be at least 1", maxCount)
	}
	for {
		var c claimResult
		isCancellable := ctx.Done() != nil
		err := q.node.call(ctx, func(ctx context.Context) error {
			c = q.claimOnce(ctx, min(maxCount, MaxBatch), isCancellable)
			return c.err
		})
		if err != nil || len(c.heads) == 0 {
			return nil, c.nextDue, err
		}
		var exhausted []*Delivery
		all, deliveries := make([]Delivery, len(c.heads)), make([]*Delivery, 0, len(c.heads))
		for i, h := range c.heads {
			d := &all[i]
			d.Message, d.Attempt, d.Token, d.session = toMessage(h), h.Attempt, h.Token, h.Session
			d.claimTime.Store(&c.requestTime)
			// Attempts are counted when claiming, so a message that crashes its consumers is parked too.
			if h.Attempt > q.opts.MaxAttempts {
				exhausted = append(exhausted, d)
			} else {
				deliveries = append(deliveries, d)
			}
		}
		_ = q.park(ctx, exhausted) // on failure the next claim parks them
		if len(deliveries) > 0 {
			return deliveries, 0, nil
		}
	}
}

type claimResult struct {
	heads       []backend.Head
	requestTime time.Time
	nextDue     time.Duration
	err         error
}

// claimOnce makes one claim request, and releases the claims if the reply arrives after ctx has ended.
// Otherwise a cancellation during the request would block those sessions for ClaimTTL. isCancellable reports
// whether the caller can end ctx before the node's timeout does.
func (q *Queue) claimOnce(ctx context.Context, maxCount int, isCancellable bool) claimResult {
	n := q.node
	if err := n.beginOperation(); err != nil {
		return claimResult{err: err}
	}
	timeout := min(n.timeout, max(q.opts.ClaimTTL, time.Second))
	claim := func(accept func(claimResult) bool) claimResult {
		defer n.operations.Done()
		claimCtx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		c := claimResult{requestTime: time.Now()}
		c.heads, c.nextDue, c.err = n.store.Claim(claimCtx, q.key, maxCount, q.opts.ClaimTTL)
		if accept(c) {
			return c
		}
		if len(c.heads) > 0 {
			_, _ = n.store.Settle(claimCtx, q.key, backend.Return, 0, c.heads) // on failure the claims expire
		}
		return claimResult{err: contextError(ctx, c.err)}
	}
	if !isCancellable { // no goroutine is needed
		return claim(func(claimResult) bool { return ctx.Err() == nil })
	}
	result := make(chan claimResult)
	go claim(func(c claimResult) bool {
		select {
		case result <- c:
			return true
		case <-ctx.Done():
			return false
		}
	})
	select {
	case c := <-result:
		return c
	case <-ctx.Done():
		if errors.Is(ctx.Err(), context.Canceled) {
			return claimResult{err: contextError(ctx, nil)}
		}
		return claimResult{err: fmt.Errorf("%w: %w", ErrUnavailable, ctx.Err())}
	}
}

// Ack deletes messages, which makes the next message of each session due. A claim is stale once it has been
// ended, or has expired and the message was claimed again. Ack, Nack and Renew skip stale claims, process the
// others, and return [ErrLost].
func (q *Queue) Ack(ctx context.Context, deliveries ...*Delivery) error {
	if q.node.ctx.Err() != nil {
		return ErrClosed
	}
	return q.settle(ctx, backend.Ack, 0, deliveries)
}

// Nack schedules messages for redelivery after delay, during which their sessions are blocked. A message that
// has reached MaxAttempts is parked.
func (q *Queue) Nack(ctx context.Context, delay time.Duration, deliveries ...*Delivery) error {
	if q.node.ctx.Err() != nil {
		return ErrClosed
	}
	return q.nack(ctx, max(delay, 0), deliveries)
}

func (q *Queue) nack(ctx context.Context, delay time.Duration, deliveries []*Delivery) error {
	var retryable, exhausted []*Delivery
	for _, d := range deliveries {
		if d.Attempt < q.opts.MaxAttempts {
			retryable = append(retryable, d)
		} else {
			exhausted = append(exhausted, d)
		}
	}
	return errors.Join(q.settle(ctx, backend.Retry, delay, retryable), q.park(ctx, exhausted))
}

func (q *Queue) park(ctx context.Context, exhausted []*Delivery) error {
	err := q.settle(ctx, backend.Park, 0, exhausted)
	if err == nil {
		for _, d := range exhausted {
			q.node.log.Error("coord: parked a session; release or discard its message", "queue", q.key.Name, "session", d.Session, "id", d.ID)
		}
	}
	return err
}

// Renew extends claims to ClaimTTL from now.
func (q *Queue) Renew(ctx context.Context, deliveries ...*Delivery) error {
	if q.node.ctx.Err() != nil {
		return ErrClosed
	}
	return q.renew(ctx, deliveries)
}

func (q *Queue) renew(ctx context.Context, deliveries []*Delivery) error {
	requestTime := time.Now()
	if err := q.settle(ctx, backend.Renew, q.opts.ClaimTTL, deliveries); err != nil {
		return err
	}
	for _, d := range deliveries {
		d.claimTime.Store(&requestTime)
	}
	return nil
}

// settle applies disposition to deliveries, in batches. It works while the node is closing, for handlers that
// are finishing.
func (q *Queue) settle(ctx context.Context, disposition backend.Disposition, delay time.Duration, deliveries []*Delivery) (lostErr error) {
	for batch := range slices.Chunk(deliveries, MaxBatch) {
		heads, oldest := make([]backend.Head, len(batch)), time.Now()
		for i, d := range batch {
			claimed := d.claimTime.Load()
			if claimed == nil {
				return errors.New("coord: the Delivery was not returned by Poll, Receive or Consume")
			}
			heads[i] = d.head()
			if claimed.Before(oldest) {
				oldest = *claimed
			}
		}
		if err := q.applyDisposition(ctx, disposition, delay, heads, computeDeadline(oldest, q.opts.ClaimTTL)); errors.Is(err, ErrLost) {
			lostErr = err
		} else if err != nil {
			return err
		}
	}
	return lostErr
}

// applyDisposition applies disposition to heads, with retries. No other consumer can claim them before
// claimDeadline.
func (q *Queue) applyDisposition(ctx context.Context, disposition backend.Disposition, delay time.Duration, heads []backend.Head, claimDeadline time.Time) error {
	attemptCount, staleCount := 0, 0
	err := q.node.retryWhileUnavailable(ctx, func(ctx context.Context) (err error) {
		attemptCount++
		staleCount, err = q.node.store.Settle(ctx, q.key, disposition, delay, heads)
		return err
	})
	switch {
	case err != nil || staleCount == 0:
		return err
	case attemptCount == 1 || disposition == backend.Renew:
		return fmt.Errorf("%w (%d of %d)", ErrLost, staleCount, len(heads))
	case time.Now().Before(claimDeadline):
		return nil // an earlier attempt, whose reply was lost, settled them
	}
	return fmt.Errorf("%w: a reply was lost, so the %s may or may not have taken effect", ErrUnavailable, disposition)
}
