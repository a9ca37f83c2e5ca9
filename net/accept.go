package net

import (
	"fmt"
	stdnet "net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/listen"
	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/internal/throttle"
	"github.com/baton/baton/poller"
)

const (
	// acceptBatchSize is how many connections a listener accepts in one run. A size of 1 would starve new clients
	// while thousands of open connections are ready.
	acceptBatchSize = 16
	// acceptRetryDelay is the delay after descriptors or memory are exhausted. Connections in the backlog raise no
	// new event, so a timer is needed.
	acceptRetryDelay = 25 * time.Millisecond
	// maxShutdownAccepts bounds the accepts at shutdown, in case clients keep connecting.
	maxShutdownAccepts = 1 << 16
	// deferAcceptSeconds is the value of TCP_DEFER_ACCEPT. maxDeferDelay adds the round trip after which a
	// connection that has sent nothing can be accepted.
	deferAcceptSeconds = 1
	maxDeferDelay      = deferAcceptSeconds*time.Second + 500*time.Millisecond
)

var errDispatcherClosed = fmt.Errorf("the dispatcher was closed: %w", dispatcher.ErrClosed)

// A listener is the task that accepts connections.
type listener struct {
	watch dispatcher.Socket
	listen.Socket
	connConfig
	server       *Server
	dispatcher   *dispatcher.Dispatcher
	accept       func(fd int) (int, syscall.Errno) // sys.Accept, unless a test injects errors
	shared       bool                              // other descriptors refer to the socket
	closeWatcher *listenerCloseWatcher             // for the caller's listener, of which FD is a duplicate; may be nil
	defersAccept bool                              // TCP_DEFER_ACCEPT is set
	barrier      *listen.AcceptBarrier             // may be nil
	helpers      []acceptHelper
	// readable is non-nil for Server.Listen, whose caller accepts. It is signalled on each event.
	readable chan struct{}

	// inheritsOptions is set once an accepted connection has had the listener's TCP options. All later ones have them too.
	inheritsOptions atomic.Bool
	acceptLog       throttle.Log

	drainOnce sync.Once
	stopOnce  sync.Once
	stopErr   error         // set before stopped is closed
	stopped   chan struct{} // closed when no more connections are accepted
}

func (l *listener) start() error {
	s := l.server
	if l.tcp {
		if err := l.setTCPOptions(l.FD); err != nil {
			return err
		}
		if s.AllowPeer != nil {
			l.accept = l.acceptAllowedPeer
		}
		// Shutdown must be able to list the connections that TCP_DEFER_ACCEPT defers, or it would reset them.
		if l.clientFirst && sys.CanListTCPSockets(l.addr.(*stdnet.TCPAddr).Port) {
			l.defersAccept = sys.DeferAccept(l.FD, deferAcceptSeconds) == nil // only an optimisation, and Multipath TCP may reject it
		}
	}
	if l.shared {
		if err := setAcceptTimeout(l.FD); err != nil {
			return err
		}
	}
	l.initHelpers(len(s.shards))
	return s.addAcceptor(l, func() error { return l.dispatcher.Watch(&l.watch.Watch, l.FD, l) })
}

func (l *listener) close()           { l.stop(ErrServerClosed, false) }
func (l *listener) resumeAccepting() { l.watch.Requeue() }

// HandleEvent only queues the connections that it accepts, so the listener is
// back in the queue before any of them can block a worker.
func (l *listener) HandleEvent(poller.Ready) {
	if l.readable != nil {
		trySignal(l.readable)
		return
	}
	loopIndex := l.watch.LoopIndex()
	if l.acceptBatch(loopIndex) {
		l.startNextHelper(&l.helpers[loopIndex])
		l.watch.Requeue()
	}
}

// acceptBatch accepts one batch on loop loopIndex, and reports whether it was full. Otherwise an event, the timer or
// resumeAccepting runs the listener's task when there is more to accept.
func (l *listener) acceptBatch(loopIndex int) (isFull bool) {
	if !l.barrier.IsOpen() || l.closeWatcher != nil && !l.closeWatcher.prepareAccept(l.FD) {
		return false
	}
	errno := l.acceptConns(loopIndex, l.server.tryReserveSlot)
	switch errno {
	case 0, syscall.EAGAIN:
	case syscall.EBADF, syscall.EINVAL, syscall.ENOTSOCK:
		l.stop(l.wrapAcceptError(os.NewSyscallError("accept", errno)), false)
	default:
		logAcceptError(&l.acceptLog, &l.connConfig, errno)
		l.watch.SetAlarm(acceptRetryDelay)
	}
	return errno == 0
}

func (l *listener) wrapAcceptError(err error) error {
	return &stdnet.OpError{Op: "accept", Net: l.addr.Network(), Addr: l.addr, Err: err}
}

// acceptConns accepts up to acceptBatchSize connections, and returns the errno that stopped it early, or zero.
// It then queues their tasks together, so that their first reads are one batch.
func (l *listener) acceptConns(loopIndex int, reserveSlot func(loopIndex int) bool) (stopErrno syscall.Errno) {
	var batch [acceptBatchSize]int
	fds := batch[:0]
	for count := 0; count < acceptBatchSize && stopErrno == 0; count++ {
		fd, errno := l.acceptConn(loopIndex, reserveSlot)
		if errno == 0 {
			fds = append(fds, fd)
		} else if !isPerConnError(errno) {
			stopErrno = errno
		}
	}
	for _, fd := range fds {
		l.registerAccepted(loopIndex, fd)
	}
	return stopErrno
}

