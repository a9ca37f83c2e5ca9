package roundtrip

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/textproto"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/baton/baton/internal/backoff"
	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/http2conn"
)

const (
	// maxRefusals is how often a request that the server has not processed is retried.
	maxRefusals = 10
	// maxImmediateRetries of those have no delay. A restart usually needs one, on a new connection.
	maxImmediateRetries = 2
	minRetryDelay       = 10 * time.Millisecond
)

// MaxRetryDelay limits the delay before the other retries, which doubles. Only tests change it.
var MaxRetryDelay = time.Second

// A StreamConn is the HTTP/2 connection of an attempt.
type StreamConn struct {
	Client *http2conn.ClientConn
	Pooled interface {
		// Release ends one request's use of the connection.
		Release() error
	}
	Scheme string
	Reused bool // another request has used it before
}

// A pooledStream is the state of an attempt that is reused.
type pooledStream struct {
	http2conn.ClientStream
	fieldList fieldList
}

var streamPool = sync.Pool{New: func() any { return new(pooledStream) }}

// A StreamAttempt is Attempt for HTTP/2: one stream of a request. After Open, its writer and its reader each
// hold a reference to the stream, until their call of Release. Any goroutine may call Cancel.
type StreamAttempt struct {
	exchange
	conn        StreamConn
	releaseOnce sync.Once // of conn; a second caller waits, so that its next request finds the capacity

	mu       sync.Mutex    // guards the fields below
	stream   *pooledStream // nil before Open, and after the last Release; a holder of a reference needs no lock
	refCount int
	cause    error // of the first cancellation

	// The reader sets these.
	responseStarted bool
	hookErr         error
	failure         http2conn.Failure
	err             error
}

// Begin starts an attempt, which takes over the caller's use of conn. a must be new or finished.
func (a *StreamAttempt) Begin(ctx context.Context, conn StreamConn, policy *Policy) {
	a.init(ctx, policy)
	a.conn = conn
}

// Open sends a request, with header as it is serialized for HTTP/1.1. If it reports that the request is not
// queued, the writer must send the body. After an error the attempt is finished, and r.Listener is not called.
func (a *StreamAttempt) Open(header []byte, r *http2conn.Request) (isQueued bool, err error) {
	stream, policy := streamPool.Get().(*pooledStream), &a.policy
	err = stream.fieldList.parse(header, a.conn.Scheme, policy)
	if err == nil {
		r.Header, r.ContentLength = stream.fieldList.fields, max(r.ContentLength, stream.fieldList.contentLength)
		r.IsHead, r.IsConnect, r.ClosesConn = policy.isHead, policy.isConnect, policy.CloseConn && !policy.isConnect
		r.KeepsInterims, r.ExemptsInterims = policy.Trace != nil || policy.ExpectsContinue, policy.Trace != nil && policy.Trace.Got1xxResponse != nil
		a.traceRequest(r)
		isQueued, err = a.openUnlessCancelled(stream, r)
	}
	if err == nil {
		return isQueued, nil
	}
	streamPool.Put(stream)
	a.ReleaseConn()
	a.err = a.resolveError(err)
	return false, a.err
}

func (a *StreamAttempt) openUnlessCancelled(stream *pooledStream, r *http2conn.Request) (isQueued bool, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.cause != nil {
		return false, a.cause
	}
	a.stream, a.refCount = stream, 2 // first, since the listener may run before Open returns
	isQueued, err = a.conn.Client.Open(&stream.ClientStream, r)
	if err != nil {
		a.stream = nil
	}
	return isQueued, err
}

// traceRequest precedes the send, so that these events precede those of the response.
func (a *StreamAttempt) traceRequest(r *http2conn.Request) {
	trace := a.policy.Trace
	if trace == nil {
		return
	}
	if trace.WroteHeaderField != nil {
		for _, f := range r.Header {
			trace.WroteHeaderField(f.Name, []string{f.Value})
		}
		if r.ContentLength != http1.NoLength {
			trace.WroteHeaderField("content-length", []string{strconv.FormatInt(r.ContentLength, 10)})
		}
	}
	if trace.WroteHeaders != nil {
		trace.WroteHeaders()
	}
	if r.EndsStream {
		a.traceWroteRequest(nil)
	}
}

// WriteBody sends a body in memory that Open has not queued, and ends the request. It blocks.
func (a *StreamAttempt) WriteBody(body []byte) {
	var err error
	if !a.policy.ExpectsContinue || a.waitForContinue() {
		err = a.stream.Write(&http2conn.Output{Body: [2][]byte{body}, EndsStream: true})
	}
	if a.policy.WriteMode != WriteInline {
		a.traceWroteRequest(err)
	}
	a.failWrite(err)
}

