package connpool

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
)

type (
	testPool   = Pool[string, *testConn]
	testSlot   = Slot[string, *testConn]
	testWaiter = Waiter[string, *testConn]
)

type testConn struct {
	slot     *testSlot
	closed   atomic.Bool
	maxUsers atomic.Int32
}

func (c *testConn) GetMaxUsers() int { return int(c.maxUsers.Load()) }

func (c *testConn) Close() {
	c.closed.Store(true)
	c.slot.Remove()
}

func newPool(t *testing.T, maxConns int) *testPool {
	t.Helper()
	pool := &testPool{Limits: Limits{MaxConns: maxConns, MaxIdleConns: 2, MaxWaiters: 3, IdleTimeout: time.Hour}}
	t.Cleanup(pool.CloseIdle)
	return pool
}

// acquireSlot returns a slot for key that has a connection.
func acquireSlot(t *testing.T, pool *testPool, key string, preferNew bool) *testSlot {
	t.Helper()
	slot, err := pool.Acquire(key, nil, preferNew)
	if slot == nil {
		t.Fatalf("Acquire(%q) = nil, %v; expected a slot", key, err)
	}
	if !slot.IsReused() {
		slot.Conn = &testConn{slot: slot}
	}
	return slot
}

func countHosts(pool *testPool) (count int) {
	for range pool.hosts.Range {
		count++
	}
	return count
}

func TestAcquireReturnsLastReleasedSlotUnlessNewIsPreferred(t *testing.T) {
	pool := newPool(t, 3)
	first, second := acquireSlot(t, pool, "a", false), acquireSlot(t, pool, "a", false)
	_ = first.Release()
	_ = second.Release()
	if acquireSlot(t, pool, "b", false).IsReused() || acquireSlot(t, pool, "a", true).IsReused() {
		t.Error("got a reused slot for another key or with preferNew, expected an empty one")
	}
	if acquireSlot(t, pool, "a", true) != second || acquireSlot(t, pool, "a", false) != first {
		t.Error("at MaxConns, idle slots were not returned in reverse order of release")
	}
}

func TestWaitersReceiveSlotsInOrderUpToMaxWaiters(t *testing.T) {
	pool := newPool(t, 1)
	slot := acquireSlot(t, pool, "a", false)
	var waiters [3]testWaiter
	var received [3]*testSlot
	for i := range waiters {
		waiters[i].OnReady = func(s *testSlot) { received[i] = s }
		if s, err := pool.Acquire("a", &waiters[i], false); s != nil || err != nil {
			t.Fatalf("Acquire at MaxConns = %v, %v; expected nil, nil", s, err)
		}
	}
	if _, err := pool.Acquire("a", new(testWaiter), false); !errors.Is(err, ErrTooManyWaiters) {
		t.Fatalf("error = %v, expected ErrTooManyWaiters", err)
	}
	if !waiters[1].Cancel() || new(testWaiter).Cancel() {
		t.Fatal("expected Cancel to return true only for a queued waiter")
	}
	_ = slot.Release()
	if received != [3]*testSlot{slot} || waiters[0].Cancel() {
		t.Fatalf("after Release: received = %v, expected only the first waiter to have the slot", received)
	}
	slot.Remove()
	if received[1] != nil || received[2] == nil || received[2].IsReused() {
		t.Fatalf("after Remove: received = %v, expected the third waiter to have an empty slot", received)
	}
}

func TestReleaseClosesConnAboveMaxIdleConns(t *testing.T) {
	pool := newPool(t, 3)
	slots := []*testSlot{acquireSlot(t, pool, "a", false), acquireSlot(t, pool, "a", false), acquireSlot(t, pool, "a", false)}
	for i, slot := range slots {
		_ = slot.Release()
		if closed, expected := slot.Conn.closed.Load(), i == 2; closed != expected {
			t.Errorf("connection %d: closed = %t, expected %t", i, closed, expected)
		}
	}
}

