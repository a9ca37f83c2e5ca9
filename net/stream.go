package net

import (
	"errors"
	"io"
	stdnet "net"
	"os"
	"time"

	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/poller"
)

var (
	// ErrClosed is the standard net.ErrClosed. The methods of a closed Stream wrap it.
	ErrClosed = stdnet.ErrClosed
	// ErrDone is returned by a handler that knows that the peer will send no
	// more. It closes the stream as io.EOF does, but without waiting for the peer.
	ErrDone = errors.New("net: the handler is done")
	// ErrInputLimit reports that a message exceeds Server.MaxInput.
	ErrInputLimit = errors.New("net: message is larger than Server.MaxInput")
	// ErrOutputFull reports that TryWrite accepted nothing, because the queued output would exceed MaxOutput.
	ErrOutputFull = errors.New("net: the peer is not reading, and the queued output would exceed MaxOutput")
)

// A Stream is a connection. It is a small comparable value that implements the
// standard net.Conn, and its methods are safe for concurrent use.
//
// It may be kept after ServeStream returns, and written to from anywhere. To
// read it from elsewhere, call Detach first. Once it is closed every method
// fails with ErrClosed, and none can reach a later connection.
type Stream struct {
	c      *conn
	serial uint64
}

var _ stdnet.Conn = Stream{}

// acquire returns the descriptor, which stays open until s.c.watch.Release. It fails if the stream is closed.
func (s Stream) acquire() (fd int, ok bool) {
	fd, ok = s.acquireEvenIfClosing()
	if ok && s.c.flags.isClosing() {
		s.c.watch.Release()
		return -1, false
	}
	return fd, ok
}

// acquireEvenIfClosing is acquire that also succeeds while a closed stream sends its queued output.
func (s Stream) acquireEvenIfClosing() (fd int, ok bool) {
	if s.c == nil {
		return -1, false
	}
	// serial cannot change while the watch is acquired.
	fd, ok = s.c.watch.Acquire()
	if ok && s.c.serial != s.serial {
		s.c.watch.Release()
		return -1, false
	}
	return fd, ok
}

// withDescriptor runs call between acquire and Release, and wraps its error for operation op.
func (s Stream) withDescriptor(op string, call func(c *conn, fd int) error) error {
	fd, ok := s.acquire()
	if !ok {
		return newClosedError(op)
	}
	defer s.c.watch.Release()
	return s.c.wrapError(op, call(s.c, fd))
}

func newClosedError(op string) error { return &stdnet.OpError{Op: op, Net: "stream", Err: ErrClosed} }

// wrapError wraps err in a *net.OpError, as the standard package does. It returns nil and io.EOF unchanged.
func (c *conn) wrapError(op string, err error) error {
	if err == nil {
		return nil
	}
	return c.newOpError(op, err) // a function of its own, so that this one is inlined
}

func (c *conn) newOpError(op string, err error) error {
	if errors.Is(err, io.EOF) {
		return err
	}
	if c.flags.isClosing() && errors.Is(err, os.ErrDeadlineExceeded) {
		err = ErrClosed // such a close wakes blocked calls with an expired deadline
	}
	if b := c.config.bridge; b != nil {
		err = b.translateError(err)
	}
	return &stdnet.OpError{Op: op, Net: c.config.addr.Network(), Addr: c.config.addr, Err: err}
}

func (s Stream) requeueTask() {
	if _, ok := s.acquire(); ok {
		s.c.watch.Requeue()
		s.c.watch.Release()
	}
}

// SetDeadline sets the read and the write deadline.
func (s Stream) SetDeadline(t time.Time) error {
	return s.setDeadline(poller.Readable|poller.Writable, t)
}

// SetReadDeadline makes Read and Peek fail with os.ErrDeadlineExceeded from t
// on, also if they are waiting now. The zero time clears it. Between calls of
// the handler, the Server's timeouts apply instead.
func (s Stream) SetReadDeadline(t time.Time) error { return s.setDeadline(poller.Readable, t) }

// SetWriteDeadline is SetReadDeadline for writes.
func (s Stream) SetWriteDeadline(t time.Time) error { return s.setDeadline(poller.Writable, t) }

func (s Stream) setDeadline(dirs poller.Ready, t time.Time) error {
	return s.withDescriptor("set", func(c *conn, _ int) error {
		c.watch.SetDeadline(dirs, t)
		return nil
	})
}

// SetReadTimeout limits how long each later Read or Peek waits for input.
// Unlike a deadline it costs nothing unless the call has to wait. At first, and
// if d is not positive, there is no limit.
func (s Stream) SetReadTimeout(d time.Duration) error {
	return s.withDescriptor("set", func(c *conn, _ int) error {
		c.readTimeout.Store(int64(d))
		return nil
	})
}

