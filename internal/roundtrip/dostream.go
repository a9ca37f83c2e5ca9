package roundtrip

import (
	"context"
	"io"
	"maps"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/http2conn"
	"github.com/baton/baton/internal/limit"
)

// A blockingStream is blockingAttempt for HTTP/2. It is also the body of its response.
type blockingStream struct {
	attempt          StreamAttempt
	response         http.Response
	stopContextWatch func() bool // nil if the context cannot be cancelled
	releaseContext   func()      // Request.ReleaseContext, once the header has arrived

	// upload is nil unless the body is streamed. It is set before hasHeader.
	upload *upload
	// hasHeader and isClosed are each set once. Until the first, a retry may need the request body.
	// The goroutine that sets the second of them closes that body.
	hasHeader, isClosed atomic.Bool

	bodyMu  sync.Mutex // held during a read of the body; guards bodyErr and the reader's reference to the stream
	bodyErr error      // the result of every further read
}

// DoStream is Do for an HTTP/2 connection. It ends the caller's use of conn when the stream closes. If it
// reports a retry and r.StreamedBody is not nil, that is the whole body again.
func DoStream(conn StreamConn, r *Request) (response *http.Response, retry bool, err error) {
	b, ctx := new(blockingStream), r.Context
	a := &b.attempt
	a.Begin(ctx, conn, &r.Policy)
	err = b.sendRequest(r)
	if err != nil {
		return nil, a.ConsumeRetry(&r.Policy), err
	}
	if ctx.Done() != nil {
		// The stream's reads return this error, so it must not be io.EOF. resolveError replaces it with the cause.
		b.stopContextWatch = context.AfterFunc(ctx, func() { a.Cancel(ctx.Err()) })
	}
	header, ok := b.waitForFinalHeader()
	if !ok {
		a.EndRead()
		b.endRead()
		retry = b.consumeRetry(r)
		return nil, retry, a.Err()
	}
	b.releaseContext = r.ReleaseContext
	b.hasHeader.Store(true)
	if b.isClosed.Load() {
		b.upload.stop()
	}
	b.fillResponse(&header, r.Source)
	if b.response.Body == http.NoBody {
		b.finishResponse()
	}
	return &b.response, false, nil
}

// sendRequest opens the stream, and passes the writer's reference to a goroutine if the body must wait.
func (b *blockingStream) sendRequest(r *Request) (err error) {
	a, isInline := &b.attempt, r.Policy.WriteMode == WriteInline
	request := http2conn.Request{Listener: b, HeaderTimeout: r.Policy.Transport.getHeaderTimeout()}
	request.ContentLength, request.EndsStream = http1.NoLength, isInline
	if isInline {
		request.Body[0] = r.InlineBody
		request.Trailers, _ = convertTrailer(r.Source.Trailer) // SelectFraming has validated it
	} else {
		request.ContentLength = r.Framing.Length // HTTP/1.1 omits it before trailers
	}
	isQueued, err := a.Open(r.Header, &request)
	switch {
	case err != nil:
	case !isInline:
		b.startUpload(r)
	case !isQueued:
		b.startInlineWrite(r.InlineBody)
	default:
		a.Release()
	}
	return err
}

// endWrite starts the wait for the header, and drops the writer's reference.
func (b *blockingStream) endWrite() {
	b.attempt.stream.StartHeaderTimeout()
	b.attempt.Release()
}

// waitForFinalHeader reports false if the stream has closed instead, or the trace has rejected a 1xx response.
func (b *blockingStream) waitForFinalHeader() (header http2conn.ResponseHeader, ok bool) {
	for a := &b.attempt; a.hookErr == nil; {
		header, err := a.stream.WaitForHeader()
		if err != nil {
			break
		}
		a.handleHeader(&header)
		if header.IsFinal() {
			return header, true
		}
	}
	return header, false
}

