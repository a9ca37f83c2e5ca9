package uwsgi

import (
	"context"
	"crypto/tls"
	"errors"
	stdnet "net"
	"os"

	"github.com/baton/baton/internal/listen"
	"github.com/baton/baton/net"
)

// listenAndServe is serveListener on a new socket. The caller must have called initCore.
func (s *Server) listenAndServe(netServer *net.Server, network, addr string, tlsConfig *tls.Config) error {
	needsListener := s.getBaseContextFunc() != nil
	switch {
	case s.core.ConfigErr != nil:
		return s.core.ConfigErr
	case s.core.Tracker.IsDraining():
		return ErrServerClosed
	case !needsListener && tlsConfig == netServer.TLSConfig:
		return netServer.ListenAndServe(network, addr)
	}
	socket, err := listen.Stream(network, addr, s.SocketMode, s.SocketGroup)
	if err != nil {
		return err
	}
	if !needsListener {
		return s.serveListener(netServer, socket.Listener(), tlsConfig)
	}
	// http.Server.BaseContext takes a standard listener.
	if socket.Unlink != nil {
		defer socket.Unlink()
	}
	file := os.NewFile(uintptr(socket.FD), addr)
	l, err := stdnet.FileListener(file)
	_ = file.Close() // l has a duplicate
	if err != nil {
		return err
	}
	return s.serveListener(netServer, l, tlsConfig)
}

// serveListener serves netServer's protocol on l, with TLS unless tlsConfig is nil. It closes l.
// The caller must have called initCore.
func (s *Server) serveListener(netServer *net.Server, l stdnet.Listener, tlsConfig *tls.Config) error {
	if s.core.ConfigErr != nil {
		return errors.Join(s.core.ConfigErr, l.Close())
	}
	handler := netServer.Handler
	if getBaseContext := s.getBaseContextFunc(); getBaseContext != nil {
		base := getBaseContext(l)
		if base == nil {
			return errors.Join(errors.New("uwsgi: http.Server.BaseContext returned nil"), l.Close())
		}
		handler = s.connTracker.addListener(base, handler)
	}
	return netServer.ServeWith(l, handler, tlsConfig)
}

// getBaseContextFunc returns the function that gives each listener a base context of its own, or nil.
func (s *Server) getBaseContextFunc() func(stdnet.Listener) context.Context {
	if s.BaseContext != nil {
		return nil
	}
	return s.source.baseContext
}
