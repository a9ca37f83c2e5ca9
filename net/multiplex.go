package net

// A Multiplexer is a Handler, given to Stream.Attach, whose requests outlive its calls, as in HTTP/2. The server
// cannot tell when such a stream is idle, so neither IdleTimeout nor Shutdown closes it. Shutdown waits
// until the handler has.
type Multiplexer interface {
	Handler
	// HandleShutdown is called between two calls of ServeStream, at least once after Shutdown or CloseIdleStreams.
	// It must not block, or read the stream.
	HandleShutdown()
}

// notifyMultiplexer passes on a Shutdown or a CloseIdleStreams. The caller must hold readMu.
func (c *conn) notifyMultiplexer() {
	if c.takeIdleCloseRequest() || c.config.owner.isStopping() {
		c.handler.(Multiplexer).HandleShutdown()
	}
}

// Go runs each function once, on a worker of the stream's dispatcher, and possibly concurrently with the handler.
// They start in order, count against MaxWorkers, and may block. MaxPosted does not apply, so the caller must bound
// how many are queued. If Go fails, none is run.
func (s Stream) Go(funcs ...func()) error {
	if _, ok := s.acquire(); !ok {
		return newClosedError("post")
	}
	s.c.watch.PostUserTasks(funcs...)
	s.c.watch.Release()
	return nil
}

// GoUncapped is Go for a function that is exempt from MaxWorkers, as with SetUncapped. It runs in a batch
// with the dispatcher's own sends, so a function that writes can collect the output of several others.
func (s Stream) GoUncapped(f func()) error {
	if _, ok := s.acquire(); !ok {
		return newClosedError("post")
	}
	s.c.watch.PostSystemTask(f)
	s.c.watch.Release()
	return nil
}

// LoopIndex returns the index of the dispatcher's loop that serves the stream, or zero if the stream is closed. It
// never changes, so counters that are indexed by it are not shared between loops.
func (s Stream) LoopIndex() int {
	if _, ok := s.acquire(); !ok {
		return 0
	}
	defer s.c.watch.Release()
	return s.c.watch.LoopIndex()
}

// Linger closes a stream that is not detached as its handler does by returning io.EOF: the output is sent, and
// input is discarded until the peer closes. Any goroutine may call it, and it does not block.
func (s Stream) Linger() error {
	return s.withDescriptor("close", func(c *conn, _ int) error {
		c.flags.Or(flagLingerRequested)
		c.watch.Requeue()
		return nil
	})
}