func TestRemoveIsIdempotentAndFinal(t *testing.T) {
	pool := newPool(t, 2)
	acquireSlot(t, pool, "a", false)
	slot := acquireSlot(t, pool, "a", false)
	slot.Remove()
	slot.Remove()
	_ = slot.Release()
	if acquireSlot(t, pool, "a", false).IsReused() {
		t.Error("a removed slot was reused")
	}
	if extra, _ := pool.Acquire("a", nil, false); extra != nil {
		t.Error("Acquire returned a third slot with MaxConns = 2")
	}
}

func TestIdleTimeoutAndCloseIdleCoverAllHosts(t *testing.T) {
	for _, timeout := range []time.Duration{time.Millisecond, time.Hour} {
		pool := newPool(t, 2)
		pool.Limits.IdleTimeout = timeout
		inUse := acquireSlot(t, pool, "a", false)
		idleSlots := []*testSlot{acquireSlot(t, pool, "a", false), acquireSlot(t, pool, "b", false), acquireSlot(t, pool, "b", false)}
		for _, slot := range idleSlots {
			_ = slot.Release()
		}
		if timeout == time.Hour {
			pool.CloseIdle()
		}
		testbed.WaitUntil(t, "only the host in use remains", func() bool {
			return idleSlots[0].Conn.closed.Load() && countHosts(pool) == 1
		})
		if inUse.Conn.closed.Load() {
			t.Errorf("IdleTimeout = %v: a connection in use was closed", timeout)
		}
	}
}

func TestAcquireDoesNotWaitForAnotherHostsLock(t *testing.T) {
	pool := newPool(t, 1)
	defer pool.lockHost("a").mu.Unlock()
	done := make(chan struct{})
	go func() {
		defer close(done)
		slot, _ := pool.Acquire("b", nil, false)
		slot.Remove()
	}()
	testbed.Receive(t, done, "the request to the other host")
}

func TestMaxConnsHoldsWhileHostIsDeletedAndRecreated(t *testing.T) {
	pool := newPool(t, 1)
	var userCount atomic.Int32
	var clients sync.WaitGroup
	for range 3 {
		clients.Go(func() {
			ready := make(chan *testSlot, 1)
			waiter := &testWaiter{OnReady: func(s *testSlot) { ready <- s }}
			for range 5000 {
				slot, _ := pool.Acquire("a", waiter, false) // MaxWaiters exceeds the number of other clients
				if slot == nil {
					if waiter.Cancel() {
						continue
					}
					slot = <-ready
				}
				if count := userCount.Add(1); count > 1 {
					t.Errorf("%d slots are in use with MaxConns = 1", count)
				}
				userCount.Add(-1)
				slot.Remove()
			}
		})
	}
	clients.Wait()
	if count := countHosts(pool); count != 0 {
		t.Errorf("host count = %d, expected 0", count)
	}
}

func TestMaxTotalIdleConnsHoldsUnderConcurrentUse(t *testing.T) {
	const maxTotal = 3
	pool := newPool(t, 100)
	pool.Limits.MaxTotalIdleConns = maxTotal
	var users sync.WaitGroup
	for user := range 8 {
		users.Go(func() {
			for round := range 2000 {
				slot := acquireSlot(t, pool, string(rune('a'+(user+round)%5)), false)
				if slot.Conn.closed.Load() {
					t.Error("Acquire returned an evicted connection")
				}
				if round%7 == 0 {
					slot.Conn.Close()
				} else {
					_ = slot.Release()
				}
			}
		})
	}
	users.Wait()
	idleCount := 0
	for _, value := range pool.hosts.Range {
		idleCount += len(value.(*host[string, *testConn]).idle)
	}
	if idleCount > maxTotal || idleCount != pool.lru.length {
		t.Errorf("idle count = %d, LRU length = %d; expected them equal and at most %d", idleCount, pool.lru.length, maxTotal)
	}
	pool.CloseIdle()
	if pool.lru.length != 0 || countHosts(pool) != 0 {
		t.Errorf("after CloseIdle: LRU length = %d, host count = %d; expected 0 and 0", pool.lru.length, countHosts(pool))
	}
}
