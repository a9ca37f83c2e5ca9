package uwsgi

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	stdnet "net"

	"github.com/baton/baton/internal/listen"
)

// An HTTPServer is a Server with the methods of http.Server, so that the calls of a program that used
// one keep their meaning. As in net/http, only ServeTLS and ListenAndServeTLS apply TLSConfig.
type HTTPServer struct {
	*Server
	// Addr is the TCP address for ListenAndServe and ListenAndServeTLS. The default is ":http" or ":https".
	Addr string
}

// AsHTTPServer returns s with the methods of http.Server. Addr is that of the argument of NewServerFrom.
func (s *Server) AsHTTPServer() *HTTPServer { return &HTTPServer{Server: s, Addr: s.source.addr} }

// ListenAndServe serves HTTP on Addr, without TLS.
func (s *HTTPServer) ListenAndServe() error {
	s.initCore()
	return s.listenAndServe(&s.httpServer, "tcp", cmp.Or(s.Addr, ":http"), nil)
}

// ListenAndServeTLS is ServeTLS on Addr.
func (s *HTTPServer) ListenAndServeTLS(certFile, keyFile string) error {
	config, err := s.loadTLSConfig(certFile, keyFile)
	if err != nil {
		return err
	}
	return s.listenAndServe(&s.httpServer, "tcp", cmp.Or(s.Addr, ":https"), config)
}

// Serve serves HTTP on l, and adds no TLS. It closes l when it returns. Under lifecycle.Run,
// it serves TLS if TLSConfig has a certificate, as an http.Server does there.
func (s *HTTPServer) Serve(l stdnet.Listener) error {
	if _, isEndpoint := l.(listen.OwnedListener); isEndpoint && s.hasCertificate() {
		return s.ServeTLS(l, "", "")
	}
	s.initCore()
	return s.serveListener(&s.httpServer, l, nil)
}

// ServeTLS is Serve with TLSConfig, which may be nil, and the certificate in the PEM files certFile and keyFile.
// Both names may be empty if TLSConfig has a certificate.
func (s *HTTPServer) ServeTLS(l stdnet.Listener, certFile, keyFile string) error {
	config, err := s.loadTLSConfig(certFile, keyFile)
	if err != nil {
		return errors.Join(err, l.Close())
	}
	return s.serveListener(&s.httpServer, l, config)
}

// loadTLSConfig also calls initCore, unless it fails.
func (s *HTTPServer) loadTLSConfig(certFile, keyFile string) (*tls.Config, error) {
	config := cmp.Or(s.TLSConfig, new(tls.Config)).Clone()
	if certFile != "" || keyFile != "" || !s.hasCertificate() {
		certificate, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			return nil, fmt.Errorf("uwsgi: cannot load certFile %q and keyFile %q: %w", certFile, keyFile, err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	s.initCore()
	return s.config.withALPN(config), nil
}

func (s *HTTPServer) hasCertificate() bool {
	return s.TLSConfig != nil && listen.HasCertificate(s.TLSConfig)
}

// RegisterOnShutdown makes Shutdown call f on a new goroutine.
func (s *HTTPServer) RegisterOnShutdown(f func()) { s.getStdServer().RegisterOnShutdown(f) }
