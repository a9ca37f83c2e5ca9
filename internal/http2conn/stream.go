package http2conn

import (
	"cmp"
	"errors"
	"time"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/http2"
)

// resetDelay is how long a client may continue a request whose response is complete.
const resetDelay = 100 * time.Millisecond

var errStreamReleased = errors.New("the HTTP/2 stream has been closed")

// A Stream is one request and its response. Its owner embeds it, and may reuse it after Release. One goroutine
// at a time may read, and one may call Write. The other methods are safe for concurrent use, until Release.
//
// It is in conn.streams until both directions have ended, or err is set.
type Stream struct {
	reader, writer waiter
	input          inputQueue
	streamState
}

// streamState is the part of a Stream that Release clears.
type streamState struct {
	conn *conn
	id   uint32

	awaitsHeader    bool // the final response has not arrived
	remoteEnded     bool
	localEnded      bool
	hasSentHeader   bool
	isBulk          bool // a large DATA frame has arrived
	awaitsOwnWindow bool // the writer is blocked by sendWindow

	sendWindow         int
	receiveWindow      receiveWindow
	remainingBytes     int64 // of the input's content-length, or http1.NoLength
	reservedBytes      int   // its share of conn.reservedBytes
	inputReservedBytes int   // the part of reservedBytes that is for input
	bulkBytes          int   // read since isBulk was set, until the window has its full size

	trailers []http2.Field
	sink     Sink  // if it is set, the stream is not read
	inputErr error // why the input is discarded
	err      error // the reset, or the connection's error
	onFail   func()

	resetTimer *time.Timer // only for resetLater
}

// A Sink receives a stream's body as it arrives. Its methods are called with the connection's lock held, so they
// must not block or call the stream.
type Sink interface {
	// HandleData borrows p. An error ends the input.
	HandleData(p []byte) error
	// HandleEnd is called once, with a nil error if the body is complete.
	HandleEnd(trailers []http2.Field, err error)
}

// openStream adds s to the connection. The caller sets remainingBytes when it has the peer's header section.
func (c *conn) openStream(s *Stream, id uint32) {
	windowBytes := int(c.config.Local.InitialWindowSize)
	s.conn, s.id, s.sendWindow = c, id, int(c.remote.InitialWindowSize)
	s.receiveWindow = receiveWindow{size: windowBytes, available: windowBytes}
	c.streams[id] = s
}

// closeIfEnded is called when one direction has ended.
func (s *Stream) closeIfEnded() {
	if s.localEnded && s.remoteEnded {
		s.leaveConn()
	}
}

func (s *Stream) leaveConn() {
	delete(s.conn.streams, s.id)
	if s.resetTimer != nil {
		s.resetTimer.Stop()
	}
	s.conn.endpoint.handleStreamClose(s)
}

func (s *Stream) isOpen() bool { return s.err == nil && (!s.localEnded || !s.remoteEnded) }

// failStream closes an open stream with err. Input that has arrived can still be read.
func (s *Stream) failStream(err error) {
	s.err = err
	s.leaveConn()
	s.endSink(err)
	s.reader.wake()
	s.writer.wake()
	if onFail := s.onFail; onFail != nil {
		s.onFail = nil
		onFail()
	}
}

func (s *Stream) endSink(err error) {
	if sink := s.sink; sink != nil {
		s.sink = nil
		sink.HandleEnd(s.trailers, err)
	}
}

func (s *Stream) reset(code http2.ErrorCode, cause error) {
	switch {
	case !s.isOpen():
	case code == http2.CodeNoError:
		s.failStream(cause)
		s.resetLater()
	default:
		s.conn.queueReset(s.id, code)
		s.failStream(cause)
	}
}

// Reset sends RST_STREAM after the frames that are queued, unless the stream is closed. Reads and writes then fail with cause.
// CodeNoError is only for a complete response, and is delayed by resetDelay.
func (s *Stream) Reset(code http2.ErrorCode, cause error) {
	s.conn.mu.Lock()
	defer s.conn.unlock()
	s.reset(code, cause)
}

// Err returns why the stream was reset or its connection failed, or nil.
func (s *Stream) Err() error {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	return s.err
}

// OnFail calls f once when Err becomes non-nil, or returns that error if it is already. f replaces any
// earlier one, and may be nil. It is called with the connection's lock held.
func (s *Stream) OnFail(f func()) error {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.onFail = f
	return s.err
}

// SetReadDeadline replaces the timeout of Read, also of a call that is waiting. The zero time means no limit.
func (s *Stream) SetReadDeadline(t time.Time) { s.setDeadline(&s.reader, t) }

// SetWriteDeadline is SetReadDeadline for Write and Config.WindowTimeout.
func (s *Stream) SetWriteDeadline(t time.Time) { s.setDeadline(&s.writer, t) }

func (s *Stream) setDeadline(w *waiter, t time.Time) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	w.deadline = cmp.Or(clock.At(t), clock.Never)
	w.wake()
}

// Release ends the owner's use of the stream. If the stream is open, it is reset with code. No other call may be in progress.
func (s *Stream) Release(code http2.ErrorCode) {
	c := s.conn
	c.mu.Lock()
	if s.localEnded {
		c.rateLimiter.recordCompletion()
	}
	s.reset(code, errStreamReleased)
	c.releaseWindow(s.input.discard())
	_ = c.reserveMemory(-s.reservedBytes) // shrinking never fails
	s.streamState, s.reader.deadline, s.writer.deadline = streamState{}, 0, 0
	task := c.endpoint.handleRelease()
	c.unlock()
	if task != nil {
		c.postTasks(task)
	}
}

// resetLater replaces s with a stream that discards the rest of the request, and resets it after resetDelay unless the
// client has ended it. curl drops a complete response if it reads the reset together with it.
func (s *Stream) resetLater() {
	remainder := &Stream{streamState: streamState{
		conn: s.conn, id: s.id, localEnded: true, hasSentHeader: true, inputErr: errStreamReleased,
		sendWindow: s.sendWindow, receiveWindow: s.receiveWindow, remainingBytes: http1.NoLength,
	}}
	c := s.conn
	c.streams[s.id] = remainder
	remainder.resetTimer = time.AfterFunc(resetDelay, func() {
		c.mu.Lock()
		defer c.unlock()
		if remainder.isOpen() {
			c.queueReset(remainder.id, http2.CodeNoError)
			remainder.failStream(errStreamReleased)
		}
	})
}

// reserveMemory counts n more bytes against Config.Memory, until Release.
func (s *Stream) reserveMemory(n int) error {
	err := s.conn.reserveMemory(n)
	if err == nil {
		s.reservedBytes += n
	}
	return err
}

// reserveInput makes the reservation cover totalBytes of unread input.
func (s *Stream) reserveInput(totalBytes int) (err error) {
	if totalBytes > s.inputReservedBytes {
		err = s.reserveMemory(totalBytes - s.inputReservedBytes)
		if err == nil {
			s.inputReservedBytes = totalBytes
		}
	}
	return err
}

// shrinkInputReservation is called when the input is empty. A window that has grown stays reserved while more may arrive.
func (s *Stream) shrinkInputReservation() {
	if s.remoteEnded || s.receiveWindow.size == int(s.conn.config.Local.InitialWindowSize) {
		_ = s.reserveMemory(-s.inputReservedBytes) // shrinking never fails
		s.inputReservedBytes = 0
	}
}
