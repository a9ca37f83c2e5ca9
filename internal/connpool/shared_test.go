package connpool

import (
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
)

// newSharingPool returns a pool in which one dial is pending, and waiterCount requests wait for it.
func newSharingPool(t *testing.T, waiterCount int) (_ *testPool, dialing *testSlot, grants chan *testSlot) {
	t.Helper()
	pool := newPool(t, 10)
	pool.Limits.MaxWaiters, pool.Limits.MaxDialWait, pool.MayShare = 10, time.Hour, func(string) bool { return true }
	dialing, grants = acquireSlot(t, pool, "a", false), make(chan *testSlot, waiterCount)
	for range waiterCount {
		if s, err := pool.Acquire("a", &testWaiter{OnReady: func(s *testSlot) { grants <- s }}, false); s != nil || err != nil {
			t.Fatalf("Acquire during a dial = %v, %v; expected nil, nil", s, err)
		}
	}
	return pool, dialing, grants
}

func shareSlot(s *testSlot, maxUsers int32) {
	s.Share()
	s.Conn.maxUsers.Store(maxUsers)
	s.UpdateMaxUsers()
}

func expectGrants(t *testing.T, grants chan *testSlot, expectedSharedCount, expectedEmptyCount int) {
	t.Helper()
	sharedCount, totalCount := 0, len(grants)
	for range totalCount {
		if (<-grants).IsReused() {
			sharedCount++
		}
	}
	if sharedCount != expectedSharedCount || totalCount-sharedCount != expectedEmptyCount {
		t.Errorf("the waiters got %d shared and %d empty slots, expected %d and %d", sharedCount, totalCount-sharedCount, expectedSharedCount, expectedEmptyCount)
	}
}

func TestUpdateMaxUsersStartsOnlyTheDialsThatWaitersNeed(t *testing.T) {
	_, slot, grants := newSharingPool(t, 8)
	shareSlot(slot, 3)
	expectGrants(t, grants, 2, 2)
	testbed.RequireNoError(t, slot.Release())
	expectGrants(t, grants, 1, 0)
}

func TestMarkExclusiveLetsEveryWaiterDial(t *testing.T) {
	_, slot, grants := newSharingPool(t, 3)
	slot.MarkExclusive()
	expectGrants(t, grants, 0, 3)
}

func TestFailedDialPassesToOneWaiter(t *testing.T) {
	_, slot, grants := newSharingPool(t, 3)
	slot.Remove()
	expectGrants(t, grants, 0, 1)
}

func TestSharedSlotIsIdleOnlyWithoutUsers(t *testing.T) {
	pool, slot, _ := newSharingPool(t, 1)
	shareSlot(slot, 2)
	for _, isLastUser := range []bool{false, true} {
		testbed.RequireNoError(t, slot.Release())
		pool.CloseIdle()
		if slot.Conn.closed.Load() != isLastUser {
			t.Errorf("closed = %v, expected %v", !isLastUser, isLastUser)
		}
		pool.closingIdle.Store(false)
	}
	if countHosts(pool) != 0 {
		t.Error("the pool still has the host")
	}
}