// SetWriteTimeout replaces Server.WriteTimeout. If d is not positive there is no limit.
func (s Stream) SetWriteTimeout(d time.Duration) error {
	return s.withDescriptor("set", func(c *conn, _ int) error {
		c.writeTimeout.Store(int64(d))
		return nil
	})
}

// OnHangup calls f once when the peer shuts down its write side or the stream is closed. It replaces any earlier f,
// and nil cancels. It reads no input. f must not block: it may run on the goroutine that polls.
func (s Stream) OnHangup(f func()) error {
	return s.withDescriptor("watch", func(c *conn, fd int) error {
		// The poller would report an earlier hang-up too, but only after this returns.
		if f != nil && !c.watch.IsArmed(poller.Readable) && sys.HungUp(fd) {
			f()
			return nil
		}
		return c.watch.OnHangup(sys.AnnotateHangup(f))
	})
}

// HungUp reports whether the peer has shut down its write side or the stream is closed. It reads no input. It makes
// a system call unless the stream has waited for input or consumed a message before.
func (s Stream) HungUp() bool {
	fd, ok := s.acquire()
	if !ok {
		return true
	}
	defer s.c.watch.Release()
	// ShortReadMeansDrained implies that the poller watches the socket and has reported no hang-up.
	return !s.c.watch.ShortReadMeansDrained() && sys.HungUp(fd)
}

// Detach transfers the stream to the caller, who must close it. The handler is not called for it again until
// Attach, and no timeout applies. Shutdown still waits for it.
func (s Stream) Detach() error {
	return s.withDescriptor("detach", func(c *conn, fd int) error {
		c.flags.Or(flagDetached)
		c.watch.SetInterest(0)
		c.readTimeout.Store(0)
		c.writeTimeout.Store(0)
		c.readMu.Lock()
		defer c.readMu.Unlock()
		if c.flags.has(flagInHandler) {
			c.in.detachBuffer()
		}
		c.in.consumePeeked(fd, 0)
		return c.disableResetOnClose(fd)
	})
}

// Attach makes h the stream's handler from its next call on, and undoes Detach. h can hold per-stream state. No
// Read or Peek may be in progress, and if the stream was detached, slices that Peek or Pending returned become
// invalid.
func (s Stream) Attach(h Handler) error {
	if _, ok := s.lockRead(); !ok {
		return newClosedError("attach")
	}
	c := s.c
	defer c.unlockRead()
	c.handler = h
	previous := c.flags.And(^(flagDetached | flagMultiplexed))
	if _, ok := h.(Multiplexer); ok {
		c.flags.Or(flagMultiplexed)
	}
	if previous&flagDetached == 0 {
		return nil
	}
	c.flags.Or(flagReattached)
	in := &c.in
	in.shrinkBuffer()
	in.hasNewInput, in.consumed = len(in.pending()) > 0 || in.ended, false
	if !c.config.dialed { // only a run of the task restarts the Server's timeouts, or observes a Shutdown
		c.writeTimeout.CompareAndSwap(0, int64(c.config.writeTimeout))
		c.flags.Or(flagResumed | flagMissedEvent)
	} else if in.hasNewInput || !in.drained || !c.watch.IsArmed(poller.Readable) {
		c.flags.Or(flagMissedEvent)
	}
	c.watch.SetInterest(poller.Readable)
	return nil
}

// PauseReads suspends calls of the handler, and the Server's timeouts, until ResumeReads. Input accumulates in the
// kernel, which applies back-pressure to the peer. The end of input is also deferred, so a paused stream stays open
// for writing.
func (s Stream) PauseReads() error {
	return s.withDescriptor("set", func(c *conn, _ int) error {
		c.flags.Or(flagPaused)
		return nil
	})
}

// ResumeReads undoes PauseReads. The handler is called if any input is pending.
func (s Stream) ResumeReads() error {
	return s.withDescriptor("set", func(c *conn, _ int) error {
		if c.flags.has(flagPaused) {
			c.flags.Or(flagResumed)
			c.flags.And(^flagPaused)
			c.watch.Requeue()
		}
		return nil
	})
}

// SetUncapped sets whether calls of the handler are exempt from the dispatcher's MaxWorkers. It is for handlers
// that run no user code, and that user code may be waiting for.
func (s Stream) SetUncapped(uncapped bool) error {
	return s.withDescriptor("set", func(c *conn, _ int) error {
		c.watch.SetWorkerLimitExempt(uncapped)
		return nil
	})
}
