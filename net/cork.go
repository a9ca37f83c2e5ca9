package net

import (
	"time"

	"github.com/baton/baton/internal/sys"
)

// Cork declares that the next write is one of a burst of small ones, so that they can share a packet. That write still
// returns with its bytes in the kernel, which sends them with the next write that has no Cork, at a close, when the
// stream becomes idle, or after about 1 ms. It also does at the exit of the process, unless input is unread.
// It applies only to TCP on Linux, and not after Guard.
func (s Stream) Cork() {
	if _, ok := s.acquire(); ok {
		s.c.requestCork()
		s.c.watch.Release()
	}
}

func (c *conn) requestCork() {
	if c.config.tcp && !c.flags.has(flagResetOnClose) {
		c.flags.Or(flagCorkRequested)
	}
}

// recordCork follows a send, which had MSG_MORE if isCorked is set. The caller must still have exclusive use of wire.
func (c *conn) recordCork(isCorked bool) {
	c.flags.assign(flagCorkRequested, false)
	if isCorked == c.flags.has(flagCorked) {
		return
	}
	f := c.getFlusher()
	f.mu.Lock()
	defer f.mu.Unlock()
	c.flags.assign(flagCorked, isCorked)
	switch {
	case !isCorked:
		f.corkTimer.Stop()
	case f.corkTimer == nil:
		f.corkTimer = time.AfterFunc(maxReplyDelay, f.handleCorkTimer)
	default:
		f.corkTimer.Reset(maxReplyDelay)
	}
}

func (f *flusher) handleCorkTimer() {
	if fd, ok := f.stream.acquireEvenIfClosing(); ok {
		f.stream.c.uncork(fd)
		f.stream.c.watch.Release()
	}
}

// uncork makes the kernel send what it has held back. A send that it misses finds flagCorked clear, and restarts the timer.
func (c *conn) uncork(fd int) {
	if c.flags.And(^(flagCorked|flagCorkRequested))&flagCorked != 0 {
		_ = sys.SetNoDelay(fd) // it fails if the peer has reset the stream
	}
}
