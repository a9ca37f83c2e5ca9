package semaphore

import (
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
)

func newSemaphore(limit, shardCount int) *Semaphore {
	s := new(Semaphore)
	s.Configure(limit, shardCount)
	return s
}

func TestTryAcquireGivesOneShardTheWholeLimit(t *testing.T) {
	for _, limit := range []int{1, 3, 32, 1001} {
		s := newSemaphore(limit, 4)
		for index := range 6 {
			count := 0
			for count <= limit && s.TryAcquire(index) {
				count++
			}
			if count != limit || s.CountAcquired() != int64(limit) {
				t.Fatalf("shard %d acquired %d of %d permits, and CountAcquired is %d", index, count, limit, s.CountAcquired())
			}
			for range count {
				s.Release(index + 1)
			}
		}
	}
}

func TestForceAcquireExceedsLimit(t *testing.T) {
	s := newSemaphore(1, 2)
	s.ForceAcquire(0)
	s.ForceAcquire(1)
	if count := s.CountAcquired(); count != 2 {
		t.Fatalf("CountAcquired is %d, expected 2", count)
	}
	s.Release(0)
	if s.TryAcquire(0) {
		t.Fatal("TryAcquire succeeded at the limit")
	}
	s.Release(1)
	if !s.TryAcquire(0) {
		t.Fatal("TryAcquire failed below the limit")
	}
}

func TestReleasePassesPermitToOldestWaiter(t *testing.T) {
	s := newSemaphore(1, 3)
	if !s.AcquireOrEnqueue(0) || s.AcquireOrEnqueue(2) || s.AcquireOrEnqueue(1) {
		t.Fatal("only the first AcquireOrEnqueue must succeed")
	}
	for _, expected := range []int{2, 1} {
		if index, hasWaiter := s.Release(0); !hasWaiter || index != expected || s.TryAcquire(0) {
			t.Fatalf("Release returned %d, %t; expected the permit to go to %d", index, hasWaiter, expected)
		}
	}
	if _, hasWaiter := s.Release(0); hasWaiter || s.CountAcquired() != 0 {
		t.Fatal("the last Release did not free the permit")
	}
}

func TestShardsTakeNoLockFarBelowLimit(t *testing.T) {
	for _, limit := range []int{100, math.MaxInt} {
		s := newSemaphore(limit, 4)
		for range 100 { // the lower limit is reached, and must be left again
			s.ForceAcquire(0)
		}
		for range 100 {
			s.Release(0)
		}
		s.mu.Lock() // a slow path would deadlock
		for index := range 4 {
			if !s.TryAcquire(index) {
				t.Errorf("TryAcquire(%d) failed with a limit of %d", index, limit)
			}
			s.Release(index)
		}
		s.mu.Unlock()
	}
}

// The goroutines together never need more than the limit, so each failure is spurious.
func TestConcurrentTryAcquireFailsOnlyAtLimit(t *testing.T) {
	const goroutineCount, permitsEach = 4, 16
	s := newSemaphore(goroutineCount*permitsEach, 3)
	var group sync.WaitGroup
	for index := range goroutineCount {
		group.Go(func() {
			for range 2000 {
				for range permitsEach {
					if !s.TryAcquire(index) {
						t.Error("TryAcquire failed below the limit")
						return
					}
				}
				runtime.Gosched()
				for range permitsEach {
					s.Release(index + 1)
				}
			}
		})
	}
	group.Wait()
	if count := s.CountAcquired(); count != 0 {
		t.Errorf("%d permits are in use at the end", count)
	}
}

func TestConcurrentTryAcquireNeverExceedsLimit(t *testing.T) {
	const limit = 40
	s := newSemaphore(limit, 3)
	var inUse atomic.Int32
	var group sync.WaitGroup
	for index := range 4 {
		group.Go(func() {
			for range 2000 {
				count := 0
				for ; count < limit && s.TryAcquire(index); count++ {
					if inUse.Add(1) > limit {
						t.Error("more permits than the limit are in use")
					}
				}
				for range count {
					inUse.Add(-1)
					s.Release(index)
				}
			}
		})
	}
	group.Wait()
}
