package conformance

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/coord/internal/assert"
	"github.com/baton/baton/mesh/coord/internal/backend"
)

var queueTests = []testCase{
	{"Ack rejects a stale claim", func(t *testing.T, f fixture) {
		shortTTLQueue, q := f.a.Queue("q", &coord.QueueOptions{ClaimTTL: shortTTL}), f.b.Queue("q", nil)
		testbed.RequireNoError(t, q.Send(f.ctx, coord.Message{Session: "s"}))
		stale, current := assert.Must(shortTTLQueue.Receive(f.ctx, 1)), assert.Must(q.Receive(f.ctx, 1))
		assert.Equal(t, current[0].Token > stale[0].Token, true)
		assert.ErrorIs(t, shortTTLQueue.Ack(f.ctx, stale...), coord.ErrLost)
		testbed.RequireNoError(t, q.Ack(f.ctx, current...))
	}},
	{"Nack blocks only its session for the delay", func(t *testing.T, f fixture) {
		q := f.a.Queue("q", &coord.QueueOptions{ClaimTTL: time.Hour})
		testbed.RequireNoError(t, q.Send(f.ctx, coord.Message{Session: "long"}, coord.Message{Session: "long"}))
		testbed.RequireNoError(t, q.Nack(f.ctx, time.Hour, assert.Must(q.Poll(f.ctx, 9))...))
		testbed.RequireNoError(t, q.Send(f.ctx, coord.Message{Session: "short", ID: "first"}, coord.Message{Session: "short"}))
		start := time.Now()
		testbed.RequireNoError(t, q.Nack(f.ctx, shortTTL, assert.Must(q.Poll(f.ctx, 9))...))
		redelivered := assert.Must(q.Receive(f.ctx, 9))
		assert.Equal(t, time.Since(start) >= shortTTL, true)
		assert.Equal(t, fmt.Sprintf("%d %s %d", len(redelivered), redelivered[0].ID, redelivered[0].Attempt), "1 first 2")
	}},
	{"Send from another application skips duplicate IDs", func(t *testing.T, f fixture) {
		sender, q := Join(t, backend.NewHandle(f.store), coord.Options{App: "other"}).Queue("q", &coord.QueueOptions{App: f.app}), f.a.Queue("q", nil)
		testbed.RequireNoError(t, sender.Send(f.ctx, coord.Message{Session: "s", ID: "1"}))
		testbed.RequireNoError(t, sender.Send(f.ctx, coord.Message{Session: "s", ID: "2"}, coord.Message{Session: "t", ID: "1"},
			coord.Message{Session: "z", ID: "2"}, coord.Message{Session: "s", ID: "1"}, coord.Message{Session: "s", ID: "3"}))
		assert.Equal(t, assert.Must(q.Depth(f.ctx)), 3)
		for _, id := range []string{"1", "2", "3"} {
			got := assert.Must(q.Poll(f.ctx, 9))
			assert.Equal(t, fmt.Sprintf("%d %s", len(got), got[0].ID), "1 "+id)
			testbed.RequireNoError(t, q.Ack(f.ctx, got...))
		}
	}},
	{"every method accepts MaxBatch messages", func(t *testing.T, f fixture) {
		q, batch := f.a.Queue("q", &coord.QueueOptions{MaxAttempts: 1}), make([]coord.Message, coord.MaxBatch)
		for _, round := range []string{"parked", "acked"} {
			for i := range batch {
				batch[i] = coord.Message{Session: round + strconv.Itoa(i), ID: round + strconv.Itoa(i), Body: []byte(round)}
			}
			testbed.RequireNoError(t, q.Send(f.ctx, batch...))
			got := assert.Must(q.Poll(f.ctx, math.MaxInt))
			assert.Equal(t, len(got), coord.MaxBatch)
			testbed.RequireNoError(t, q.Renew(f.ctx, got...))
			if round == "parked" {
				testbed.RequireNoError(t, q.Nack(f.ctx, 0, got...))
			} else {
				testbed.RequireNoError(t, q.Ack(f.ctx, got...))
			}
		}
		assert.Equal(t, assert.Must(q.Depth(f.ctx)), coord.MaxBatch)
		assert.Equal(t, len(assert.Must(q.Parked(f.ctx, 0, math.MaxInt))), coord.MaxBatch)
		assert.Equal(t, len(assert.Must(q.Parked(f.ctx, coord.MaxBatch-3, 9))), 3)
	}},
	{"Consume parks the session of a poison message", func(t *testing.T, f fixture) {
		q := f.a.Queue("q", &coord.QueueOptions{MaxAttempts: 2, MaxDepth: 2, RetryDelay: -1})
		poison, handled := coord.Message{Session: "s", ID: "poison"}, make(chan string, 9)
		testbed.RequireNoError(t, q.Send(f.ctx, poison, poison, coord.Message{Session: "s", ID: "next"}))
		assert.ErrorIs(t, q.Send(f.ctx, coord.Message{}), coord.ErrFull)
		go func() {
			_ = q.Consume(f.ctx, func(_ context.Context, d *coord.Delivery) error {
				handled <- d.ID
				if d.ID == "poison" {
					panic(d.ID)
				}
				return nil
			})
		}()
		for _, unpark := range []func(context.Context, coord.Parked) error{q.Release, q.Discard} {
			assert.Equal(t, testbed.Receive(t, handled, "the first attempt")+testbed.Receive(t, handled, "a retry"), "poisonpoison")
			testbed.WaitUntil(t, "the session is parked", func() bool { return len(assert.Must(q.Parked(f.ctx, 0, 9))) == 1 })
			testbed.RequireNoError(t, unpark(f.ctx, assert.Must(q.Parked(f.ctx, 0, 9))[0]))
		}
		assert.Equal(t, testbed.Receive(t, handled, "the next message"), "next")
	}},
}
