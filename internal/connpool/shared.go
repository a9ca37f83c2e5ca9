package connpool

import (
	"hash/maphash"
	"math"
	"slices"
	"sync/atomic"
	"time"
)

// This file has the connections that several requests use at once, and the dials that they wait for together.

// unknownUserLimit is host.expectedUsers until a connection has reported its limit.
const unknownUserLimit = math.MaxInt

// A keySet remembers recent keys in bounded memory. Adding one may remove another.
type keySet[K comparable] [128]atomic.Uint64

var keySetSeed = maphash.MakeSeed()

func (s *keySet[K]) locate(key K) (entry *atomic.Uint64, hash uint64) {
	hash = maphash.Comparable(keySetSeed, key)
	return &s[hash%uint64(len(s))], hash
}

func (s *keySet[K]) contains(key K) bool {
	entry, hash := s.locate(key)
	return entry.Load() == hash
}

func (s *keySet[K]) add(key K) {
	entry, hash := s.locate(key)
	entry.Store(hash)
}

func (s *keySet[K]) remove(key K) {
	entry, hash := s.locate(key)
	entry.CompareAndSwap(hash, 0)
}

// Share makes s, whose dial has just ended, available to as many requests as Conn.GetMaxUsers allows. The caller is
// its first user. Requests keep waiting for the dial until UpdateMaxUsers.
func (s *Slot[K, C]) Share() {
	h := s.host
	h.mu.Lock()
	defer h.mu.Unlock()
	s.isShared, s.reused, s.userCount = true, true, 1
	h.shared = append(h.shared, s)
	h.pool.exclusiveKeys.remove(h.key)
}

// UpdateMaxUsers must be called after Conn.GetMaxUsers of a shared slot has changed.
func (s *Slot[K, C]) UpdateMaxUsers() {
	h := s.host
	h.mu.Lock()
	switch maxUsers := s.Conn.GetMaxUsers(); {
	case h.pool.Limits.OneSharedConn:
		if maxUsers > 0 {
			h.expectedUsers = unknownUserLimit
		}
	case maxUsers > 0:
		h.expectedUsers = maxUsers
	case maxUsers < 0 && s.isAwaited:
		h.expectedUsers = 1 // if the next connections also close after one request, waiting would serialize their dials
	}
	if s.isAwaited {
		h.stopDialTimer() // the next dial gets its own time
	}
	h.endDial(s)
	h.serveWaitersAndUnlock()
}

// MarkExclusive reports that the dial of s might have been shared, and is not. Requests for its key then dial without
// waiting for each other, also after its last connection has closed.
func (s *Slot[K, C]) MarkExclusive() {
	h := s.host
	h.pool.exclusiveKeys.add(h.key)
	h.mu.Lock()
	h.expectedUsers = 1
	h.endDial(s)
	h.serveWaitersAndUnlock()
}

func (s *Slot[K, C]) releaseShared() (err error) {
	h := s.host
	h.mu.Lock()
	if s.removed {
		h.mu.Unlock()
		return errRemoved
	}
	s.userCount--
	s.idleSince = 0
	var waiter *Waiter[K, C]
	var evicted *Slot[K, C]
	maxUsers := s.Conn.GetMaxUsers()
	if int(s.userCount) < maxUsers {
		waiter = h.popNextWaiter()
	}
	switch {
	case waiter != nil:
		s.userCount++
	case s.userCount > 0:
	case maxUsers < 0:
		err = errRemoved
	default:
		evicted, err = h.pushIdle(s)
	}
	h.mu.Unlock()
	s.finishRelease(waiter, evicted, err)
	return err
}

// acquireShared adds a user to the oldest shared slot that has capacity, so that the others become idle. It may return nil.
func (h *host[K, C]) acquireShared() *Slot[K, C] {
	for _, s := range h.shared {
		// A slot that has no user and is not in h.idle is about to be closed.
		if int(s.userCount) < s.Conn.GetMaxUsers() && (s.userCount > 0 || h.removeIdle(s)) {
			if s.userCount > 0 {
				s.idleSince = 0
			}
			s.userCount++
			return s
		}
	}
	return nil
}

// needsDial reports whether requestCount requests are more than the pending dials are expected to serve, besides their own.
func (h *host[K, C]) needsDial(requestCount int) bool {
	if h.pool.Limits.OneSharedConn && slices.ContainsFunc(h.shared, func(s *Slot[K, C]) bool { return s.Conn.GetMaxUsers() >= 0 }) {
		return false
	}
	return h.expectedUsers == 1 || (requestCount-1)/(h.expectedUsers-1) >= h.awaitedDialCount
}

// addSlot returns a new empty slot.
func (h *host[K, C]) addSlot() *Slot[K, C] {
	h.slotCount++
	s := &Slot[K, C]{host: h, isAwaited: h.expectedUsers > 1}
	if s.isAwaited {
		h.awaitedDialCount++
	}
	return s
}

func (h *host[K, C]) endDial(s *Slot[K, C]) {
	if s.isAwaited {
		s.isAwaited = false
		h.awaitedDialCount--
	}
}

// serveWaitersAndUnlock passes shared and empty slots to as many waiters as it can.
func (h *host[K, C]) serveWaitersAndUnlock() {
	type grant struct {
		waiter *Waiter[K, C]
		slot   *Slot[K, C]
	}
	grants := make([]grant, 0, 1)
	for h.dialWaiters.Len()+h.waiters.Len() > 0 {
		s := h.acquireShared()
		if s == nil {
			break
		}
		grants = append(grants, grant{h.popNextWaiter(), s})
	}
	for h.waiters.Len() > 0 && h.slotCount < h.pool.Limits.MaxConns && h.needsDial(h.waiters.Len()) {
		grants = append(grants, grant{h.popWaiter(&h.waiters), h.addSlot()})
	}
	h.updateDialTimer()
	h.deleteIfEmpty()
	h.mu.Unlock()
	for _, g := range grants {
		g.waiter.OnReady(g.slot)
	}
}

// updateDialTimer runs Limits.MaxDialWait while requests wait for the dials of others.
func (h *host[K, C]) updateDialTimer() {
	switch {
	case h.awaitedDialCount == 0 || h.expectedUsers == 1 || h.waiters.Len() == 0:
		h.stopDialTimer()
	case h.dialTimer == nil:
		h.startDialTimer()
	}
}

func (h *host[K, C]) startDialTimer() {
	var timer *time.Timer
	timer = time.AfterFunc(h.pool.Limits.MaxDialWait, func() {
		h.mu.Lock()
		if h.dialTimer != timer {
			h.mu.Unlock()
			return
		}
		h.expectedUsers = 1
		h.serveWaitersAndUnlock()
	})
	h.dialTimer = timer
}

func (h *host[K, C]) stopDialTimer() {
	if h.dialTimer != nil {
		h.dialTimer.Stop()
		h.dialTimer = nil
	}
}
