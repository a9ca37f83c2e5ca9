package coord_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/coord/internal/backend"
	"github.com/baton/baton/mesh/coord/internal/conformance"
)

// The tests of this package run under testing/synctest: a sleep advances the fake clock by exactly its
// duration, and takes no real time.

const ttl = 3 * time.Second

// A faultyStore wraps a shared store for one instance. A test can disconnect it or delay its replies.
type faultyStore struct {
	backend.Store
	disconnected atomic.Bool
	latency      atomic.Int64 // of a reply, as a time.Duration
}

// joinWithFaults returns a node that has its own faultyStore.
func joinWithFaults(t *testing.T, store coord.Store, id string) (*coord.Node, *faultyStore) {
	s := &faultyStore{Store: backend.Unwrap(store)}
	return conformance.Join(t, backend.NewHandle(s), coord.Options{ID: id, TTL: ttl}), s
}

// runWithFaults runs op, unless s is disconnected, and delays its result by s.latency.
func runWithFaults[T any](ctx context.Context, s *faultyStore, op func() (T, error)) (result T, _ error) {
	if s.disconnected.Load() {
		return result, coord.ErrUnavailable
	}
	reply, err := op()
	select {
	case <-time.After(time.Duration(s.latency.Load())):
		return reply, err
	case <-ctx.Done():
		if errors.Is(ctx.Err(), context.Canceled) {
			return result, ctx.Err()
		}
		return result, fmt.Errorf("%w: %w", coord.ErrUnavailable, ctx.Err())
	}
}

func (s *faultyStore) Add(ctx context.Context, key backend.Key, delta int64) (int64, error) {
	return runWithFaults(ctx, s, func() (int64, error) { return s.Store.Add(ctx, key, delta) })
}

func (s *faultyStore) Lock(ctx context.Context, key backend.Key, request backend.LeaseRequest) (token int64, remaining time.Duration, err error) {
	token, err = runWithFaults(ctx, s, func() (token int64, err error) {
		token, remaining, err = s.Store.Lock(ctx, key, request)
		return token, err
	})
	return token, remaining, err
}

func (s *faultyStore) Extend(ctx context.Context, key backend.Key, owner string, ttl time.Duration) (bool, error) {
	return runWithFaults(ctx, s, func() (bool, error) { return s.Store.Extend(ctx, key, owner, ttl) })
}

func (s *faultyStore) Register(ctx context.Context, key backend.Key, id string, request backend.LeaseRequest, token int64) (int64, error) {
	return runWithFaults(ctx, s, func() (int64, error) { return s.Store.Register(ctx, key, id, request, token) })
}

func (s *faultyStore) ListHolders(ctx context.Context, key backend.Key) (backend.Listing, error) {
	return runWithFaults(ctx, s, func() (backend.Listing, error) { return s.Store.ListHolders(ctx, key) })
}

func (s *faultyStore) Claim(ctx context.Context, key backend.Key, maxCount int, ttl time.Duration) (heads []backend.Head, next time.Duration, err error) {
	heads, err = runWithFaults(ctx, s, func() (heads []backend.Head, err error) {
		heads, next, err = s.Store.Claim(ctx, key, maxCount, ttl)
		return heads, err
	})
	return heads, next, err
}

func (s *faultyStore) Settle(ctx context.Context, key backend.Key, v backend.Disposition, delay time.Duration, heads []backend.Head) (int, error) {
	return runWithFaults(ctx, s, func() (int, error) { return s.Store.Settle(ctx, key, v, delay, heads) })
}

// cancelAfter returns a context that is cancelled after d, and has no deadline.
func cancelAfter(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(d, cancel)
	return ctx
}
