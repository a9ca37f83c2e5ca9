package net

import (
	"crypto/tls"
	stdnet "net"
	"os"
	"sync"
	"syscall"

	"github.com/baton/baton/internal/sys"
)

// Listen is the standard net.Listen, for connections that run on a dispatcher.
// network is "tcp", "tcp4", "tcp6" or "unix". For other settings, use Server.Listen.
func Listen(network, addr string) (stdnet.Listener, error) { return new(Server).Listen(network, addr) }

// Listen returns a standard listener, on which libraries run unmodified. Its
// connections are detached streams, so Handler, the hooks and the timeouts do not
// apply; the dispatcher, MaxConns and the socket's settings do. With TLSConfig, each
// is wrapped in a *tls.Conn. Closing the listener leaves them open. Shutdown waits
// for them, and Close closes them.
func (s *Server) Listen(network, addr string) (stdnet.Listener, error) {
	if s.ProxyProtocol != nil {
		return nil, errProxyWithListen
	}
	sock, err := s.bindSocket(network, addr)
	if err != nil {
		return nil, err
	}
	l := &stdListener{Socket: sock, accept: sys.Accept, readable: make(chan struct{}, 1)}
	if err := s.openListener(&l.listener, service{missingHandler{}, s.TLSConfig}); err != nil {
		return nil, err
	}
	defer s.releaseDispatcher()
	if _, ok := l.watch.Acquire(); ok {
		l.watch.SetWorkerLimitExempt(true)
		l.watch.Release()
	}
	if s.TLSConfig != nil {
		return tls.NewListener(l, s.TLSConfig), nil
	}
	return l, nil
}

// A stdListener implements net.Listener. It accepts only during Accept, so clients wait in the listen backlog.
type stdListener struct {
	listener
	acceptMu sync.Mutex // held by the one Accept that may wait for an event
}

// trySignal sends on a channel of capacity 1, unless a signal is pending.
func trySignal(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

func (l *stdListener) Addr() stdnet.Addr { return l.Socket.Addr }

func (l *stdListener) Close() error {
	select {
	case <-l.stopped:
		return &stdnet.OpError{Op: "close", Net: l.Addr().Network(), Addr: l.Addr(), Err: ErrClosed}
	default:
		l.stop(ErrClosed, false)
		return nil
	}
}

func (l *stdListener) Accept() (stdnet.Conn, error) {
	l.acceptMu.Lock()
	defer l.acceptMu.Unlock()
	for {
		if _, ok := l.watch.Acquire(); !ok {
			return nil, l.wrapAcceptError(ErrClosed)
		}
		stream, errno := l.tryAccept()
		l.watch.Release()
		switch {
		case errno == 0:
			return &acceptedConn{stream, stream.LocalAddr(), stream.RemoteAddr()}, nil
		case errno == syscall.EAGAIN:
			select {
			case <-l.readable:
			case <-l.stopped:
			}
		case !isPerConnError(errno):
			return nil, l.wrapAcceptError(os.NewSyscallError("accept", errno))
		}
	}
}

func (l *stdListener) tryAccept() (Stream, syscall.Errno) {
	fd, errno := l.acceptConn(0, l.server.tryReserveSlot)
	if errno != 0 {
		return Stream{}, errno
	}
	c := newConn(&l.connConfig)
	c.flags.Or(flagDetached)
	// If the stream is closed, its first use reports that.
	stream, _ := l.server.registerConn(l.dispatcher, 0, c, fd)
	_ = stream.Detach()
	return stream, 0
}

// An acceptedConn keeps its addresses, as libraries expect, after a reset or a close.
type acceptedConn struct {
	Stream
	local, remote stdnet.Addr
}

func (c *acceptedConn) LocalAddr() stdnet.Addr  { return c.local }
func (c *acceptedConn) RemoteAddr() stdnet.Addr { return c.remote }
