package roundtrip

import (
	"io"
	"net/http"

	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/http1"
)

// startUpload takes r.StreamedBody, and writes it on a new goroutine.
func (b *blockingStream) startUpload(r *Request) {
	body, trailer := r.StreamedBody, r.Source.Trailer
	if r.Source.GetBody == nil && r.replay == nil {
		r.replay = &replayBuffer{source: body}
		body = r.replay.rewind()
	}
	r.StreamedBody = nil
	u := newUpload(body)
	u.writer.http2Stream, u.writer.framing = &b.attempt.stream.ClientStream, http1.BodyFraming{Length: r.Framing.Length}
	b.upload = u
	if r.Framing.IsTunnel() {
		b.attempt.stream.StartHeaderTimeout() // a tunnel's input ends only after the response
	}
	go func() {
		defer close(u.done)
		b.writeStreamedBody(body, trailer)
		b.endWrite()
	}()
}

// writeStreamedBody writes body and trailer. After a failed write it leaves body open, since a retry may need the rest.
func (b *blockingStream) writeStreamedBody(body io.Reader, trailer http.Header) {
	a, u := &b.attempt, b.upload
	if a.policy.ExpectsContinue && !a.waitForContinue() {
		a.traceWroteRequest(nil)
		return
	}
	err := u.writer.copyBody(body)
	if err != nil {
		a.traceWroteRequest(err)
		if u.writer.writeErr == nil {
			_ = u.closeBody() // err is the cause
			a.Cancel(err)
		}
		a.failWrite(u.writer.writeErr)
		return
	}
	_ = u.closeBody() // as in net/http's HTTP/2, its error is not the request's
	fields, err := convertTrailer(trailer)
	a.traceWroteRequest(err) // before the end of the stream, so that it precedes the events of the response
	if err == nil {
		err = a.stream.WriteEnd(fields)
	}
	a.failWrite(err)
}

// startInlineWrite writes a copy of body on a new goroutine, so that the reader receives an early response.
func (b *blockingStream) startInlineWrite(body []byte) {
	copied := buffer.Get(len(body))
	copied.B = append(copied.B, body...)
	u := newUpload(http.NoBody)
	u.isBodyClosed.Store(true)
	u.writer.writeSequence.Add(1) // it is one write, and never reads
	b.upload = u
	go func() {
		defer close(u.done)
		b.attempt.WriteBody(copied.B)
		copied.Release()
		b.endWrite()
	}()
}
