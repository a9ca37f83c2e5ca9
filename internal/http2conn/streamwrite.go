package http2conn

import (
	"cmp"
	"errors"
	"iter"
	"os"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/http2"
)

var errWriteAfterEnd = errors.New("the HTTP/2 stream has ended")

// An Output is a part of a message. Each of its fields may be empty, and they are sent in this order.
type Output struct {
	Header        []http2.Field // with the pseudo-header fields, and without content-length
	ContentLength int64         // for Header, or http1.NoLength
	Body          [2][]byte
	Trailers      []http2.Field // only with EndsStream
	EndsStream    bool
	// Flushes makes Write return only when the frames are in the kernel. Otherwise they
	// are sent soon, together with those of other streams.
	Flushes bool
}

func (o *Output) countBodyBytes() int { return len(o.Body[0]) + len(o.Body[1]) }

// Write sends o, and blocks while flow control or a full socket prevents that. After an error the caller must reset the stream.
func (s *Stream) Write(o *Output) error {
	c := s.conn
	c.mu.Lock()
	defer c.unlock()
	err := s.waitForCapacity()
	if err == nil {
		err = s.write(o, true)
	}
	if err == nil && o.Flushes {
		err = s.flushOutput()
	}
	return err
}

// TryWrite is Write that never waits, and may be concurrent with one. It queues all of o, or nothing if flow control
// does not allow that or the stream has ended. It ignores the output's capacity, so the caller must bound its calls.
func (s *Stream) TryWrite(o *Output) (isQueued bool) {
	s.conn.mu.Lock()
	defer s.conn.unlock()
	return s.tryWrite(o)
}

func (s *Stream) tryWrite(o *Output) (isQueued bool) {
	if s.err != nil || s.localEnded || o.countBodyBytes() > s.getSendWindow() {
		return false
	}
	s.conn.controlCount++
	return s.write(o, false) == nil
}

func (s *Stream) getWriteError() error {
	switch {
	case s.err != nil:
		return s.err
	case s.localEnded:
		return errWriteAfterEnd
	case s.writer.isPastDeadline():
		return os.ErrDeadlineExceeded
	default:
		return nil
	}
}

// write queues or sends o. Unless mayWait is set, it keeps the lock, and the body must fit the window.
func (s *Stream) write(o *Output, mayWait bool) error {
	var bodyFlags http2.Flags
	if o.EndsStream && len(o.Trailers) == 0 {
		bodyFlags = http2.FlagEndStream
	}
	remainingBytes := o.countBodyBytes()
	switch {
	case len(o.Header) > 0 && remainingBytes > 0:
		s.queueHeader(o.Header, o.ContentLength, 0)
	case len(o.Header) > 0:
		s.queueHeader(o.Header, o.ContentLength, bodyFlags)
	case remainingBytes == 0 && bodyFlags != 0:
		s.conn.setOutput(http2.AppendFrameHeader(s.conn.growOutput(0), http2.FrameData, bodyFlags, s.id, 0))
		s.recordFlags(bodyFlags)
	}
	for _, part := range o.Body {
		for len(part) > 0 {
			n := len(part)
			if mayWait {
				var err error
				n, err = s.waitToSend(n)
				if err != nil {
					return err
				}
			}
			flags := bodyFlags
			if n < remainingBytes {
				flags = 0
			}
			if err := s.sendData(part[:n], flags, mayWait); err != nil {
				return err
			}
			part, remainingBytes = part[n:], remainingBytes-n
		}
	}
	if len(o.Trailers) > 0 {
		if s.err != nil { // it was reset during the last send
			return s.err
		}
		s.queueHeader(o.Trailers, http1.NoLength, http2.FlagEndStream)
	}
	return nil
}

func (s *Stream) queueHeader(fields []http2.Field, contentLength int64, flags http2.Flags) {
	const typicalBlockBytes = 256
	c := s.conn
	c.setOutput(c.encoder.AppendBlock(c.growOutput(typicalBlockBytes), s.id, flags, fields, contentLength, int(c.remote.MaxFrameSize)))
	s.hasSentHeader = true
	s.recordFlags(flags)
}

// recordFlags must be called before the peer can receive the frame, since it may then open another stream.
func (s *Stream) recordFlags(flags http2.Flags) {
	if flags&http2.FlagEndStream != 0 {
		s.localEnded = true
		s.closeIfEnded()
	}
}

// waitToSend returns how many of the next size bytes sendData may take now.
func (s *Stream) waitToSend(size int) (n int, err error) {
	for c := s.conn; ; {
		err = s.getWriteError()
		n = min(size, s.getSendWindow())
		switch capacity := c.getOutputCapacity(); {
		case err != nil:
		case n == 0:
			err = s.waitForWindow()
		case c.sendState == sendIdle:
			return min(n, maxDirectBytes), nil
		case capacity > 0:
			return min(n, capacity), nil
		default:
			s.waitInQueue(&c.outputWaiters, clock.Never) // the socket has its own write timeout
		}
		if err != nil {
			c.wakeWindowWaiter()
			return 0, err
		}
	}
}

// sendData queues body, or with maySend sends it at once if it does not fit the output.
func (s *Stream) sendData(body []byte, lastFlags http2.Flags, maySend bool) error {
	c := s.conn
	s.sendWindow, c.sendWindow = s.sendWindow-len(body), c.sendWindow-len(body)
	c.dataSendCount++
	c.wakeWindowWaiter()
	s.recordFlags(lastFlags)
	if maySend && len(body) > c.getOutputCapacity() {
		s.sendBody(body, lastFlags)
		return c.getSendError()
	}
	for payload, flags := range splitBody(body, int(c.remote.MaxFrameSize), lastFlags) {
		c.setOutput(http2.AppendFrame(c.growOutput(http2.FrameHeaderBytes+len(payload)), http2.FrameData, flags, s.id, payload))
	}
	return nil
}

// getSendError returns the connection's error, unless all that was taken from the output has been sent.
func (c *conn) getSendError() error {
	if c.sentCount == c.takenCount {
		return nil
	}
	return c.err
}

// splitBody yields the payload and the flags of each DATA frame of body.
func splitBody(body []byte, maxFrameBytes int, lastFlags http2.Flags) iter.Seq2[[]byte, http2.Flags] {
	return func(yield func([]byte, http2.Flags) bool) {
		for ; len(body) > maxFrameBytes; body = body[maxFrameBytes:] {
			if !yield(body[:maxFrameBytes], 0) {
				return
			}
		}
		yield(body, lastFlags)
	}
}

// waitForCapacity keeps the output bounded when the peer opens streams and does not read.
func (s *Stream) waitForCapacity() error {
	for c := s.conn; ; {
		switch err := s.getWriteError(); {
		case err != nil || c.getOutputCapacity() > 0:
			return err
		case c.sendState == sendIdle:
			c.sendOutput()
		default:
			s.waitInQueue(&c.outputWaiters, clock.Never)
		}
	}
}

// flushOutput returns when the frames that are queued now are in the kernel.
func (s *Stream) flushOutput() error {
	c := s.conn
	targetCount := c.takenCount
	if c.output != nil {
		targetCount++
	}
	for c.sentCount < targetCount {
		switch err := cmp.Or(s.err, c.err); {
		case err != nil:
			return err
		case c.sendState == sendIdle:
			c.sendOutput()
		case !s.waitInQueue(&c.outputWaiters, clock.Never):
			return os.ErrDeadlineExceeded
		}
	}
	return nil
}
