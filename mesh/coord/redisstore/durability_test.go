package redisstore

import (
	"math"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/coord/internal/assert"
	"github.com/baton/baton/mesh/coord/internal/conformance"
)

// runDurableWrites returns the error of each operation whose effect must survive a crash.
func runDurableWrites(t *testing.T, n *coord.Node) []error {
	ctx := t.Context()
	_, addErr := n.Add(ctx, "c", 1)
	return []error{addErr, n.Queue("q", nil).Send(ctx, coord.Message{}), n.Put(ctx, "k", nil), n.Delete(ctx, "other"), n.DeleteCounter(ctx, "other")}
}

func TestDurableWritesRequireAOF(t *testing.T) {
	t.Parallel()
	runForEachServer(t, func(t *testing.T, program string) {
		ctx, url := t.Context(), testbed.NewRedis(t, program, `rename-command CONFIG ""`).URL
		n := conformance.Join(t, openWithOptions(t, url, Options{RecoveryDelay: -1}), coord.Options{})
		for _, err := range runDurableWrites(t, n) {
			assert.ErrorContains(t, err, "appendonly is no", "AllowDataLoss")
		}
		queue := n.Queue("q", nil)
		_, found, err := n.Get(ctx, "k")
		testbed.RequireNoError(t, err)
		assert.Equal(t, found, false)
		assert.Equal(t, assert.Must(n.Add(ctx, "c", 0)), 0)
		assert.Equal(t, assert.Must(queue.Depth(ctx)), 0)

		for _, err := range runDurableWrites(t, conformance.Join(t, openWithOptions(t, url, Options{AllowDataLoss: true}), coord.Options{})) {
			testbed.RequireNoError(t, err)
		}
		testbed.RequireNoError(t, queue.Ack(ctx, assert.Must(queue.Poll(ctx, 1))[0]))
	})
}

func TestAOFCheckFollowsServerChanges(t *testing.T) {
	t.Parallel()
	ctx, durable, volatile := t.Context(), startRedis(t, ""), startRedis(t, "appendonly no")
	p := startProxy(t, durable.Addr, deliverAll)
	s := openStore(t, p.url)
	n := conformance.Join(t, s, coord.Options{Timeout: testbed.DefaultTimeout})
	defer volatile.Crash(t) // it ignores a shutdown while it writes its first AOF
	defer n.Close()
	testbed.RequireNoError(t, n.Put(ctx, "k", nil))
	p.setTarget(volatile.Addr)
	durable.Crash(t)
	assert.ErrorContains(t, n.Put(ctx, "k", nil), "appendonly is no")
	runCommand(t, openStore(t, volatile.URL), "CONFIG", "SET", "appendonly", "yes")
	testbed.RequireNoError(t, n.Put(ctx, "k", nil))
}

func TestServerThatForbidsInfoNeedsExplicitOptions(t *testing.T) {
	t.Parallel()
	ctx, url := t.Context(), startRedis(t, "user default on nopass ~* &* +@all -info").URL
	n := conformance.Join(t, openStore(t, url), coord.Options{})
	assert.ErrorContains(t, n.Put(ctx, "k", nil), "appendonly", "+info", "AllowDataLoss")
	_, err := n.Lock(ctx, "l")
	assert.ErrorContains(t, err, "+info", "RecoveryDelay")

	n = conformance.Join(t, openWithOptions(t, url, Options{AllowDataLoss: true, RecoveryDelay: -1}), coord.Options{})
	testbed.RequireNoError(t, n.Put(ctx, "k", nil))
	assert.Must(n.Lock(ctx, "l"))
}

func TestEvictionCheckFollowsServerChanges(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), openStore(t, testbed.StartRedis(t))
	n := conformance.Join(t, s, coord.Options{})
	testbed.RequireNoError(t, n.Put(ctx, "k", nil))
	runCommand(t, s, "CONFIG", "SET", "maxmemory", "100mb")
	runCommand(t, s, "CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
	testbed.WaitUntil(t, "Put fails", func() bool { return n.Put(ctx, "k", nil) != nil })
	_, lockErr := n.Lock(ctx, "l")
	for _, err := range []error{lockErr, n.Queue("q", nil).Send(ctx, coord.Message{})} {
		assert.ErrorContains(t, err, "allkeys-lru", "AllowEviction")
	}
}

func TestAddIsExactFor64BitCounters(t *testing.T) {
	t.Parallel()
	n := conformance.Join(t, openStore(t, testbed.StartRedis(t)), coord.Options{})
	assert.Equal(t, assert.Must(n.Add(t.Context(), "c", math.MaxInt64-1)), math.MaxInt64-1)
}
