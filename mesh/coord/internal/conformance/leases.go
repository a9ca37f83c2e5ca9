package conformance

import (
	"context"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/coord/internal/assert"
	"github.com/baton/baton/mesh/coord/internal/backend"
)

// shortTTL is for leases that a test lets expire.
const shortTTL = 30 * time.Millisecond

var lockTests = []testCase{
	{"TryLock returns ErrHeld and the remaining time", func(t *testing.T, f fixture) {
		assert.Must(f.a.Lock(f.ctx, "l"))
		lease, remaining, err := f.b.TryLock(f.ctx, "l")
		assert.ErrorIs(t, err, coord.ErrHeld)
		assert.Equal(t, lease == nil && remaining > time.Minute, true)
	}},
	{"Lock acquires after Unlock with a larger token", func(t *testing.T, f fixture) {
		first, next := assert.Must(f.a.Lock(f.ctx, "l")), make(chan *coord.Lease, 1)
		go func() { lease, _ := f.b.Lock(f.ctx, "l"); next <- lease }()
		testbed.RequireNoError(t, first.Unlock(f.ctx))
		assert.Equal(t, testbed.Receive(t, next, "the lock").Token() > first.Token(), true)
		assert.ErrorIs(t, first.Unlock(f.ctx), coord.ErrLost)
	}},
	{"Extend and Unlock reject an expired owner", func(t *testing.T, f fixture) {
		key := f.newKey("lock", "l")
		token, _, err := f.store.Lock(f.ctx, key, backend.LeaseRequest{Owner: "crashed", TTL: shortTTL})
		testbed.RequireNoError(t, err)
		next := assert.Must(f.b.Lock(f.ctx, "l"))
		assert.Equal(t, next.Token() > token, true)
		assert.Equal(t, assert.Must(f.store.Extend(f.ctx, key, "crashed", time.Hour)), false)
		assert.Equal(t, assert.Must(f.store.Unlock(f.ctx, key, "crashed")), false)
		testbed.RequireNoError(t, next.Unlock(f.ctx))
	}},
	{"Lock and Extend accept the current owner", func(t *testing.T, f fixture) {
		key := f.newKey("lock", "l")
		for range 2 {
			token, _, err := f.store.Lock(f.ctx, key, backend.LeaseRequest{Owner: "o", TTL: time.Minute})
			assert.Equal(t, token > 0 && err == nil, true)
		}
		assert.Equal(t, assert.Must(f.store.Extend(f.ctx, key, "o", math.MaxInt64)), true)
		_, remaining, _ := f.b.TryLock(f.ctx, "l")
		assert.Equal(t, remaining > time.Hour, true)
	}},
	{"Campaign elects another instance after Close", func(t *testing.T, f fixture) {
		assert.Equal(t, assert.Must(f.b.Leader(f.ctx, "e")), "")
		elected := make(chan int64, 2)
		lead := func(term context.Context, token int64) { elected <- token; <-term.Done() }
		go func() { _ = f.a.Campaign(f.ctx, "e", lead) }()
		first := testbed.Receive(t, elected, "a term")
		go func() { _ = f.b.Campaign(f.ctx, "e", lead) }()
		assert.Equal(t, assert.Must(f.b.Leader(f.ctx, "e")), "a")
		testbed.RequireNoError(t, f.a.Close())
		assert.Equal(t, testbed.Receive(t, elected, "a term") > first, true)
	}},
}

var groupTests = []testCase{
	{"WatchMembers reports an expired member as down", func(t *testing.T, f fixture) {
		events, members := make(chan coord.Event, 9), f.newKey("members", "")
		assert.Must(f.store.Register(f.ctx, members, "c", backend.LeaseRequest{Owner: "o", TTL: time.Hour}, 0))
		f.a.WatchMembers(func(e coord.Event) { events <- e })
		for _, id := range []string{"a", "b", "c"} {
			assert.Equal(t, testbed.Receive(t, events, "up"), coord.Event{ID: id, Up: true})
		}
		assert.Must(f.store.Register(f.ctx, members, "c", backend.LeaseRequest{Owner: "p", TTL: shortTTL}, 0))
		down := coord.Event{ID: "c"}
		assert.Equal(t, testbed.Receive(t, events, "down"), down)
		testbed.WaitUntil(t, "the member has expired", func() bool { return len(assert.Must(f.a.Members(f.ctx))) == 2 })
	}},
	{"Watch reports each change", func(t *testing.T, f fixture) {
		listings := make(chan string, 9)
		f.a.Watch("g", func(entries []coord.Entry) { listings <- fmt.Sprint(entries) })
		assert.Equal(t, testbed.Receive(t, listings, "the first listing"), "[]")
		y := assert.Must(f.b.Register(f.ctx, "g", "y", "1"))
		assert.Equal(t, testbed.Receive(t, listings, "a new entry"), "[{y 1}]")
		assert.Must(f.b.Register(f.ctx, "g", "x", "2"))
		assert.Equal(t, testbed.Receive(t, listings, "a new entry"), "[{x 2} {y 1}]")
		assert.Must(f.a.Register(f.ctx, "g", "x", "3"))
		assert.Equal(t, testbed.Receive(t, listings, "a replacement"), "[{x 3} {y 1}]")
		testbed.RequireNoError(t, y.Close())
		assert.Equal(t, testbed.Receive(t, listings, "a removal"), "[{x 3}]")
	}},
	{"Close of a replaced registration keeps its replacement", func(t *testing.T, f fixture) {
		old := assert.Must(f.a.Register(f.ctx, "g", "x", "old"))
		assert.Must(f.b.Register(f.ctx, "g", "x", "new one"))
		testbed.RequireNoError(t, old.Close())
		assert.Equal(t, fmt.Sprint(assert.Must(f.a.List(f.ctx, "g"))), "[{x new one}]")
	}},
	{"Register restores the later of two lost registrations", func(t *testing.T, f fixture) {
		key := f.newKey("group", "g")
		register := func(owner string, token int64) int64 {
			return assert.Must(f.store.Register(f.ctx, key, "x", backend.LeaseRequest{Owner: owner, Data: owner, TTL: time.Hour}, token))
		}
		early, late := register("early", 0), register("late", 0)
		testbed.RequireNoError(t, f.store.Unregister(f.ctx, key, "x", "late"))
		assert.Equal(t, register("early", early), early)
		assert.Equal(t, register("late", late), late)
		assert.Equal(t, register("early", early), 0)
		assert.Equal(t, register("late", late), late)
		assert.Equal(t, fmt.Sprint(assert.Must(f.a.List(f.ctx, "g"))), "[{x late}]")
	}},
}
