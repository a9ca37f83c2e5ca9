package uwsgitest

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/uwsgi"
)

// A Server serves a handler on loopback. Its methods are safe for concurrent use.
type Server struct {
	// URL has the form http://127.0.0.1:port. The port of NewServer serves uwsgi, so use Client.
	URL string

	server      uwsgi.Server
	client      http.Client
	closeClient func()
	served      chan struct{} // closed when Serve has returned
	running     sync.RWMutex  // each handler holds it for reading
}

// NewServer starts a server for uwsgi, which the caller must close. Like httptest.NewServer,
// it panics if it cannot listen.
func NewServer(h uwsgi.Handler) *Server {
	s, err := startUWSGIServer(h, nil)
	if err != nil {
		panic(err)
	}
	return s
}

// NewHTTPServer is NewServer for HTTP without TLS. Any HTTP client can use its URL: Client uses
// HTTP/1.1, and a gRPC client gets HTTP/2 by prior knowledge.
func NewHTTPServer(h uwsgi.Handler) *Server {
	l, err := listenOnLoopback()
	if err != nil {
		panic(err)
	}
	httpTransport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", l.Addr().String())
	}}
	s := &Server{closeClient: httpTransport.CloseIdleConnections}
	s.server.Protocols = new(http.Protocols)
	s.server.Protocols.SetHTTP1(true)
	s.server.Protocols.SetUnencryptedHTTP2(true)
	s.start(h, l, s.server.ServeHTTPListener, httpTransport)
	return s
}

func listenOnLoopback() (net.Listener, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("uwsgitest: %w", err)
	}
	return l, nil
}

func startUWSGIServer(h uwsgi.Handler, vars map[string]string) (*Server, error) {
	l, err := listenOnLoopback()
	if err != nil {
		return nil, err
	}
	// The transport's own dispatcher would outlive Close, which a leak check reports.
	clientDispatcher, err := dispatcher.New(nil)
	if err != nil {
		_ = l.Close()
		return nil, fmt.Errorf("uwsgitest: %w", err)
	}
	s := &Server{closeClient: func() { _ = clientDispatcher.Close() }}
	s.start(h, l, s.server.Serve, &uwsgi.Transport{Addr: l.Addr().String(), Vars: vars, Dispatcher: clientDispatcher})
	return s, nil
}

// start calls serve, a method of s.server, on a new goroutine. clientTransport must connect to l.
func (s *Server) start(h uwsgi.Handler, l net.Listener, serve func(net.Listener) error, clientTransport http.RoundTripper) {
	s.URL, s.served = "http://"+l.Addr().String(), make(chan struct{})
	s.client.Transport = transport{clientTransport}
	s.server.Handler = uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
		s.running.RLock()
		defer s.running.RUnlock()
		h.ServeUWSGI(w, r)
	})
	go func() {
		defer close(s.served)
		_ = serve(l) // it closes l, so requests report a failure
	}()
}

// Client returns a client that sends every request to s, whatever host it names.
func (s *Server) Client() *http.Client { return &s.client }

// Close closes the connections, which cancels the requests' contexts, and waits
// for the handlers that are running.
func (s *Server) Close() {
	_ = s.server.Close() // a test could do nothing about it
	s.closeClient()
	<-s.served
	s.running.Lock()
	defer s.running.Unlock()
}
