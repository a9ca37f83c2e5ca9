package coord

import (
	"context"

	"github.com/baton/baton/internal/backoff"
)

// Campaign takes part in an election until ctx ends or the node closes, and returns the error that stopped it.
// Whenever this instance is elected, Campaign calls lead with a fencing token (see [Lease.Token]) and a
// context that ends with the term or with ctx. When lead returns, the instance resigns, and becomes a
// candidate again after a short delay.
func (n *Node) Campaign(ctx context.Context, election string, lead func(ctx context.Context, token int64)) error {
	if err := n.beginOperation(); err != nil {
		return err
	}
	defer n.operations.Done()
	ctx, cancel := n.withCancelOnClose(ctx)
	defer cancel()
	for ctx.Err() == nil {
		lease, err := n.waitForLease(ctx, n.newKey("leader", election))
		if err == nil {
			lease.runTerm(ctx, lead)
		} else if ctx.Err() == nil {
			n.logAvailability(err)
		}
		sleep(ctx, backoff.Jitter(maxBackoff), nil)
	}
	return contextError(ctx, nil)
}

// runTerm calls lead, and renews the lease until lead has returned, so that terms do not overlap.
func (l *Lease) runTerm(campaignCtx context.Context, lead func(context.Context, int64)) {
	defer func() { _ = l.Unlock(context.Background()) }() // on failure the lease expires
	termCtx, cancel := context.WithCancelCause(campaignCtx)
	defer cancel(nil)
	defer context.AfterFunc(l.Context(), func() { cancel(ErrLost) })()
	if l.Context().Err() == nil {
		lead(termCtx, l.token)
	}
}

// Leader returns the ID of the instance that leads an election, or "" if none does.
func (n *Node) Leader(ctx context.Context, election string) (id string, err error) {
	err = n.call(ctx, func(ctx context.Context) (err error) {
		id, err = n.store.GetLockData(ctx, n.newKey("leader", election))
		return err
	})
	return id, err
}
