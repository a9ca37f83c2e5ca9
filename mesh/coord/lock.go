package coord

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/baton/baton/mesh/coord/internal/backend"
)

// A Lease is a lock that this instance holds. It renews itself until it is
// unlocked or lost, or the node closes.
type Lease struct {
	node            *Node
	key             backend.Key
	owner           string
	token           int64
	renewer         *leaseRenewer
	stopLossHandler func() bool // unregisters the callback that untracks and logs a lost lease
}

// Token returns the fencing token, which is larger than that of every earlier holder. A process can be paused
// until after its lease has expired, so the guarded resource should reject a token below the largest that it
// has seen.
func (l *Lease) Token() int64 { return l.token }

// Context returns a context that ends with the lease. If the lease was lost, its [context.Cause] is [ErrLost].
// It ends before the store can grant the lock to another holder, even during an outage.
func (l *Lease) Context() context.Context { return l.renewer.ctx }

// Unlock releases the lock, and never that of a later holder. It returns [ErrLost] if the lease had already
// ended. After any other error the lock expires by its TTL. The release is attempted even if ctx has ended
// before the call.
func (l *Lease) Unlock(ctx context.Context) error {
	n := l.node
	l.stopLossHandler()
	if !l.untrack() {
		return ErrLost
	}
	expires := l.renewer.stop()
	attemptCount, held := 0, false
	// Callers often unlock because ctx has ended, and waiters should not have to wait for the TTL then.
	if ctx.Err() != nil {
		ctx = context.WithoutCancel(ctx)
	}
	err := n.retryWhileUnavailable(ctx, func(ctx context.Context) (err error) {
		attemptCount++
		held, err = n.store.Unlock(ctx, l.key, l.owner)
		return err
	})
	// If the reply to the first attempt was lost, a retry finds the lock already released.
	if expires.IsZero() || err == nil && !held && attemptCount == 1 {
		return ErrLost
	}
	return err
}

// untrack removes l from Node.leases, and reports whether it was present.
func (l *Lease) untrack() bool {
	l.node.mu.Lock()
	defer l.node.mu.Unlock()
	_, isTracked := l.node.leases[l]
	delete(l.node.leases, l)
	return isTracked
}

// TryLock acquires a lock if it is free. Otherwise it returns [ErrHeld], and remaining is the time until the
// lock expires unless its holder renews it. Locks are not reentrant. ctx bounds only the call.
func (n *Node) TryLock(ctx context.Context, name string) (lease *Lease, remaining time.Duration, err error) {
	lease, remaining, err = n.tryAcquireLease(ctx, n.newKey("lock", name))
	if lease == nil && err == nil {
		err = ErrHeld
	}
	return lease, remaining, err
}

// Lock blocks until it acquires the lock or ctx ends, and retries during outages. Waiters acquire it in no
// particular order.
func (n *Node) Lock(ctx context.Context, name string) (*Lease, error) {
	return n.waitForLease(ctx, n.newKey("lock", name))
}

func (n *Node) waitForLease(ctx context.Context, key backend.Key) (lease *Lease, err error) {
	err = n.pollUntilDone(ctx, key, func(ctx context.Context) (_ bool, remaining time.Duration, err error) {
		lease, remaining, err = n.tryAcquireLease(ctx, key)
		if errors.Is(err, ErrHeld) {
			return false, remaining, nil
		}
		return lease != nil, remaining, err
	})
	return lease, err
}

func (n *Node) tryAcquireLease(ctx context.Context, key backend.Key) (_ *Lease, remaining time.Duration, err error) {
	if err := n.beginOperation(); err != nil {
		return nil, 0, err
	}
	defer n.operations.Done()
	l := &Lease{node: n, key: key, owner: rand.Text()}
	var requestTime time.Time
	err = n.call(ctx, func(ctx context.Context) (err error) {
		requestTime = time.Now()
		l.token, remaining, err = n.store.Lock(ctx, key, backend.LeaseRequest{Owner: l.owner, Data: n.id, TTL: n.ttl})
		return err
	})
	if err != nil && !requestTime.IsZero() && !errors.Is(err, ErrHeld) {
		n.releaseUnconfirmed(func(ctx context.Context) { _, _ = n.store.Unlock(ctx, key, l.owner) })
	}
	if err != nil || l.token == 0 {
		return nil, remaining, err
	}
	l.renewer = n.startRenewal(requestTime, n.ttl, l.renew)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.leases[l] = struct{}{}
	l.stopLossHandler = context.AfterFunc(l.renewer.ctx, func() {
		l.untrack()
		n.log.Warn("coord: lost a lease", "kind", key.Kind, "name", key.Name, "instance", n.id)
	})
	return l, 0, nil
}

func (l *Lease) renew(ctx context.Context) error {
	held, err := l.node.store.Extend(ctx, l.key, l.owner, l.node.ttl)
	if err == nil && !held {
		return ErrLost
	}
	return err
}