// acceptConn returns a connection that has a slot. It returns EAGAIN if reserveSlot fails.
func (l *listener) acceptConn(loopIndex int, reserveSlot func(loopIndex int) bool) (int, syscall.Errno) {
	if !reserveSlot(loopIndex) {
		return -1, syscall.EAGAIN
	}
	fd, errno := l.accept(l.FD)
	if errno == 0 {
		l.ensureTCPOptions(fd)
	} else {
		l.server.releaseSlot(loopIndex)
	}
	return fd, errno
}

// acceptAllowedPeer is sys.Accept that reports a peer which Server.AllowPeer rejects as ECONNABORTED.
func (l *listener) acceptAllowedPeer(listenerFD int) (int, syscall.Errno) {
	fd, peer, errno := sys.AcceptTCP(listenerFD)
	if errno == 0 && !l.server.isAllowedPeer(peer) {
		sys.Close(fd)
		return -1, syscall.ECONNABORTED
	}
	return fd, errno
}

// ensureTCPOptions covers kernels on which a connection does not inherit its listener's options,
// and connections that arrived before the listener had them.
func (l *listener) ensureTCPOptions(fd int) {
	switch {
	case !l.tcp || l.inheritsOptions.Load():
	case sys.HasTCPOptions(fd, l.keepAliveSeconds):
		l.inheritsOptions.Store(true)
	default:
		_ = l.setTCPOptions(fd) // it fails if the peer has disconnected, which the read reports
	}
}

// isPerConnError reports whether errno, from accept, affects one connection and not the listener.
func isPerConnError(errno syscall.Errno) bool {
	switch errno {
	case syscall.ECONNABORTED, syscall.ECONNRESET, syscall.EPROTO, syscall.ENETDOWN,
		syscall.ENETUNREACH, syscall.EHOSTDOWN, syscall.EHOSTUNREACH:
		return true
	default:
		return false
	}
}

func (l *listener) registerAccepted(loopIndex, fd int) {
	_, _ = l.server.registerConn(l.dispatcher, loopIndex, newAcceptedConn(&l.connConfig, fd), fd) // a closed dispatcher stops l too
}

func newAcceptedConn(config *connConfig, fd int) *conn {
	if config.isTrustedProxy != nil {
		config = new(*config)
		config.proxy = new(proxyState)
	}
	c := newConn(config)
	if config.bridge != nil || config.proxy != nil {
		c.stage = stagePreamble
	}
	if config.tlsConfig != nil {
		c.acceptTLS(fd)
	}
	return c
}

// drain is stop for Shutdown. Closing would reset the connections that TCP_DEFER_ACCEPT defers, so while there are
// any it continues to accept, for maxDeferDelay at most.
func (l *listener) drain() {
	l.drainOnce.Do(func() {
		if !l.hasDeferredConns() {
			l.stop(ErrServerClosed, true)
			return
		}
		l.setDeferAccept(0)
		go func() {
			for deadline := clock.Now().Add(maxDeferDelay); clock.Now() < deadline && l.hasDeferredConns(); {
				select {
				case <-l.stopped:
					return
				case <-time.After(acceptRetryDelay):
				}
			}
			l.setDeferAccept(deferAcceptSeconds) // another process may continue to use the socket
			l.stop(ErrServerClosed, true)
		}()
	})
}

// hasDeferredConns reports whether TCP_DEFER_ACCEPT is deferring a connection. It reports true if the query fails.
func (l *listener) hasDeferredConns() bool {
	if !l.defersAccept || !l.barrier.IsOpen() {
		return false
	}
	found, err := sys.HasHalfOpen(l.addr.(*stdnet.TCPAddr).Port)
	return found || err != nil
}

func (l *listener) setDeferAccept(seconds int) {
	if fd, ok := l.watch.Acquire(); ok {
		_ = sys.DeferAccept(fd, seconds) // the same call succeeded in start
		l.watch.Release()
	}
}

// stop ends accepting, and makes Serve return stopErr. If acceptBacklog is set, it first accepts the connections in
// the backlog.
func (l *listener) stop(stopErr error, acceptBacklog bool) {
	l.stopOnce.Do(func() {
		if l.Unlink != nil {
			l.Unlink()
		}
		if _, ok := l.watch.Acquire(); ok {
			acceptBacklog = acceptBacklog && l.readable == nil && l.barrier.IsOpen()
			for n := 0; acceptBacklog && n < maxShutdownAccepts; n += acceptBatchSize {
				acceptBacklog = l.acceptConns(l.watch.LoopIndex(), l.server.forceReserveSlot) == 0
			}
			_ = l.watch.Close() // the dispatcher may have closed it
			l.watch.Release()
		}
		l.stopErr = stopErr
		close(l.stopped)
	})
}

func (l *listener) HandleClose() {
	s := l.server
	stopErr := ErrServerClosed
	if !s.isStopping() {
		stopErr = l.wrapAcceptError(errDispatcherClosed)
	}
	l.stop(stopErr, false)
	s.removeAcceptor(l)
}
