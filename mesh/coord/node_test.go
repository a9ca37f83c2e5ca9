package coord_test

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/coord/internal/assert"
	"github.com/baton/baton/mesh/coord/internal/conformance"
)

func TestJoinRejectsInvalidArguments(t *testing.T) {
	_, err := coord.Join(t.Context(), nil, nil)
	assert.Equal(t, strings.Contains(fmt.Sprint(err), "store is nil"), true)
	_, err = coord.Join(t.Context(), coord.NewMemory(), &coord.Options{TTL: -1})
	assert.Equal(t, strings.Contains(fmt.Sprint(err), "TTL"), true)
}

func TestCloseReleasesLeasesAndCancelsWaiters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, store, waiterErrs := t.Context(), coord.NewMemory(), make(chan error)
		a, _ := joinWithFaults(t, store, "a")
		b, _ := joinWithFaults(t, store, "b")
		lease := assert.Must(a.Lock(ctx, "heldByA"))
		assert.Must(b.Lock(ctx, "heldByB"))
		go func() { _, err := a.Lock(ctx, "heldByB"); waiterErrs <- err }()
		go func() { _, err := a.Queue("q", nil).Receive(ctx, 1); waiterErrs <- err }()
		synctest.Wait()
		testbed.RequireNoError(t, a.Close())
		assert.ErrorIs(t, testbed.Receive(t, waiterErrs, "a waiter"), coord.ErrClosed)
		assert.ErrorIs(t, testbed.Receive(t, waiterErrs, "a waiter"), coord.ErrClosed)
		assert.ErrorIs(t, a.Put(ctx, "k", nil), coord.ErrClosed)
		assert.ErrorIs(t, lease.Context().Err(), context.Canceled)
		assert.Equal(t, fmt.Sprint(assert.Must(b.Members(ctx))), "[{b }]")
		next, _, _ := b.TryLock(ctx, "heldByA")
		assert.Equal(t, next != nil, true)
	})
}

func TestAddIsNotRetriedAfterTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, faults := joinWithFaults(t, coord.NewMemory(), "a")
		faults.latency.Store(int64(time.Hour))
		start := time.Now()
		_, err := a.Add(t.Context(), "c", 1)
		assert.ErrorIs(t, err, coord.ErrUnavailable)
		assert.Equal(t, time.Since(start), 5*time.Second)
		faults.latency.Store(0)
		assert.Equal(t, assert.Must(a.Add(t.Context(), "c", 0)), 1)
	})
}

func TestWatchMembersReportsDisconnectAndReconnect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, events := coord.NewMemory(), make(chan string, 9)
		a, _ := joinWithFaults(t, store, "a")
		_, faults := joinWithFaults(t, store, "b")
		a.WatchMembers(func(e coord.Event) { events <- fmt.Sprint(e.ID, e.Up) })
		assert.Equal(t, testbed.Receive(t, events, "up")+testbed.Receive(t, events, "up"), "atruebtrue")
		faults.disconnected.Store(true)
		assert.Equal(t, testbed.Receive(t, events, "down"), "bfalse")
		faults.disconnected.Store(false)
		assert.Equal(t, testbed.Receive(t, events, "up"), "btrue")
	})
}

func TestWatchIsNotCalledDuringOutageOrAfterStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, faults := joinWithFaults(t, coord.NewMemory(), "a")
		r, listings := assert.Must(a.Register(t.Context(), "g", "x", "data")), make(chan string, 9)
		stop := a.Watch("g", func(entries []coord.Entry) { listings <- fmt.Sprint(entries) })
		assert.Equal(t, testbed.Receive(t, listings, "the first listing"), "[{x data}]")
		faults.disconnected.Store(true)
		time.Sleep(10 * ttl)
		faults.disconnected.Store(false)
		time.Sleep(10 * ttl)
		stop()
		testbed.RequireNoError(t, r.Close())
		time.Sleep(10 * ttl)
		assert.Equal(t, len(listings), 0)
	})
}

func TestSubscribeDropsMessagesOverMaxBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log testbed.Log
		a := conformance.Join(t, coord.NewMemory(), coord.Options{MaxBacklog: 3000, Logger: log.Logger()})
		latch, got := testbed.NewLatch(t), make(chan byte, 99)
		unsubscribe := assert.Must(a.Subscribe(t.Context(), "c", func(m []byte) { latch.Wait(); got <- m[0] }))
		publish := func(i byte) {
			testbed.RequireNoError(t, a.Publish(t.Context(), "c", bytes.Repeat([]byte{i}, 1000)))
			synctest.Wait()
		}
		for i := range byte(10) {
			publish(i)
		}
		latch.Open()
		synctest.Wait()
		publish(10)
		unsubscribe()
		publish(11)
		assert.Equal(t, len(got), 5)
		for _, i := range []byte{0, 1, 2, 3, 10} { // message 0 was dequeued before the limit was reached
			assert.Equal(t, <-got, i)
		}
		log.WaitForText(t, "missed=6")
	})
}
