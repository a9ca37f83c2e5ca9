package coord_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/coord/internal/assert"
)

func TestLockSurvivesShortOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, faults := joinWithFaults(t, coord.NewMemory(), "a")
		lease := assert.Must(a.Lock(t.Context(), "l"))
		faults.disconnected.Store(true)
		time.Sleep(ttl * 2 / 3)
		faults.disconnected.Store(false)
		time.Sleep(10 * ttl)
		testbed.RequireNoError(t, lease.Context().Err())
		testbed.RequireNoError(t, lease.Unlock(t.Context()))
		assert.ErrorIs(t, context.Cause(lease.Context()), context.Canceled)
	})
}

func TestLeaseContextEndsBeforeNextHolderAcquires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := coord.NewMemory()
		a, faults := joinWithFaults(t, store, "a")
		b, _ := joinWithFaults(t, store, "b")
		lease := assert.Must(a.Lock(t.Context(), "l"))
		faults.disconnected.Store(true)
		next := assert.Must(b.Lock(t.Context(), "l"))
		assert.ErrorIs(t, context.Cause(lease.Context()), coord.ErrLost)
		assert.ErrorIs(t, lease.Unlock(t.Context()), coord.ErrLost)
		testbed.RequireNoError(t, next.Unlock(t.Context()))
	})
}

func TestCancelledLockReleasesUnconfirmedLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := coord.NewMemory()
		a, faults := joinWithFaults(t, store, "a")
		b, _ := joinWithFaults(t, store, "b")
		faults.latency.Store(int64(time.Second))
		_, err := a.Lock(cancelAfter(t, time.Millisecond), "l")
		assert.ErrorIs(t, err, context.Canceled)
		synctest.Wait()
		lease, _, _ := b.TryLock(t.Context(), "l")
		assert.Equal(t, lease != nil, true)
	})
}

func TestLockRetriesUntilOutageEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, faults := joinWithFaults(t, coord.NewMemory(), "a")
		faults.disconnected.Store(true)
		_, _, err := a.TryLock(t.Context(), "l")
		assert.ErrorIs(t, err, coord.ErrUnavailable)
		time.AfterFunc(time.Minute, func() { faults.disconnected.Store(false) })
		testbed.RequireNoError(t, assert.Must(a.Lock(t.Context(), "l")).Unlock(t.Context()))
	})
}

func TestCampaignEndsTermOnDisconnectAndResumes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, faults := joinWithFaults(t, coord.NewMemory(), "a")
		tokens, causes := make(chan int64, 2), make(chan error, 2)
		go func() {
			_ = a.Campaign(t.Context(), "e", func(termCtx context.Context, token int64) {
				tokens <- token
				<-termCtx.Done()
				causes <- context.Cause(termCtx)
			})
		}()
		first := testbed.Receive(t, tokens, "a term")
		faults.disconnected.Store(true)
		assert.ErrorIs(t, testbed.Receive(t, causes, "the end of the term"), coord.ErrLost)
		faults.disconnected.Store(false)
		assert.Equal(t, testbed.Receive(t, tokens, "another term") > first, true)
	})
}