func (b *blockingStream) fillResponse(header *http2conn.ResponseHeader, source *http.Request) {
	r, isHead := &b.response, b.attempt.policy.isHead
	r.Status, r.StatusCode, r.Proto, r.ProtoMajor = formatStatus(header.Status), header.Status, "HTTP/2.0", 2
	r.Header, r.ContentLength, r.Request, r.TLS = NewHeader(header.Fields), header.ContentLength, source, b.attempt.conn.Client.GetTLSState()
	r.Trailer, r.Body = moveDeclaredTrailers(r.Header), b
	if lengths := r.Header["Content-Length"]; len(lengths) > 1 {
		r.Header["Content-Length"] = lengths[:1] // they are equal
	}
	if isHead || header.EndsStream && (r.ContentLength <= 0 || !http1.StatusHasBody(r.StatusCode)) {
		r.Body = http.NoBody
	}
	if header.EndsStream && !isHead {
		r.ContentLength = max(r.ContentLength, 0)
	}
}

func (b *blockingStream) HandleHeaderReady() {} // it does not set NotifiesHeaders

// HandleStreamClose frees the connection's capacity, even if the body is never read.
func (b *blockingStream) HandleStreamClose() {
	b.attempt.ReleaseConn()
	b.isClosed.Store(true)
	if b.hasHeader.Load() {
		b.upload.stop()
	}
}

func (b *blockingStream) Read(p []byte) (int, error) {
	b.bodyMu.Lock()
	defer b.bodyMu.Unlock()
	if b.bodyErr != nil || len(p) == 0 {
		return 0, b.bodyErr
	}
	n, _, err := b.attempt.stream.Read(p, limit.NoTimeout)
	switch {
	case err == io.EOF:
		b.mergeTrailers()
		b.finishResponse()
	case err != nil:
		err = convertBodyError(b.attempt.resolveError(err))
		b.endRead()
	}
	b.bodyErr = err
	return n, err
}

func (b *blockingStream) mergeTrailers() {
	switch fields := b.attempt.stream.TakeTrailers(); {
	case len(fields) == 0:
	case b.response.Trailer == nil:
		b.response.Trailer = NewHeader(fields)
	default:
		maps.Copy(b.response.Trailer, NewHeader(fields))
	}
}

// Close resets the stream, unless the response is complete.
func (b *blockingStream) Close() error {
	if !b.bodyMu.TryLock() {
		b.attempt.Cancel(ErrReadAfterClose) // another goroutine is blocked in Read
		b.bodyMu.Lock()
	}
	defer b.bodyMu.Unlock()
	switch {
	case b.bodyErr != nil:
	case b.upload != nil && b.attempt.stream.HasResponseEnded():
		b.finishResponse()
	default:
		b.attempt.Cancel(ErrReadAfterClose)
		b.endRead()
	}
	b.bodyErr = ErrReadAfterClose
	return nil
}

// finishResponse ends the read of a complete response. As in HTTP/1.1, an upload of known length
// that the server has accepted is finished first, and any other stops.
func (b *blockingStream) finishResponse() {
	a := &b.attempt
	if b.upload != nil && a.policy.WriteMode != WriteUnknownLength && b.response.StatusCode/100 == 2 {
		b.upload.waitWhileActive(true)
	}
	a.Cancel(errBodyAbandoned)
	b.endRead()
}

// endRead drops the reader's reference to the stream, which must be closed.
func (b *blockingStream) endRead() {
	if b.stopContextWatch != nil {
		b.stopContextWatch()
	}
	if b.releaseContext != nil {
		b.releaseContext()
	}
	b.attempt.ReleaseConn()
	b.attempt.Release()
}

// consumeRetry is StreamAttempt.ConsumeRetry that also passes on the request body, or else closes it.
func (b *blockingStream) consumeRetry(r *Request) bool {
	retry := b.attempt.ConsumeRetry(&r.Policy)
	if retry && r.replay != nil {
		r.StreamedBody = r.replay.rewind()
		if r.StreamedBody == nil {
			b.attempt.err, retry = b.attempt.policy.Transport.newReplayError(b.attempt.err), false
		}
	}
	b.upload.stop()
	if retry && b.upload != nil && r.replay == nil {
		select {
		case <-b.upload.done: // GetBody may rewind the reader that it uses
		case <-r.Context.Done():
			b.attempt.err, retry = context.Cause(r.Context), false
		}
	}
	return retry
}
