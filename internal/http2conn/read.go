package http2conn

import (
	"cmp"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/http2"
	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/net"
)

// minBulkReadBytes is the size of a read after which the readers run, before further reads evict their data from the cache.
// A read that posts tasks does not yield, since the worker that would wake meanwhile ends their priority.
const minBulkReadBytes = 64 << 10

// errPeerClosed is the error of the streams that are open at the end of the connection's input.
var errPeerClosed = fmt.Errorf("the peer closed the HTTP/2 connection: %w", io.ErrUnexpectedEOF)

// A readBatch is the state of one call of ServeStream. It is pooled, so that an idle connection has none.
type readBatch struct {
	frame      http2.Frame  // the latest frame
	header     http2.Header // the latest section
	tasks      []func()     // user tasks to post
	peerErrors []*http2.Error
}

var readBatchPool = sync.Pool{New: func() any { return new(readBatch) }}

// ServeStream implements net.Handler. It handles all complete frames under one lock, and then posts their tasks together.
func (c *conn) ServeStream(net.Stream) error {
	input, inputErr := c.socket.Pending()
	batch := readBatchPool.Get().(*readBatch)
	c.mu.Lock()
	consumedBytes, err := c.handleInput(input, batch)
	switch {
	case err != nil:
		batch.peerErrors = append(batch.peerErrors, err)
		c.failWithGoAway(err)
	case inputErr == io.EOF:
		c.failConn(errPeerClosed)
	case inputErr != nil:
		c.failConn(inputErr)
	case c.config.PingInterval != limit.NoTimeout:
		c.timeouts.lastReadTime = clock.Now()
	}
	hasFailed, yields := c.err != nil, c.hasWokenReader && consumedBytes >= minBulkReadBytes && len(batch.tasks) == 0
	c.hasWokenReader = false
	c.unlock()
	if hasFailed {
		// This defers the close to endpoint.closeSocket, so that Shutdown and MaxConns still count running handlers.
		_ = c.socket.PauseReads() // it may be closed
		consumedBytes = len(input)
	}
	c.socket.Discard(consumedBytes)
	c.finishBatch(batch)
	if yields {
		runtime.Gosched()
	}
	return nil
}

// finishBatch does what must not be done under c.mu, and recycles batch.
func (c *conn) finishBatch(batch *readBatch) {
	c.decoder.ReleaseInput() // only ServeStream uses the decoder
	batch.header.Reset()
	if len(batch.tasks) > 1 {
		// The flush task would run only after the reads and the requests of the other connections.
		batch.tasks = append(batch.tasks, c.trySendTask)
	}
	if len(batch.tasks) > 0 {
		c.postTasks(batch.tasks...)
		clear(batch.tasks)
	}
	for _, err := range batch.peerErrors {
		c.endpoint.reportError(err)
		if c.config.CountError != nil {
			c.config.CountError(getErrorType(err))
		}
	}
	batch.frame.Payload, batch.tasks, batch.peerErrors = nil, batch.tasks[:0], nil
	readBatchPool.Put(batch)
}

// getErrorType returns the argument of http.HTTP2Config.CountError.
func getErrorType(err *http2.Error) string {
	if err.StreamID == 0 {
		return "conn_" + strings.ToLower(err.Code.String())
	}
	return "stream_" + strings.ToLower(err.Code.String())
}

// handleInput returns the size of the complete frames at the start of input, or a connection error. It leaves an incomplete
// header block unconsumed, so that the socket's limits on the time and the memory of a message apply to it.
func (c *conn) handleInput(input []byte, batch *readBatch) (consumedBytes int, _ *http2.Error) {
	if c.awaitsPreface {
		prefix := input[:min(len(input), len(http2.Preface))]
		if string(prefix) != http2.Preface[:len(prefix)] {
			return 0, http2.NewConnError(http2.CodeProtocol, "the connection starts with %q, expected the HTTP/2 preface", prefix)
		}
		if len(prefix) < len(http2.Preface) {
			return 0, nil
		}
		c.awaitsPreface, consumedBytes = false, len(prefix)
	}
	maxFrameBytes := int(c.config.Local.MaxFrameSize)
	for f := &batch.frame; c.err == nil; {
		size, err := c.parser.Parse(f, input[consumedBytes:], maxFrameBytes)
		if size == 0 {
			return consumedBytes, err
		}
		if f.Type == http2.FrameHeaders {
			continuationBytes, isComplete, err := c.decoder.DecodeBlock(&batch.header, f, input[consumedBytes+size:], maxFrameBytes)
			if !isComplete {
				return consumedBytes, err
			}
			size += continuationBytes
		}
		consumedBytes += size
		err = c.handleFrame(f, batch)
		if err != nil && err.StreamID != 0 {
			err = c.handleStreamError(err, batch)
		}
		if err == nil && c.controlCount > maxControlFrames {
			err = http2.NewConnError(http2.CodeEnhanceYourCalm, "the peer is not reading, and %d control frames are queued", c.controlCount)
		}
		if err != nil {
			return 0, err
		}
	}
	return consumedBytes, nil
}

// handleStreamError resets the stream, and may return a connection error.
func (c *conn) handleStreamError(err *http2.Error, batch *readBatch) *http2.Error {
	batch.peerErrors = append(batch.peerErrors, err)
	if s := c.streams[err.StreamID]; s != nil {
		s.reset(err.Code, err)
	} else {
		c.queueReset(err.StreamID, err.Code)
	}
	return c.chargeRateLimiter(batch)
}

