package thriftsrv

import (
	"context"
	"errors"
	"net/http"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/reqtrack"
	"github.com/baton/baton/internal/servercore"
	"github.com/baton/baton/internal/thriftwire"
	"github.com/baton/baton/uwsgi"
)

var (
	errOverloaded = errors.New("the server is overloaded; try again later")
	errTimedOut   = errors.New("the call exceeded Server.RequestTimeout")
)

// Stats returns the current statistics. A call is counted under the equivalent HTTP status: 200 for a result,
// a declared exception or a oneway, 400 if it was rejected, 500 for any other exception, 503 if it was shed
// and 504 if it timed out.
func (s *Server) Stats() uwsgi.Stats {
	return uwsgi.Stats(servercore.GetStats[uwsgi.Histogram](s.initCore()))
}

func (c *socketCall) getLogFields() reqtrack.LogFields {
	return reqtrack.LogFields{Method: c.methodContext.messageHeader.Name, Remote: c.remoteAddr.String(), Source: c}
}

// GetLogContext implements reqtrack.LogContextSource.
func (c *socketCall) GetLogContext() context.Context { return &c.methodContext }

// tryAdmit applies MaxInFlight. A call that may be a oneway is always admitted, since its client could not be
// notified.
func (c *socketCall) tryAdmit() bool {
	tracker := c.protocol.tracker
	if !tracker.Admit(&c.outcome) && c.protocol.getCallKind(c.methodContext.messageHeader) != kindTwoWay {
		tracker.AdmitUnconditionally(&c.outcome)
	}
	c.outcome.Shed = !c.outcome.Admitted
	return c.outcome.Admitted
}

// startDeadline starts the RequestTimeout timer. Its callback may use input, because the call does not end
// before the callback has returned.
func (c *socketCall) startDeadline(envelope thriftwire.Envelope, input []byte) {
	tracker := c.protocol.tracker
	c.deadline = tracker.NewDeadline(c.outcome.StartTime)
	c.ctx.Init(tracker, c.deadline, c) // before the timer, which reads the context
	tracker.StartTimer(c.deadline, c.getLogFields(), func(bool) {
		if !c.isOneway() {
			_ = c.protocol.rejectRawInput(c.stream, envelope, input, thrift.INTERNAL_ERROR, errTimedOut)
			_ = c.stream.Close() // further calls would wait behind this one
		}
	})
}

// finishCall cancels the call's context, and records its outcome in the statistics and the access log.
func (c *socketCall) finishCall(state *callState) {
	outcome := &c.outcome
	disconnected := c.ctx.End() || c.disconnected.Load()
	outcome.Panicked = state.panicked
	switch {
	case outcome.Status != 0:
	case disconnected && !state.panicked:
		outcome.Status = reqtrack.StatusClientClosedRequest
	case state.rejected:
		outcome.Status = http.StatusBadRequest
	case state.failed, state.panicked:
		outcome.Status = http.StatusInternalServerError
	default:
		outcome.Status = http.StatusOK
	}
	if c.protocol.tracker.End(outcome) {
		c.protocol.tracker.Log(outcome, c.getLogFields())
	}
}
