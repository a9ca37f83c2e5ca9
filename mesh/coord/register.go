package coord

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/baton/baton/internal/backoff"
	"github.com/baton/baton/mesh/coord/internal/backend"
)

// A registrationKey identifies one lease in a group.
type registrationKey struct {
	group backend.Key
	id    string
}

// A Registration keeps an [Entry] in its group.
type Registration struct {
	node    *Node
	key     registrationKey
	request backend.LeaseRequest
	token   int64 // constant, so the later of two registrations wins even if the store loses both
	stop    context.CancelFunc
	stopped chan struct{} // closed when runRenewalLoop has returned
	close   func() error
}

// Register adds id to group, with data, until the registration or the node is closed. The registration is
// renewed automatically, and restored after an outage. A later Register of the same group and id, on any
// instance, replaces it.
func (n *Node) Register(ctx context.Context, group, id, data string) (*Registration, error) {
	return n.register(ctx, registrationKey{n.newKey("group", group), id}, data)
}

func (n *Node) register(ctx context.Context, key registrationKey, data string) (*Registration, error) {
	if err := n.beginOperation(); err != nil {
		return nil, err
	}
	defer n.operations.Done()
	request, token := backend.LeaseRequest{Owner: rand.Text(), Data: data, TTL: n.ttl}, int64(0)
	err := n.call(ctx, func(ctx context.Context) (err error) {
		token, err = n.store.Register(ctx, key.group, key.id, request, 0)
		return err
	})
	if err != nil {
		n.releaseUnconfirmed(func(ctx context.Context) { _ = n.store.Unregister(ctx, key.group, key.id, request.Owner) })
		return nil, err
	}
	activeCtx, stop := context.WithCancel(n.ctx)
	r := &Registration{node: n, key: key, request: request, token: token, stop: stop, stopped: make(chan struct{})}
	r.close = sync.OnceValue(r.unregister)
	n.mu.Lock()
	other := n.registrations[key]
	if other != nil && other.token > token {
		stop()
	} else {
		n.registrations[key] = r
		if other != nil {
			other.stop()
		}
	}
	n.mu.Unlock()
	go r.runRenewalLoop(activeCtx)
	return r, nil
}

func (r *Registration) runRenewalLoop(activeCtx context.Context) {
	defer close(r.stopped)
	n := r.node
	// This also restores a registration that the store has lost, before watchers report it as down.
	getInterval := func() time.Duration { return n.store.LimitValidity(n.ttl) / 3 }
	for delay := getInterval(); sleep(activeCtx, delay, nil); {
		// Close does not cancel a renewal in progress, which could otherwise reach the store after Unregister
		// and undo it.
		ctx, cancel := context.WithTimeout(context.Background(), min(n.timeout, n.ttl))
		token, err := n.store.Register(ctx, r.key.group, r.key.id, r.request, r.token)
		cancel()
		n.logAvailability(err)
		delay = getInterval()
		if err != nil {
			delay = backoff.Jitter(min(delay, maxBackoff))
		} else if token == 0 && activeCtx.Err() == nil {
			n.log.Warn("coord: a later registration has replaced this ID", "kind", r.key.group.Kind, "group", r.key.group.Name, "id", r.key.id)
			r.untrack()
			return
		}
	}
}

// Close removes the entry, unless it was replaced. After an error the entry expires by its TTL.
func (r *Registration) Close() error { return r.close() }

func (r *Registration) unregister() error {
	defer r.untrack()
	r.stop()
	return r.node.retryWhileUnavailable(context.Background(), func(ctx context.Context) error {
		<-r.stopped
		return r.node.store.Unregister(ctx, r.key.group, r.key.id, r.request.Owner)
	})
}

func (r *Registration) untrack() {
	r.stop()
	r.node.mu.Lock()
	defer r.node.mu.Unlock()
	if r.node.registrations[r.key] == r {
		delete(r.node.registrations, r.key)
	}
}