func (c *conn) handleFrame(f *http2.Frame, batch *readBatch) *http2.Error {
	if !c.hasSettings && (f.Type != http2.FrameSettings || f.Has(http2.FlagAck)) {
		return http2.NewConnError(http2.CodeProtocol, "the first frame is %v, expected SETTINGS", f.Type)
	}
	switch f.Type {
	case http2.FrameHeaders:
		c.timeouts.hasStreamInput = true
		return c.handleHeaders(f, batch)
	case http2.FrameData:
		c.timeouts.hasStreamInput = true
		return c.handleData(f)
	case http2.FrameWindowUpdate:
		return c.handleWindowUpdate(f)
	case http2.FrameReset:
		return c.handleReset(f, batch)
	case http2.FrameSettings:
		return c.handleSettings(f, batch)
	case http2.FramePing:
		c.handlePing(f)
	case http2.FrameGoAway:
		c.endpoint.handleGoAway(f.GetGoAway())
	case http2.FramePushPromise, http2.FrameContinuation:
		return http2.NewConnError(http2.CodeProtocol, "unexpected %v frame on stream %d", f.Type, f.StreamID)
	default:
	}
	return nil
}

// findStream returns the stream of f, or nil if that is closed. It is an error if the stream was never opened.
func (c *conn) findStream(f *http2.Frame) (*Stream, *http2.Error) {
	if f.StreamID > c.lastStreamID || f.StreamID%2 == 0 {
		return nil, http2.NewConnError(http2.CodeProtocol, "%v frame on stream %d, which is not open", f.Type, f.StreamID)
	}
	return c.streams[f.StreamID], nil
}

func (c *conn) handleHeaders(f *http2.Frame, batch *readBatch) *http2.Error {
	if f.StreamID > c.lastStreamID && f.StreamID%2 == 1 {
		return c.endpoint.handleHeader(nil, f, batch)
	}
	s, err := c.findStream(f)
	switch {
	case s == nil && (err != nil || f.StreamID <= c.maxResetID):
		return err
	case s == nil:
		return http2.NewConnError(http2.CodeStreamClosed, "HEADERS frame on stream %d, which is closed", f.StreamID)
	case s.remoteEnded:
		return newStreamClosedError(f)
	case s.awaitsHeader:
		return c.endpoint.handleHeader(s, f, batch)
	case !f.Has(http2.FlagEndStream):
		return http2.NewStreamError(s.id, http2.CodeProtocol, "the trailer section does not end the stream")
	}
	if cause := cmp.Or(batch.header.CheckTrailer(), http1.CheckValueCount(len(batch.header.Fields), c.config.MaxTrailerCount)); cause != nil {
		return http2.NewStreamError(s.id, http2.CodeProtocol, "%v", cause)
	}
	if cause := s.reserveMemory(batch.header.Size); cause != nil {
		s.abortInput(cause)
	} else {
		s.trailers = slices.Clone(batch.header.Fields)
	}
	return s.endInput()
}

func newStreamClosedError(f *http2.Frame) *http2.Error {
	return http2.NewStreamError(f.StreamID, http2.CodeStreamClosed, "%v frame after the end of the stream", f.Type)
}

func (c *conn) handleData(f *http2.Frame) *http2.Error {
	s, err := c.findStream(f)
	if err != nil {
		return err
	}
	if !c.receiveWindow.tryConsume(f.Length) {
		return http2.NewConnError(http2.CodeFlowControl, "a DATA frame has %d bytes, and the connection's window is %d", f.Length, c.receiveWindow.available)
	}
	bufferedBytes := 0
	switch {
	case s != nil && !s.remoteEnded:
		bufferedBytes, err = s.receiveData(f)
	case s != nil || f.StreamID > c.maxResetID:
		err = newStreamClosedError(f)
	}
	c.releaseWindow(f.Length - bufferedBytes)
	return err
}

func (c *conn) handleReset(f *http2.Frame, batch *readBatch) *http2.Error {
	s, err := c.findStream(f)
	if s == nil {
		return err
	}
	// Cancelling a stream in the middle of its response is a normal way to end it.
	isEarly := !s.hasSentHeader
	s.failStream(&http2.Error{StreamID: s.id, Code: f.GetResetCode()})
	if isEarly {
		return c.chargeRateLimiter(batch)
	}
	return nil
}

func (c *conn) handleSettings(f *http2.Frame, batch *readBatch) *http2.Error {
	if f.Has(http2.FlagAck) {
		c.hasSettingsAck = true
		return nil
	}
	previous := c.remote
	minTableSize, err := c.remote.Update(f.Payload)
	if err != nil {
		return err
	}
	if minTableSize != previous.HeaderTableSize || minTableSize != c.remote.HeaderTableSize {
		c.encoder.SetTableSize(minTableSize)
		c.encoder.SetTableSize(c.remote.HeaderTableSize)
	}
	c.queueControlFrame(http2.AppendFrameHeader(c.growOutput(0), http2.FrameSettings, http2.FlagAck, 0, 0))
	isFirst := !c.hasSettings
	c.hasSettings = true
	err = c.resizeSendWindows(int(c.remote.InitialWindowSize) - int(previous.InitialWindowSize))
	c.endpoint.handleSettings()
	if err != nil || isFirst {
		return err
	}
	return c.chargeRateLimiter(batch) // each frame costs time for every stream
}

func (c *conn) handlePing(f *http2.Frame) {
	if f.Has(http2.FlagAck) {
		c.endpoint.handlePingAck()
	} else {
		c.queueControlFrame(http2.AppendFrame(c.growOutput(0), http2.FramePing, http2.FlagAck, 0, f.Payload))
	}
}
