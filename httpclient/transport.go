package httpclient

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"math"
	stdnet "net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/connpool"
	"github.com/baton/baton/internal/dispatcherref"
	"github.com/baton/baton/internal/http2conn"
	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/internal/roundtrip"
)

var (
	// ErrTooManyRequests reports that Transport.MaxWaitingPerHost requests are already waiting for a connection.
	ErrTooManyRequests = errors.New("httpclient: too many requests are waiting for a connection to this host: Transport.MaxWaitingPerHost is reached")
	// ErrBodyTooLarge reports that the body of a response to Send exceeds Transport.MaxBodySize.
	ErrBodyTooLarge = errors.New("httpclient: the response body exceeds Transport.MaxBodySize")
)

// errorPrefix starts the messages of the errors that package roundtrip returns.
const errorPrefix = "httpclient"

// A Transport sends HTTP/1.1 and HTTP/2 requests, and pools connections for reuse. The zero
// value is ready to use. For each limit, zero selects the default and a negative value
// disables the limit. Do not change the fields after the first request. Its methods are
// safe for concurrent use.
type Transport struct {
	// Dispatcher watches the connections and runs Send's handlers. If nil, the
	// transport creates one, and keeps it open while it has connections.
	Dispatcher *dispatcher.Dispatcher
	// Logger receives the panics of handlers. The default is slog.Default().
	Logger *slog.Logger

	// Network and Addr, if set, are dialed for every connection instead of the
	// URL's host: "unix" and a path, for example. Network defaults to "tcp".
	Network, Addr string
	// Resolver resolves host names. The default is the standard net.DefaultResolver.
	Resolver *stdnet.Resolver
	// DialContext, if set, opens each connection, on its own goroutine. Its context has the request's
	// values, and is cancelled only while the hook runs. The transport takes over the socket of a *net.TCPConn
	// or a *net.UnixConn, so that value's deadlines and methods no longer apply. Any other type is used
	// through its methods, by two goroutines.
	DialContext func(ctx context.Context, network, addr string) (stdnet.Conn, error)
	// DialTLSContext, if set, replaces DialContext and TLSConfig where the first hop uses https: the origin
	// server or the proxy. It may negotiate "h2" with the origin server, unless the request needs HTTP/1.1.
	DialTLSContext func(ctx context.Context, network, addr string) (stdnet.Conn, error)
	// TLSConfig configures https connections. By default the server's certificate is
	// verified against the system's roots. Its NextProtos is adjusted to Protocols.
	TLSConfig *tls.Config
	// Protocols selects the versions of HTTP, as in net/http. If it is nil, HTTP/2 is used where TLS negotiates it, and
	// otherwise HTTP/1.1. UnencryptedHTTP2 without HTTP1 uses HTTP/2 for http URLs. An upgrade always uses HTTP/1.1.
	Protocols *http.Protocols
	// HTTP2 configures HTTP/2 connections, as in net/http, and may be nil. If its SendPingTimeout is zero, a connection
	// is checked after requests have waited on it for 15 s without any input. A negative value disables the check.
	HTTP2 *http.HTTP2Config

	// Proxy returns the http, https or socks5 proxy for a request, or nil for
	// none. Set it to http.ProxyFromEnvironment to follow HTTP_PROXY.
	Proxy func(*http.Request) (*url.URL, error)
	// ProxyConnectHeader is sent with each CONNECT to a proxy.
	ProxyConnectHeader http.Header
	// GetProxyConnectHeader, if set, replaces ProxyConnectHeader. target is the origin server's host
	// and port. Its error fails the request.
	GetProxyConnectHeader func(ctx context.Context, proxyURL *url.URL, target string) (http.Header, error)
	// OnProxyConnectResponse, if set, receives the proxy's response to each CONNECT, whatever
	// its status. Its error fails the request.
	OnProxyConnectResponse func(ctx context.Context, proxyURL *url.URL, request *http.Request, response *http.Response) error

	// DisableKeepAlives uses each connection for one request.
	DisableKeepAlives bool
	// DisableCompression prevents RoundTrip from requesting and decoding gzip.
	DisableCompression bool

	// DialTimeout limits the total time of the name lookup, the connect, and the proxy and TLS
	// handshakes. It also limits each TLS renegotiation. The default is 30 s.
	DialTimeout time.Duration
	// ResponseTimeout limits each of RoundTrip's waits: for a free connection, for a blocked
	// write to make progress, and for the response header. For Send it limits the total
	// time of the request. The default is 2 minutes.
	ResponseTimeout time.Duration
	// ExpectContinueTimeout is how long the body of a request with "Expect: 100-continue" waits for the
	// server's approval. As in net/http, the body is sent immediately unless this is positive.
	ExpectContinueTimeout time.Duration
	// IdleTimeout is how long an idle connection stays open. The default is 90 s.
	IdleTimeout time.Duration
	// MaxConnsPerHost limits the connections to one host. Further requests wait.
	// The default is 1,024.
	MaxConnsPerHost int
	// MaxIdleConnsPerHost limits the idle connections to one host. The default is 256.
	MaxIdleConnsPerHost int
	// MaxWaitingPerHost limits the requests that wait for a connection to one host.
	// The default is 100,000.
	MaxWaitingPerHost int
	// MaxResponseHeaderBytes limits the header section of a response. The default is 10 MiB.
	MaxResponseHeaderBytes int64
	// MaxBodySize limits the body of a response to Send, in bytes. The default is 32 MiB.
	MaxBodySize int64

	inherited inheritedSettings

	dispatcherRef   dispatcherref.Ref // has one reference for each connection
	pool            connpool.Pool[hostKey, *conn]
	poolOnce        sync.Once // configures pool, and sets http2Config
	http2Config     *http2conn.ClientConfig
	closeIdleSignal broadcastSignal // cancels the dials for which no request waits
}

