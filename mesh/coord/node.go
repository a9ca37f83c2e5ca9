package coord

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/mesh/coord/internal/backend"
)

// Test for these with [errors.Is].
var (
	// ErrUnavailable means that the store did not respond. The call may have taken effect.
	ErrUnavailable = backend.ErrUnavailable
	// ErrClosed is the standard net.ErrClosed, and means that the node or its store was closed.
	ErrClosed = backend.ErrClosed
	// ErrLost means that a lease or a claim expired or was released, so another instance may hold it.
	ErrLost = errors.New("coord: the lease or claim is no longer held")
	// ErrHeld means that [Node.TryLock] found the lock held, or that the store may have lost the record of its
	// holder.
	ErrHeld = backend.ErrHeld
	// ErrFull means that a queue is at [QueueOptions.MaxDepth], and no message was added.
	ErrFull = backend.ErrFull
)

// Options configure a [Node]. Zero selects the default.
type Options struct {
	// App is the namespace of this application in the store. The default is "default".
	App string
	// ID identifies this instance, and is random by default. It replaces a live instance with the same ID, so
	// that a restarted process need not wait for TTL.
	ID string
	// Addr is published for other instances to find.
	Addr string
	// TTL is how long registrations, locks and leadership remain valid after a crash or during an outage. They
	// are renewed every TTL/3. The default is 10 s, and the minimum 10 ms. RecoveryDelay in package redisstore
	// can shorten their validity during an outage.
	TTL time.Duration
	// Timeout bounds a call to the store, retries included. The default is 5 s. With a negative value, only
	// the context bounds the call.
	Timeout time.Duration
	// MaxBacklog limits the bytes of broadcasts that are queued for one subscriber; further messages are
	// dropped. The default is 64 MiB, and a negative value disables the limit.
	MaxBacklog int
	// Logger records outages and lost leases. The default is [slog.Default].
	Logger *slog.Logger
}

// A Store holds the state that instances share. Get one from [NewMemory] or from package redisstore, and pass
// it to [Join]. It has no exported methods, and no other implementations.
type Store interface{ backend.Sealed }

const minTTL = 10 * time.Millisecond

// A Node is one instance of an application.
type Node struct {
	store        backend.Store
	app, id      string
	ttl, timeout time.Duration
	maxBacklog   int
	log          *slog.Logger

	ctx        context.Context // ends, with ErrClosed, when Close begins
	cancel     context.CancelCauseFunc
	operations sync.WaitGroup // the operations that Close waits for; see beginOperation
	close      func() error

	mu            sync.Mutex // guards the fields below, and orders cancel with operations.Add
	leases        map[*Lease]struct{}
	registrations map[registrationKey]*Registration
	unavailable   bool // an outage has been logged, and its end has not
}

// Join registers this instance in store. opts may be nil.
func Join(ctx context.Context, store Store, opts *Options) (*Node, error) {
	o := *cmp.Or(opts, &Options{})
	if store == nil {
		return nil, errors.New("coord: Join: store is nil; use NewMemory or redisstore.Open")
	}
	if o.TTL != 0 && o.TTL < minTTL {
		return nil, fmt.Errorf("coord: TTL is %v, and must be at least %v", o.TTL, minTTL)
	}
	n := &Node{
		store: backend.Unwrap(store), app: cmp.Or(o.App, "default"), id: cmp.Or(o.ID, rand.Text()),
		ttl: cmp.Or(o.TTL, 10*time.Second), timeout: limit.ResolveDuration(o.Timeout, 5*time.Second),
		maxBacklog: limit.ResolveCount(o.MaxBacklog, 64<<20), log: cmp.Or(o.Logger, slog.Default()),
		leases: make(map[*Lease]struct{}), registrations: make(map[registrationKey]*Registration),
	}
	n.ctx, n.cancel = context.WithCancelCause(context.Background())
	n.close = sync.OnceValue(n.shutdown)
	if _, err := n.register(ctx, registrationKey{n.membersKey(), n.id}, o.Addr); err != nil {
		n.cancel(ErrClosed)
		return nil, err
	}
	return n, nil
}

// ID returns the identifier of this instance.
func (n *Node) ID() string { return n.id }

// Close ends watches and subscriptions, cancels every Campaign and Consume and waits for them, and then
// releases the node's locks and registrations. Calling it from a leader's function or a queue's handler
// therefore deadlocks. It does not close the store.
func (n *Node) Close() error { return n.close() }

func (n *Node) shutdown() error {
	n.mu.Lock()
	n.cancel(ErrClosed)
	n.mu.Unlock()
	n.operations.Wait()

	n.mu.Lock()
	leases, registrations := slices.Collect(maps.Keys(n.leases)), slices.Collect(maps.Values(n.registrations))
	n.mu.Unlock()
	// The releases run concurrently, so that an outage costs one timeout in total.
	errs := make(chan error, len(leases)+len(registrations))
	for _, l := range leases {
		go func() { errs <- l.Unlock(context.Background()) }()
	}
	for _, r := range registrations {
		go func() { errs <- r.Close() }()
	}
	var firstErr error
	for range cap(errs) {
		if err := <-errs; firstErr == nil && !errors.Is(err, ErrLost) {
			firstErr = err
		}
	}
	return firstErr
}

// beginOperation makes Close wait until the caller calls n.operations.Done. It returns ErrClosed if Close has
// begun.
func (n *Node) beginOperation() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ctx.Err() != nil {
		return ErrClosed
	}
	n.operations.Add(1)
	return nil
}

// withCancelOnClose returns a child of ctx that is cancelled, with the cause ErrClosed, when the node closes.
func (n *Node) withCancelOnClose(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(n.ctx, func() { cancel(ErrClosed) })
	return ctx, func() { stop(); cancel(nil) }
}

func (n *Node) newKey(kind, name string) backend.Key {
	return backend.Key{App: n.app, Kind: kind, Name: name}
}