// failWrite resets the stream after err, which may be nil.
func (a *StreamAttempt) failWrite(err error) {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = a.policy.Transport.NewTimeoutError()
	}
	if err != nil {
		a.Cancel(err)
	}
}

// PollHeaders processes the header sections that have arrived, and reports whether the final one is among them.
func (a *StreamAttempt) PollHeaders() (hasFinal bool) {
	for !hasFinal && a.hookErr == nil {
		header, ok := a.stream.TakeHeader()
		if !ok {
			break
		}
		a.handleHeader(&header)
		hasFinal = header.IsFinal()
	}
	return hasFinal
}

// handleHeader reports header to the trace and the writer. It sets a.hookErr if the trace rejects it.
func (a *StreamAttempt) handleHeader(header *http2conn.ResponseHeader) {
	trace := a.policy.Trace
	if !a.responseStarted && trace != nil && trace.GotFirstResponseByte != nil {
		trace.GotFirstResponseByte()
	}
	a.responseStarted = true
	if header.IsFinal() {
		a.decideContinue(header.Status/100 == 2)
		return
	}
	if trace != nil && trace.Got1xxResponse != nil {
		a.hookErr = trace.Got1xxResponse(header.Status, textproto.MIMEHeader(NewHeader(header.Fields)))
	}
	if a.hookErr != nil {
		a.Cancel(a.hookErr)
	} else if header.Status == http.StatusContinue {
		a.handleContinue()
	}
}

// Cancel resets the stream with cause, unless it is closed. It must not be concurrent with Begin.
func (a *StreamAttempt) Cancel(cause error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.cause = cmp.Or(a.cause, cause)
	if a.stream != nil {
		a.stream.Cancel(cause)
	}
}

// ReleaseConn ends the attempt's use of the connection, after the stream has closed. Further calls do nothing.
func (a *StreamAttempt) ReleaseConn() {
	a.releaseOnce.Do(func() {
		a.decideContinue(false)
		_ = a.conn.Pooled.Release() // it is closed if the pool rejects it
	})
}

// EndRead records the result of a closed stream.
func (a *StreamAttempt) EndRead() {
	a.failure, a.err = a.stream.GetResult()
	if a.hookErr != nil {
		a.err = a.hookErr
	} else if a.err != nil {
		a.err = a.resolveError(a.err)
	}
}

// Release drops the writer's or the reader's reference to the stream, and reports whether that finished the attempt.
func (a *StreamAttempt) Release() (finished bool) {
	a.mu.Lock()
	stream := a.stream
	a.refCount--
	finished = a.refCount == 0
	if finished {
		a.stream = nil
	}
	a.mu.Unlock()
	if finished {
		stream.Release()
		streamPool.Put(stream)
	}
	return finished
}

// Err returns the request's error after EndRead or a failed Open.
func (a *StreamAttempt) Err() error { return a.err }

func (a *StreamAttempt) resolveError(err error) error {
	a.mu.Lock()
	isCancelled := a.cause != nil
	a.mu.Unlock()
	switch {
	case a.ctx.Err() != nil:
		return context.Cause(a.ctx)
	case err == http1.ErrHeaderTooLarge:
		return a.policy.Transport.newHeaderSizeError()
	case err == http2conn.ErrHeaderTimeout:
		return a.policy.Transport.newHeaderTimeoutError()
	case isCancelled:
		return err
	default:
		return UnwrapStreamError(err)
	}
}

// ConsumeRetry reports whether the request of a failed attempt gets another one, and updates its policy.
// The caller must be able to send the body again, and must first wait for policy.GetRetryDelay.
func (a *StreamAttempt) ConsumeRetry(policy *Policy) bool {
	switch {
	case a.ctx.Err() != nil:
		return false
	case a.err == http2conn.ErrConnUnusable && a.conn.Reused: // the pool does not return that connection again
		return true
	case a.err == http2conn.ErrConnUnusable || a.failure == http2conn.FailureUnprocessed:
		policy.refusalCount++
		return policy.refusalCount <= maxRefusals
	case a.failure == http2conn.FailureRequiresHTTP1:
		policy.RequiresHTTP1 = policy.AllowsHTTP1
		return policy.RequiresHTTP1
	default:
		return a.failure == http2conn.FailureStaleConn && policy.consumeReplay()
	}
}

// GetRetryDelay returns how long to wait after StreamAttempt.ConsumeRetry.
func (p *Policy) GetRetryDelay() (delay time.Duration) {
	for range int(p.refusalCount) - maxImmediateRetries {
		delay = backoff.Next(delay, minRetryDelay, MaxRetryDelay)
	}
	return backoff.Jitter(delay)
}
