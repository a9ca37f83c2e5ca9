package httpclient

import (
	"cmp"
	"context"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	"github.com/valyala/bytebufferpool"

	"github.com/baton/baton/internal/dispatcherref"
	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/internal/roundtrip"
	"github.com/baton/baton/net"
)

// maxRetainedHeaderBytes is the largest header buffer that stays with a pooled asyncRequest. Retaining it
// keeps Send free of allocations, since headerPool discards buffers of an uncommon size.
const maxRetainedHeaderBytes = 4 << 10

var asyncRequestPool sync.Pool

// An asyncRequest is one call of Send. It has no goroutine: each step runs on the goroutine that
// ended the step before it.
//
//	acquireAndUnlock -> startAttempt   the pool had an idle connection
//	                 -> dial           the pool had capacity; then startAttempt
//	                 -> handleSlot     after waiting in the pool; then one of the above
//	startAttempt     -> finishAttempt  when both writeRequest and receiveResponse have ended
//	finishAttempt    -> deliverResponse, or acquireAndUnlock for a retry
//
// In HTTP/2, startAttempt leads to an asyncStream instead. A step that fails goes to deliverResult, which posts callHandler.
type asyncRequest struct {
	// These are created once, so that reusing an asyncRequest allocates nothing.
	timer                             *time.Timer
	onContextDone                     func()
	callHandlerFunc, writeRequestFunc func()
	waiter                            poolWaiter
	header                            *bytebufferpool.ByteBuffer // may be nil between calls

	sendState
	attempt  roundtrip.Attempt
	response Response

	// mu guards the fields below, the use of waiter, and attempt.Begin, against the timer and the context.
	mu         sync.Mutex
	cause      error // of the cancellation; once it is set, no further attempt begins
	cancelDial context.CancelCauseFunc
	headerWait headerWait
	stream     *asyncStream // nil until an attempt uses HTTP/2
	retryTimer *time.Timer  // nil unless a retry has been delayed
}

// A headerWait is the state of http.Transport.ResponseHeaderTimeout in the current attempt.
type headerWait struct {
	timer *time.Timer // nil until the request is written
	ended bool        // the header has arrived, or the read has failed
	fired bool        // the timer could not be stopped, in this attempt or an earlier one
}

// sendState has the arguments and the result of one call of Send. It is cleared before the asyncRequest is reused.
type sendState struct {
	transport        *Transport
	ctx              context.Context
	handler          ResponseHandler
	route            route
	policy           roundtrip.Policy
	body             []byte
	stopContextWatch func() bool // unregisters onContextDone; nil if ctx cannot be cancelled
	timerArmed       bool        // false if ResponseTimeout is disabled
	socket           net.Stream  // of the latest attempt's connection
	err              error       // for the handler
}

func newAsyncRequest(ctx context.Context, t *Transport, handler ResponseHandler) *asyncRequest {
	r, ok := asyncRequestPool.Get().(*asyncRequest)
	if !ok {
		r = new(asyncRequest)
		r.onContextDone = func() { r.cancel(context.Cause(r.ctx)) }
		r.callHandlerFunc, r.writeRequestFunc, r.waiter.OnReady = r.callHandler, r.writeRequest, r.handleSlot
		r.timer = time.AfterFunc(time.Hour, func() { r.cancel(r.policy.Transport.NewTimeoutError()) })
		r.timer.Stop()
	}
	if r.header == nil {
		r.header = headerPool.Get()
	}
	r.transport, r.ctx, r.handler = t, ctx, handler
	return r
}

// start arms ResponseTimeout, watches the context, and requests a connection.
func (r *asyncRequest) start() {
	traceGetConn(r.policy.Trace, r.route)
	// The lock delays cancel until both the timer and the context's callback are registered.
	r.mu.Lock()
	if timeout := r.policy.Transport.ResponseTimeout; timeout != limit.NoTimeout {
		r.timerArmed = true
		r.timer.Reset(timeout)
	}
	if r.ctx.Done() != nil {
		r.cause = context.Cause(r.ctx)
		r.stopContextWatch = context.AfterFunc(r.ctx, r.onContextDone)
	}
	r.acquireAndUnlock()
}

// cancel interrupts the current step: the wait in the pool or before a retry, the dial or the attempt.
func (r *asyncRequest) cancel(cause error) {
	r.mu.Lock()
	r.cause = cmp.Or(r.cause, cause)
	cause = r.cause
	cancelDial, stream := r.cancelDial, r.stream
	wasWaiting := r.waiter.Cancel() || r.retryTimer != nil && r.retryTimer.Stop()
	r.mu.Unlock()
	if wasWaiting {
		r.deliverResult(cause)
		return
	}
	// No call affects a step that has already ended.
	r.attempt.Cancel(cause)
	if stream != nil {
		stream.attempt.Cancel(cause)
	}
	if cancelDial != nil {
		cancelDial(cause)
	}
}

// acquireAndUnlock requests a connection from the pool. The caller must hold r.mu.
func (r *asyncRequest) acquireAndUnlock() {
	var slot *poolSlot
	err := r.cause
	if err == nil {
		slot, err = r.transport.acquireSlot(r.route, &r.waiter, r.policy.PreferNewConn)
	}
	r.mu.Unlock()
	switch {
	case err != nil:
		r.deliverResult(err)
	case slot == nil: // the pool calls handleSlot later
	case slot.IsReused():
		r.startAttempt(slot.Conn)
	default:
		r.dial(slot)
	}
}

