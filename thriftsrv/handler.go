package thriftsrv

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	stdnet "net"
	"net/http"
	"os"
	"strconv"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/membudget"
	"github.com/baton/baton/internal/reqtrack"
	"github.com/baton/baton/internal/thriftwire"
	"github.com/baton/baton/uwsgi"
)

const contentType = "application/x-thrift"

// Options configure a Handler. For each limit, zero selects the default and a
// negative value disables it.
type Options struct {
	// MaxMessageSize limits the size of a call, before and after decompression. The default is 32 MiB.
	MaxMessageSize int
	// MaxDepth limits the nesting depth of a call's structs and containers. The default is 256.
	MaxDepth int
	// MaxExpansion limits the bytes that decompressing and decoding a call may allocate, as a multiple of
	// its size on the wire or of 64 KiB, whichever is larger. The default is 1,024.
	MaxExpansion int
	// MaxMemory limits the total size of the Handler's buffers for calls of over 128 KiB that are being
	// received or are running. A call that would exceed it gets a 503. The default is a quarter of GOMEMLIMIT,
	// or 512 MiB if that is not set.
	MaxMemory int64
	// Logger records panics and rejected calls. The default is slog.Default().
	Logger *slog.Logger
}

// A Handler serves Thrift calls that arrive as HTTP requests. It implements both uwsgi.Handler, which uses
// less CPU, and http.Handler.
type Handler struct {
	service service
	memory  membudget.Budget
}

// NewHandler returns a Handler for p. opts may be nil.
func NewHandler(p thrift.TProcessor, opts *Options) *Handler {
	h := new(Handler)
	opts = cmp.Or(opts, &Options{})
	h.memory.Configure("thriftsrv.Options.MaxMemory", opts.MaxMemory)
	h.service.configure(p, *opts, &h.memory)
	return h
}

// maxInPlaceBodyBytes is the size up to which a body is likely to have arrived with the request header, and so
// is decoded in the connection's buffer without a copy.
const maxInPlaceBodyBytes = 16 << 10

// ServeUWSGI implements uwsgi.Handler.
func (h *Handler) ServeUWSGI(w *uwsgi.Response, r *uwsgi.Request) {
	if length := r.ContentLength(); length < 0 || length > maxInPlaceBodyBytes {
		h.serveStreamedCall(w, &streamedCall{ctx: callContext{Context: r.Context()}}, r, length)
		return
	}
	body, err := r.Body()
	if err == nil {
		err = h.handleCall(w, &callContext{Context: r.Context()}, body, len(body))
	}
	if err != nil {
		h.rejectRequest(r.Context(), w, err)
	}
}

// ServeHTTP implements http.Handler.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.serveStreamedCall(httpResponseWriter{w}, &streamedCall{ctx: callContext{Context: r.Context(), request: r}}, r.Body, r.ContentLength)
}

// A streamedCall combines a call's context and its body buffer in one allocation.
type streamedCall struct {
	ctx  callContext
	body thriftwire.MessageBuffer
}

func (h *Handler) serveStreamedCall(w responseWriter, call *streamedCall, source io.Reader, length int64) {
	defer call.body.Release()
	err := call.body.ReadBody(source, length, h.service.limits)
	if err == nil {
		body := call.body.Bytes()
		wireBytes := len(body)
		if length > 0 && length < int64(wireBytes) { // middleware has decompressed the body
			wireBytes = int(length)
		}
		err = h.handleCall(w, &call.ctx, body, wireBytes)
	}
	if err != nil {
		h.rejectRequest(&call.ctx, w, err)
	}
}

// A responseWriter is a *uwsgi.Response, or an adapter for an http.ResponseWriter.
type responseWriter interface {
	io.Writer
	SetStatus(code int)
	AddHeader(name, value string)
}

type httpResponseWriter struct{ http.ResponseWriter }

func (w httpResponseWriter) SetStatus(code int) { w.WriteHeader(code) }

func (w httpResponseWriter) AddHeader(name, value string) {
	if name != "Content-Type" {
		w.Header().Add(name, value)
	} else {
		w.Header()[name] = []string{value} // replaces a value that middleware may have set
	}
}

var errEmptyBody = errors.New("the body is empty: POST a Thrift message")

// maxAutoLengthBytes is a body size up to which every server adds Content-Length itself.
const maxAutoLengthBytes = 1 << 10

// handleCall runs the call in body and writes its reply. If it returns an error, it has written nothing.
func (h *Handler) handleCall(w responseWriter, ctx *callContext, body []byte, wireBytes int) error {
	if len(body) == 0 {
		return errEmptyBody
	}
	envelope, err := thriftwire.DetectEnvelope(body)
	if err == nil {
		err = envelope.CheckComplete(body, h.service.limits)
	}
	if err != nil {
		return err
	}
	state := h.service.newCallState(envelope, wireBytes)
	defer state.release()
	body, err = state.extractMessage(ctx, body)
	if err == nil {
		err = state.processCall(ctx, body)
	}
	if err != nil {
		return err
	}
	headers := ctx.getReplyHeaders()
	reply, err := state.frameReply(headers)
	if err != nil {
		return err
	}
	hasContentType := false
	for _, f := range headers {
		hasContentType = hasContentType || http1.EqualFold(f.name, "content-type")
		if !http1.IsFraming(f.name) {
			w.AddHeader(f.name, f.value)
		}
	}
	if !hasContentType {
		w.AddHeader("Content-Type", contentType)
	}
	if len(reply) > maxAutoLengthBytes {
		w.AddHeader("Content-Length", strconv.Itoa(len(reply)))
	}
	_, _ = w.Write(reply) // fails if the client has disconnected
	return nil
}

func (h *Handler) rejectRequest(ctx context.Context, w responseWriter, cause error) {
	status, text := http.StatusBadRequest, cause.Error()
	_, exceedsMaxBytes := errors.AsType[*http.MaxBytesError](cause)
	isAbandoned := errors.Is(cause, thrift.ErrAbandonRequest)
	switch {
	case isAbandoned || errors.Is(cause, membudget.ErrExhausted):
		status = http.StatusServiceUnavailable
	case exceedsMaxBytes || errors.Is(cause, thriftwire.ErrTooLarge) || errors.Is(cause, thriftwire.ErrExpansion) || errors.Is(cause, uwsgi.ErrBodyTooLarge):
		status = http.StatusRequestEntityTooLarge
	case errors.Is(cause, os.ErrDeadlineExceeded):
		status = http.StatusRequestTimeout
	}
	if !isAbandoned {
		h.service.warnings.Warn(reqtrack.NewRequestLogger(ctx, h.service.logger), "thriftsrv: request rejected", slog.String("error", text))
	}
	if _, isSocketError := errors.AsType[*stdnet.OpError](cause); isSocketError {
		text = "the request body could not be read" // the error would disclose socket addresses
	}
	w.AddHeader("Content-Type", "text/plain; charset=utf-8")
	w.AddHeader("X-Content-Type-Options", "nosniff")
	w.SetStatus(status)
	_, _ = io.WriteString(w, "thriftsrv: "+text+"\n") // fails if the client has disconnected
}
