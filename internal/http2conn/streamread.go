package http2conn

import (
	"io"
	"os"
	"slices"
	"time"

	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/http2"
)

const (
	// minBulkFrameBytes is the size of a DATA frame that indicates a bulk transfer.
	minBulkFrameBytes = 8 << 10
	maxChunkBytes     = 64 << 10
)

// An inputQueue is the unread part of a body, in pooled chunks. All but the last are full.
type inputQueue struct {
	// direct is the argument of a Read that waits, up to the bytes that push has copied there. They precede the chunks.
	direct []byte
	chunks []*buffer.Buffer
	start  int // the offset of the first unread byte in chunks[0]
	size   int
}

func (q *inputQueue) push(p []byte) {
	n := copy(q.direct[len(q.direct):cap(q.direct)], p)
	q.direct, q.size, p = q.direct[:len(q.direct)+n], q.size+len(p), p[n:]
	for len(p) > 0 {
		if len(q.chunks) == 0 || len(q.chunks[len(q.chunks)-1].Available()) == 0 {
			q.chunks = append(q.chunks, buffer.Get(min(q.size-len(q.direct), maxChunkBytes)))
		}
		last := q.chunks[len(q.chunks)-1]
		n := copy(last.Available(), p)
		last.Extend(n)
		p = p[n:]
	}
}

// pop fills p, which is the memory of q.direct if that is set.
func (q *inputQueue) pop(p []byte) (total int) {
	total, q.direct = len(q.direct), nil
	emptiedCount := 0
	for _, chunk := range q.chunks {
		n := copy(p[total:], chunk.B[q.start:])
		total, q.start = total+n, q.start+n
		if q.start < len(chunk.B) {
			break
		}
		chunk.Release()
		q.start, emptiedCount = 0, emptiedCount+1
	}
	q.chunks, q.size = slices.Delete(q.chunks, 0, emptiedCount), q.size-total
	return total
}

// discard empties q, and returns its previous size.
func (q *inputQueue) discard() (size int) {
	if q.size == 0 {
		return 0
	}
	for _, chunk := range q.chunks {
		chunk.Release()
	}
	clear(q.chunks)
	size, *q = q.size, inputQueue{chunks: q.chunks[:0]}
	return size
}

// receiveData returns how many bytes of f it has buffered. The caller releases the rest of the connection's window.
func (s *Stream) receiveData(f *http2.Frame) (bufferedBytes int, err *http2.Error) {
	size, w := len(f.Payload), &s.receiveWindow
	switch {
	case s.awaitsHeader:
		return 0, http2.NewStreamError(s.id, http2.CodeProtocol, "a DATA frame precedes the header section")
	case s.remainingBytes != http1.NoLength && int64(size) > s.remainingBytes:
		return 0, http2.NewStreamError(s.id, http2.CodeProtocol, "the body is longer than its content-length")
	case w.tryConsume(f.Length):
	case !s.conn.hasSettingsAck && f.Length <= w.available+http2.DefaultWindowBytes-w.size: // the peer still uses the default size
		w.available -= f.Length
	default:
		return 0, http2.NewStreamError(s.id, http2.CodeFlowControl, "a DATA frame has %d bytes, and the stream's window is %d", f.Length, w.available)
	}
	if s.remainingBytes != http1.NoLength {
		s.remainingBytes -= int64(size)
	}
	s.isBulk = s.isBulk || size >= minBulkFrameBytes
	if size > 0 && s.inputErr == nil {
		bufferedBytes = s.deliverData(f.Payload)
	}
	if f.Has(http2.FlagEndStream) {
		return bufferedBytes, s.endInput()
	}
	if s.inputErr == nil {
		s.releaseWindow(f.Length - bufferedBytes)
	}
	return bufferedBytes, nil
}

func (s *Stream) deliverData(p []byte) (bufferedBytes int) {
	var err error
	if s.sink != nil {
		err = s.sink.HandleData(p)
	} else if err = s.reserveInput(s.input.size + len(p)); err == nil {
		s.input.push(p)
		s.conn.hasWokenReader = s.conn.hasWokenReader || s.reader.isWaiting
		s.reader.wake()
		return len(p)
	}
	if err != nil {
		s.abortInput(err)
	}
	return 0
}

// endInput handles the peer's END_STREAM.
func (s *Stream) endInput() *http2.Error {
	// curl ends its request early when it has a complete response.
	if s.remainingBytes > 0 && (!s.localEnded || s.conn.endpoint.readsAfterLocalEnd()) {
		err := http2.NewStreamError(s.id, http2.CodeProtocol, "the body is %d bytes shorter than its content-length", s.remainingBytes)
		err.IsTruncation = true
		return err
	}
	s.remoteEnded = true
	s.closeIfEnded()
	s.endSink(nil)
	s.reader.wake()
	return nil
}

func (s *Stream) abortInput(cause error) {
	if s.inputErr == nil {
		s.inputErr = cause
		s.conn.releaseWindow(s.input.discard())
		s.endSink(cause)
		s.reader.wake()
	}
}

// AbortInput discards the rest of the body, and makes Read fail with cause, unless its input was aborted before.
// The stream stays open for writing.
func (s *Stream) AbortInput(cause error) {
	s.conn.mu.Lock()
	defer s.conn.unlock()
	s.abortInput(cause)
}

// Read reads the body. It returns io.EOF together with the last bytes, if the end has arrived. It fails with
// os.ErrDeadlineExceeded after waiting for timeout, unless a deadline replaces that. waitTime is how long it has waited.
func (s *Stream) Read(p []byte, timeout time.Duration) (n int, waitTime time.Duration, err error) {
	c := s.conn
	c.mu.Lock()
	defer c.unlock()
	for startTime := clock.Instant(0); ; {
		switch {
		case s.inputErr != nil:
			return 0, waitTime, s.inputErr
		case !s.remoteEnded && len(s.input.direct) == 0 && s.reader.isPastDeadline():
			return 0, waitTime, os.ErrDeadlineExceeded
		case s.input.size > 0 || s.remoteEnded || len(p) == 0:
			n = s.input.pop(p)
			c.releaseWindow(n)
			s.releaseWindow(n)
			if s.input.size == 0 {
				s.shrinkInputReservation()
				if s.remoteEnded {
					err = io.EOF
				}
			}
			return n, waitTime, err
		case s.err != nil:
			return 0, waitTime, s.err
		case startTime == 0:
			startTime = clock.Now()
		}
		s.input.direct = p[:0:len(p)]
		isInTime := c.wait(&s.reader, startTime.Add(timeout))
		if len(s.input.direct) == 0 {
			s.input.direct = nil
		}
		waitTime = clock.Now().Sub(startTime)
		if !isInTime {
			return 0, waitTime, os.ErrDeadlineExceeded
		}
	}
}

// HasInput reports whether part of the body, or its end, is ready for Read.
func (s *Stream) HasInput() bool {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	return s.input.size > 0 || s.remoteEnded
}

// TakeTrailers returns the trailer section once, after Read has returned io.EOF.
func (s *Stream) TakeTrailers() (trailers []http2.Field) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	trailers, s.trailers = s.trailers, nil
	return trailers
}
