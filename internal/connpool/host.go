package connpool

import (
	"container/list"
	"slices"
	"sync"
	"time"

	"github.com/baton/baton/internal/clock"
)

// maxSweepsPerTimeout limits how often a host's idle timer fires within one Limits.IdleTimeout,
// so that it does not fire once for each connection of a large pool.
const maxSweepsPerTimeout = 16

// A host has the slots and the waiters for one key. The caller of its methods, other than
// closeIdle, must hold mu.
type host[K comparable, C Conn] struct {
	pool *Pool[K, C]
	key  K

	mu          sync.Mutex    // guards the fields below
	slotCount   int           // slots that are not removed
	idle        []*Slot[K, C] // in order of idleSince
	waiters     list.List     // of *Waiter[K, C], in order of arrival
	dialWaiters list.List     // likewise, for those that have an empty slot, and so accept only a released one
	idleTimer   clock.FuncTimer
	deleted     bool // no longer in pool.hosts

	shared []*Slot[K, C] // in order of age; those without a user are also in idle
	// expectedUsers is how many requests a new connection is expected to serve at once. It is positive.
	expectedUsers    int
	awaitedDialCount int         // slots with isAwaited
	dialTimer        *time.Timer // nil unless Limits.MaxDialWait is running
}

// acquireOpen returns a shared slot that has capacity, or with acceptsExclusive the exclusive one that
// was released last. It may return nil.
func (h *host[K, C]) acquireOpen(acceptsExclusive bool) *Slot[K, C] {
	if s := h.acquireShared(); s != nil || !acceptsExclusive {
		return s
	}
	for index, s := range slices.Backward(h.idle) {
		if !s.isShared {
			h.idle = slices.Delete(h.idle, index, index+1)
			h.pool.removeFromLRU(s)
			return s
		}
	}
	return nil
}

// pushIdle adds s to h.idle, or returns why it cannot. If evicted is not nil, the caller must
// call its closeIfEvicted after unlocking h.
func (h *host[K, C]) pushIdle(s *Slot[K, C]) (evicted *Slot[K, C], err error) {
	switch {
	case h.pool.closingIdle.Load():
		return nil, errClosingIdle
	case len(h.idle) >= h.pool.Limits.MaxIdleConns:
		return nil, errTooManyIdle
	}
	s.idleSince = clock.Now()
	h.idle = append(h.idle, s)
	h.idleTimer.ArmBy(s.idleSince, s.idleSince.Add(h.pool.Limits.IdleTimeout))
	return h.pool.addToLRU(s), nil
}

// removeIdle removes s from h.idle, and reports whether it was there.
func (h *host[K, C]) removeIdle(s *Slot[K, C]) bool {
	index := slices.Index(h.idle, s)
	if index < 0 {
		return false
	}
	h.idle = slices.Delete(h.idle, index, index+1)
	h.pool.removeFromLRU(s)
	return true
}

// pushWaiter appends waiter to queue, which is h.waiters or h.dialWaiters.
func (h *host[K, C]) pushWaiter(queue *list.List, waiter *Waiter[K, C]) {
	waiter.host, waiter.queue, waiter.element = h, queue, queue.PushBack(waiter)
}

// popWaiter dequeues the oldest waiter of queue, or returns nil.
func (h *host[K, C]) popWaiter(queue *list.List) *Waiter[K, C] {
	first := queue.Front()
	if first == nil {
		return nil
	}
	waiter := queue.Remove(first).(*Waiter[K, C])
	waiter.element = nil
	return waiter
}

// popNextWaiter dequeues the waiter that gets a released slot, or returns nil.
func (h *host[K, C]) popNextWaiter() *Waiter[K, C] {
	if waiter := h.popWaiter(&h.dialWaiters); waiter != nil {
		return waiter
	}
	return h.popWaiter(&h.waiters)
}

// deleteIfEmpty deletes h from the pool along with its last slot, so that the pool's
// size does not depend on how many hosts it has ever connected to.
func (h *host[K, C]) deleteIfEmpty() {
	if h.slotCount > 0 || h.deleted {
		return
	}
	h.deleted = true
	h.pool.hosts.Delete(h.key)
	h.idleTimer.Disarm()
}

// closeIdle closes the connections that have been idle for at least minIdleTime.
func (h *host[K, C]) closeIdle(minIdleTime time.Duration) {
	h.mu.Lock()
	now, timeout := clock.Now(), h.pool.Limits.IdleTimeout
	expiredCount := 0
	for expiredCount < len(h.idle) && now.Sub(h.idle[expiredCount].idleSince) >= minIdleTime {
		h.pool.removeFromLRU(h.idle[expiredCount])
		expiredCount++
	}
	expired := slices.Clone(h.idle[:expiredCount])
	h.idle = slices.Delete(h.idle, 0, expiredCount)
	h.idleTimer.Disarm()
	if len(h.idle) > 0 {
		h.idleTimer.ArmBy(now, max(h.idle[0].idleSince.Add(timeout), now.Add(timeout/maxSweepsPerTimeout)))
	}
	h.mu.Unlock()
	for _, s := range expired {
		s.Conn.Close()
	}
}
