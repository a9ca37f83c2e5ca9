package redisstore

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/coord/internal/assert"
	"github.com/baton/baton/mesh/coord/internal/conformance"
)

func TestStoreReconnectsAfterDemotion(t *testing.T) {
	t.Parallel()
	// Each of these is the only call that reaches the demoted server.
	firstCalls := map[string]func(context.Context, *Store, *coord.Node) error{
		"Put":     func(ctx context.Context, _ *Store, n *coord.Node) error { return n.Put(ctx, "k", nil) },
		"Get":     func(ctx context.Context, _ *Store, n *coord.Node) error { _, _, err := n.Get(ctx, "k"); return err },
		"Publish": func(ctx context.Context, _ *Store, n *coord.Node) error { return n.Publish(ctx, "other", nil) },
		"Send": func(ctx context.Context, _ *Store, n *coord.Node) error {
			return n.Queue("q", nil).Send(ctx, coord.Message{})
		},
		"Client": func(ctx context.Context, s *Store, _ *coord.Node) error {
			return s.Client().Do(ctx, s.Client().B().Del().Key("k").Build()).Error()
		},
	}
	runForEachServer(t, func(t *testing.T, program string) {
		for name, call := range firstCalls {
			t.Run(name, func(t *testing.T) {
				ctx := t.Context()
				oldPrimary, newPrimary := testbed.NewRedis(t, program, testbed.RedisAOFConfig), testbed.NewRedis(t, program, testbed.RedisAOFConfig)
				p := startProxy(t, oldPrimary.Addr, deliverAll)
				url, _, _ := strings.Cut(p.url, "?")
				s := openWithOptions(t, url, Options{RecoveryDelay: -1})
				n := conformance.Join(t, s, coord.Options{Timeout: testbed.DefaultTimeout})
				var received atomic.Bool
				assert.Must(n.Subscribe(ctx, "c", func([]byte) { received.Store(true) }))
				testbed.RequireNoError(t, call(ctx, s, n))

				p.setTarget(newPrimary.Addr)
				// The password keeps it from replicating, which would forward the broadcast.
				admin := openStore(t, oldPrimary.URL)
				runCommand(t, admin, "REPLICAOF", "127.0.0.1", strconv.Itoa(startRedis(t, "requirepass other").Addr.Port))
				testbed.WaitUntil(t, name+" succeeds", func() bool {
					err := call(ctx, s, n)
					assert.Equal(t, errors.Is(err, coord.ErrClosed), false)
					return err == nil
				})
				publisher := conformance.Join(t, openStore(t, newPrimary.URL), coord.Options{})
				testbed.WaitUntil(t, "the subscription has moved", func() bool { return publisher.Publish(ctx, "c", nil) == nil && received.Load() })
				assert.Must(n.Lock(ctx, "l"))
				_, _, err := publisher.TryLock(ctx, "l")
				assert.ErrorIs(t, err, coord.ErrHeld)
			})
		}
	})
}

func TestSubscribeWaitsUntilAddressResolvesToPrimary(t *testing.T) {
	t.Parallel()
	primary, replica := startReplicatedPair(t, testbed.RequireProgram(t, "redis-server", "redis-server"))
	p := startProxy(t, primary.Addr, deliverAll)
	var log testbed.Log
	n := conformance.Join(t, openWithOptions(t, p.url, Options{Logger: log.Logger(), RecoveryDelay: -1}), coord.Options{Timeout: testbed.DefaultTimeout})
	defer n.Close()
	p.setTarget(replica.Addr)
	subscribed := make(chan error, 1)
	go func() { _, err := n.Subscribe(t.Context(), "c", func([]byte) {}); subscribed <- err }()
	log.WaitForText(t, "subscriptions are interrupted")
	p.setTarget(primary.Addr)
	testbed.RequireNoError(t, testbed.Receive(t, subscribed, "the subscription"))
	assert.Equal(t, len(toStrings(runCommand(t, openStore(t, primary.URL), "PUBSUB", "CHANNELS"))), 1)
}
