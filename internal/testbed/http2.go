package testbed

import (
	"crypto/tls"
	"net"
	"net/http"
	"testing"
)

// NewAllProtocols returns HTTP/1.1, and HTTP/2 with and without TLS.
func NewAllProtocols() *http.Protocols {
	protocols := NewHTTP2Protocols()
	protocols.SetHTTP1(true)
	return protocols
}

// NewHTTP2Protocols returns HTTP/2 with and without TLS, and no HTTP/1.1.
func NewHTTP2Protocols() *http.Protocols {
	protocols := new(http.Protocols)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	return protocols
}

// NewHTTP2Client returns a net/http client that cannot fall back to HTTP/1.1. tlsConfig may be nil.
func NewHTTP2Client(t testing.TB, tlsConfig *tls.Config) *http.Client {
	transport := &http.Transport{Protocols: NewHTTP2Protocols(), TLSClientConfig: tlsConfig.Clone()}
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: DefaultTimeout}
}

// An HTTPServer is a uwsgi.Server, which this package cannot import.
type HTTPServer interface {
	ServeHTTPListener(net.Listener) error
	Close() error
}

type httpServerAdapter struct{ HTTPServer }

func (s httpServerAdapter) Serve(l net.Listener) error { return s.ServeHTTPListener(l) }

// ServeHTTP is Serve for an HTTP listener.
func ServeHTTP(t testing.TB, network string, s HTTPServer) net.Addr {
	t.Helper()
	return Serve(t, network, httpServerAdapter{s})
}
