package redisstore

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/coord/internal/assert"
	"github.com/baton/baton/mesh/coord/internal/conformance"
)

func TestRandomOperationsMatchMemoryStore(t *testing.T) {
	runSequence := func(store coord.Store) (results []string) {
		ctx, r, n := t.Context(), rand.New(rand.NewPCG(1, 2)), conformance.Join(t, store, coord.Options{})
		q := n.Queue("q", &coord.QueueOptions{MaxAttempts: 2, MaxDepth: 40, ClaimTTL: time.Hour})
		var claims []*coord.Delivery
		leases := map[string]*coord.Lease{} // the latest of each lock, held or not
		for range 3000 {
			name, result := fmt.Sprint(r.IntN(12)), ""
			switch op := r.IntN(11); {
			case op == 0:
				result = fmt.Sprint(n.Add(ctx, name, r.Int64N(9)-4))
			case op == 1:
				value, found, err := n.Get(ctx, name)
				result = fmt.Sprint(string(value), found, err, n.Put(ctx, name, []byte(name)), n.Delete(ctx, fmt.Sprint(r.IntN(12))))
			case op == 2:
				result = fmt.Sprint(q.Send(ctx, coord.Message{Session: name, ID: fmt.Sprint(r.IntN(300))}, coord.Message{Session: fmt.Sprint(r.IntN(12))}))
			case op == 3:
				for _, d := range assert.Must(q.Poll(ctx, 3)) {
					claims, result = append(claims, d), result+fmt.Sprint(d.Message, d.Attempt)
				}
			case op == 4:
				for _, p := range assert.Must(q.Parked(ctx, 0, 1)) {
					result = fmt.Sprint(p.Message, q.Release(ctx, p), q.Discard(ctx, p))
				}
			case op == 9:
				lease, remaining, err := n.TryLock(ctx, name)
				result = fmt.Sprint(lease != nil, remaining > time.Minute, err)
				if lease != nil {
					assert.Equal(t, leases[name] == nil || lease.Token() > leases[name].Token(), true)
					leases[name] = lease
				}
			case op == 10:
				if lease := leases[name]; lease != nil {
					result = fmt.Sprint(lease.Context().Err(), lease.Unlock(ctx))
				}
			case len(claims) > 0:
				result = fmt.Sprint(q.Renew(ctx, claims[0]))
				if op > 6 {
					result += fmt.Sprint(q.Nack(ctx, 0, claims[0]))
				}
				result += fmt.Sprint(q.Ack(ctx, claims[0]))
				claims = claims[1:]
			}
			results = append(results, fmt.Sprint(result, assert.Must(q.Depth(ctx))))
		}
		return results
	}
	expected := runSequence(coord.NewMemory())
	for i, got := range runSequence(openStore(t, testbed.StartRedis(t))) {
		assert.Equal(t, got, expected[i])
	}
}
