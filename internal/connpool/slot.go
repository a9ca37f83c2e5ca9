package connpool

import (
	"slices"
	"time"

	"github.com/baton/baton/internal/clock"
)

// A Slot is one of a host's Limits.MaxConns connections.
//
//	empty  -> in use   the caller of Acquire has dialed, and set Conn
//	in use -> in use   Release passed it to a waiter
//	in use -> idle     Release found no waiter
//	idle   -> in use   Acquire returned it
//	any    -> removed  Remove; this state is final
//
// After Share, a slot is in use while it has any user.
type Slot[K comparable, C Conn] struct {
	// Conn is set by the caller that acquired the empty slot.
	Conn C

	host      *host[K, C]
	idleSince clock.Instant // zero if the last Release passed it to a waiter; guarded by host.mu
	reused    bool          // accessed only by the slot's current user, and constant after Share
	isShared  bool          // set by Share, under host.mu

	// host.mu guards these.
	userCount uint16 // of a shared slot
	isAwaited bool   // other requests may be waiting for the result of its dial
	removed   bool

	// lruList.mu guards these.
	inLRU        bool
	older, newer *Slot[K, C]
}

// IsReused reports whether s has been released or shared before. A slot that the pool hands
// out is either reused or empty.
func (s *Slot[K, C]) IsReused() bool { return s.reused }

// GetIdleTime returns how long s was idle before its current user, who is the caller, acquired it.
// wasIdle is false for an empty slot, and for one that Release passed to a waiter.
func (s *Slot[K, C]) GetIdleTime() (idleTime time.Duration, wasIdle bool) {
	if s.isShared {
		s.host.mu.Lock()
		defer s.host.mu.Unlock()
	}
	if s.idleSince == 0 {
		return 0, false
	}
	return clock.Now().Sub(s.idleSince), true
}

// AcquireDuringDial returns an idle slot of the same host as s, which is empty. If there is none it returns nil,
// and queues waiter for the next one that is released. The caller still owns s.
func (s *Slot[K, C]) AcquireDuringDial(waiter *Waiter[K, C]) *Slot[K, C] {
	h := s.host
	h.mu.Lock()
	defer h.mu.Unlock()
	if open := h.acquireOpen(true); open != nil {
		return open
	}
	h.pushWaiter(&h.dialWaiters, waiter)
	return nil
}

// Release makes s.Conn available to another request, or else closes it and returns the reason.
// After Remove it only returns an error.
func (s *Slot[K, C]) Release() (err error) {
	if s.isShared {
		return s.releaseShared()
	}
	h := s.host
	s.reused = true
	h.mu.Lock()
	if s.removed {
		h.mu.Unlock()
		return errRemoved
	}
	s.idleSince = 0
	var evicted *Slot[K, C]
	waiter := h.popNextWaiter()
	if waiter == nil {
		evicted, err = h.pushIdle(s)
	}
	h.mu.Unlock()
	s.finishRelease(waiter, evicted, err)
	return err
}

// finishRelease does what a release must not do under the host's lock.
func (s *Slot[K, C]) finishRelease(waiter *Waiter[K, C], evicted *Slot[K, C], err error) {
	switch {
	case waiter != nil:
		waiter.OnReady(s)
	case err != nil:
		s.Conn.Close()
	case evicted != nil:
		evicted.closeIfEvicted()
	}
}

// Remove stops counting s against Limits.MaxConns, because its dial failed or its connection
// was closed or taken over. It does not close s.Conn. Further calls do nothing.
func (s *Slot[K, C]) Remove() {
	h := s.host
	h.mu.Lock()
	if s.removed {
		h.mu.Unlock()
		return
	}
	s.removed = true
	h.removeIdle(s)
	if s.isShared {
		h.shared = slices.DeleteFunc(h.shared, func(other *Slot[K, C]) bool { return other == s })
	}
	h.slotCount--
	h.endDial(s)
	h.serveWaitersAndUnlock()
}
