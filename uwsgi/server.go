package uwsgi

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io/fs"
	"log/slog"
	"math"
	stdnet "net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/http2conn"
	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/internal/membudget"
	"github.com/baton/baton/internal/reqtrack"
	"github.com/baton/baton/internal/servercore"
	"github.com/baton/baton/internal/throttle"
	"github.com/baton/baton/net"
)

// ErrServerClosed is returned by the methods that serve, after Shutdown or
// Close. It is http.ErrServerClosed.
var ErrServerClosed = http.ErrServerClosed

// A Handler responds to a request. It may block.
//
// It borrows w, r and every slice that they return, until it returns itself.
// Copy any data that must outlive the call.
type Handler interface {
	ServeUWSGI(w *Response, r *Request)
}

// HandlerFunc adapts a function to a Handler.
type HandlerFunc func(w *Response, r *Request)

// ServeUWSGI calls f.
func (f HandlerFunc) ServeUWSGI(w *Response, r *Request) { f(w, r) }

// ListenAndServe serves h on addr with default settings. network is "tcp",
// "tcp4", "tcp6" or "unix". A nil h means http.DefaultServeMux.
func ListenAndServe(network, addr string, h http.Handler) error {
	return (&Server{Handler: HTTP(h)}).ListenAndServe(network, addr)
}

// ListenAndServeHTTP is ListenAndServe for HTTP.
func ListenAndServeHTTP(network, addr string, h http.Handler) error {
	return (&Server{Handler: HTTP(h)}).ListenAndServeHTTP(network, addr)
}

// Serve serves h on l with default settings, until l is closed.
func Serve(l stdnet.Listener, h http.Handler) error {
	return (&Server{Handler: HTTP(h)}).Serve(l)
}

