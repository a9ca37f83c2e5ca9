package thriftsrv

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io/fs"
	"log/slog"
	stdnet "net"
	"sync"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/reqtrack"
	"github.com/baton/baton/internal/servercore"
	"github.com/baton/baton/net"
	"github.com/baton/baton/uwsgi"
)

// ErrServerClosed is returned by Serve and ListenAndServe after Shutdown or Close.
var ErrServerClosed = net.ErrServerClosed

var errNoProcessor = errors.New("thriftsrv: Server.Processor is nil")

// A Server serves Thrift directly on a socket, to framed, buffered and THeader clients. The calls of one
// connection run sequentially, and an idle connection holds no goroutine. Only Processor is required. For each
// limit, zero selects the default and a negative value disables it. Do not change the fields after the first
// method call. Its methods are safe for concurrent use.
type Server struct {
	Processor thrift.TProcessor

	// BaseContext is the parent of each call's context.
	BaseContext context.Context
	// Dispatcher runs the methods. If nil, the server creates and closes its own.
	Dispatcher *dispatcher.Dispatcher
	// Logger records panics and rejected calls. The default is slog.Default().
	Logger *slog.Logger
	// AccessLog enables the access log. Stats explains its statuses.
	AccessLog *uwsgi.AccessLog

	// TLSConfig enables TLS.
	TLSConfig *tls.Config
	// ProxyProtocol, if set, reports whether a peer is a trusted proxy, which must send a PROXY protocol header
	// with the client's address. See net.Server.ProxyProtocol.
	ProxyProtocol func(peer stdnet.Addr) bool
	// SocketMode is the mode of a unix socket's file. The default is 0660.
	SocketMode fs.FileMode
	// SocketGroup is the name or number of the group that owns that file.
	SocketGroup string

	// MaxConns limits the number of open connections. Further connections wait in the listen backlog. The
	// default is the process's descriptor limit.
	MaxConns int
	// MaxInFlight limits the number of concurrently running methods. Further calls get an exception, unless
	// they are oneway. The default is half of the dispatcher's MaxWorkers, so 50,000.
	MaxInFlight int
	// RequestTimeout limits a method's run time. When it expires, the method's context is cancelled and,
	// unless the call is oneway, the client gets an exception and is disconnected. By default there is no
	// limit.
	RequestTimeout time.Duration
	// MaxMessageSize limits the size of a call, before and after decompression. The default is 32 MiB.
	MaxMessageSize int
	// MaxDepth limits the nesting depth of a call's structs and containers. The default is 256.
	MaxDepth int
	// MaxExpansion limits the bytes that decompressing and decoding a call may allocate, as a multiple of
	// its size on the wire or of 64 KiB, whichever is larger. The default is 1,024.
	MaxExpansion int
	// MaxMemory limits the total size of the buffers for calls of over 128 KiB that are being received or are
	// running, before and after decompression. A call that would exceed it gets an exception. The default is a
	// quarter of GOMEMLIMIT, or 512 MiB if that is not set.
	MaxMemory int64
	// MessageTimeout limits the time from the first to the last byte of a call or of a TLS handshake. The
	// default is 1 minute.
	MessageTimeout time.Duration
	// IdleTimeout limits the time between calls on a connection. By default there is no limit, because Thrift
	// clients do not reconnect.
	IdleTimeout time.Duration
	// WriteTimeout is how long a reply may make no progress. The default is 1 minute.
	WriteTimeout time.Duration
	// CloseGrace is how long oneways still run after Shutdown or IdleTimeout has shut down the write
	// side of an idle connection. The default is 1 s. A negative value closes the connection immediately.
	CloseGrace time.Duration

	once         sync.Once
	core         servercore.Core
	protocol     socketProtocol
	streamServer net.Server
}

// initCore configures the server on first use.
func (s *Server) initCore() *servercore.Core {
	s.once.Do(func() {
		s.streamServer = net.Server{
			Handler:        &s.protocol,
			TLSConfig:      s.TLSConfig,
			ProxyProtocol:  s.ProxyProtocol,
			MaxInput:       -1, // socketConn rejects a message as soon as its size is known to exceed MaxMessageSize
			MessageTimeout: s.MessageTimeout,
			IdleTimeout:    s.IdleTimeout,
			WriteTimeout:   s.WriteTimeout,
			CloseGrace:     cmp.Or(s.CloseGrace, time.Second),
		}
		settings := servercore.Settings{
			BaseContext: s.BaseContext, Dispatcher: s.Dispatcher, Logger: s.Logger, AccessLog: (*reqtrack.AccessLog)(s.AccessLog),
			MaxInFlight: s.MaxInFlight, Timeout: s.RequestTimeout, MaxConns: s.MaxConns, SocketMode: s.SocketMode, SocketGroup: s.SocketGroup,
		}
		if s.Processor == nil {
			settings.Err = errNoProcessor
		}
		s.core.Configure(settings, &s.streamServer)
		s.protocol.tracker = &s.core.Tracker
		options := Options{MaxMessageSize: s.MaxMessageSize, MaxDepth: s.MaxDepth, MaxExpansion: s.MaxExpansion, Logger: s.Logger}
		s.protocol.memory.Configure("Server.MaxMemory", s.MaxMemory)
		s.protocol.configure(s.Processor, options, &s.protocol.memory)
		s.protocol.kinds.probeFunctions(context.Background(), s.Processor, isGeneratedFunction)
	})
	return &s.core
}

// ListenAndServe serves on addr until Shutdown or Close. network is "tcp", "tcp4",
// "tcp6" or "unix".
//
// A unix socket's file gets SocketMode and SocketGroup, and is removed at the
// end. It replaces a stale socket, but never a live one or another kind of file.
func (s *Server) ListenAndServe(network, addr string) error {
	return s.initCore().ListenAndServe(&s.streamServer, network, addr)
}

// Serve serves on l, which may be any listener: see net.Server.Serve. It closes l when it returns, and returns when
// l is closed.
func (s *Server) Serve(l stdnet.Listener) error {
	return s.initCore().Serve(&s.streamServer, l)
}

// Shutdown stops listening, serves the calls that have begun to arrive, and closes each connection once it is
// idle and CloseGrace has passed. It returns when all are closed. If ctx ends first it returns ctx.Err(), and
// the shutdown continues until it completes or Close is called.
func (s *Server) Shutdown(ctx context.Context) error {
	return s.initCore().Shutdown(ctx)
}

// Close closes the listeners and every connection immediately, which cancels the
// calls' contexts. It does not wait for methods.
func (s *Server) Close() error { return s.initCore().Close() }
