package uwsgi

import (
	"io"
	"math"
	"net/http"

	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/sys"
)

// minSendfileBytes is the file size from which sendfile saves more than a separate write of the header costs.
const minSendfileBytes = 32 << 10

// ReadFrom copies r to the body, and is what io.Copy calls. A large file, or an io.LimitedReader
// of one, is sent with sendfile where the connection supports it. If r has more bytes than the
// Content-Length allows, the part that fits is sent, and the error is http.ErrContentLength.
func (w *Response) ReadFrom(r io.Reader) (int64, error) {
	sent, err := w.sendFile(r)
	if err != nil {
		return sent, err
	}
	copied, err := copyChunks(w.writePrefix, r)
	return sent + copied, err
}

// writePrefix is Write for the part of p which the Content-Length allows.
func (w *Response) writePrefix(p []byte) (int, error) {
	n, err := w.Write(p[:min(int64(len(p)), w.getRemainingLength())])
	if err == nil && n < len(p) {
		err = http.ErrContentLength
	}
	return n, err
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// copyChunks is io.Copy that calls neither ReadFrom nor WriteTo.
func copyChunks(write writerFunc, r io.Reader) (int64, error) {
	chunk := buffer.Get(maxBufferedBodyBytes)
	defer chunk.Release()
	return io.CopyBuffer(write, struct{ io.Reader }{r}, chunk.Available())
}

// asLargeFile returns r as a limited file, and its remaining size. It returns nil unless r is a file
// with at least minSendfileBytes remaining.
func asLargeFile(r io.Reader) (limited *io.LimitedReader, size int64) {
	limited, ok := r.(*io.LimitedReader)
	if !ok {
		limited = &io.LimitedReader{R: r, N: math.MaxInt64}
	}
	if file, ok := limited.R.(sys.File); ok && limited.N >= minSendfileBytes {
		size = min(limited.N, sys.GetRemainingBytes(file))
		if size >= minSendfileBytes {
			return limited, size
		}
	}
	return nil, 0
}

// sendFile sends as much of r as sendfile can, which may be nothing.
func (w *Response) sendFile(r io.Reader) (sent int64, err error) {
	sender, isFileSender := w.owner.protocol.(fileSender)
	limited, size := asLargeFile(r)
	if !isFileSender || limited == nil || w.owner.request.isHead || w.err != nil {
		return 0, w.err
	}
	// A file that fits the buffer is copied into it, so that the response gets a Content-Length.
	if w.getContentLength(true) == noLength && (size <= maxBufferedBodyBytes || sender.requiresLength()) {
		return 0, nil
	}
	if w.detectsContentType && w.state == stateBuffering {
		sent, err = copyChunks(w.writePrefix, io.LimitReader(limited, sniffBytes))
		if err != nil {
			return sent, err
		}
		size -= sent
	}
	err = w.sendBuffered(nil, false)
	if err != nil || !w.sendsBody() {
		return sent, err
	}
	n, err := sender.sendFile(io.LimitReader(limited.R, min(size, w.getRemainingLength())))
	w.writtenBytes, limited.N = w.writtenBytes+n, limited.N-n
	if err != nil {
		w.abort(err)
	}
	return sent + n, err
}

// ReadFrom lets http.ServeContent use sendfile. Other sources may block, so the lock
// is not held while they are read.
func (h *httpWriter) ReadFrom(r io.Reader) (sent int64, err error) {
	if limited, _ := asLargeFile(r); limited != nil {
		if w := h.lockResponse(); w != nil {
			sent, err = w.sendFile(r)
		}
		h.mu.Unlock()
		if err != nil {
			return sent, err
		}
	}
	copied, err := copyChunks(h.writePrefix, r)
	return sent + copied, err
}

func (h *httpWriter) writePrefix(p []byte) (int, error) {
	defer h.mu.Unlock()
	if w := h.lockResponse(); w != nil {
		return w.writePrefix(p)
	}
	return 0, errHandlerReturned
}