// A Server serves requests. The zero value serves http.DefaultServeMux. For each
// limit, zero selects the default and a negative value disables it. Do not change
// the fields once it serves. Its methods are safe for concurrent use.
type Server struct {
	// Handler responds to the requests. Wrap an http.Handler with HTTP.
	Handler Handler

	// BaseContext is the parent of each request's context.
	BaseContext context.Context
	// ConnContext, if set, returns the parent of the contexts of a new connection's requests. ctx is derived
	// from BaseContext. It is called before ConnState, with the same conn, and must not return nil.
	ConnContext func(ctx context.Context, conn stdnet.Conn) context.Context
	// ConnState, if set, is called as in net/http when a connection changes state, from the end of any TLS
	// handshake on. conn is the same value each time, and keeps its addresses after it is closed. It is the
	// listener's own connection, unless that is a plain TCP or unix socket. Do not read or write it.
	ConnState func(conn stdnet.Conn, state http.ConnState)
	// Dispatcher runs the handlers. If nil, the server creates and closes its own,
	// one for each protocol in use.
	Dispatcher *dispatcher.Dispatcher
	// Logger receives panics and invalid requests. The default is slog.Default().
	Logger *slog.Logger
	// AccessLog enables the access log.
	AccessLog *AccessLog

	// SocketMode is the mode of a unix socket's file. The default is 0660.
	SocketMode fs.FileMode
	// SocketGroup is the name or number of the group that owns that file.
	SocketGroup string

	// Protocols is the set of protocols of the HTTP listeners, as in net/http. The default is HTTP/1.1, and HTTP/2
	// under TLS. UnencryptedHTTP2 adds HTTP/2 in cleartext, for clients with prior knowledge.
	Protocols *http.Protocols
	// HTTP2 adjusts the limits of HTTP/2, as in net/http. It may be nil. By default a connection has
	// up to 250 streams, each with a window of 112 KiB that grows to 1 MiB during an upload.
	HTTP2 *http.HTTP2Config
	// TLSConfig makes the HTTP listeners use TLS. It does not affect uwsgi.
	TLSConfig *tls.Config
	// UWSGITLSConfig makes the uwsgi listeners use TLS, for nginx's suwsgi://. ConnectionState then has
	// the front end's certificates, and http.Request.TLS still describes the connection of its client.
	UWSGITLSConfig *tls.Config
	// TrustedProxies are the HTTP peers whose X-Forwarded-For and
	// X-Forwarded-Proto give the client's address and scheme. An entry is an IP
	// address, a CIDR range, or "unix" for peers on a unix socket. By default
	// no HTTP peer is trusted.
	//
	// They are also the only TCP peers that may connect to a uwsgi listener. If the list
	// is empty, those are all with a loopback, private or link-local address.
	TrustedProxies []string
	// ProxyProtocol makes the members of TrustedProxies start each connection, on any listener, with a PROXY protocol
	// header, v1 or v2. Its source address then counts as the peer's, also for X-Forwarded-For and for access to a uwsgi
	// listener. Other peers are direct clients, and must send none. Serving fails if TrustedProxies is empty.
	ProxyProtocol bool

	// MaxConns caps the open connections of each protocol. Further ones wait in the listener's
	// backlog. By default the cap is the process's limit on descriptors.
	MaxConns int
	// MaxInFlight caps the handlers that run at once, streams included. Further requests
	// get a 503 with Retry-After. The default is half of the dispatcher's MaxWorkers, so 50,000.
	MaxInFlight int
	// MaxInFlightExempt, if set, selects the requests that are served even at MaxInFlight, such as health probes.
	// It is called only when that limit is reached, and must not block. Nothing limits the selected requests.
	MaxInFlightExempt func(*Request) bool
	// RequestTimeout is how long a handler may run. Then its context is cancelled, its reads and
	// writes fail, and the client gets a 504, or a reset if the response has begun. By default
	// there is no limit. Hijack and ResponseController.SetWriteDeadline disable it.
	RequestTimeout time.Duration
	// TimeoutExempt, if set, selects the requests that have no RequestTimeout, such as event streams.
	TimeoutExempt func(*Request) bool
	// HeadTimeout is how long the variables, or an HTTP header section, may take to arrive.
	// It covers a TLS handshake too. The default is 10 s.
	HeadTimeout time.Duration
	// IdleTimeout is how long an HTTP connection is kept between requests. The
	// default of 2 minutes exceeds nginx's own, so that nginx closes first.
	IdleTimeout time.Duration
	// BodyTimeout is how long a request body may stall. The default is 1 minute.
	BodyTimeout time.Duration
	// MinBodyRate is the minimum average rate of a request body, in bytes per second of time spent
	// waiting for it. A body may lag that rate by BodyTimeout. The default is 256.
	MinBodyRate int
	// WriteTimeout is how long a response may make no progress. The default is 1 minute.
	WriteTimeout time.Duration
	// MaxHeaderBytes caps the header section of an HTTP request, request line included. The default is 64 KiB.
	MaxHeaderBytes int
	// MaxBodySize caps a request's body. By default the cap is 32 MiB for Request.Body,
	// and a body that is read as a stream has none.
	MaxBodySize int64
	// MaxMemory caps the sum of the bodies of over 128 KiB that Request.Body holds, and of the unread input of HTTP/2
	// connections that hold over 128 KiB. Above it, the read fails and the status is 503. The default is a quarter of GOMEMLIMIT, or else 512 MiB.
	MaxMemory int64
	// MaxSpoolSize caps the unread body that is spooled to a temporary file, so
	// that a response can be sent before it is read. The default is 1 GiB.
	MaxSpoolSize int64
	// MaxSpoolTotal caps the sum of the spooled bytes of all requests. The default is 8 GiB.
	MaxSpoolTotal int64

	source               sourceSettings
	defaultStdServer     http.Server // see getStdServer
	keepAlivesDisabled   atomic.Bool
	shutdownHooksStarted atomic.Bool

	once        sync.Once // initialises the remaining fields
	connTracker connTracker
	core        servercore.Core
	config      config
	uwsgiServer net.Server
	httpServer  net.Server
}

