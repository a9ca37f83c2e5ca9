// Package conformance is the suite that every store of package coord passes.
package conformance

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/coord/internal/assert"
	"github.com/baton/baton/mesh/coord/internal/backend"
)

// Join adds an instance to the application that is named after the test, and closes it when the test ends. By
// default it logs nothing, and its TTL is long enough that no lease expires on a slow machine.
func Join(t *testing.T, store coord.Store, opts coord.Options) *coord.Node {
	if opts.App == "" {
		opts.App = t.Name()
	}
	if opts.TTL == 0 {
		opts.TTL = time.Hour
	}
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	n := assert.Must(coord.Join(t.Context(), store, &opts))
	t.Cleanup(func() { _ = n.Close() }) // some tests stop the store
	return n
}

// A fixture is two instances of an application that no other test uses. Their TTL is one hour, so only a
// notification can wake a waiter in time.
type fixture struct {
	ctx   context.Context
	store backend.Store
	app   string
	a, b  *coord.Node
}

func (f fixture) newKey(kind, name string) backend.Key {
	return backend.Key{App: f.app, Kind: kind, Name: name}
}

type testCase struct {
	name string
	test func(*testing.T, fixture)
}

// Run runs the conformance tests against store.
func Run(t *testing.T, store coord.Store) {
	for _, group := range [][]testCase{valueTests, lockTests, groupTests, queueTests} {
		for _, tc := range group {
			t.Run(tc.name, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), 2*testbed.DefaultTimeout)
				defer cancel()
				tc.test(t, fixture{ctx, backend.Unwrap(store), t.Name(), Join(t, store, coord.Options{ID: "a"}), Join(t, store, coord.Options{ID: "b"})})
			})
		}
	}
}
