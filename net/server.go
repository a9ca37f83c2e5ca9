package net

import (
	"cmp"
	"context"
	"crypto/tls"
	"io/fs"
	"log/slog"
	"maps"
	stdnet "net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/dispatcherref"
	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/internal/semaphore"
	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/internal/throttle"
)

// ErrServerClosed is returned by Serve and ListenAndServe after Shutdown or Close. Like
// that of each of Baton's servers, it is http.ErrServerClosed.
var ErrServerClosed = http.ErrServerClosed

// A Handler serves a stream.
//
// ServeStream is called on a worker when input or the end of input has arrived,
// never twice at once for one stream, and may block. After it returns nil it is
// called again at once if it consumed something and input remains, and otherwise
// when more arrives. It is called once for the end of input, and nil then closes
// the stream. An error closes the stream after its output is sent; io.EOF is not
// logged. A panic is logged and aborts the stream.
type Handler interface {
	ServeStream(Stream) error
}

// A CloseHandler is a Handler, given to Stream.Attach, whose HandleClose is called once after the stream is closed
// and its last ServeStream has returned. Shutdown does not wait for that call.
type CloseHandler interface {
	Handler
	HandleClose()
}

// HandlerFunc adapts a function to a Handler.
type HandlerFunc func(Stream) error

// ServeStream calls f.
func (f HandlerFunc) ServeStream(s Stream) error { return f(s) }

// A Server accepts streams and runs a Handler on them. Only Handler must be set,
// unless OnOpen attaches one.
// For each limit, zero selects the default and a negative value disables it.
// Do not change the fields once it serves. Its methods are safe for concurrent use.
type Server struct {
	Handler Handler
	// OnOpen is called for each stream before Handler, and after any TLS handshake, whether or not input has
	// arrived. It may do all that a handler may, such as send a greeting, or Attach a handler that holds the
	// stream's state.
	OnOpen func(Stream) error
	// OnClose is called once after the close of each stream that reached the point of OnOpen, and after its
	// handler's last call. Shutdown waits for it.
	OnClose func(Stream)

	// Dispatcher runs the handlers. If nil, the server creates and closes its own.
	Dispatcher *dispatcher.Dispatcher
	// Logger receives handlers' errors and panics. The default is slog.Default().
	Logger *slog.Logger

	// TLSConfig enables TLS. A handshake occupies a worker, for HandshakeTimeout at most. An idle stream occupies
	// none.
	TLSConfig *tls.Config

	// SocketMode is the mode of a unix socket's file. The default is 0660.
	SocketMode fs.FileMode
	// SocketGroup is the name or number of the group that owns that file.
	SocketGroup string
	// KeepAlive is the idle time after which TCP keep-alive probes start. The default is 15 s.
	KeepAlive time.Duration
	// AllowPeer, if set, is called with each TCP client's address before anything is read, and the connection is
	// closed if it returns false. It must not block. It is not called for a client that has no IP address.
	AllowPeer func(netip.Addr) bool
	// ProxyProtocol, if set, enables the PROXY protocol, v1 and v2. It is called with each peer's address, unix peers
	// included, and reports whether that is a trusted proxy. Such a peer must send the header first, before TLS and
	// within HandshakeTimeout, and RemoteAddr and LocalAddr then return the header's addresses. Any other peer is
	// served as a direct client. AllowPeer receives the proxy's address.
	ProxyProtocol func(peer stdnet.Addr) bool

	// MaxConns limits the number of open streams. Further connections wait in the listen backlog. By default only
	// the process's descriptor limit applies.
	MaxConns int
	// MaxInput limits the bytes buffered between Peek and Discard. The default is 4 MiB.
	MaxInput int
	// MaxMemory limits the sum of all streams' input buffers of over 128 KiB. If a message does not
	// fit, Pending and Peek return an error, and the stream is closed unless the handler consumes
	// input. The default is a quarter of GOMEMLIMIT, or 512 MiB if that is not set.
	MaxMemory int64
	// MaxOutput limits the bytes that TryWrite queues for one stream. The default is 1 MiB.
	MaxOutput int
	// MessageTimeout is how long input that the handler leaves unconsumed may
	// wait for the rest. The default is 1 minute.
	MessageTimeout time.Duration
	// HandshakeTimeout is how long a TLS handshake may take to begin, and then to end. The default is MessageTimeout.
	HandshakeTimeout time.Duration
	// IdleTimeout is how long a stream may wait with no input pending. By
	// default it waits for as long as its peer is alive.
	IdleTimeout time.Duration
	// WriteTimeout is how long a write may make no progress. The default is 1 minute.
	WriteTimeout time.Duration
	// LingerTimeout limits how long input is discarded after a handler's error, so that the peer receives the
	// output and not a reset. It also limits how long sending queued output may take after a close, and how long
	// input can still be read after that send has failed. The default is 30 s.
	LingerTimeout time.Duration

	// ClientFirst declares that clients send as soon as they connect. A connection is then accepted together with
	// its first bytes, and MessageTimeout runs from that moment. During Shutdown, a connection that has received no
	// bytes is closed unless some arrive within 1 s.
	ClientFirst bool
	// IdleGrace is how long Shutdown leaves an idle stream open. In a protocol whose reply can tell the client to
	// close, that avoids losing a request in transit.
	IdleGrace time.Duration
	// CloseGrace is for a protocol with messages that get no reply. Where Shutdown or IdleTimeout would
	// close an idle stream, only its write side is shut down, and the handler is still called for at
	// least this long; see Stream.IsWriteClosed. The close then makes the peer's next write fail.
	CloseGrace time.Duration
	// Guarded makes Stream.Guard and Stream.Abort work on Linux unix sockets,
	// until the handler has consumed a message and returned. It costs a system call.
	// Under TLS, it makes an invalid record precede the reset, which nginx would ignore.
	// A wrapped socket that cannot be reset stays open after an abort, until the peer closes it or 6 minutes pass.
	Guarded bool

	phase         atomic.Int32 // a serverPhase; written under mu
	dispatcherRef dispatcherref.Ref
	memory        inputMemory

	refCount   atomic.Int32 // acceptors and calls that need the dispatcher; incremented under mu
	atMaxConns atomic.Bool  // an acceptor may have paused at MaxConns

	// activate sets these under mu. A stream, or the holder of a reference, reads them without it.
	shards    connShards
	connSlots *semaphore.Semaphore // nil without MaxConns

	mu               sync.Mutex // guards the remaining fields
	listeners        map[acceptor]struct{}
	isActive         bool // the server holds activeDispatcher open
	activeDispatcher *dispatcher.Dispatcher
	idle             chan struct{} // closed when isActive is next cleared
}

