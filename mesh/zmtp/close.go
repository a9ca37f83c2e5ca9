package zmtp

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"time"
)

// Close sends the queued messages and waits for the peers to close, for at most LingerTimeout. It returns an
// error if messages remained unsent. It does not wait for callbacks, so a callback may call it, and OnPeerDown
// may run after it has returned.
func (s *Socket) Close() error { return s.closeOnce() }

func (s *Socket) shutDown() error {
	defer s.dispatcherRef.Release(0)
	s.mu.Lock()
	s.cancel()
	s.inbox.closed.Store(true)
	servers, conns, dropsBefore := s.servers, slices.Collect(maps.Keys(s.conns)), s.dropCount
	s.mu.Unlock()
	closeAll := func() {
		for _, p := range conns {
			p.closeNow()
		}
	}
	defer time.AfterFunc(s.opts.LingerTimeout, closeAll).Stop()
	for _, p := range conns {
		p.closeAfterFlush()
		p.readUntilEOF()
	}
	unsent := s.waitForNoConns() - dropsBefore
	closeAll() // a concurrent closeNow may not have finished
	for _, server := range servers {
		_ = server.Close() // it cannot fail
	}
	s.goroutines.Wait()
	if unsent > 0 {
		return fmt.Errorf("zmtp: %d or more messages were not sent before the close", unsent)
	}
	return nil
}

// waitForNoConns blocks until every connection is released, and returns the drop count at that time.
func (s *Socket) waitForNoConns() (drops uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.conns) > 0 {
		changed := s.getStateChange()
		s.mu.Unlock()
		<-changed
		s.mu.Lock()
	}
	return s.dropCount
}

// readUntilEOF ensures that a closing socket detects the peer's close, even if reading was paused or a
// callback is blocked.
func (p *Peer) readUntilEOF() {
	s := p.socket
	_ = p.stream.SetUncapped(true) // no message goes to user code any more; it may be closed
	s.inbox.mu.Lock()
	p.resumeReads()
	s.inbox.mu.Unlock()
	// The handler may be in a callback that waits for Close.
	p.watchdog.runIfServing(func() {
		if p.stream.Detach() != nil {
			return
		}
		p.applyWriteTimeout() // Detach has cleared the write timeout
		s.goroutines.Go(func() {
			_, _ = io.Copy(io.Discard, p.stream) // EOF and errors both end the connection
			p.closeNow()
		})
	})
}

// Close closes the connection in the background, after the queued messages are sent or LingerTimeout expires.
// A connection that Connect made is re-established.
func (p *Peer) Close() {
	s := p.socket
	s.mu.Lock()
	if p.lingerTimer == nil && !p.out.discarded {
		p.lingerTimer = time.AfterFunc(s.opts.LingerTimeout, p.closeNow)
	}
	s.mu.Unlock()
	p.closeAfterFlush()
}

// closeAfterFlush closes the connection once the outbox is empty.
func (p *Peer) closeAfterFlush() {
	p.socket.mu.Lock()
	p.removeRoute()
	p.out.closePending = true
	p.flushAndUnlock()
}

// dropWithCause closes the connection without an ERROR command, after which libzmq would not reconnect.
func (p *Peer) dropWithCause(cause error) {
	p.setCloseCause(cause)
	p.closeNow()
}

// closeNow closes the connection without waiting for queued output.
func (p *Peer) closeNow() {
	p.releaseConn()
	if p.stream.HasPendingWrites() {
		_ = p.stream.Abort() // it may be closed already
	}
	_ = p.stream.Close() // likewise
}

// isStreamClosed clears a deadline that is never set, which fails only on a closed stream.
func (p *Peer) isStreamClosed() bool { return p.stream.SetReadDeadline(time.Time{}) != nil }

// hasUnsentOutput is also true for a closed stream, since a stream closes itself when it cannot send its write
// queue.
func (p *Peer) hasUnsentOutput() bool { return p.stream.HasPendingWrites() || p.isStreamClosed() }

// releaseConn discards p's output, stops its timers and removes it from the socket, so that Close no longer
// waits for it. It is idempotent.
func (p *Peer) releaseConn() {
	s := p.socket
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	writeQueueLost := p.hasUnsentOutput()
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.out.discarded {
		return
	}
	if p.lingerTimer != nil {
		p.lingerTimer.Stop()
	}
	p.watchdog.stop()
	p.removeRoute()
	s.dropCount += uint64(p.out.discard(writeQueueLost))
	delete(s.conns, p)
	s.notifyStateChange()
}
