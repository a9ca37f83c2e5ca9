package net

import (
	"errors"
	"os"
	"time"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/poller"
)

// lockRead acquires the descriptor and readMu; s.c.unlockRead releases both.
func (s Stream) lockRead() (fd int, ok bool) {
	fd, ok = s.acquire()
	if ok {
		s.c.readMu.Lock()
	}
	return fd, ok
}

// waitReadable blocks until a read is worth retrying. The read timeout covers all the waits of one call, or a slow
// peer that never completes a TLS record would restart it with each byte. *deadline must be zero before the first
// wait.
func (c *conn) waitReadable(fd int, deadline *clock.Instant) error {
	c.updateReservation()
	if c.in.receivedBytes == maxPeekedBytes {
		c.in.consumePeeked(fd, 0)
	}
	timeout := time.Duration(c.readTimeout.Load())
	if timeout > 0 {
		now := clock.Now()
		if *deadline == 0 {
			*deadline = now.Add(timeout)
		}
		timeout = deadline.Sub(now)
		if timeout <= 0 {
			return os.ErrDeadlineExceeded
		}
	}
	err := c.watch.Wait(poller.Readable, timeout)
	c.in.drained = c.in.drained && err != nil // Wait consumed the edge
	return err
}

// readWouldBlock reports whether a dialled socket was empty at the last read and has had no event since, so that a
// read would return EAGAIN.
func (c *conn) readWouldBlock() bool {
	return c.config.dialed && c.in.drained && !c.in.ended && c.watch.IsArmedWithoutEvent(poller.Readable)
}

// Read returns pending bytes if there are any, and otherwise waits for some.
func (s Stream) Read(p []byte) (int, error) { return s.read(p, true) }

// TryRead is Read that never waits. If nothing has arrived it returns 0 and nil.
// With nothing pending it reads straight into p, which saves a copy.
func (s Stream) TryRead(p []byte) (int, error) { return s.read(p, false) }

func (s Stream) read(p []byte, wait bool) (int, error) {
	fd, ok := s.lockRead()
	if !ok {
		return 0, newClosedError("read")
	}
	defer s.c.unlockRead()
	n, err := s.c.read(fd, p, wait)
	s.c.in.bulkTransfer = n >= min(len(p), minBulkReadBytes)
	return n, s.c.wrapError("read", err)
}

func (c *conn) read(fd int, p []byte, wait bool) (int, error) {
	in := &c.in
	if c.watch.DeadlineExceeded(poller.Readable) {
		return 0, os.ErrDeadlineExceeded
	}
	if n := copy(p, in.pending()); n > 0 || len(p) == 0 {
		in.consume(n)
		if len(in.pending()) == 0 {
			in.replaceBuffer(nil)
		}
		return n, nil
	}
	if !wait && c.readWouldBlock() {
		return 0, nil
	}
	for deadline := clock.Instant(0); ; {
		n, err := c.receive(fd, p, c.usesPeek() && c.flags.has(flagResetOnClose))
		if !errors.Is(err, errWouldBlock) {
			in.consumed = in.consumed || n > 0
			return n, err
		}
		if !wait {
			return 0, nil
		}
		if err := c.waitReadable(fd, &deadline); err != nil {
			return 0, err
		}
	}
}

const (
	// minBulkReadBytes is the size of a read that indicates a bulk transfer.
	minBulkReadBytes = 16 << 10
	// maxLowWaterBytes bounds the SO_RCVLOWAT that Gather sets. The kernel grows the receive buffer to fit it.
	maxLowWaterBytes = 1 << 20
	// lowWaterTimeout is the maximum time for which Gather delays bytes that have arrived.
	lowWaterTimeout = time.Millisecond
)

// Gather declares, before a Read, that n more bytes are expected. During a fast transfer over TCP it waits for
// them, for 1 ms at most, which avoids a wake-up for each segment.
func (s Stream) Gather(n int64) {
	fd, ok := s.lockRead()
	if !ok {
		return
	}
	c := s.c
	defer c.unlockRead()
	if c.tls.Load() != nil {
		n -= maxRecordBytes // crypto/tls may hold the start of one
	}
	if !c.config.tcp || !c.in.bulkTransfer || n <= 0 || len(c.in.pending()) > 0 || !c.in.drained || c.in.ended {
		return
	}
	if sys.SetLowWater(fd, int(min(n, maxLowWaterBytes))) == nil {
		// The next read reports any error.
		_ = c.watch.Wait(poller.Readable, lowWaterTimeout)
		_ = sys.SetLowWater(fd, 1)
		c.in.drained = false
	}
}

// Pending returns the input that has arrived and has not been consumed. It never
// waits. The error is io.EOF, or the error that ended the input, if no more will come.
// That includes a message that exceeds Server.MaxMemory, unless the handler consumes input.
//
// The bytes are borrowed until the next Read or Peek, or until the handler returns.
func (s Stream) Pending() ([]byte, error) {
	if _, ok := s.lockRead(); !ok {
		return nil, newClosedError("read")
	}
	c := s.c
	defer c.unlockRead()
	if c.in.ended {
		return c.in.pending(), c.wrapError("read", c.getEndError())
	}
	return c.in.pending(), c.wrapError("read", c.getMemoryError())
}

// Peek waits until n bytes are pending, and returns them without consuming
// them. If it returns fewer, the error says why. They are borrowed, as from Pending.
func (s Stream) Peek(n int) ([]byte, error) {
	fd, ok := s.lockRead()
	if !ok {
		return nil, newClosedError("read")
	}
	c := s.c
	defer c.unlockRead()
	err := c.waitForBytes(fd, n)
	pending := c.in.pending()
	return pending[:min(max(n, 0), len(pending))], c.wrapError("read", err)
}

func (c *conn) waitForBytes(fd, n int) error {
	if n > c.config.maxInput {
		return ErrInputLimit
	}
	if c.watch.DeadlineExceeded(poller.Readable) {
		return os.ErrDeadlineExceeded
	}
	var deadline clock.Instant
	for len(c.in.pending()) < n {
		err := errWouldBlock
		if !c.readWouldBlock() {
			err = c.fillBuffer(fd)
		}
		if errors.Is(err, errWouldBlock) {
			err = c.waitReadable(fd, &deadline)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Discard consumes up to n of the pending bytes, and returns how many. It never
// waits, and what Peek or Pending returned stays valid.
func (s Stream) Discard(n int) int {
	if _, ok := s.lockRead(); !ok {
		return 0
	}
	defer s.c.unlockRead()
	n = min(max(n, 0), len(s.c.in.pending()))
	s.c.in.consume(n)
	return n
}
