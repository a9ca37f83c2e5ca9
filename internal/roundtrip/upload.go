package roundtrip

import (
	"cmp"
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/internal/http1"
)

// uploadGracePeriod is how long the reader waits, after the response has ended, for an upload that is
// blocked in a read of the request body, or for which Attempt.shouldFinishWrite is false.
const uploadGracePeriod = 50 * time.Millisecond

// An upload is the goroutine that writes a streamed request body while the reader waits for the response.
type upload struct {
	writer bodyWriter
	body   io.Closer
	done   chan struct{} // closed after the write has ended

	closeOnce    sync.Once // of body
	closeErr     error
	isBodyClosed atomic.Bool
}

func newUpload(body io.Closer) *upload { return &upload{body: body, done: make(chan struct{})} }

// closeBody closes the request body once.
func (u *upload) closeBody() error {
	u.closeOnce.Do(func() {
		u.isBodyClosed.Store(true)
		u.closeErr = u.body.Close()
	})
	return u.closeErr
}

// startUpload takes r.StreamedBody, and writes r on a new goroutine.
func (b *blockingAttempt) startUpload(r *Request) {
	body, trailer, deferHeader := r.StreamedBody, r.Source.Trailer, r.DeferHeader
	r.StreamedBody = nil
	u := newUpload(body)
	u.writer = bodyWriter{stream: b.attempt.conn.Stream, header: slices.Clone(r.Header), framing: r.Framing}
	b.upload = u
	if r.Framing.IsTunnel() {
		b.startHeaderTimeout() // a tunnel's input ends only after the response
	}
	go func() {
		defer close(u.done)
		u.writeRequest(&b.attempt, body, trailer, deferHeader)
		b.startHeaderTimeout()
		b.attempt.endWrite(u.writer.writeResult)
	}()
}

// writeRequest writes the header, body and trailer, and closes body. The result is in u.writer.
func (u *upload) writeRequest(a *Attempt, body io.Reader, trailer http.Header, deferHeader bool) {
	w := &u.writer
	a.traceHeader()
	var err error
	if !deferHeader || a.policy.ExpectsContinue {
		err = w.flushHeader()
	}
	w.bodySkipped = err == nil && a.policy.ExpectsContinue && !a.waitForContinue()
	if w.bodySkipped {
		_ = u.closeBody() // the response, or the closed connection, is the request's result
		a.traceWroteRequest(nil)
		return
	}
	if err == nil {
		err = w.copyBody(body)
	}
	err = cmp.Or(err, u.closeBody())
	var lastChunk []byte
	if err == nil && w.framing.Chunked {
		// This validates trailer again, since reading the body may have changed it.
		lastChunk, err = http1.AppendLastChunk(nil, trailer)
	}
	a.traceWroteRequest(err) // before the last chunk, so that it precedes the events of the response
	if err == nil && w.framing.Chunked {
		_ = w.writeBuffers(lastChunk, nil, nil) // the error is kept in w.writeErr
	}
	if w.writeErr == nil {
		w.bodyErr = err
	}
}

// waitWhileActive is called after a complete response, and reports whether the upload has ended. An upload that
// should finish is waited for until a read of its body blocks for uploadGracePeriod; the stream's write
// timeout limits a blocked write. Any other gets one uploadGracePeriod, for its last write to return.
func (u *upload) waitWhileActive(shouldFinish bool) (ended bool) {
	for {
		sequence := u.writer.writeSequence.Load()
		if u.wait(uploadGracePeriod) {
			return true
		}
		isBlockedInRead := sequence%2 == 0 && sequence == u.writer.writeSequence.Load()
		if isBlockedInRead || !shouldFinish {
			return false
		}
	}
}

func (u *upload) isDone() bool {
	select {
	case <-u.done:
		return true
	default:
		return false
	}
}

// wait reports whether u ends within timeout.
func (u *upload) wait(timeout time.Duration) bool {
	if u.isDone() {
		return true
	}
	select {
	case <-u.done:
		return true
	case <-time.After(timeout):
		return false
	}
}

// stop closes the request body after the connection or the HTTP/2 stream is closed, to interrupt a read that could block
// indefinitely. It does not wait, since the body's Close may wait for that read. u may be nil.
func (u *upload) stop() {
	if u != nil && !u.isBodyClosed.Load() {
		go func() { _ = u.closeBody() }() // the request already has its result
	}
}
