package net

import (
	"context"
	"errors"
	"io"
	"log/slog"
	stdnet "net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/backoff"
	"github.com/baton/baton/internal/throttle"
)

// The range of the delay after a temporary error from a caller's Accept, as in net/http.
const minAcceptBackoff, maxAcceptBackoff = 5 * time.Millisecond, time.Second

// An acceptLoop serves a listener that is not a kernel socket, by calling its Accept on the goroutine of Serve.
type acceptLoop struct {
	server     *Server
	listener   stdnet.Listener
	dispatcher *dispatcher.Dispatcher
	// The listener may return sockets of both kinds. A bridge's configuration is a copy of unixConfig.
	tcpConfig, unixConfig connConfig
	acceptLog             throttle.Log

	slotFreed chan struct{} // signalled when a stream closes at MaxConns
	stopOnce  sync.Once
	stopped   chan struct{} // closed before the listener is
}

func (s *Server) serveAcceptLoop(l stdnet.Listener, service service) (err error) {
	a := &acceptLoop{server: s, listener: l, slotFreed: make(chan struct{}, 1), stopped: make(chan struct{})}
	defer a.close()
	err = s.validateService(service)
	if err != nil {
		return err
	}
	addr := resolveAddr(l.Addr())
	a.tcpConfig, a.unixConfig = s.resolveConfig(service, addr, true), s.resolveConfig(service, addr, false)
	a.dispatcher, err = s.acquireDispatcher()
	if err != nil {
		return err
	}
	defer s.releaseDispatcher()
	err = s.addAcceptor(a, func() error { return nil })
	if err != nil {
		return err
	}
	defer s.removeAcceptor(a)
	err = a.acceptUntilError()
	if s.isStopping() {
		return ErrServerClosed
	}
	return err
}

func (a *acceptLoop) drain()           { a.close() }
func (a *acceptLoop) resumeAccepting() { trySignal(a.slotFreed) }

func (a *acceptLoop) close() {
	a.stopOnce.Do(func() {
		close(a.stopped)
		_ = a.listener.Close() // its owner may have closed it
	})
}

func (a *acceptLoop) acceptUntilError() error {
	for delay := time.Duration(0); a.waitForSlot(); {
		conn, err := a.listener.Accept()
		if err == nil {
			delay = 0
			err = a.serveConn(conn)
		} else if temporary, ok := errors.AsType[temporaryError](err); ok && temporary.Temporary() {
			delay = backoff.Next(delay, minAcceptBackoff, maxAcceptBackoff)
			err = a.waitToRetry(err, delay)
		}
		if err != nil {
			return err
		}
	}
	return ErrServerClosed
}

type temporaryError interface {
	error
	Temporary() bool
}

// waitForSlot waits until the server is below MaxConns, and reports false if the loop is stopped first.
func (a *acceptLoop) waitForSlot() bool {
	for !a.server.hasFreeSlot() && !a.server.isStopping() {
		select {
		case <-a.slotFreed:
		case <-a.stopped:
		}
	}
	return !a.server.isStopping()
}

// waitToRetry logs cause and waits for delay. It fails if the loop is stopped first.
func (a *acceptLoop) waitToRetry(cause error, delay time.Duration) error {
	logAcceptError(&a.acceptLog, &a.tcpConfig, cause)
	select {
	case <-a.stopped:
		return ErrServerClosed
	case <-time.After(delay):
		return nil
	}
}

func logAcceptError(log *throttle.Log, config *connConfig, cause error) {
	log.Warn(config.logger, "net: cannot accept; clients wait in the backlog",
		slog.String("addr", config.addr.String()), slog.String("error", cause.Error()))
}

// serveConn takes ownership of conn. An error ends the loop.
func (a *acceptLoop) serveConn(conn stdnet.Conn) error {
	fd, b, err := adoptConn(conn)
	for errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
		if a.waitToRetry(err, acceptRetryDelay) != nil {
			break
		}
		fd, b, err = adoptConn(conn)
	}
	if err != nil {
		logAcceptError(&a.acceptLog, &a.tcpConfig, err)
		_ = conn.Close() // the first error is more specific
		return nil
	}
	config := a.selectConfig(conn, b)
	if b == nil && !a.isAllowedAddr(conn.RemoteAddr()) {
		config.discardSocket(fd)
		return nil
	}
	stream, err := a.registerWhenSlotIsFree(config, fd)
	if b != nil {
		b.startCopying(func() error { return a.setUpBridge(b, stream) })
	}
	if err != nil {
		return &stdnet.OpError{Op: "accept", Net: config.addr.Network(), Addr: config.addr, Err: errDispatcherClosed}
	}
	return nil
}

func (a *acceptLoop) selectConfig(conn stdnet.Conn, b *bridge) *connConfig {
	if b == nil && isTCPConn(conn) {
		return &a.tcpConfig
	}
	if b == nil {
		return &a.unixConfig
	}
	config := new(a.unixConfig)
	config.bridge, config.usesPeek = b, false
	if _, ok := conn.(tlsStateGetter); ok {
		config.tlsConfig = nil // the listener has applied TLS
	}
	return config
}

// registerWhenSlotIsFree waits if another listener has filled the slot during Accept. Once the server is stopping
// it ignores MaxConns, as listener.stop does.
func (a *acceptLoop) registerWhenSlotIsFree(config *connConfig, fd int) (Stream, error) {
	for !a.server.tryReserveSlot(0) {
		if !a.waitForSlot() {
			a.server.forceReserveSlot(0)
			break
		}
	}
	return a.server.registerConn(a.dispatcher, 0, newAcceptedConn(config, fd), fd)
}

// isAllowedAddr applies Server.AllowPeer to any address that has the form of an IP address and a port.
func (a *acceptLoop) isAllowedAddr(addr stdnet.Addr) bool {
	if a.server.AllowPeer == nil {
		return true
	}
	peer, err := netip.ParseAddrPort(resolveAddr(addr).String())
	return err != nil || a.server.isAllowedPeer(peer.Addr())
}

// setUpBridge makes the calls of a new connection that may block, while stream waits in stagePreamble. When the
// stream's timeout expires, closing the connection interrupts them.
func (a *acceptLoop) setUpBridge(b *bridge, stream Stream) (err error) {
	defer recoverAsError(&err)
	remote := resolveAddr(b.conn.RemoteAddr())
	if !a.isAllowedAddr(remote) {
		return io.EOF
	}
	b.addrs.Store(&[2]stdnet.Addr{sideLocal: resolveAddr(b.conn.LocalAddr()), sideRemote: remote})
	if secure, ok := b.conn.(tlsHandshaker); ok {
		err := secure.HandshakeContext(context.Background())
		if plain := getPlainHTTPConn(err); plain != nil {
			_, _ = io.WriteString(plain, plainHTTPResponse) // it fails if the peer has disconnected
		}
		if err != nil {
			return wrapHandshakeError(err)
		}
	}
	b.isReady.Store(true)
	stream.requeueTask()
	return nil
}
