package net

import (
	"crypto/tls"
	"errors"
	"fmt"
	stdnet "net"

	"github.com/baton/baton/internal/listen"
	"github.com/baton/baton/internal/sys"
)

var errNoHandler = errors.New("net: Server.Handler is nil, and OnOpen has not attached one")

// A service is the settings that may differ between the listeners of one Server.
type service struct {
	handler   Handler
	tlsConfig *tls.Config
}

func (s *Server) getDefaultService() service { return service{s.Handler, s.TLSConfig} }

func (s *Server) validateService(service service) error {
	switch {
	case service.tlsConfig != nil && !listen.HasCertificate(service.tlsConfig):
		return errors.New("net: Server.TLSConfig has no certificate: set Certificates or GetCertificate")
	case service.handler == nil && s.OnOpen == nil && !s.isStopping():
		return errNoHandler
	default:
		return nil
	}
}

// ListenAndServe listens on addr and serves until Shutdown or Close, after which
// it returns ErrServerClosed. network is "tcp", "tcp4", "tcp6" or "unix".
//
// A unix socket's file gets SocketMode and SocketGroup before anyone can
// connect, and is removed at the end. It replaces a stale socket, but never a
// live one or another kind of file.
func (s *Server) ListenAndServe(network, addr string) error {
	sock, err := s.bindSocket(network, addr)
	if err != nil {
		return err
	}
	return s.serve(&listener{Socket: sock, accept: sys.Accept}, s.getDefaultService())
}

func (s *Server) bindSocket(network, addr string) (listen.Socket, error) {
	if s.isStopping() {
		return listen.Socket{}, ErrServerClosed
	}
	return listen.Stream(network, addr, s.SocketMode, s.SocketGroup)
}

// Serve is ListenAndServe on a listener that the caller created. It closes l when it returns, and it returns when l
// is closed.
//
// Unless l is exactly a *net.TCPListener or a *net.UnixListener, Serve calls its Accept, retries after a temporary
// error, and returns any other. It treats each connection as Dialer.Adopt does. TLSConfig applies only to those that
// have no ConnectionState method.
func (s *Server) Serve(l stdnet.Listener) error { return s.ServeWith(l, s.Handler, s.TLSConfig) }

// ServeWith is Serve with handler and tlsConfig in place of the fields Handler and TLSConfig, for l only. A nil
// tlsConfig means no TLS.
func (s *Server) ServeWith(l stdnet.Listener, handler Handler, tlsConfig *tls.Config) error {
	service := service{handler, tlsConfig}
	var userListener deadlineListener
	switch l := l.(type) {
	case listen.OwnedListener:
		sock, err := l.TakeSocket()
		if err != nil {
			return err
		}
		return s.serve(&listener{Socket: sock, accept: sys.Accept, shared: true, barrier: l.Barrier}, service)
	case *stdnet.TCPListener:
		userListener = l
	case *stdnet.UnixListener:
		userListener = l
	default:
		return s.serveAcceptLoop(l, service)
	}
	defer l.Close()
	if network := l.Addr().Network(); network == "unixpacket" {
		return fmt.Errorf("net: Serve requires a stream listener, not network %q", network)
	}
	raw, err := userListener.SyscallConn()
	if err != nil {
		return err
	}
	fd, err := sys.Duplicate(userListener)
	if err != nil {
		return err
	}
	unlink := func() { _ = l.Close() } // its owner may have closed it
	watcher := &listenerCloseWatcher{userListener: userListener, raw: raw}
	sock := listen.Socket{FD: fd, Addr: l.Addr(), Unlink: unlink}
	return s.serve(&listener{Socket: sock, accept: sys.Accept, shared: true, closeWatcher: watcher}, service)
}

func (s *Server) serve(l *listener, service service) error {
	if err := s.openListener(l, service); err != nil {
		return err
	}
	defer s.releaseDispatcher()
	if l.closeWatcher != nil {
		l.closeWatcher.waitForClose(l)
	}
	if l.barrier != nil {
		select {
		case <-l.barrier.MarkReady():
			l.watch.Requeue()
		case <-l.stopped:
		}
	}
	<-l.stopped
	return l.stopErr
}

// openListener starts l, after which the caller must call releaseDispatcher. On an error it closes l's socket.
func (s *Server) openListener(l *listener, service service) (err error) {
	_, tcp := l.Addr.(*stdnet.TCPAddr)
	l.server, l.stopped, l.connConfig = s, make(chan struct{}), s.resolveConfig(service, l.Addr, tcp)
	err = s.validateService(service)
	if err == nil {
		l.dispatcher, err = s.acquireDispatcher()
	}
	if err == nil {
		err = l.start()
		if err != nil {
			s.releaseDispatcher()
		}
	}
	if err != nil {
		l.Discard()
	}
	return err
}
