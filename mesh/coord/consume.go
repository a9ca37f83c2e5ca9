package coord

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/internal/backoff"
	"github.com/baton/baton/mesh/coord/internal/backend"
)

// Consume calls handler with each message, on up to Workers goroutines, until ctx ends or the node closes. It
// then waits for the handlers, and returns the error that stopped it.
//
// The claim is renewed while handler runs. The handler's context ends with ctx, or with the cause [ErrLost] if
// the claim is lost. If handler returns nil, the message is acknowledged. After an error or a panic it is
// retried as by Nack. After an error while Consume is stopping, the attempt is not counted and there is no
// delay.
func (q *Queue) Consume(ctx context.Context, handler func(context.Context, *Delivery) error) error {
	n := q.node
	if err := n.beginOperation(); err != nil {
		return err
	}
	defer n.operations.Done()
	ctx, cancel := n.withCancelOnClose(ctx)
	defer cancel()
	var (
		handlers sync.WaitGroup
		running  atomic.Int64
		finished = newNotifier()
	)
	defer handlers.Wait()
	for ctx.Err() == nil {
		// Claim only as many messages as there are idle workers, so that other instances can claim the rest.
		idleWorkers := q.opts.Workers - int(running.Load())
		if idleWorkers == 0 {
			sleep(ctx, n.ttl, finished)
			continue
		}
		deliveries, err := q.Receive(ctx, idleWorkers)
		if err != nil && ctx.Err() == nil {
			n.logAvailability(err)
			sleep(ctx, backoff.Jitter(maxBackoff), nil)
		}
		running.Add(int64(len(deliveries)))
		for _, d := range deliveries {
			handlers.Go(func() {
				defer finished.notify()
				defer running.Add(-1)
				q.handleDelivery(ctx, d, handler)
			})
		}
	}
	return contextError(ctx, nil)
}

func (q *Queue) handleDelivery(consumeCtx context.Context, d *Delivery, handler func(context.Context, *Delivery) error) {
	batch := []*Delivery{d}
	renewer := q.node.startRenewal(*d.claimTime.Load(), q.opts.ClaimTTL, func(ctx context.Context) error { return q.renew(ctx, batch) })
	started := renewer.ctx.Err() == nil && consumeCtx.Err() == nil
	var handlerErr error
	if started {
		handlerErr = renewer.runWithLease(consumeCtx, func(ctx context.Context) error { return handler(ctx, d) })
	} else {
		renewer.stop()
	}

	var err error
	switch ctx := context.WithoutCancel(consumeCtx); {
	case started && handlerErr == nil:
		err = q.settle(ctx, backend.Ack, 0, batch)
	case !started || consumeCtx.Err() != nil:
		err = q.settle(ctx, backend.Return, 0, batch)
	default:
		q.node.log.Warn("coord: a handler failed", "queue", q.key.Name, "session", d.Session, "attempt", d.Attempt, "error", handlerErr)
		err = q.nack(ctx, q.computeRetryDelay(d.Attempt), batch)
	}
	if errors.Is(err, ErrLost) {
		q.node.log.Warn("coord: a claim expired, and another consumer claimed its message", "queue", q.key.Name, "session", d.Session)
	} else if err != nil {
		q.node.logAvailability(err)
	}
}

func (q *Queue) computeRetryDelay(attempt int) time.Duration {
	const maxDoublings, maxBaseDelay = 6, 365 * 24 * time.Hour // so that the shift cannot overflow
	return min(q.opts.RetryDelay, maxBaseDelay) << min(attempt-1, maxDoublings)
}

// runWithLease calls f with a child of ctx that also ends if the lease is lost, converts a panic into an
// error, and then stops the renewals.
func (r *leaseRenewer) runWithLease(ctx context.Context, f func(context.Context) error) (err error) {
	defer r.stop()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(r.ctx, func() { cancel(ErrLost) })()
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
		}
	}()
	return f(ctx)
}
