package http2conn

import (
	"sync"
	"time"

	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/http2"
	"github.com/baton/baton/net"
)

// failedWriteTimeout is how long the output that precedes a connection's failure may take.
const failedWriteTimeout = time.Second

// An endpoint is the part of a connection that differs between the server and the client. Its methods are called
// with conn.mu locked, and must not block, unless they say otherwise.
type endpoint interface {
	// handleHeader takes the header section of s, while s.awaitsHeader is set. If s is nil, it is that of
	// a stream whose ID is above conn.lastStreamID. The caller resets the stream after a stream error.
	handleHeader(s *Stream, f *http2.Frame, batch *readBatch) *http2.Error
	// handleSettings is called after conn.remote has changed.
	handleSettings()
	handlePingAck()
	// adjustPingTime returns when a health check starts that Config.PingInterval makes due at dueTime. It may be clock.Never.
	adjustPingTime(dueTime clock.Instant) clock.Instant
	handleGoAway(lastStreamID uint32, code http2.ErrorCode, debugData []byte)
	// handleStreamClose is called when s has left conn.streams. Its buffered input can still be read.
	handleStreamClose(s *Stream)
	// handleRelease ends Stream.Release. It returns a task to post, or nil.
	handleRelease() (task func())
	// handleOverload is called when the peer has exceeded the limit of the rateLimiter. It must set conn.isClosing.
	handleOverload(err *http2.Error)
	// handleIdleTimeout is called when isIdle has been true for Config.IdleTimeout.
	handleIdleTimeout()
	// handleFailure is called once, after conn.err is set and before the streams fail.
	handleFailure()
	// getLastPeerStreamID returns the last stream ID of a GOAWAY frame.
	getLastPeerStreamID() uint32
	// readsAfterLocalEnd reports whether a stream's input is still used when its output has ended.
	readsAfterLocalEnd() bool
	// isIdle reports whether no stream needs the socket.
	isIdle() bool
	// closeSocket is called once, with conn.mu unlocked, when a connection that is closing is idle and has sent its output.
	closeSocket()
	// reportError is called with conn.mu unlocked, for each error that the peer has caused.
	reportError(err *http2.Error)
}

// A conn is what both endpoints have of a connection. Its life has these steps, each of which is final:
//
//	isClosing     no stream opens any more: after the last GOAWAY, or with err
//	err != nil    every stream has failed, and input is ignored; a graceful close skips this
//	isClosed      endpoint.closeSocket has been called
type conn struct {
	// These are immutable.
	config   *Config
	endpoint endpoint
	socket   net.Stream
	// These are the method values of runFlush and trySend, allocated once.
	flushTask, trySendTask func()

	mu           sync.Mutex
	streams      map[uint32]*Stream // those that are open or half-closed
	lastStreamID uint32             // the highest that the client has used
	// maxResetID is the highest stream that this endpoint has reset. Frames for closed streams up to it may have been in transit.
	maxResetID    uint32
	remote        http2.Settings
	parser        http2.Parser
	decoder       http2.Decoder
	encoder       http2.Encoder
	reservedBytes int64 // of config.Memory
	err           error

	sendWindow    int
	windowWaiters []*Stream // writers that sendWindow blocks, in order of arrival
	dataSendCount uint64    // changes whenever sendWindow is used
	receiveWindow receiveWindow

	output        *buffer.Buffer // frames that no send has taken; nil if there are none
	outputWaiters []*Stream      // writers that wait for the end of a send
	controlCount  int            // frames in output that no stream has waited for
	takenCount    uint64         // sends that have started
	sentCount     uint64         // the value of takenCount up to which all bytes are in the kernel
	sendState     sendState
	flushPosted   bool

	hasWokenReader bool // with data, during this ServeStream
	awaitsPreface  bool
	hasSettings    bool // the peer's first SETTINGS frame has arrived
	hasSettingsAck bool
	isClosing      bool
	isWriteClosed  bool
	isClosed       bool

	rateLimiter rateLimiter
	timeouts    timeouts
}