// config holds the Server's settings with their defaults resolved, and the state that its requests share.
type config struct {
	handler            Handler
	tracker            *reqtrack.Tracker
	timeoutExempt      func(*Request) bool
	maxInFlightExempt  func(*Request) bool
	usesProxyProtocol  bool
	idleTimeout        time.Duration
	bodyTimeout        time.Duration
	writeTimeout       time.Duration
	minBodyRate        int
	maxBodySize        int64 // for Request.Body
	maxStreamSize      int64 // for Request.Read
	maxSpoolSize       int64
	maxSpoolTotal      int64
	proxies            trustedProxies
	headerLimits       http1.Limits
	protocols          http.Protocols
	http2              http2conn.Config
	connTracker        *connTracker // nil unless a hook needs it
	stdServer          *http.Server
	keepAlivesDisabled *atomic.Bool

	// These are zero without NewServerFrom.
	followsNetHTTP    bool
	passesOptions     bool
	totalReadTimeout  time.Duration // net/http's ReadTimeout, if positive
	totalWriteTimeout time.Duration // net/http's WriteTimeout, if positive

	spooledBytes atomic.Int64
	memory       membudget.Budget
	warnings     throttle.Log
	date         http1.DateCache
}

// logWarning logs at a limited rate, with BaseContext.
func (c *config) logWarning(message string, attrs ...slog.Attr) {
	c.warnings.Warn(c.tracker.Logger(), message, attrs...)
}

// initCore configures the server on first use.
func (s *Server) initCore() *servercore.Core {
	s.once.Do(func() {
		configErr := s.resolveConfig()
		s.configureNetServers()
		s.configureConnTracker()
		s.core.Configure(servercore.Settings{
			BaseContext: s.BaseContext, Dispatcher: s.Dispatcher, Logger: s.Logger, AccessLog: (*reqtrack.AccessLog)(s.AccessLog),
			MaxInFlight: s.MaxInFlight, Timeout: s.RequestTimeout, MaxConns: s.MaxConns, SocketMode: s.SocketMode, SocketGroup: s.SocketGroup,
			Err: configErr,
		}, &s.uwsgiServer, &s.httpServer)
	})
	return &s.core
}

// resolveConfig fills in s.config, and returns the error of the first invalid field.
func (s *Server) resolveConfig() error {
	proxies, err := parseTrustedProxies(s.TrustedProxies)
	s.config = config{
		handler:            s.Handler,
		tracker:            &s.core.Tracker,
		timeoutExempt:      s.TimeoutExempt,
		maxInFlightExempt:  s.MaxInFlightExempt,
		usesProxyProtocol:  s.ProxyProtocol,
		idleTimeout:        limit.ResolveDuration(s.IdleTimeout, 2*time.Minute),
		bodyTimeout:        limit.ResolveDuration(s.BodyTimeout, time.Minute),
		writeTimeout:       limit.ResolveDuration(s.WriteTimeout, time.Minute),
		minBodyRate:        cmp.Or(s.MinBodyRate, 256),
		maxBodySize:        limit.ResolveSize(s.MaxBodySize, 32<<20),
		maxStreamSize:      limit.ResolveSize(s.MaxBodySize, math.MaxInt64),
		maxSpoolSize:       limit.ResolveSize(s.MaxSpoolSize, 1<<30),
		maxSpoolTotal:      limit.ResolveSize(s.MaxSpoolTotal, 8<<30),
		proxies:            proxies,
		headerLimits:       http1.Limits{MaxBytes: limit.ResolveCount(s.MaxHeaderBytes, http1.DefaultMaxHeaderBytes)},
		protocols:          resolveProtocols(s.Protocols),
		stdServer:          s.getStdServer(),
		keepAlivesDisabled: &s.keepAlivesDisabled,
	}
	if s.Handler == nil {
		s.config.handler = HTTP(nil)
	}
	s.config.memory.Configure("uwsgi.Server.MaxMemory", s.MaxMemory)
	// net/http/pprof sets a write deadline for a long profile only if this is positive.
	s.defaultStdServer.WriteTimeout = max(s.RequestTimeout, 0)
	if s.ProxyProtocol && len(s.TrustedProxies) == 0 {
		err = errors.New("uwsgi: Server.ProxyProtocol is set and Server.TrustedProxies is empty: list the proxies that send the header")
	}
	if s.source.server != nil {
		s.applySource()
	}
	s.config.http2 = s.resolveHTTP2Config()
	return cmp.Or(err, checkMounts(s.Handler), s.source.err)
}

// getStdServer returns the value of http.ServerContextKey. Without one, httputil.ReverseProxy
// would end a truncated response as if it were complete.
func (s *Server) getStdServer() *http.Server { return cmp.Or(s.source.server, &s.defaultStdServer) }

