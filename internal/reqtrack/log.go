package reqtrack

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"slices"
	"sync/atomic"
	"time"
)

// LogAttrs are the attributes that a handler has added to its request's records. The zero value is
// ready, and safe for concurrent use.
type LogAttrs struct {
	list atomic.Pointer[[]slog.Attr] // a stored slice is immutable
}

// LogAttrsKey is the context key of a request's *LogAttrs.
type LogAttrsKey struct{}

// AddLogAttrs appends a copy of attrs to the LogAttrs of ctx, if it has any.
func AddLogAttrs(ctx context.Context, attrs []slog.Attr) {
	target, ok := ctx.Value(LogAttrsKey{}).(*LogAttrs)
	if !ok {
		return
	}
	for added := false; !added; {
		var previous []slog.Attr
		list := target.list.Load()
		if list != nil {
			previous = *list
		}
		added = target.list.CompareAndSwap(list, new(slices.Concat(previous, attrs)))
	}
}

// GetLogAttrs returns the attributes that have been added to ctx. The caller must not modify them.
func GetLogAttrs(ctx context.Context) []slog.Attr {
	if source, ok := ctx.Value(LogAttrsKey{}).(*LogAttrs); ok {
		if list := source.list.Load(); list != nil {
			return *list
		}
	}
	return nil
}

// NewRequestLogger returns a logger that passes its records to logger with the values and the LogAttrs
// of ctx. It omits the cancellation: most records are written after the request has ended, and
// a slog.Handler that does I/O with its context would lose them. Do not derive loggers from the result.
func NewRequestLogger(ctx context.Context, logger *slog.Logger) *slog.Logger {
	return slog.New(&requestLogHandler{logger.Handler(), context.WithoutCancel(ctx)})
}

type requestLogHandler struct {
	slog.Handler
	ctx context.Context
}

func (h *requestLogHandler) Enabled(_ context.Context, level slog.Level) bool {
	return h.Handler.Enabled(h.ctx, level)
}

func (h *requestLogHandler) Handle(_ context.Context, record slog.Record) error {
	record.AddAttrs(GetLogAttrs(h.ctx)...)
	return h.Handler.Handle(h.ctx, record)
}

// A LogContextSource is a request whose context may be created on demand.
type LogContextSource interface {
	// GetLogContext returns the context of the request's records. Any goroutine may call it.
	GetLogContext() context.Context
}

// LogFields identify the request in a log record.
type LogFields struct {
	Method, Path, Remote string
	Source               LogContextSource // nil selects the base context
}

func (fields LogFields) buildAttrs(more ...slog.Attr) []slog.Attr {
	attrs := append(make([]slog.Attr, 0, 6), slog.String("method", fields.Method))
	if fields.Path != "" {
		attrs = append(attrs, slog.String("path", fields.Path))
	}
	return append(append(attrs, slog.String("remote", fields.Remote)), more...)
}

func (t *Tracker) getLogContext(fields LogFields) context.Context {
	if fields.Source == nil {
		return t.baseContext
	}
	return fields.Source.GetLogContext()
}

// An AccessLog converts from uwsgi.AccessLog, which documents the fields.
type AccessLog struct {
	Logger *slog.Logger
	Slow   time.Duration
	Errors bool
}

func (a *AccessLog) selectsOutcome(o *Outcome) bool {
	return a.Slow <= 0 && !a.Errors || a.Slow > 0 && o.duration >= a.Slow || a.Errors && o.Status >= http.StatusBadRequest
}

// Log writes the access log record of a request for which End returned true.
func (t *Tracker) Log(o *Outcome, fields LogFields) {
	level := slog.LevelInfo
	switch {
	case o.Status == StatusClientClosedRequest:
		level = slog.LevelDebug
	case o.Status >= http.StatusInternalServerError:
		level = slog.LevelError
	}
	ctx := t.getLogContext(fields)
	NewRequestLogger(ctx, cmp.Or(t.accessLog.Logger, t.logger)).LogAttrs(ctx, level, "request",
		fields.buildAttrs(slog.Int("status", o.Status), slog.Int64("bytes", o.Bytes), slog.Duration("duration", o.duration))...)
}