// init must be called first, and needs no lock. preface precedes the settings that it queues, which the first unlock sends.
func (c *conn) init(config *Config, e endpoint, socket net.Stream, preface string) {
	c.config, c.endpoint, c.socket, c.flushTask, c.trySendTask = config, e, socket, c.runFlush, c.trySend
	c.streams, c.remote = make(map[uint32]*Stream), http2.GetDefaultSettings()
	c.sendWindow, c.receiveWindow = http2.DefaultWindowBytes, receiveWindow{size: config.ConnWindowBytes, available: config.ConnWindowBytes}
	c.decoder.Init(config.Local)
	c.encoder.Init(config.MaxEncoderTableSize)
	c.setOutput(config.Local.AppendFrame(append(c.growOutput(0), preface...)))
	if increment := config.ConnWindowBytes - http2.DefaultWindowBytes; increment > 0 {
		c.queueWindowUpdate(0, increment)
	}
	if config.WriteByteTimeout > 0 {
		_ = socket.SetWriteTimeout(config.WriteByteTimeout) // if it is closed, the first send fails
	}
	c.timeouts.lastReadTime, c.timeouts.timer = clock.Now(), clock.NewFuncTimer(c.handleTimer)
}

// unlock unlocks c.mu, and then posts the flush task or closes the socket if that is due.
func (c *conn) unlock() {
	hasOutput := c.output != nil || c.sendState != sendIdle
	postsFlush := hasOutput && !c.flushPosted && c.sendState != sendInProgress
	closes, closesWrite := false, false
	if c.isClosing && !hasOutput && !c.isClosed {
		closes = c.endpoint.isIdle()
		closesWrite = !closes && c.err != nil && !c.isWriteClosed
		c.isClosed, c.isWriteClosed = closes, c.isWriteClosed || closesWrite
	}
	c.flushPosted = c.flushPosted || postsFlush
	c.mu.Unlock()
	if postsFlush && c.socket.GoUncapped(c.flushTask) != nil {
		c.runFlush() // the socket is closed, so this fails the streams without blocking
	}
	if closes {
		c.endpoint.closeSocket()
	} else if closesWrite { // the peer need not wait for handlers whose streams have failed
		_ = c.socket.GoUncapped(func() { _ = c.socket.CloseWrite() }) // they fail if the peer has disconnected
	}
}

// postTasks runs user tasks, also after the socket has closed, since they release their streams. c.mu must be unlocked.
func (c *conn) postTasks(tasks ...func()) {
	if c.socket.Go(tasks...) != nil {
		for _, task := range tasks {
			go task()
		}
	}
}

// failConn ends the connection and every stream with err. What is queued is still sent, if the peer reads it soon.
func (c *conn) failConn(err error) {
	if c.err != nil {
		return
	}
	c.err, c.isClosing = err, true
	c.timeouts.timer.Disarm()
	c.endpoint.handleFailure()
	for _, s := range c.streams {
		s.failStream(err)
	}
	c.wakeOutputWaiters()
	_ = c.socket.SetWriteDeadline(time.Now().Add(failedWriteTimeout)) // it may be closed
}

// failWithGoAway is failConn for a connection error, which it reports to the peer.
func (c *conn) failWithGoAway(err *http2.Error) {
	if c.err == nil {
		c.setOutput(http2.AppendGoAway(c.growOutput(0), c.endpoint.getLastPeerStreamID(), err.Code, err.Reason))
		c.failConn(err)
	}
}

// HandleClose implements net.CloseHandler.
func (c *conn) HandleClose() {
	c.mu.Lock()
	defer c.unlock()
	c.failConn(net.ErrClosed)
}

// reserveMemory changes the connection's share of Config.Memory by delta bytes. A negative delta never fails.
func (c *conn) reserveMemory(delta int) error {
	err := c.config.Memory.Resize(c.reservedBytes, c.reservedBytes+int64(delta))
	if err == nil {
		c.reservedBytes += int64(delta)
	}
	return err
}
