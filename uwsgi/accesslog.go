package uwsgi

import (
	"context"
	"log/slog"
	"time"

	"github.com/baton/baton/internal/reqtrack"
	"github.com/baton/baton/internal/requestctx"
)

// An AccessLog selects the requests that a server logs. If neither Slow nor Errors is set,
// it selects all. A request whose client disconnected before the response began has status 499,
// and is logged only at the debug level.
type AccessLog struct {
	// Logger receives the records. The default is the server's.
	Logger *slog.Logger
	// Slow selects the requests that took at least this long.
	Slow time.Duration
	// Errors selects those with a status of 400 or more.
	Errors bool
}

// AddLogAttrs adds attributes, such as a request or trace id, to the records that the server writes from
// now on about ctx's request: its access log record, and any panic, timeout or warning. ctx is the context
// of a Request, an http.Request or a Thrift method, or is derived from one. With any other context
// the call has no effect. It is safe for concurrent use.
func AddLogAttrs(ctx context.Context, attrs ...slog.Attr) { reqtrack.AddLogAttrs(ctx, attrs) }

// GetLogContext implements reqtrack.LogContextSource. It runs concurrently with the handler,
// so it does not bind the context that it creates for a request that has none.
func (rs *requestState) GetLogContext() context.Context {
	if c := rs.request.logContext.Load(); c != nil {
		return c
	}
	c := new(requestContext)
	rawHeader, _ := rs.protocol.getRawHeader()
	c.init(rs, string(rawHeader), nil, nil)
	return c
}

func (rs *requestState) newLogger() *slog.Logger {
	return rs.config.tracker.NewLogger(rs.GetLogContext())
}

func (rs *requestState) getLogFields() reqtrack.LogFields {
	p := rs.protocol
	return reqtrack.LogFields{Method: string(p.getMethod()), Path: string(p.getPath()), Remote: p.getClientHost(), Source: rs}
}

// logWarning logs at a limited rate.
func (rs *requestState) logWarning(message string, cause error) {
	rs.config.warnings.Warn(rs.newLogger(), message, slog.String("path", string(rs.request.Path())), slog.String("error", cause.Error()))
}

// Draining returns a channel that is closed when the server of ctx's request starts to
// shut down. An event stream or a hijacked connection should then end, since Shutdown
// waits for it. The channel is nil if ctx does not belong to a request.
func Draining(ctx context.Context) <-chan struct{} {
	return requestctx.Draining(ctx)
}
