package net

// With MaxConns set, each stream holds a slot, which is a permit of Server.connSlots. An acceptor reserves it before
// the connection is accepted if it can, and releases it if there was none. Each function takes the index of the
// caller's loop, or zero.

// tryReserveSlot reports false at MaxConns. The next releaseSlot then resumes the acceptors.
func (s *Server) tryReserveSlot(loopIndex int) bool {
	if s.connSlots == nil || s.connSlots.TryAcquire(loopIndex) {
		return true
	}
	// Either the second attempt sees the slot that a stream frees, or that stream sees atMaxConns.
	s.atMaxConns.Store(true)
	return s.connSlots.TryAcquire(loopIndex)
}

// forceReserveSlot ignores MaxConns. It is for the connections that a shutdown would otherwise reset.
func (s *Server) forceReserveSlot(loopIndex int) bool {
	if s.connSlots != nil {
		s.connSlots.ForceAcquire(loopIndex)
	}
	return true
}

func (s *Server) releaseSlot(loopIndex int) {
	if s.connSlots == nil {
		return
	}
	s.connSlots.Release(loopIndex)
	if !s.atMaxConns.Load() || !s.atMaxConns.Swap(false) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for a := range s.listeners {
		a.resumeAccepting()
	}
}

// hasFreeSlot is tryReserveSlot for an acceptor that is about to block, and so must not keep the slot from the others.
func (s *Server) hasFreeSlot() bool {
	isFree := s.tryReserveSlot(0)
	if isFree {
		s.releaseSlot(0)
	}
	return isFree
}
