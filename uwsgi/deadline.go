package uwsgi

import (
	"context"
	"fmt"
	"net/http"
	"time"
)

var errTimedOut = fmt.Errorf("uwsgi: the request exceeded Server.RequestTimeout: %w", context.DeadlineExceeded)

// timeoutHeader and timeoutBody are the response to a request that exceeds Server.RequestTimeout. They are read-only.
var (
	timeoutBody   = http.StatusText(http.StatusGatewayTimeout) + "\n"
	timeoutHeader = responseHeader{
		status:        http.StatusGatewayTimeout,
		fields:        []headerField{{"Content-Type", "text/plain; charset=utf-8"}},
		contentLength: int64(len(timeoutBody)),
	}
)

// startDeadline starts the timer of Server.RequestTimeout.
func (rs *requestState) startDeadline() {
	// A context that TimeoutExempt created has no deadline, so the handler gets a new one.
	rs.request.endContext()
	rs.request.context = nil
	rs.deadline = rs.config.tracker.StartDeadline(rs.outcome.StartTime, rs.getLogFields(), rs.protocol.expire)
}

// setReadDeadline replaces Server.BodyTimeout and Server.MinBodyRate for this request.
func (rs *requestState) setReadDeadline(t time.Time) error { return rs.protocol.setReadDeadline(t) }

// setWriteDeadline replaces Server.WriteTimeout and Server.RequestTimeout for this request.
func (rs *requestState) setWriteDeadline(t time.Time) error {
	if !rs.deadline.Disable() {
		return errTimedOut
	}
	return rs.protocol.setWriteDeadline(t)
}
