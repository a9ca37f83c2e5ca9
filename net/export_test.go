package net

import (
	"context"
	stdnet "net"
	"runtime"
	"syscall"
	"unsafe"

	"github.com/baton/baton/internal/listen"
	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/poller"
)

const (
	ReadSize           = readSize
	SmallReadSize      = smallReadSize
	AcceptBatchSize    = acceptBatchSize
	MaxCopiedReadBytes = maxCopiedReadBytes
)

// ConnSize is the memory of an idle connection without TLS.
const ConnSize = unsafe.Sizeof(conn{})

var IsConnected = isConnected

// ServeWithFaults listens on a unix socket, and makes accept fail with each of faults first.
func (s *Server) ServeWithFaults(addr stdnet.Addr, faults <-chan syscall.Errno) error {
	return s.ServeWithAccept(addr, func(fd int) (int, syscall.Errno) {
		select {
		case errno := <-faults:
			return -1, errno
		default:
			return sys.Accept(fd)
		}
	})
}

// ServeWithAccept listens on a unix socket, and calls accept in place of the system call.
func (s *Server) ServeWithAccept(addr stdnet.Addr, accept func(fd int) (int, syscall.Errno)) error {
	sock, err := listen.Unix("unix", addr.String(), 0, "")
	if err != nil {
		return err
	}
	return s.serve(&listener{Socket: sock, accept: accept}, s.getDefaultService())
}

// IsBlockedInAccept reports whether the goroutine of a call to Serve is in its listener's Accept.
func (s *Server) IsBlockedInAccept() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for l := range s.listeners {
		if l, ok := l.(*listener); ok && l.closeWatcher != nil && l.closeWatcher.accepting.Load() {
			return true
		}
	}
	return false
}

// CountReservedSlots returns what counts against MaxConns.
func (s *Server) CountReservedSlots() int64 { return s.connSlots.CountAcquired() }

// DialAny dials as if a name had resolved to addrs.
func (d *Dialer) DialAny(ctx context.Context, addrs []stdnet.Addr, done func(Stream, error)) {
	a := &parallelDial{dialer: d, network: "tcp", done: done}
	a.ctx, a.cancel = context.WithCancel(ctx)
	a.startAttempts(addrs, nil)
}

// GetSocketOption reads an option of the stream's socket.
func (s Stream) GetSocketOption(level, option int) (value int, err error) {
	err = s.withDescriptor("get", func(_ *conn, fd int) (err error) {
		value, err = syscall.GetsockoptInt(fd, level, option)
		return err
	})
	return value, err
}

// SetSocketOption sets an option of the stream's socket.
func (s Stream) SetSocketOption(level, option, value int) error {
	return s.withDescriptor("set", func(_ *conn, fd int) error { return syscall.SetsockoptInt(fd, level, option, value) })
}

// IsStallTimerRunning reports whether the flush task has found the socket full, and started WriteTimeout.
func (s Stream) IsStallTimerRunning() (running bool) {
	_ = s.withDescriptor("get", func(c *conn, _ int) error { // a closed stream has no timer
		c.writeMu.Lock()
		defer c.unlockWrite()
		running = c.getFlusher().stallDeadline != 0
		return nil
	})
	return running
}

// CloseBeforeFlushTask is a close that finds the output sent, while the flush task is about to close too.
func (s Stream) CloseBeforeFlushTask() error {
	return s.withDescriptor("close", func(c *conn, fd int) error {
		f, flushed := c.getFlusher(), make(chan struct{})
		c.flags.Or(flagWritePending)
		c.flags.advanceCloseState(stateClosePending)
		f.scheduled.Store(true)
		f.mu.Lock() // with flagWritePending set, the flush task locks it before it closes
		go func() { f.runFlush(); close(flushed) }()
		for f.scheduled.Load() {
			runtime.Gosched()
		}
		err := c.closeGracefully(fd)
		f.mu.Unlock()
		<-flushed
		return err
	})
}

// WatchOnDrain returns a function that reports whether no OnDrain callback is stored. Output must be queued.
func (s Stream) WatchOnDrain() func() bool {
	f := s.c.out.flusher.Load()
	return func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		return f.onDrain == nil
	}
}

// ReservedBytes returns what counts against MaxMemory.
func (s *Server) ReservedBytes() int64 { return s.getInputMemory().budget.ReservedBytes() }

// HasDeferredOutput reports whether output from WriteLater is still queued.
func (s Stream) HasDeferredOutput() bool { return s.c.flags.has(flagWriteDeferred) }

// LockServer locks the mutex that the loops share, until unlock is called.
func (s *Server) LockServer() (unlock func()) {
	s.mu.Lock()
	return s.mu.Unlock
}

// IsArmed reports whether the poller watches the stream for input.
func (s Stream) IsArmed() bool { return s.c.watch.IsArmed(poller.Readable) }
