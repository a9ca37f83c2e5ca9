package net

// TryWrite is WriteBuffers that never blocks, for broadcasts. What the socket does not accept is copied to a queue,
// and sent as the peer reads, with no goroutine. It accepts all of buffers or nothing: if output is queued already,
// and buffers would bring the total above MaxOutput, it returns ErrOutputFull.
//
// If queued output makes no progress for WriteTimeout, the stream is aborted. Write deadlines do not apply. Other
// writes, and Close, send the queued output first. If the peer disconnects instead, writes fail, and what it had
// sent can still be read for LingerTimeout.
func (s Stream) TryWrite(buffers ...[]byte) error {
	fd, ok := s.acquire()
	if !ok {
		return newClosedError("write")
	}
	err := s.c.wrapError("write", s.c.tryWrite(fd, buffers))
	s.c.watch.Release()
	return err
}

func (c *conn) tryWrite(fd int, buffers [][]byte) error {
	if c.flags.closeState() != stateOpen {
		return ErrClosed
	}
	if c.flags.has(flagWritePending) || !c.writeMu.TryLock() {
		return c.getFlusher().enqueue(buffers, c.config.maxOutput)
	}
	defer c.unlockWrite()
	if err := c.flushLocked(fd, sendNonblocking); err != nil && err != errWouldBlock {
		return err
	}
	// The socket is full, or another goroutine has queued output meanwhile.
	if c.flags.has(flagWritePending) {
		return c.getFlusher().enqueue(buffers, c.config.maxOutput)
	}
	if err := c.sendOrQueue(fd, buffers...); err != errWouldBlock {
		return err
	}
	return nil
}

// maxCoalescedBytes is the maximum output that WriteSoon queues.
const maxCoalescedBytes = 32 << 10

// WriteSoon is a coalescing WriteBuffers, for one of many consecutive small writes. It queues buffers for a system
// task, which sends all that is queued by then in one call. That task runs as soon as a core is free or the caller
// blocks. Any other write, or Close, sends them first.
func (s Stream) WriteSoon(buffers ...[]byte) error {
	if _, ok := s.acquire(); !ok {
		return newClosedError("write")
	}
	err := ErrOutputFull
	if c := s.c; countBytes(buffers) <= maxDeferredBytes && c.isWriteHealthy() {
		err = c.getFlusher().enqueue(buffers, maxCoalescedBytes)
	}
	s.c.watch.Release()
	if err != nil {
		_, err = s.WriteBuffers(buffers...)
	}
	return err
}

// HasPendingWrites reports whether output that TryWrite or WriteSoon accepted has not yet been written to the
// socket.
func (s Stream) HasPendingWrites() bool {
	if _, ok := s.acquire(); !ok {
		return false
	}
	defer s.c.watch.Release()
	return s.c.flags.has(flagWritePending)
}

// OnDrain calls f once, when all output that TryWrite accepted has been written to the socket, or the stream is
// closed. If no output is queued, f is scheduled at once. f runs on a worker, counts against MaxWorkers, and may
// block. It replaces any earlier function that is still waiting. If OnDrain fails, f is not called.
func (s Stream) OnDrain(f func()) error {
	return s.withDescriptor("watch", func(c *conn, _ int) error {
		if flusher := c.out.flusher.Load(); flusher == nil || !flusher.setOnDrain(f) {
			c.watch.PostUserTasks(f)
		}
		return nil
	})
}
