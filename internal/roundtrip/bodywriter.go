package roundtrip

import (
	"fmt"
	"io"
	"sync/atomic"

	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/http2conn"
	"github.com/baton/baton/net"
)

const copyBufferBytes = 32 << 10

// A bodyWriter frames a request body, and writes it to a stream after the header.
type bodyWriter struct {
	stream      net.Stream
	http2Stream *http2conn.ClientStream // if it is set, it replaces stream, and framing has only a Length
	header      []byte                  // written together with the first body bytes, and then nil
	framing     http1.BodyFraming

	bodyBytes int64 // passed to Write
	writeResult

	// writeSequence is incremented before and after each write to stream, so it is odd during one.
	// It is the only field that another goroutine may read.
	writeSequence atomic.Uint64
}

func (w *bodyWriter) flushHeader() error { return w.writeBuffers(nil, nil, nil) }

func (w *bodyWriter) writeBuffers(prefix, data, suffix []byte) error {
	if w.writeErr != nil {
		return w.writeErr
	}
	w.writeSequence.Add(1)
	if w.http2Stream != nil {
		w.writeErr = w.http2Stream.Write(&http2conn.Output{Body: [2][]byte{data}})
	} else {
		w.write(w.stream, w.header, prefix, data, suffix)
	}
	w.writeSequence.Add(1)
	w.header = nil
	return w.writeErr
}

func (w *bodyWriter) Write(p []byte) (n int, err error) {
	w.bodyBytes += int64(len(p))
	switch {
	case len(p) == 0:
	case w.framing.Length != http1.NoLength && w.bodyBytes > w.framing.Length:
		err = fmt.Errorf("the request body is longer than its ContentLength of %d", w.framing.Length)
	case w.framing.Chunked:
		err = w.writeBuffers(http1.AppendChunkSize(nil, len(p)), p, []byte("\r\n"))
	default:
		err = w.writeBuffers(nil, p, nil)
	}
	if err != nil {
		return 0, err
	}
	return len(p), nil
}

// copyBody writes all of body, without the last chunk.
func (w *bodyWriter) copyBody(body io.Reader) error {
	scratch := buffer.Get(copyBufferBytes)
	_, err := io.CopyBuffer(w, body, scratch.Available())
	scratch.Release()
	if err != nil {
		return err
	}
	if w.bodyBytes < w.framing.Length {
		return fmt.Errorf("the request body has %d bytes, and its ContentLength is %d: %w", w.bodyBytes, w.framing.Length, io.ErrUnexpectedEOF)
	}
	return nil
}
