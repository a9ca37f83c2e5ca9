package net

import (
	"errors"
	stdnet "net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/internal/sys"
)

// closeCheckInterval is how often Serve checks a busy listener.
const closeCheckInterval = 100 * time.Millisecond

type deadlineListener interface {
	stdnet.Listener
	syscall.Conn
	SetDeadline(time.Time) error
}

// A listenerCloseWatcher detects that the caller has closed the listener that it gave to Serve. While clients
// connect, Serve's goroutine polls for that. An idle process must not wake periodically, and only a blocked Accept
// reports a close, so the goroutine then takes accepting over from the dispatcher until the next client connects.
type listenerCloseWatcher struct {
	userListener deadlineListener
	raw          syscall.RawConn
	hadEvent     atomic.Bool // the listener's task has run since the previous check
	accepting    atomic.Bool // Serve's goroutine is the acceptor, and requeues the task when that ends
}

// setAcceptTimeout bounds an accept that races with another user of the socket making fd blocking.
func setAcceptTimeout(fd int) error {
	timeout := syscall.NsecToTimeval(int64(time.Millisecond))
	return os.NewSyscallError("setsockopt", syscall.SetsockoptTimeval(fd, syscall.SOL_SOCKET, syscall.SO_RCVTIMEO, &timeout))
}

// waitForClose returns when l has stopped.
func (w *listenerCloseWatcher) waitForClose(l *listener) {
	for running := true; running; running = w.waitForNextCheck(l) {
		if !w.hadEvent.Swap(false) && l.server.hasFreeSlot() {
			w.acceptOne(l)
		}
	}
}

// waitForNextCheck waits for closeCheckInterval, and reports whether l still runs. It first stops l if userListener
// is closed.
func (w *listenerCloseWatcher) waitForNextCheck(l *listener) bool {
	if w.isClosed() {
		l.stop(l.wrapAcceptError(ErrClosed), false)
	}
	select {
	case <-l.stopped:
		return false
	case <-time.After(closeCheckInterval):
		return true
	}
}

func (w *listenerCloseWatcher) isClosed() bool { return w.raw.Control(func(uintptr) {}) != nil }

// acceptOne blocks in Accept, and registers the connection if it gets one. The listener's task retries after any error.
func (w *listenerCloseWatcher) acceptOne(l *listener) {
	// The descriptor is reserved first, so that descriptor exhaustion cannot lose an accepted client.
	fd, err := sys.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM)
	if err != nil {
		return
	}
	_ = w.userListener.SetDeadline(time.Time{}) // if it is closed, Accept says so
	w.accepting.Store(true)
	defer l.watch.Requeue()
	defer w.accepting.Store(false)
	conn, err := w.userListener.Accept()
	if err == nil {
		err = errors.Join(duplicateOnto(conn.(syscall.Conn), fd), conn.Close())
	}
	if err != nil || l.tcp && !l.server.isAllowedPeer(conn.RemoteAddr().(*stdnet.TCPAddr).AddrPort().Addr()) || !w.registerWhenSlotIsFree(l, fd) {
		sys.Close(fd)
	}
}

// registerWhenSlotIsFree registers fd, and first polls for a slot if the server has reached MaxConns during Accept.
// During a shutdown it ignores MaxConns, as listener.stop does. It reports false if l has stopped for another reason.
func (w *listenerCloseWatcher) registerWhenSlotIsFree(l *listener, fd int) bool {
	hasSlot := l.server.tryReserveSlot(0)
	for !hasSlot && w.waitForNextCheck(l) {
		hasSlot = l.server.tryReserveSlot(0)
	}
	if !hasSlot && l.server.isStopping() {
		hasSlot = l.server.forceReserveSlot(0)
	}
	if !hasSlot {
		return false
	}
	if l.tcp {
		_ = l.setTCPOptions(fd) // it fails if the peer has disconnected, which the read reports
	}
	l.registerAccepted(0, fd)
	return true
}

func duplicateOnto(c syscall.Conn, fd int) error {
	return sys.WithDescriptor(c, func(sourceFD int) error {
		// The lock keeps a fork from inheriting fd before close-on-exec is set again.
		syscall.ForkLock.RLock()
		defer syscall.ForkLock.RUnlock()
		defer unix.CloseOnExec(fd)
		return os.NewSyscallError("dup2", unix.Dup2(sourceFD, fd))
	})
}

// prepareAccept reports whether the listener's task may accept. If Serve's goroutine is the acceptor, it interrupts that.
func (w *listenerCloseWatcher) prepareAccept(fd int) bool {
	if !w.hadEvent.Load() { // an unconditional store would make the loops contend
		w.hadEvent.Store(true)
	}
	// Every copy of the socket shares this flag, and os.File.Fd clears it.
	_ = syscall.SetNonblock(fd, true) // fd is open, so it cannot fail
	if w.accepting.Load() {
		_ = w.userListener.SetDeadline(expiredDeadline) // if it is closed, Accept has returned anyway
		return false
	}
	return !w.isClosed()
}