// CloseIdleConnections closes the connections that no request is using, and those that become idle before
// the next request. If no other connection remains, it also closes the dispatcher that the transport created.
func (t *Transport) CloseIdleConnections() {
	t.pool.CloseIdle()
	t.closeIdleSignal.broadcast()
	t.dispatcherRef.CloseUnused()
}

func (t *Transport) getRoundTripConfig() roundtrip.TransportConfig {
	return roundtrip.TransportConfig{
		ErrorPrefix:     errorPrefix,
		ResponseTimeout: limit.ResolveDuration(t.ResponseTimeout, roundtrip.DefaultResponseTimeout),
		HeaderTimeout:   t.inherited.responseHeaderTimeout,
		ContinueTimeout: t.ExpectContinueTimeout,
		MaxHeaderBytes:  t.getMaxHeaderBytes(),
	}
}

func (t *Transport) getMaxHeaderBytes() int {
	return int(min(limit.ResolveSize(t.MaxResponseHeaderBytes, 10<<20), math.MaxInt32))
}

func (t *Transport) getMaxBodyBytes() int64 {
	return limit.ResolveSize(t.MaxBodySize, defaultMaxBodyBytes)
}

// maxDialWait is how long requests wait for another's dial, in case it negotiates HTTP/2. A dial that takes longer has
// probably lost a packet. Only tests change it.
var maxDialWait = time.Second

// acquireSlot is connpool.Pool.Acquire with t's limits and errors.
func (t *Transport) acquireSlot(r route, waiter *poolWaiter, preferNew bool) (*poolSlot, error) {
	t.poolOnce.Do(func() {
		t.pool.Limits = connpool.Limits{
			MaxConns:     limit.ResolveCount(t.MaxConnsPerHost, 1024),
			MaxIdleConns: limit.ResolveCount(t.MaxIdleConnsPerHost, 256),
			MaxWaiters:   limit.ResolveCount(t.MaxWaitingPerHost, 100_000),
			IdleTimeout:  limit.ResolveDuration(t.IdleTimeout, 90*time.Second),

			MaxTotalIdleConns: t.inherited.maxIdleConns,
			MaxDialWait:       maxDialWait,
			OneSharedConn:     t.HTTP2 != nil && t.HTTP2.StrictMaxConcurrentRequests,
		}
		t.pool.MayShare = func(key hostKey) bool { return key.mayUseHTTP2 && !t.DisableKeepAlives }
		t.http2Config = t.newHTTP2Config()
	})
	slot, err := t.pool.Acquire(r.hostKey, waiter, preferNew)
	if errors.Is(err, connpool.ErrTooManyWaiters) {
		err = ErrTooManyRequests
	}
	return slot, err
}
