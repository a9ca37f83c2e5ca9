package uwsgi

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"runtime/debug"
	"syscall"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/reqtrack"
	"github.com/baton/baton/net"
)

var errPanicked = errors.New("uwsgi: the handler panicked")

// A requestState is the protocol-independent state of one request and its response. It is part of
// its protocol's pooled object, and is reused after the handler has returned.
type requestState struct {
	protocol protocol
	config   *config
	request  Request
	response Response
	outcome  reqtrack.Outcome
	deadline *reqtrack.Deadline // nil for none
	// connContext is the context of the request's connection, or nil if it has none. The protocol sets and clears it.
	connContext context.Context
}

// init is called once, when p is allocated.
func (rs *requestState) init(p protocol) {
	rs.protocol, rs.request.owner, rs.request.body.owner, rs.response.owner = p, rs, rs, rs
	rs.response.reset()
}

// begin starts a request to the server that c belongs to. shardIndex is from its tracker's SelectShard.
func (rs *requestState) begin(c *config, shardIndex int) {
	rs.config, rs.outcome = c, reqtrack.Outcome{StartTime: clock.Now(), ShardIndex: shardIndex}
}

// reset releases the request's buffers, and prepares rs for the next begin.
func (rs *requestState) reset() {
	rs.request.reset()
	rs.response.reset()
	rs.config, rs.deadline = nil, nil
}

// serve runs the handler, and finishes the response even if the handler panics or calls runtime.Goexit.
func (rs *requestState) serve() {
	returned := false
	defer func() {
		if !returned {
			rs.handlePanic(recover())
		}
		rs.finish(!rs.deadline.Stop())
	}()
	switch c := rs.config; {
	case !rs.tryAdmit():
		rs.shed()
	case c.tracker.HasTimeout() && (c.timeoutExempt == nil || !c.timeoutExempt(&rs.request)):
		rs.startDeadline()
		rs.deadline.Run(func() { c.handler.ServeUWSGI(&rs.response, &rs.request) })
	default:
		c.handler.ServeUWSGI(&rs.response, &rs.request)
	}
	returned = true
}

// tryAdmit applies Server.MaxInFlight and MaxInFlightExempt.
func (rs *requestState) tryAdmit() bool {
	c := rs.config
	if !c.tracker.Admit(&rs.outcome) && c.maxInFlightExempt != nil && c.maxInFlightExempt(&rs.request) {
		c.tracker.AdmitUnconditionally(&rs.outcome)
	}
	return rs.outcome.Admitted
}

// serveError replaces serve for input that is not a valid request.
func (rs *requestState) serveError(status int, cause error) {
	rs.reject(status, cause)
	rs.finish(false)
}

func (rs *requestState) shed() {
	w := &rs.response
	rs.outcome.Shed = true
	w.SetStatus(http.StatusServiceUnavailable)
	w.AddHeader("Retry-After", "1")
	w.AddHeader("Content-Type", "text/plain; charset=utf-8")
	_, _ = w.WriteString("The server is overloaded. Try again later.\n") // it fits the buffer
}

// finish completes the response, unless timedOut is set, and records the outcome.
func (rs *requestState) finish(timedOut bool) {
	w, o := &rs.response, &rs.outcome
	o.EndTime = clock.Now()
	disconnected := rs.request.endContext()
	if !timedOut && w.state != stateAborted && w.state != stateHijacked {
		// A short response is the handler's error only if the client is still connected.
		disconnected = disconnected || o.Admitted && rs.protocol.hasDisconnected(w.isShort())
		w.finish(disconnected)
	}
	o.Status, o.Bytes = w.status, w.writtenBytes
	switch {
	case timedOut && w.headerSent:
		o.Status = http.StatusGatewayTimeout
	case timedOut:
		o.Status, o.Bytes = http.StatusGatewayTimeout, 0
	case w.state == stateHijacked:
		o.Status = cmp.Or(w.status, http.StatusSwitchingProtocols)
	case !o.Panicked && (disconnected || w.err != nil && isDisconnect(w.err)):
		if !w.headerSent { // a streamed response normally ends with a disconnect
			o.Status = reqtrack.StatusClientClosedRequest
		}
	case w.state == stateAborted:
		o.Status = http.StatusInternalServerError
	case rs.request.isHead:
		o.Bytes = 0
	}
	rs.recordOutcome()
}

// skipRequest replaces serve for a request that the client has cancelled already.
func (rs *requestState) skipRequest() {
	rs.outcome.Status = reqtrack.StatusClientClosedRequest
	rs.recordOutcome()
}

func (rs *requestState) recordOutcome() {
	if rs.config.tracker.End(&rs.outcome) {
		rs.config.tracker.Log(&rs.outcome, rs.getLogFields())
	}
}

func isDisconnect(err error) bool {
	return isHTTP2Error(err) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, net.ErrClosed)
}

// handlePanic takes the value that the handler panicked with, or nil for runtime.Goexit.
func (rs *requestState) handlePanic(cause any) {
	if err, ok := cause.(error); ok && errors.Is(err, http.ErrAbortHandler) {
		if rs.deadline.Stop() {
			rs.response.abortAfterDelivery(err)
		}
		return
	}
	if cause == nil {
		cause = "runtime.Goexit"
		rs.response.goroutineExiting = true
	}
	rs.outcome.Panicked = true
	rs.newLogger().Error("uwsgi: handler panicked", "panic", cause,
		"method", string(rs.request.Method()), "path", string(rs.request.Path()), "stack", string(debug.Stack()))
	if !rs.mayHaveFrontEnd() && rs.deadline.Stop() {
		rs.response.abortAfterDelivery(errPanicked)
		return
	}
	// Closing with no response would make nginx retry the request on another backend.
	rs.response.replaceWithError(http.StatusInternalServerError, errPanicked)
}

// mayHaveFrontEnd reports whether the response must suit nginx. Not every nginx can be identified, so
// that is true of any peer, unless the server follows net/http, which makes no provision for one.
func (rs *requestState) mayHaveFrontEnd() bool {
	return !rs.config.followsNetHTTP || rs.protocol.hasFrontEnd()
}

// reject logs cause, and replaces the response with an error that has status.
func (rs *requestState) reject(status int, cause error) {
	rs.logWarning("uwsgi: request rejected", cause)
	rs.response.replaceWithError(status, cause)
}
