package coord

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/baton/baton/internal/backoff"
)

// computeDeadline returns when a holder must stop using a lease that it requested at requestTime. The store
// starts counting ttl later, and the margin of 1% allows for the store's clock running faster.
func computeDeadline(requestTime time.Time, ttl time.Duration) time.Time {
	return requestTime.Add(ttl - ttl/100)
}

// A leaseRenewer renews a lease or a claim. It has no goroutine between renewals.
type leaseRenewer struct {
	node  *Node
	ttl   time.Duration
	renew func(context.Context) error // fails with ErrLost if the lease is no longer held

	ctx    context.Context // ends when renewal stops, with the cause ErrLost if the lease was lost
	cancel context.CancelCauseFunc

	mu       sync.Mutex // guards the fields below
	timer    *time.Timer
	deadline time.Time
}

// startRenewal calls renew periodically for a lease that was requested at requestTime.
func (n *Node) startRenewal(requestTime time.Time, ttl time.Duration, renew func(context.Context) error) *leaseRenewer {
	r := &leaseRenewer{node: n, ttl: ttl, renew: renew}
	r.ctx, r.cancel = context.WithCancelCause(context.Background())
	r.scheduleRenewal(requestTime)
	return r
}

func (r *leaseRenewer) getValidity() time.Duration {
	return r.node.store.LimitValidity(r.ttl)
}

// scheduleRenewal sets the deadline for a grant or renewal that was requested at requestTime, and arms the
// timer for the next renewal.
func (r *leaseRenewer) scheduleRenewal(requestTime time.Time) {
	validity := r.getValidity()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.deadline = computeDeadline(requestTime, validity)
	if time.Until(r.deadline) <= 0 {
		r.cancel(ErrLost)
	} else if r.ctx.Err() == nil {
		r.timer = time.AfterFunc(validity/3-time.Since(requestTime), r.renewWithRetries)
	}
}

// renewWithRetries retries one renewal until it succeeds, the lease is lost or the deadline passes.
func (r *leaseRenewer) renewWithRetries() {
	r.mu.Lock()
	remaining := time.Until(r.deadline)
	r.mu.Unlock()
	if remaining <= 0 { // the process was paused
		r.cancel(ErrLost)
		return
	}
	// The holder's context ends at the deadline even if the store does not respond.
	defer time.AfterFunc(remaining, func() { r.cancel(ErrLost) }).Stop()
	validity := r.getValidity()
	for {
		requestTime := time.Now()
		ctx, cancel := context.WithTimeout(r.ctx, validity/3) // leaves time to try another connection
		err := r.renew(ctx)
		cancel()
		if errors.Is(err, ErrLost) {
			r.cancel(ErrLost)
			return
		}
		r.node.logAvailability(err)
		if err == nil {
			r.scheduleRenewal(requestTime)
			return
		}
		if !sleep(r.ctx, backoff.Jitter(min(validity/20, maxBackoff)), nil) {
			return
		}
	}
}

// stop ends the renewals. It returns the deadline of the lease, or the zero time if the lease was lost.
func (r *leaseRenewer) stop() (deadline time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.timer != nil {
		r.timer.Stop()
	}
	if time.Until(r.deadline) <= 0 {
		r.cancel(ErrLost)
	}
	r.cancel(nil)
	if errors.Is(context.Cause(r.ctx), ErrLost) {
		return time.Time{}
	}
	return r.deadline
}