// A serverPhase only increases: Shutdown and Close advance it, under Server.mu.
type serverPhase = int32

const (
	phaseServing  serverPhase = iota
	phaseDraining             // Shutdown was called
	phaseClosed               // Close was called
)

func (s *Server) resolveConfig(service service, addr stdnet.Addr, tcp bool) (config connConfig) {
	config.owner, config.addr, config.tcp = s, addr, tcp
	config.handler, config.tlsConfig = service.handler, service.tlsConfig
	config.usesPeek = s.Guarded && !tcp && service.tlsConfig == nil && sys.HasUnixReset()
	config.errorLog = new(throttle.Log)
	config.logger = cmp.Or(s.Logger, slog.Default())
	config.keepAliveSeconds = resolveKeepAlive(s.KeepAlive)
	config.maxInput = limit.ResolveCount(s.MaxInput, limit.DefaultMaxInput)
	config.maxOutput = limit.ResolveCount(s.MaxOutput, defaultMaxOutput)
	config.onOpen, config.onClose = s.OnOpen, s.OnClose
	config.isTrustedProxy = s.ProxyProtocol
	config.messageTimeout = limit.ResolveDuration(s.MessageTimeout, time.Minute)
	config.handshakeTimeout = limit.ResolveDuration(s.HandshakeTimeout, config.messageTimeout)
	config.idleTimeout = limit.ResolveDuration(s.IdleTimeout, limit.NoTimeout)
	config.writeTimeout = limit.ResolveDuration(s.WriteTimeout, defaultWriteTimeout)
	config.lingerTimeout = limit.ResolveDuration(s.LingerTimeout, defaultLingerTimeout)
	config.clientFirst, config.idleGrace = s.ClientFirst, max(s.IdleGrace, 0)
	config.closeGrace = s.CloseGrace
	config.memory = s.getInputMemory()
	return config
}

func (s *Server) isAllowedPeer(peer netip.Addr) bool {
	return s.AllowPeer == nil || s.AllowPeer(peer.Unmap().WithZone(""))
}

// Stats describe a Server at one moment.
type Stats struct {
	Conns      int    // open now
	Accepted   uint64 // so far
	Dispatcher dispatcher.Stats
}

// Stats returns the current statistics.
func (s *Server) Stats() Stats {
	s.mu.Lock()
	stats, active := s.shards.sumStats(), cmp.Or(s.Dispatcher, s.activeDispatcher)
	s.mu.Unlock()
	if active != nil {
		stats.Dispatcher = active.Stats()
	}
	return stats
}

func (s *Server) isStopping() bool { return s.phase.Load() != phaseServing }

// Shutdown accepts the connections in the listen backlogs, closes the listeners, and closes each stream when it has
// no handler running and no input pending. It returns when all are closed. If ctx ends first it returns ctx.Err(),
// and the shutdown continues until it completes or Close is called.
func (s *Server) Shutdown(ctx context.Context) error {
	listeners, streams, idle := s.advancePhase(phaseDraining)
	for _, l := range listeners {
		l.drain()
	}
	for _, stream := range streams {
		stream.requeueTask()
	}
	if idle == nil {
		return nil
	}
	select {
	case <-idle:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close closes the listeners and every stream at once. It does not wait for
// handlers, whose reads and writes fail from now on. A peer whose output is truncated is reset.
func (s *Server) Close() error {
	listeners, streams, _ := s.advancePhase(phaseClosed)
	for _, l := range listeners {
		l.close()
	}
	for _, stream := range streams {
		stream.closeNow()
	}
	s.dispatcherRef.Close()
	return nil
}

// advancePhase raises the phase to at least phase. It returns the open listeners and streams, and a channel that is
// closed when all of them are; that is nil if the server never served.
func (s *Server) advancePhase(phase serverPhase) (listeners []acceptor, streams []Stream, idle <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.phase.Store(max(s.phase.Load(), phase))
	s.shards.forEachLocked(func(h *connShard) {
		for c := h.head; c != nil; c = c.next {
			streams = append(streams, c.stream())
			if b := c.config.bridge; b != nil && phase == phaseClosed {
				b.handleServerClose() // its stream may be closed already
			}
		}
	})
	return slices.Collect(maps.Keys(s.listeners)), streams, s.idle
}
