package connpool

import "sync"

// An lruList has the idle slots of all hosts, in order of release. It is linked through the slots,
// so that a release allocates nothing.
type lruList[K comparable, C Conn] struct {
	mu             sync.Mutex // guards the fields below; locked after a host's mu
	oldest, newest *Slot[K, C]
	length         int
}

// addToLRU appends s. If that exceeds Limits.MaxTotalIdleConns, it unlinks and returns the oldest slot.
func (p *Pool[K, C]) addToLRU(s *Slot[K, C]) (evicted *Slot[K, C]) {
	if p.Limits.MaxTotalIdleConns <= 0 {
		return nil
	}
	l := &p.lru
	l.mu.Lock()
	defer l.mu.Unlock()
	s.inLRU, s.older = true, l.newest
	if l.newest == nil {
		l.oldest = s
	} else {
		l.newest.newer = s
	}
	l.newest = s
	l.length++
	if l.length > p.Limits.MaxTotalIdleConns {
		evicted = l.oldest
		l.unlinkSlot(evicted)
	}
	return evicted
}

// removeFromLRU unlinks s, unless addToLRU has evicted it.
func (p *Pool[K, C]) removeFromLRU(s *Slot[K, C]) {
	if p.Limits.MaxTotalIdleConns <= 0 {
		return
	}
	p.lru.mu.Lock()
	defer p.lru.mu.Unlock()
	if s.inLRU {
		p.lru.unlinkSlot(s)
	}
}

func (l *lruList[K, C]) unlinkSlot(s *Slot[K, C]) {
	if s.older == nil {
		l.oldest = s.newer
	} else {
		s.older.newer = s.newer
	}
	if s.newer == nil {
		l.newest = s.older
	} else {
		s.newer.older = s.older
	}
	s.inLRU, s.older, s.newer = false, nil, nil
	l.length--
}

// closeIfEvicted closes the connection of a slot that addToLRU returned, unless it has been acquired since.
// It is a separate step because no goroutine may lock two hosts.
func (s *Slot[K, C]) closeIfEvicted() {
	h := s.host
	h.mu.Lock()
	h.pool.lru.mu.Lock()
	isReleasedAgain := s.inLRU
	h.pool.lru.mu.Unlock()
	isEvicted := !isReleasedAgain && h.removeIdle(s)
	h.mu.Unlock()
	if isEvicted {
		s.Conn.Close()
	}
}
