package http1

import (
	"errors"
	"io"
	"math"
	"net/http"
)

// A bodyState is the part of a body that the next input byte belongs to.
//
//	bodyFixedLength -> bodyDone       remaining reached zero
//	bodyUntilEOF    -> bodyDone       End received io.EOF
//	chunkSize       -> chunkData      a nonzero size was parsed
//	chunkSize       -> chunkTrailers  a zero size was parsed
//	chunkData       -> chunkEnd       remaining reached zero
//	chunkEnd        -> chunkSize      the CR LF after the data was parsed
//	chunkTrailers   -> bodyDone       the empty line was parsed
type bodyState uint8

const (
	bodyDone        bodyState = iota
	bodyFixedLength           // Body.remaining counts the bytes of the body
	bodyUntilEOF
	chunkSize
	chunkData // Body.remaining counts the bytes of the current chunk
	chunkEnd
	chunkTrailers
)

// A Body decodes the framing of a message body from the input that follows the header
// section. The zero value is a complete body.
type Body struct {
	state           bodyState
	isResponse      bool // chunk framing is parsed as by net/http, instead of strictly
	ambiguous       bool
	maxTrailerCount int32 // of a request, from Limits.MaxValueCount
	overhead        int32 // bytes of chunk-size lines beyond an allowance of 16 per chunk and 2 per data byte
	scannedBytes    int32 // of a response's incomplete trailer section
	remaining       int64
	trailers        []byte
}

// maxDataBytes replaces any larger length of a response body or chunk. No connection transfers that
// much, and sums of lengths cannot overflow.
const maxDataBytes = 1 << 60

// FixedLengthBody returns a body of n bytes.
func FixedLengthBody(n int64) Body {
	if n <= 0 {
		return Body{}
	}
	return Body{state: bodyFixedLength, remaining: n}
}

// RequestBody returns the body that follows a request's header section.
func (h *HeaderSection) RequestBody() Body {
	if h.Chunked {
		return Body{state: chunkSize, maxTrailerCount: int32(max(min(h.Limits.MaxValueCount, maxRequestFramingBytes), 0))}
	}
	return FixedLengthBody(h.Length)
}

// ResponseBody returns the body that follows a response's header section. A response to
// a HEAD request has none, regardless of its headers, and neither has a 1xx, 204 or 304.
func (h *HeaderSection) ResponseBody(isHeadRequest bool) Body {
	switch {
	case !h.hasResponseBody(isHeadRequest):
		return Body{}
	case h.Chunked:
		return Body{state: chunkSize, isResponse: true}
	case h.Length == NoLength:
		return Body{state: bodyUntilEOF, remaining: math.MaxInt64}
	default:
		return FixedLengthBody(min(h.Length, maxDataBytes))
	}
}

func (h *HeaderSection) hasResponseBody(isHeadRequest bool) bool {
	return !isHeadRequest && (StatusHasBody(h.Status) || h.Status < http.StatusContinue)
}

// IsAmbiguous reports whether another parser could have framed the chunks of a response differently,
// so that its connection must not be reused.
func (b *Body) IsAmbiguous() bool { return b.ambiguous }

// Done reports whether all of the body has been consumed.
func (b *Body) Done() bool { return b.state == bodyDone }

// UntilEOF reports whether the body is delimited by the end of the connection.
func (b *Body) UntilEOF() bool { return b.state == bodyUntilEOF }

// Remaining returns the number of unconsumed body bytes, or NoLength if it is unknown.
func (b *Body) Remaining() int64 {
	if b.state == bodyFixedLength || b.state == bodyDone {
		return b.remaining
	}
	return NoLength
}

// Advance consumes n bytes of data that the caller has read itself.
func (b *Body) Advance(n int) {
	b.remaining -= int64(n)
	if b.remaining > 0 {
		return
	}
	switch b.state {
	case bodyFixedLength:
		b.state = bodyDone
	case chunkData:
		b.state = chunkEnd
	default:
	}
}

// End converts err, which ended the input, to the body's error: io.EOF if the body is
// complete, and io.ErrUnexpectedEOF if it is truncated.
func (b *Body) End(err error) error {
	if !errors.Is(err, io.EOF) {
		return err
	}
	if b.state != bodyUntilEOF && b.state != bodyDone {
		return io.ErrUnexpectedEOF
	}
	*b = Body{}
	return io.EOF
}

// A Source is buffered input. net.Stream is one.
type Source interface {
	io.Reader
	Pending() ([]byte, error)
	Peek(n int) ([]byte, error)
	Discard(n int) int
}

// Read reads body data from src. It returns io.EOF together with the last bytes where
// possible, and io.ErrUnexpectedEOF for a truncated body.
func (b *Body) Read(src Source, p []byte) (n int, err error) {
	for b.remaining == 0 && b.state != bodyDone {
		unparsedBytes, err := b.parsePendingFraming(src)
		if err == nil && b.remaining == 0 && b.state != bodyDone {
			_, err = src.Peek(unparsedBytes + 1)
		}
		if err != nil {
			return 0, b.End(err)
		}
	}
	if b.state != bodyDone {
		n, err = src.Read(p[:min(int64(len(p)), b.remaining)])
		b.Advance(n)
		if err != nil {
			return n, b.End(err)
		}
		if b.state == chunkEnd {
			_, _ = b.parsePendingFraming(src) // the next Read returns the same error
		}
	}
	if b.state == bodyDone {
		return n, io.EOF
	}
	return n, nil
}

// parsePendingFraming calls parseFraming on src's pending input, and returns the number of
// pending bytes that remain.
func (b *Body) parsePendingFraming(src Source) (int, error) {
	input, _ := src.Pending()
	consumed, err := b.parseFraming(input)
	return len(input) - src.Discard(consumed), err
}

// Skip consumes the part of the body that is in input, and returns the number of bytes
// consumed. It passes each run of data bytes to onData, which may be nil.
func (b *Body) Skip(input []byte, onData func([]byte)) (consumed int, err error) {
	for {
		n, err := b.parseFraming(input[consumed:])
		consumed += n
		data := input[consumed:][:min(b.remaining, int64(len(input)-consumed))]
		if err != nil || len(data) == 0 {
			return consumed, err
		}
		if onData != nil {
			onData(data)
		}
		b.Advance(len(data))
		consumed += len(data)
	}
}
