package http2conn

import (
	"crypto/tls"
	"time"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/http2"
	"github.com/baton/baton/net"
)

// shutdownGrace separates the two GOAWAY frames. The answer to a PING cannot replace it: net/http's client
// sends that ahead of a request to which it has already assigned a stream.
const shutdownGrace = time.Second

// A ServerHandler receives the requests of a ServerConn.
type ServerHandler interface {
	// NewStream returns an unused Stream for a request that passes CheckRequest, and the user task that serves it
	// and then calls Release. It may take the contents of header, and leave an empty one. It is called with the connection's lock held.
	NewStream(header *http2.Header, hasBody bool) (s *Stream, task func())
	// HandleError is called for each protocol error of the client, and each exceeded limit.
	HandleError(err *http2.Error)
}

// A ServerConn is the server's end of a connection. It is the net.Multiplexer of its socket.
//
// A stream counts against SETTINGS_MAX_CONCURRENT_STREAMS until it is closed, and against the same number of tasks until
// it is released. A client that resets a stream may open another at once, whose task then waits for a release.
type ServerConn struct {
	conn
	handler ServerHandler

	lastAcceptedID uint32
	runningCount   int      // streams whose task has been posted, until their release
	waitingTasks   []func() // of the other accepted streams, in order
	shutdownTimer  *time.Timer
}

var (
	_ net.Multiplexer  = (*ServerConn)(nil)
	_ net.CloseHandler = (*ServerConn)(nil)
)

// Serve makes c, which must be unused, the handler of socket, and handles the pending input. The caller is
// socket's current handler, and returns the result. tlsState is nil without TLS.
func (c *ServerConn) Serve(socket net.Stream, tlsState *tls.ConnectionState, config *Config, handler ServerHandler) error {
	c.init(config, c, socket, "")
	c.handler, c.awaitsPreface = handler, true
	if err := socket.Attach(c); err != nil {
		return err
	}
	_ = socket.SetUncapped(true) // if it is closed, ServeStream fails
	err := config.checkTLS(tlsState)
	c.mu.Lock()
	c.enterIdle()
	if err != nil {
		c.failWithGoAway(err)
	}
	c.mu.Unlock() // the settings are sent together with the answers to the first frames
	if err != nil {
		handler.HandleError(err)
	}
	return c.ServeStream(socket)
}

func (c *ServerConn) handleHeader(_ *Stream, f *http2.Frame, batch *readBatch) *http2.Error {
	id, header, hasBody := f.StreamID, &batch.header, !f.Has(http2.FlagEndStream)
	maxStreams := int(min(c.config.Local.MaxConcurrentStreams, http2.MaxStreamID))
	c.lastStreamID = id
	switch err := header.CheckRequest(); {
	case c.isClosing:
		c.queueReset(id, http2.CodeRefusedStream) // it was in transit during the last GOAWAY, so this is not the client's error
		return c.chargeRateLimiter(batch)
	case len(c.streams) >= maxStreams:
		return http2.NewStreamError(id, http2.CodeRefusedStream, "SETTINGS_MAX_CONCURRENT_STREAMS is %d", maxStreams)
	case len(c.waitingTasks) >= maxStreams:
		return http2.NewStreamError(id, http2.CodeRefusedStream, "%d handlers have not returned, and as many requests wait for them", maxStreams)
	case err != nil:
		return http2.NewStreamError(id, http2.CodeProtocol, "%v", err)
	case !hasBody && header.ContentLength > 0:
		return http2.NewStreamError(id, http2.CodeProtocol, "the request has a content-length of %d and no body", header.ContentLength)
	}
	headerBytes := header.Size
	if header.IsTooLarge {
		headerBytes = 0
	}
	if err := c.reserveMemory(headerBytes); err != nil {
		return http2.NewStreamError(id, http2.CodeRefusedStream, "%v", err)
	}
	contentLength := header.ContentLength
	s, task := c.handler.NewStream(header, hasBody)
	c.openStream(s, id)
	s.reservedBytes, s.remainingBytes, s.remoteEnded, c.lastAcceptedID = headerBytes, contentLength, !hasBody, id
	if c.runningCount < maxStreams {
		c.runningCount++
		batch.tasks = append(batch.tasks, task)
	} else {
		c.waitingTasks = append(c.waitingTasks, task)
	}
	return nil
}

func (c *ServerConn) handleRelease() (task func()) {
	if len(c.waitingTasks) > 0 {
		task, c.waitingTasks[0] = c.waitingTasks[0], nil
		c.waitingTasks = c.waitingTasks[1:]
		return task
	}
	c.runningCount--
	if c.runningCount == 0 {
		c.enterIdle()
	}
	return nil
}

// HandleShutdown implements net.Multiplexer. It closes the connection without losing a request (RFC 9113, section 6.8):
// the first GOAWAY stops the client, and the last one follows when no request can be in transit. Any goroutine may call it.
func (c *ServerConn) HandleShutdown() {
	c.mu.Lock()
	defer c.unlock()
	c.beginShutdown()
}

func (c *ServerConn) beginShutdown() {
	if c.isClosing || c.shutdownTimer != nil {
		return
	}
	c.queueControlFrame(http2.AppendGoAway(c.growOutput(0), http2.MaxStreamID, http2.CodeNoError, ""))
	c.shutdownTimer = time.AfterFunc(shutdownGrace, func() {
		c.mu.Lock()
		defer c.unlock()
		c.sendLastGoAway(http2.CodeNoError, "")
	})
}

// sendLastGoAway refuses new streams, and closes the connection when the others have been released.
func (c *ServerConn) sendLastGoAway(code http2.ErrorCode, reason string) {
	if !c.isClosing {
		c.isClosing = true
		c.queueControlFrame(http2.AppendGoAway(c.growOutput(0), c.lastAcceptedID, code, reason))
	}
	c.stopShutdownTimer()
}

func (c *ServerConn) stopShutdownTimer() {
	if c.shutdownTimer != nil {
		c.shutdownTimer.Stop()
	}
}

func (c *ServerConn) handlePingAck()                               {}
func (c *ServerConn) handleGoAway(uint32, http2.ErrorCode, []byte) { c.beginShutdown() }
func (c *ServerConn) handleOverload(err *http2.Error)              { c.sendLastGoAway(err.Code, err.Reason) }
func (c *ServerConn) handleIdleTimeout()                           { c.beginShutdown() }
func (c *ServerConn) handleFailure()                               { c.stopShutdownTimer() }
func (c *ServerConn) handleSettings()                              {}
func (c *ServerConn) handleStreamClose(*Stream)                    {}
func (c *ServerConn) getLastPeerStreamID() uint32                  { return c.lastAcceptedID }
func (c *ServerConn) readsAfterLocalEnd() bool                     { return false }
func (c *ServerConn) isIdle() bool                                 { return c.runningCount == 0 }
func (c *ServerConn) reportError(err *http2.Error)                 { c.handler.HandleError(err) }

func (c *ServerConn) adjustPingTime(dueTime clock.Instant) clock.Instant { return dueTime }

// closeSocket lingers, because input that arrives after a close would reset the unsent responses.
func (c *ServerConn) closeSocket() { _ = c.socket.Linger() } // it may be closed