// configureNetServers sets the fields that servercore does not.
func (s *Server) configureNetServers() {
	for _, netServer := range []*net.Server{&s.uwsgiServer, &s.httpServer} {
		netServer.MessageTimeout, netServer.WriteTimeout = cmp.Or(s.HeadTimeout, 10*time.Second), s.config.writeTimeout
		netServer.HandshakeTimeout = s.config.getHandshakeTimeout(netServer.MessageTimeout)
		netServer.ClientFirst, netServer.Guarded = true, true
		if s.ProxyProtocol {
			netServer.ProxyProtocol = s.config.proxies.containsPeer
		}
	}
	s.uwsgiServer.Handler, s.uwsgiServer.AllowPeer = uwsgiHandler{&s.config}, s.config.allowUWSGIPeer
	s.uwsgiServer.TLSConfig = s.UWSGITLSConfig
	s.httpServer.Handler = httpAcceptor{&s.config}
	s.httpServer.IdleTimeout, s.httpServer.IdleGrace = s.config.idleTimeout, time.Second
	s.httpServer.MaxInput = max(s.config.http2.GetMaxInputBytes(), limit.DefaultMaxInput) // it also limits Peek on a hijacked connection
	if s.TLSConfig != nil {
		s.httpServer.TLSConfig = s.config.withALPN(s.TLSConfig)
	}
}

// ListenAndServe serves uwsgi on addr until Shutdown or Close. network is "tcp",
// "tcp4", "tcp6" or "unix".
//
// A unix socket's file gets SocketMode and SocketGroup, and is removed at the
// end. It replaces a stale socket, but never a live one or another kind of file.
func (s *Server) ListenAndServe(network, addr string) error {
	s.initCore()
	return s.listenAndServe(&s.uwsgiServer, network, addr, s.uwsgiServer.TLSConfig)
}

// Serve serves uwsgi on l, which may be any listener: see net.Server.Serve. It closes l
// when it returns, and returns when l is closed.
func (s *Server) Serve(l stdnet.Listener) error {
	s.initCore()
	return s.serveListener(&s.uwsgiServer, l, s.uwsgiServer.TLSConfig)
}

// ListenAndServeHTTP is ListenAndServe for HTTP, with kept-alive connections:
// for nginx's proxy_pass, for health probes, and for development with no nginx.
func (s *Server) ListenAndServeHTTP(network, addr string) error {
	s.initCore()
	return s.listenAndServe(&s.httpServer, network, addr, s.httpServer.TLSConfig)
}

// ServeHTTPListener is Serve for HTTP.
func (s *Server) ServeHTTPListener(l stdnet.Listener) error {
	s.initCore()
	return s.serveListener(&s.httpServer, l, s.httpServer.TLSConfig)
}

// SetKeepAlivesEnabled sets whether HTTP connections are kept between requests, as they are by default. While
// they are not, each response has "Connection: close", or a GOAWAY follows it. Disabling them also closes the idle connections, without waiting.
func (s *Server) SetKeepAlivesEnabled(enabled bool) {
	s.keepAlivesDisabled.Store(!enabled)
	if !enabled {
		s.httpServer.CloseIdleStreams()
	}
}

// Shutdown stops listening, responds to the requests that have reached the server, and returns
// when all connections are closed, including hijacked ones. HTTP/1.1 responses have "Connection: close", and an idle
// connection is closed unless a request starts within 1 s. HTTP/2 clients get GOAWAY. Draining notifies the handlers.
// If ctx ends first Shutdown returns ctx.Err(), and the shutdown continues until it completes or Close is called.
func (s *Server) Shutdown(ctx context.Context) error {
	s.initCore().Tracker.Drain() // before the hooks, so that the responses which they end close their connections
	if s.shutdownHooksStarted.CompareAndSwap(false, true) {
		// This starts the functions of RegisterOnShutdown. With a cancelled context it waits for no connection.
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		_ = s.config.stdServer.Shutdown(cancelled)
	}
	return s.core.Shutdown(ctx)
}

// Close closes the listeners and every connection at once, which cancels the
// requests' contexts. It does not wait for handlers.
func (s *Server) Close() error { return s.initCore().Close() }
