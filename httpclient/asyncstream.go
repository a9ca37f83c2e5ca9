package httpclient

import (
	"time"

	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/http2"
	"github.com/baton/baton/internal/http2conn"
	"github.com/baton/baton/internal/roundtrip"
)

// An asyncStream is the HTTP/2 attempt of an asyncRequest, with which it is reused. It is the stream's listener and sink.
type asyncStream struct {
	request           *asyncRequest
	attempt           roundtrip.StreamAttempt
	writeBodyFunc     func() // created once
	expectedBodyBytes int64  // of the response, or http1.NoLength
}

// startStream is startAttempt for an HTTP/2 connection.
func (r *asyncRequest) startStream(c *conn) {
	conn := c.beginStream(&r.policy)
	r.mu.Lock()
	if r.stream == nil {
		r.stream = &asyncStream{request: r}
		r.stream.writeBodyFunc = r.stream.writeBody
	}
	s, cause := r.stream, r.cause
	if cause == nil {
		r.socket, r.headerWait, s.attempt = c.stream, headerWait{fired: r.headerWait.fired}, roundtrip.StreamAttempt{}
		s.attempt.Begin(r.ctx, conn, &r.policy)
	}
	r.mu.Unlock()
	if cause != nil {
		_ = c.Release() // c is closed if the pool rejects it
		r.deliverResult(cause)
		return
	}
	s.open()
}

func (s *asyncStream) open() {
	r := s.request
	request := http2conn.Request{Listener: s, Sink: s, NotifiesHeaders: r.policy.Trace != nil || r.policy.ExpectsContinue || r.policy.Transport.HeaderTimeout > 0}
	request.ContentLength = http1.NoLength
	if r.policy.WriteMode == roundtrip.WriteInline {
		request.Body[0], request.EndsStream = r.body, true
	}
	switch isQueued, err := s.attempt.Open(r.header.B, &request); {
	case err != nil:
		s.finish()
	case isQueued && request.EndsStream:
		s.endWrite()
	default:
		go s.writeBodyFunc()
	}
}

func (s *asyncStream) writeBody() {
	s.attempt.WriteBody(s.request.body)
	s.endWrite()
}

func (s *asyncStream) endWrite() {
	s.request.startHeaderTimer()
	if s.attempt.Release() {
		s.finish()
	}
}

func (s *asyncStream) HandleHeaderReady() {
	if s.attempt.PollHeaders() {
		s.request.stopHeaderTimer()
	}
}

func (s *asyncStream) HandleStreamClose() {
	s.request.stopHeaderTimer()
	s.attempt.ReleaseConn()
	s.attempt.EndRead()
	if s.attempt.Release() {
		s.finish()
	}
}

func (s *asyncStream) finish() {
	switch r, err := s.request, s.attempt.Err(); {
	case err == nil:
		r.deliverResponse()
	case s.attempt.ConsumeRetry(&r.policy):
		r.retryAfterDelay()
	default:
		r.deliverResult(err)
	}
}

// retryAfterDelay requests another connection after Policy.GetRetryDelay.
func (r *asyncRequest) retryAfterDelay() {
	r.route.mayUseHTTP2 = !r.policy.RequiresHTTP1
	r.mu.Lock()
	delay := r.policy.GetRetryDelay()
	isDelayed := delay > 0 && r.cause == nil
	if isDelayed {
		r.retryTimer = time.AfterFunc(delay, r.retry)
	}
	r.mu.Unlock()
	if !isDelayed {
		r.retry()
	}
}

// HandleHeader stores the header in HTTP/1.1's syntax, so that Response has one representation.
func (s *asyncStream) HandleHeader(header *http2conn.ResponseHeader) error {
	r := s.request
	response := &r.response
	response.buffer = response.buffer.Grow(1)
	head := http1.AppendStatusLine(response.buffer.B[:0], header.Status)
	for _, f := range header.Fields {
		if !roundtrip.IsHopField(f) {
			head = http1.AppendValidField(head, f.Name, f.Value)
		}
	}
	response.buffer = response.buffer.SetBytes(append(head, '\r', '\n'))
	response.parser.Limits.MaxBytes = len(response.buffer.B)
	s.expectedBodyBytes = header.BodyBytes
	if header.BodyBytes > r.transport.getMaxBodyBytes() {
		return ErrBodyTooLarge
	}
	return response.parser.ParseResponse(response.buffer.B)
}

func (s *asyncStream) HandleData(p []byte) error {
	response := &s.request.response
	receivedBytes := int64(len(response.buffer.B) - response.parser.Size)
	if int64(len(p)) > s.request.transport.getMaxBodyBytes()-receivedBytes {
		return ErrBodyTooLarge
	}
	if s.expectedBodyBytes > 0 { // growing before the buffer is full copies less
		response.growBuffer(len(p), s.expectedBodyBytes-receivedBytes)
	}
	response.appendData(p)
	return nil
}

func (s *asyncStream) HandleTrailers(fields []http2.Field) {
	if len(fields) > 0 {
		s.request.response.Trailer = roundtrip.NewHeader(fields)
	}
}
