package roundtrip

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/limit"
)

var parserPool = sync.Pool{New: func() any { return new(http1.ResponseParser) }}

// A Request is a serialized request, for one or more calls of Do.
type Request struct {
	// Source supplies the trailers and GetBody, and becomes Response.Request.
	Source *http.Request
	// Context cancels the request. It is Source's, or is derived from that.
	Context context.Context
	// ReleaseContext, if not nil, is called once Context no longer applies to the response that Do returned.
	// It may be called again. It is not called after an error of Do.
	ReleaseContext func()
	Policy         Policy
	// Header is everything before the body. Do does not retain it or InlineBody.
	Header     []byte
	InlineBody []byte // the body, with WriteInline

	// StreamedBody and Framing are set by SetStreamedBody. With WriteInline, Do ignores them.
	// The caller must close a StreamedBody that is not nil after its last call of Do.
	StreamedBody io.ReadCloser
	Framing      http1.BodyFraming
	// DeferHeader writes Header together with the first bytes of StreamedBody, which saves a system
	// call. Set it only if reading that body cannot block: it might be waiting for the response.
	DeferHeader bool

	replay *replayBuffer // wraps the body from the first call of DoStream on, if Source has no GetBody
}

// SetStreamedBody makes Do write body on another goroutine, which is called the upload.
// Do closes body and sets r.StreamedBody to nil, so a retry needs another call.
func (r *Request) SetStreamedBody(body io.ReadCloser, framing http1.BodyFraming) {
	r.StreamedBody, r.Framing, r.Policy.WriteMode = body, framing, WriteKnownLength
	if framing.Length == http1.NoLength {
		r.Policy.WriteMode = WriteUnknownLength
	}
}

// A blockingAttempt is an Attempt whose reader is the caller of Do, and then of the response body.
type blockingAttempt struct {
	attempt          Attempt
	response         http.Response
	upload           *upload     // nil with WriteInline
	stopContextWatch func() bool // unregisters the context's callback; nil if it cannot be cancelled
	releaseContext   func()      // Request.ReleaseContext, once the header has arrived

	deadlineMu     sync.Mutex // guards headerReceived, and orders the changes of the read deadline
	headerReceived bool

	bodyMu  sync.Mutex // held during a read of the body; guards bodyErr and the reader's fields of attempt
	bodyErr error      // the result of every further read
}

// Do sends r on conn, whose stream must be detached, and waits for the response header. It takes
// ownership of conn, which is released or closed when the response body ends. After an error,
// retry reports whether to call Do again with another connection.
func Do(conn Conn, r *Request) (response *http.Response, retry bool, err error) {
	b, ctx := new(blockingAttempt), r.Context
	b.attempt.Begin(ctx, conn, &r.Policy)
	if ctx.Done() != nil {
		b.stopContextWatch = context.AfterFunc(ctx, b.attempt.closeConn)
	}
	// Setting a timeout or deadline fails only on a closed stream, which the next read reports.
	_ = conn.Stream.SetWriteTimeout(r.Policy.Transport.ResponseTimeout)
	if r.Policy.WriteMode == WriteInline {
		b.attempt.Write(r.Header, r.InlineBody, b.startHeaderTimeout)
	} else {
		b.startUpload(r)
	}

	parser := parserPool.Get().(*http1.ResponseParser)
	defer parserPool.Put(parser)
	header, err := b.readHeader(parser)
	if err != nil {
		err = b.failRead(err)
		return nil, b.consumeRetry(r), err
	}
	b.stopHeaderTimeout()
	b.releaseContext = r.ReleaseContext
	parser.FillResponse(&b.response, header, r.Policy.isHead)
	b.response.Request = r.Source
	if conn.TLS {
		b.response.TLS = conn.Stream.ConnectionState()
	}
	switch {
	case parser.SwitchesProtocol(r.Policy.isConnect) && (r.Policy.isConnect || r.Policy.AllowUpgrade || IsUpgrade(b.response.Header)):
		b.response.Body = b.openTunnel()
	case b.attempt.Body.Done():
		b.response.Body = http.NoBody
		b.endRead(nil)
	default:
		b.response.Body = responseBody{b}
	}
	return &b.response, false, nil
}

// readHeader waits for the response's header section, which is valid until the next read of the stream.
func (b *blockingAttempt) readHeader(parser *http1.ResponseParser) ([]byte, error) {
	stream := b.attempt.conn.Stream
	b.attempt.ResetParser(parser)
	for pendingBytes := 0; ; {
		if _, err := stream.Peek(pendingBytes + 1); err != nil {
			return nil, b.attempt.EndInput(err)
		}
		input, _ := stream.Pending() // the next Peek returns the error
		consumed, header, err := b.attempt.ParseHeader(parser, input)
		stream.Discard(consumed)
		if !errors.Is(err, http1.ErrIncomplete) {
			return header, err
		}
		pendingBytes = len(input) - consumed
	}
}

// startHeaderTimeout starts the shorter of ResponseTimeout and HeaderTimeout, unless the header has arrived during the upload.
func (b *blockingAttempt) startHeaderTimeout() {
	b.deadlineMu.Lock()
	defer b.deadlineMu.Unlock()
	timeout := b.attempt.policy.Transport.getHeaderTimeout()
	if !b.headerReceived && timeout != limit.NoTimeout {
		_ = b.attempt.conn.Stream.SetReadDeadline(time.Now().Add(timeout))
	}
}

func (b *blockingAttempt) stopHeaderTimeout() {
	b.deadlineMu.Lock()
	defer b.deadlineMu.Unlock()
	b.headerReceived = true
	_ = b.attempt.conn.Stream.SetReadDeadline(time.Time{})
}

func (b *blockingAttempt) stopWatchingContext() {
	if b.stopContextWatch != nil {
		b.stopContextWatch()
	}
	if b.releaseContext != nil {
		b.releaseContext()
	}
}

// endRead ends the read, with a nil readErr if the response is complete. It waits for an upload
// that should continue, and stops any other.
func (b *blockingAttempt) endRead(readErr error) {
	if readErr == nil && b.attempt.KeepAlive && b.upload != nil {
		b.attempt.KeepAlive = b.upload.waitWhileActive(b.attempt.shouldFinishWrite())
	}
	b.stopWatchingContext()
	b.attempt.EndRead(readErr)
	b.upload.stop()
}

// failRead ends the read with readErr, and returns the request's error.
func (b *blockingAttempt) failRead(readErr error) error {
	// Resolve it first: endRead closes the request body, and the upload error that follows is not the cause.
	err := b.attempt.resolveError(readErr)
	b.endRead(readErr)
	return err
}

// consumeRetry is Attempt.ConsumeRetry for an attempt whose upload may not have ended yet.
func (b *blockingAttempt) consumeRetry(r *Request) bool {
	if b.upload != nil && (r.Source.GetBody == nil || !b.attempt.failedOnStaleConn() || !b.upload.wait(uploadGracePeriod)) {
		return false
	}
	return b.attempt.ConsumeRetry(&r.Policy)
}
