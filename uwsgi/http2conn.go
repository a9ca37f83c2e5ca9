package uwsgi

import (
	"log/slog"
	"sync"

	"github.com/baton/baton/internal/http2"
	"github.com/baton/baton/internal/http2conn"
	"github.com/baton/baton/internal/membudget"
	"github.com/baton/baton/net"
)

const (
	defaultMaxStreams = 250
	// A stream's window is small until its handler reads a large body, so that unread requests hold little
	// memory. With its header section, one upload then proceeds even if Server.MaxMemory is exhausted.
	initialWindowBytes = membudget.ExemptBytes - 16<<10
	maxWindowBytes     = 1 << 20
)

// resolveHTTP2Config requires the other fields of s.config.
func (s *Server) resolveHTTP2Config() http2conn.Config {
	c := http2conn.NewConfig(initialWindowBytes, maxWindowBytes, s.config.headerLimits.GetMaxBytes())
	c.Memory, c.IdleTimeout, c.WindowTimeout = &s.config.memory, s.config.idleTimeout, s.config.writeTimeout
	c.Local.MaxConcurrentStreams, c.MaxTrailerCount = defaultMaxStreams, s.config.headerLimits.MaxValueCount
	if s.HTTP2 != nil && s.HTTP2.MaxConcurrentStreams > 0 {
		c.Local.MaxConcurrentStreams = uint32(min(s.HTTP2.MaxConcurrentStreams, http2.MaxStreamID))
	}
	c.Apply(s.HTTP2)
	return c
}

// An http2Conn is an HTTP/2 connection. It creates an http2Stream for each request.
type http2Conn struct {
	http2conn.ServerConn
	config     *config
	peer       *peerInfo
	tracked    *trackedConn // nil without a connTracker
	shardIndex int          // of config.tracker
}

// serveHTTP2 attaches an http2Conn to s, and handles the pending input.
func serveHTTP2(config *config, s net.Stream) error {
	c := &http2Conn{config: config, peer: newPeerInfo(config, s), shardIndex: config.tracker.SelectShard(s)}
	c.peer.isHTTP2 = true
	if config.connTracker != nil {
		c.tracked = config.connTracker.findConn(s)
		// As in net/http, the preface counts as a request.
		c.tracked.addStreams(1)
		c.tracked.addStreams(-1)
	}
	return c.Serve(s, c.peer.tls, &config.http2, c)
}

// An http2Stream is a request from its arrival on. The larger http2Protocol is taken only when its
// task starts, so the queued requests stay small, and that memory stays in the CPU's cache.
type http2Stream struct {
	http2conn.Stream
	conn    *http2Conn
	runTask func() // the method value of run, allocated once
	hasBody bool   // the header section did not end the stream
	header  http2.Header
}

var http2StreamPool sync.Pool

// NewStream implements http2conn.ServerHandler.
func (c *http2Conn) NewStream(header *http2.Header, hasBody bool) (*http2conn.Stream, func()) {
	s, ok := http2StreamPool.Get().(*http2Stream)
	if !ok {
		s = new(http2Stream)
		s.runTask = s.run
	}
	s.conn, s.hasBody = c, hasBody
	s.header, *header = *header, s.header // this exchanges the memory of the fields, without a copy
	return &s.Stream, s.runTask
}

// run is the request's task.
func (s *http2Stream) run() {
	p := http2ProtocolPool.Get().(*http2Protocol)
	defer func() {
		p.release()
		// If the response is complete, the client may stop sending. Any other stream has been reset already.
		s.Release(http2.CodeNoError)
		s.conn = nil
		http2StreamPool.Put(s)
	}()
	p.serve(s)
}

// HandleError implements http2conn.ServerHandler.
func (c *http2Conn) HandleError(err *http2.Error) {
	c.config.logWarning("uwsgi: HTTP/2 input rejected", slog.String("remote", c.peer.remote), slog.String("error", err.Error()))
}
