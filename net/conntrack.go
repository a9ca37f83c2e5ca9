package net

import (
	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/semaphore"
)

// acquireDispatcher returns the dispatcher, which stays open until the matching releaseDispatcher, and until every
// stream has closed.
func (s *Server) acquireDispatcher() (*dispatcher.Dispatcher, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isStopping() {
		return nil, ErrServerClosed
	}
	if !s.isActive {
		if err := s.activate(); err != nil {
			return nil, err
		}
	}
	s.refCount.Add(1)
	return s.activeDispatcher, nil
}

// activate acquires the dispatcher, and creates a shard for each of its loops. The caller must hold s.mu.
func (s *Server) activate() error {
	d, err := s.dispatcherRef.Acquire(s.Dispatcher, s.Logger)
	if err != nil {
		return err
	}
	loopCount, err := d.StartLoops()
	if err != nil {
		s.dispatcherRef.Release(0)
		return err
	}
	shards := make(connShards, loopCount)
	shards[0].acceptedCount = s.shards.sumStats().Accepted
	if s.MaxConns > 0 && s.connSlots == nil {
		s.connSlots = new(semaphore.Semaphore)
		s.connSlots.Configure(s.MaxConns, loopCount)
	}
	s.isActive, s.activeDispatcher, s.shards, s.idle = true, d, shards, make(chan struct{})
	return nil
}

func (s *Server) releaseDispatcher() {
	s.refCount.Add(-1)
	s.deactivateIfIdle()
}

// deactivateIfIdle releases the dispatcher if there is no reference and no stream. It is called after the last
// reference is released and after the last stream of a shard is removed, so the later of the two sees both.
func (s *Server) deactivateIfIdle() {
	if s.refCount.Load() > 0 {
		return
	}
	s.mu.Lock()
	if !s.isActive || s.refCount.Load() > 0 || s.shards.sumStats().Conns > 0 {
		s.mu.Unlock()
		return
	}
	idle := s.idle
	s.isActive = false
	s.mu.Unlock()
	s.dispatcherRef.Release(0)
	close(idle)
}

// An acceptor is a Server's listener or acceptLoop.
type acceptor interface {
	drain()           // stops accepting, for Shutdown
	close()           // stops accepting at once
	resumeAccepting() // continues after a pause at MaxConns; it must not block
}

// addAcceptor calls start and tracks a, atomically with respect to Shutdown and Close. The caller must hold a
// dispatcher reference, and a holds another until removeAcceptor.
func (s *Server) addAcceptor(a acceptor, start func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isStopping() {
		return ErrServerClosed
	}
	if err := start(); err != nil {
		return err
	}
	if s.listeners == nil {
		s.listeners = make(map[acceptor]struct{})
	}
	s.listeners[a] = struct{}{}
	s.refCount.Add(1)
	return nil
}

func (s *Server) removeAcceptor(a acceptor) {
	s.mu.Lock()
	delete(s.listeners, a)
	s.mu.Unlock()
	s.releaseDispatcher()
}

// registerConn tracks c and queues its task, preferably on loop loopIndex. The caller must hold a dispatcher reference
// and a slot, which passes to c. The stream that it returns is closed if the server is, or after an error.
func (s *Server) registerConn(d *dispatcher.Dispatcher, loopIndex int, c *conn, fd int) (Stream, error) {
	if len(s.shards) > 1 {
		loopIndex = s.shards.selectLoop(loopIndex, clock.Now())
	}
	stream := c.stream()
	s.shards[loopIndex].addConn(c)
	err := c.watch.RegisterOnLoop(d, loopIndex, fd, c)
	if err != nil {
		c.closeUnregistered(fd)
	} else if s.phase.Load() == phaseClosed {
		stream.closeNow() // Server.Close may have listed c before its watch was open
	}
	return stream, err
}

func (s *Server) untrackConn(c *conn) {
	loopIndex := c.watch.LoopIndex()
	isEmpty := s.shards[loopIndex].removeConn(c)
	s.releaseSlot(loopIndex)
	if isEmpty {
		s.deactivateIfIdle()
	}
}
