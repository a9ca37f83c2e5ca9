package http2conn

import (
	"cmp"
	"crypto/tls"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/http2"
	"github.com/baton/baton/net"
)

const (
	// maxClientStreams limits the streams of a connection whose server allows more.
	maxClientStreams = 1000
	// minRepeatedPingInterval separates two health checks with no HEADERS or DATA between them. By default
	// a grpc-go server disconnects a client that sends such pings less than 5 minutes apart.
	minRepeatedPingInterval = 5*time.Minute + 10*time.Second
	// maxFlushYields bounds how often one send waits for the callers that have just been woken.
	maxFlushYields = 4
)

// A ClientConfig is the Config of a ClientConn.
type ClientConfig struct {
	Config
	// PingsSparingly restricts the health check to a connection with open streams, and to minRepeatedPingInterval.
	PingsSparingly bool
}

// A ClientOwner is the pool's handle of a ClientConn. Its methods are called without the connection's lock, and must not block.
type ClientOwner interface {
	// HandleMaxStreamsChange is called after the server's first settings, and after any other change of GetMaxStreams.
	HandleMaxStreamsChange()
	// CloseSocket is called once, when the connection has no further use.
	CloseSocket()
}

// A ClientConn is the client's end of a connection, and the handler of its socket.
type ClientConn struct {
	conn
	// These are immutable.
	owner          ClientOwner
	tlsState       *tls.ConnectionState
	pingsSparingly bool

	maxStreams atomic.Int32 // written under mu
	wokenCount atomic.Int32 // callers of WaitForHeader that have been woken, and have not run yet

	// conn.mu guards the rest.
	clientStreams map[uint32]*ClientStream // the owners of conn.streams
	goAway        *GoAwayError             // nil until the server sends one
	// silenceStart is when the first stream was opened after the last input, on a connection that had none.
	silenceStart clock.Instant
	// hasPingCredit is false from the answer to a health check until the next HEADERS or DATA frame.
	hasPingCredit bool
	events        eventQueue
	headerTimer   clock.FuncTimer // for Request.HeaderTimeout; a timer for each stream would be reset and stopped for every request
	settingsTimer settingsTimer
}

var _ net.CloseHandler = (*ClientConn)(nil)

// NewClientConn returns a connection for socket, which must be detached. tlsState is nil without TLS. The caller must call Start.
func NewClientConn(socket net.Stream, tlsState *tls.ConnectionState, config *ClientConfig, owner ClientOwner) (*ClientConn, error) {
	if err := config.checkTLS(tlsState); err != nil {
		return nil, err
	}
	c := &ClientConn{owner: owner, tlsState: tlsState, pingsSparingly: config.PingsSparingly, clientStreams: make(map[uint32]*ClientStream), hasPingCredit: true}
	c.init(&config.Config, c, socket, http2.Preface)
	c.flushTask, c.headerTimer = c.yieldAndFlush, clock.NewFuncTimer(c.expireHeaders)
	return c, nil
}

// Start sends the preface, and makes c the handler of its socket.
func (c *ClientConn) Start() {
	err := c.socket.Attach(c)
	c.mu.Lock()
	defer c.unlock()
	c.enterIdle()
	c.startSettingsTimeout()
	if err != nil {
		c.failConn(err)
	}
}

// GetMaxStreams returns how many streams may be open at once. That is zero until the server's settings
// have arrived, although the first stream need not wait for them, and negative once no stream can open any more.
func (c *ClientConn) GetMaxStreams() int { return int(c.maxStreams.Load()) }

// GetTLSState returns the argument of NewClientConn.
func (c *ClientConn) GetTLSState() *tls.ConnectionState { return c.tlsState }

// Close closes the connection when its streams have ended. It does not wait.
func (c *ClientConn) Close() {
	c.mu.Lock()
	defer c.unlock()
	c.beginClose()
}

