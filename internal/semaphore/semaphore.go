// Package semaphore enforces one exact limit on several loops, which share no memory until it is nearly reached.
package semaphore

import (
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/cpu"
)

const (
	// minShardPermits is the smallest share that is distributed. A smaller one would soon have to be collected again.
	minShardPermits = 8
	// collected is the value of each shard while the permits are in Semaphore.freeCount.
	collected = -1
)

// A Semaphore counts permits. After Configure it is safe for concurrent use. Each call names a shard, by any index
// that is not negative, and a permit may be released to another shard than it came from.
//
// The free permits are in one of two states, which changes under mu:
//
//	distributed -> collected    a caller found its shard empty
//	collected   -> distributed  each shard can have minShardPermits
//
// An acquisition fails only while they are collected, and therefore only if all are in use.
type Semaphore struct {
	shards []shard
	limit  int64

	_             cpu.CacheLinePad
	mu            sync.Mutex // guards the remaining fields
	isDistributed bool
	freeCount     int64 // zero while isDistributed; negative after ForceAcquire beyond the limit
	waiters       []int // indices given to AcquireOrEnqueue, oldest first; empty if freeCount is positive
}

type shard struct {
	freeCount atomic.Int64 // or collected
	_         cpu.CacheLinePad
}

// tryAdd adds delta to the free permits, unless they are collected or too few.
func (s *shard) tryAdd(delta int64) bool {
	for {
		count := s.freeCount.Load()
		if count == collected || count+delta < 0 {
			return false
		}
		if s.freeCount.CompareAndSwap(count, count+delta) {
			return true
		}
	}
}

// Configure must be called first. shardCount must be positive.
func (s *Semaphore) Configure(limit, shardCount int) {
	s.shards, s.limit, s.freeCount = make([]shard, shardCount), int64(limit), int64(limit)
	for i := range s.shards {
		s.shards[i].freeCount.Store(collected)
	}
	s.distributePermits()
}

func (s *Semaphore) getShard(index int) *shard {
	if index >= len(s.shards) {
		index %= len(s.shards)
	}
	return &s.shards[index]
}

// TryAcquire takes a permit, unless all are in use.
func (s *Semaphore) TryAcquire(index int) bool {
	return s.getShard(index).tryAdd(-1) || s.acquireCollected(func() bool { return false })
}

// ForceAcquire takes a permit, even if that exceeds the limit.
func (s *Semaphore) ForceAcquire(index int) {
	if !s.getShard(index).tryAdd(-1) {
		s.acquireCollected(func() bool { return true })
	}
}

// AcquireOrEnqueue is TryAcquire, but after a failure a later Release passes its permit to index.
func (s *Semaphore) AcquireOrEnqueue(index int) bool {
	return s.getShard(index).tryAdd(-1) || s.acquireCollected(func() bool {
		s.waiters = append(s.waiters, index)
		return false
	})
}

// acquireCollected is the slow path. If no permit is free, handleLimit is called under s.mu, and reports whether
// to take one anyway.
func (s *Semaphore) acquireCollected(handleLimit func() bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.collectPermits()
	if s.freeCount <= 0 && !handleLimit() {
		return false
	}
	s.freeCount--
	s.distributePermits()
	return true
}

// Release returns a permit. If hasWaiter, the permit now belongs to the oldest failed AcquireOrEnqueue, whose
// index was waiterIndex, and the caller must notify that.
func (s *Semaphore) Release(index int) (waiterIndex int, hasWaiter bool) {
	if s.getShard(index).tryAdd(1) {
		return 0, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.waiters) > 0 && s.freeCount == 0 {
		waiterIndex = s.waiters[0]
		s.waiters = slices.Delete(s.waiters, 0, 1)
		return waiterIndex, true
	}
	s.collectPermits() // they may have been distributed since tryAdd
	s.freeCount++
	s.distributePermits()
	return 0, false
}

// CountAcquired returns the number of permits in use.
func (s *Semaphore) CountAcquired() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.collectPermits()
	defer s.distributePermits()
	return s.limit - s.freeCount
}

// collectPermits empties and disables the shards. The caller must hold s.mu.
func (s *Semaphore) collectPermits() {
	if !s.isDistributed {
		return
	}
	s.isDistributed = false
	for i := range s.shards {
		s.freeCount += s.shards[i].freeCount.Swap(collected)
	}
}

// distributePermits divides the collected permits among the shards, if there are enough. The caller must hold s.mu.
func (s *Semaphore) distributePermits() {
	if s.freeCount < minShardPermits*int64(len(s.shards)) {
		return
	}
	s.isDistributed = true
	for i := range s.shards {
		share := s.freeCount / int64(len(s.shards)-i)
		s.shards[i].freeCount.Store(share)
		s.freeCount -= share
	}
}