// handleSlot is the waiter's OnReady, so it must not block.
func (r *asyncRequest) handleSlot(slot *poolSlot) {
	if slot.IsReused() {
		r.startAttempt(slot.Conn)
	} else {
		// On this goroutine, a queue of requests whose dials fail immediately would recurse without bound.
		go r.dial(slot)
	}
}

func (r *asyncRequest) dial(slot *poolSlot) {
	// r.cancel forwards the cancellation of r.ctx, and also ResponseTimeout.
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(r.ctx))
	r.mu.Lock()
	r.cancelDial = cancel
	if r.cause != nil {
		cancel(r.cause)
	}
	r.mu.Unlock()
	r.transport.dial(ctx, r.route, slot, func(err error) {
		cancel(nil)
		if err != nil {
			r.deliverResult(convertSchemeMismatch(err))
		} else {
			r.startAttempt(slot.Conn)
		}
	})
}

// startAttempt directs c's input to r and writes the request. If r is cancelled, it releases c unused.
func (r *asyncRequest) startAttempt(c *conn) {
	if c.isHTTP2 {
		r.startStream(c)
		return
	}
	r.mu.Lock()
	if cause := r.cause; cause != nil {
		r.mu.Unlock()
		_ = c.Release() // c is closed if the pool rejects it
		r.deliverResult(cause)
		return
	}
	r.socket = c.stream
	r.headerWait = headerWait{fired: r.headerWait.fired}
	r.attempt.Begin(r.ctx, c.getAttemptConn(), &r.policy)
	r.attempt.ResetParser(&r.response.parser)
	// As in net/http, input that precedes the request on a new connection is its response.
	isNew := !c.slot.IsReused()
	isUsable := (isNew || c.hasNoBufferedInput()) && c.request.CompareAndSwap(nil, r)
	r.mu.Unlock()
	if !isUsable {
		c.Close()
		r.mu.Lock()
		r.acquireAndUnlock()
		return
	}
	traceGotConn(r.policy.Trace, c, !isNew)
	if isNew {
		c.attachNewStream()
	}
	if r.policy.WriteMode == roundtrip.WriteInline {
		r.writeRequest()
	} else {
		go r.writeRequestFunc()
	}
}

func (r *asyncRequest) writeRequest() {
	if r.attempt.Write(r.header.B, r.body, r.startHeaderTimer) {
		r.finishAttempt()
	}
}

func (r *asyncRequest) startHeaderTimer() {
	timeout := r.policy.Transport.HeaderTimeout
	if timeout <= 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.headerWait.ended {
		r.headerWait.timer = time.AfterFunc(timeout, func() { r.cancel(roundtrip.ErrHeaderTimeout) })
	}
}

func (r *asyncRequest) stopHeaderTimer() {
	if r.policy.Transport.HeaderTimeout <= 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	wait := &r.headerWait
	if wait.timer != nil && !wait.timer.Stop() {
		wait.fired = true
	}
	wait.timer, wait.ended = nil, true
}

func (r *asyncRequest) endRead(err error) {
	r.stopHeaderTimer()
	if r.attempt.EndRead(err) {
		r.finishAttempt()
	}
}

func (r *asyncRequest) finishAttempt() {
	switch err := r.attempt.Err(); {
	case err == nil:
		r.deliverResponse()
	case r.attempt.ConsumeRetry(&r.policy):
		r.retry()
	default:
		r.deliverResult(err)
	}
}

func (r *asyncRequest) retry() {
	traceGetConn(r.policy.Trace, r.route)
	r.mu.Lock()
	r.acquireAndUnlock()
}

// deliverResponse posts the call of the handler to the connection's loop, or to any once that connection is closed.
func (r *asyncRequest) deliverResponse() {
	if r.socket.Go(r.callHandlerFunc) != nil {
		r.deliverResult(nil)
	}
}

// deliverResult posts the call of the handler, with err or else the response.
func (r *asyncRequest) deliverResult(err error) {
	r.err = err
	t := r.transport
	if d, _ := t.dispatcherRef.Acquire(t.Dispatcher, t.Logger); d != nil {
		defer t.dispatcherRef.Release(dispatcherref.ClientIdleTimeout)
		if d.Go(r.callHandlerFunc) == nil {
			return
		}
	}
	// The handler is called even if the dispatcher is closed or could not be created.
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				cmp.Or(t.Logger, slog.Default()).Error("httpclient: handler panicked", "panic", cause, "stack", string(debug.Stack()))
			}
		}()
		r.callHandler()
	}()
}

// callHandler calls the handler, and then returns r to asyncRequestPool.
func (r *asyncRequest) callHandler() {
	// If a timer or the context has fired, cancel may still access r, so r cannot be reused.
	reusable := (!r.timerArmed || r.timer.Stop()) && !r.headerWait.fired
	reusable = (r.stopContextWatch == nil || r.stopContextWatch()) && reusable
	if r.err != nil {
		r.handler.HandleResponse(nil, r.err)
	} else {
		r.handler.HandleResponse(r.populateResponse(), nil)
	}
	r.response.reset()
	if !reusable || cap(r.header.B) > maxRetainedHeaderBytes {
		headerPool.Put(r.header)
		r.header = nil
	}
	if reusable {
		r.sendState, r.attempt, r.cause, r.cancelDial = sendState{}, roundtrip.Attempt{}, nil, nil
		r.retryTimer = nil
		if r.stream != nil {
			r.stream.attempt = roundtrip.StreamAttempt{}
		}
		asyncRequestPool.Put(r)
	}
}