func (c *ClientConn) beginClose() {
	c.isClosing = true
	c.publishMaxStreams()
}

func (c *ClientConn) publishMaxStreams() {
	maxStreams := int32(min(c.remote.MaxConcurrentStreams, maxClientStreams))
	if c.isClosing {
		maxStreams = -1
	}
	if c.maxStreams.Swap(maxStreams) != maxStreams || maxStreams == 0 {
		c.events.hasMaxStreamsChange = true
		c.scheduleEvents()
	}
}

// yieldAndFlush is the flush task. The runtime runs a newly woken worker first, so without the yield
// each of the callers that one read has woken would send its next request alone.
func (c *ClientConn) yieldAndFlush() {
	for yieldCount := 0; yieldCount < maxFlushYields && c.wokenCount.Load() > 0; yieldCount++ {
		runtime.Gosched()
	}
	c.runFlush()
}

func (c *ClientConn) handleGoAway(lastStreamID uint32, code http2.ErrorCode, debugData []byte) {
	// The server's first reason is the informative one. Streams retain the previous value, so it is not modified.
	previous := cmp.Or(c.goAway, new(GoAwayError))
	c.goAway = &GoAwayError{lastStreamID, cmp.Or(previous.Code, code), cmp.Or(previous.DebugData, string(debugData))}
	c.beginClose()
	if code != http2.CodeNoError {
		c.countError("recv_goaway_", code)
	}
	for id, s := range c.streams {
		if id > lastStreamID {
			s.failStream(c.goAway)
		}
	}
}

// countError reports an error that the server has sent.
func (c *ClientConn) countError(prefix string, code http2.ErrorCode) {
	if c.config.CountError != nil {
		go c.config.CountError(prefix + strings.ReplaceAll(strings.ToLower(code.String()), " ", "_"))
	}
}

// startHealthCheck is called when a connection with no stream opens one. A request that is cancelled
// does not restart the interval, so short requests detect a dead connection too.
func (c *ClientConn) startHealthCheck() {
	now := clock.Now()
	if c.silenceStart <= c.timeouts.lastReadTime {
		c.silenceStart = now
	}
	c.armTimer(now)
}

func (c *ClientConn) adjustPingTime(dueTime clock.Instant) clock.Instant {
	switch {
	case !c.pingsSparingly:
		return dueTime
	case c.isIdle():
		return clock.Never
	}
	dueTime = max(dueTime, c.silenceStart.Add(c.config.PingInterval))
	if !c.hasPingCredit {
		dueTime = max(dueTime, c.timeouts.pingTime.Add(minRepeatedPingInterval))
	}
	return dueTime
}

func (c *ClientConn) handlePingAck() { c.hasPingCredit, c.timeouts.hasStreamInput = false, false }

// restorePingCredit is called after each read.
func (c *ClientConn) restorePingCredit() {
	if !c.hasPingCredit && c.timeouts.hasStreamInput {
		c.hasPingCredit = true
		c.armTimer(clock.Now())
	}
}

// handleFailure also runs when the socket closes gracefully.
func (c *ClientConn) handleFailure() {
	c.headerTimer.Disarm()
	c.settingsTimer.stop()
	c.publishMaxStreams()
}

func (c *ClientConn) handleSettings() {
	c.settingsTimer.stop()
	c.publishMaxStreams()
}

func (c *ClientConn) handleOverload(*http2.Error)  { c.beginClose() }
func (c *ClientConn) handleRelease() (task func()) { return nil }
func (c *ClientConn) handleIdleTimeout()           {} // the pool has its own
func (c *ClientConn) reportError(*http2.Error)     {} // the streams return it
func (c *ClientConn) getLastPeerStreamID() uint32  { return 0 }
func (c *ClientConn) readsAfterLocalEnd() bool     { return true }
func (c *ClientConn) isIdle() bool                 { return len(c.streams) == 0 }
func (c *ClientConn) closeSocket()                 { c.owner.CloseSocket() }
