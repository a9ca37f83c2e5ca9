package uwsgi

import (
	"bufio"
	"errors"
	"maps"
	stdnet "net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/baton/baton/internal/http1"
)

// An httpWriter is an http.Handler's ResponseWriter.
type httpWriter struct {
	header http.Header

	mu               sync.Mutex // guards the rest
	response         *Response  // nil once the handler has returned
	wroteHeader      bool
	declaredTrailers map[string]struct{} // the names of trailers

	// state has its own lock, so that setting a deadline can interrupt a write that is blocked under mu.
	// stateMu also guards closeNotify.
	stateMu     sync.Mutex
	state       *requestState // nil once the handler has returned
	ctx         *requestContext
	closeNotify chan bool // made by CloseNotify
}

func (h *httpWriter) Header() http.Header {
	if h.header == nil {
		h.header = make(http.Header)
	}
	return h.header
}

func (h *httpWriter) WriteHeader(code int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.response == nil || h.wroteHeader || h.response.state == stateHijacked {
		return
	}
	if isInformational(code) {
		h.response.sendInformational(code, h.listInformationalFields())
		return
	}
	h.response.SetStatus(code)
	h.copyHeader()
}

// listInformationalFields returns the valid fields of h.header, except those that frame a body.
func (h *httpWriter) listInformationalFields() (fields []headerField) {
	for _, name := range slices.Sorted(maps.Keys(h.header)) {
		if !http1.IsToken(name) || http1.EqualFold(name, "content-length") || http1.EqualFold(name, "transfer-encoding") {
			continue
		}
		for _, value := range h.header[name] {
			fields = append(fields, headerField{name, value})
		}
	}
	return fields
}

// copyHeader copies h.header to the response. Later changes to h.header have no effect.
func (h *httpWriter) copyHeader() {
	w := h.response
	h.wroteHeader = true
	w.detectsContentType = w.isHeaderMutable()
	for name, values := range h.header {
		switch {
		case name == "Content-Type":
			w.detectsContentType = false
			if w.status == http.StatusNotModified {
				continue
			}
		case (name == "Content-Encoding" || name == "Transfer-Encoding") && len(values) > 0 && values[0] != "":
			w.detectsContentType = false
		case name == "Content-Length" && (len(values) == 0 || values[0] == ""):
			w.omitsLength = true
			continue
		case strings.HasPrefix(name, http.TrailerPrefix):
			w.hasTrailers = true
			continue
		case name == "Trailer":
			h.declareTrailers(values)
		case name == "Date" && len(values) == 0:
			w.header.hasDate = true
		}
		for _, value := range values {
			w.AddHeader(name, value)
		}
	}
}

func (h *httpWriter) declareTrailers(lists []string) {
	h.declaredTrailers = make(map[string]struct{})
	for _, list := range lists {
		for name := range strings.SplitSeq(list, ",") {
			h.declaredTrailers[http.CanonicalHeaderKey(strings.TrimSpace(name))] = struct{}{}
		}
	}
}

// copyTrailers copies the declared trailers, and the fields with http.TrailerPrefix, to the response.
// It omits those that RFC 9110, section 6.5.1 forbids, which a proxy might merge into the header section.
func (h *httpWriter) copyTrailers() {
	w := h.response
	for name, values := range h.header {
		name, prefixed := strings.CutPrefix(name, http.TrailerPrefix)
		_, declared := h.declaredTrailers[name]
		if (prefixed || declared) && http1.IsToken(name) && httpguts.ValidTrailerHeader(name) {
			w.hasTrailers = true
			for _, value := range values {
				w.trailers = append(w.trailers, headerField{name, value})
			}
		}
	}
}

// lockResponse locks h.mu, copies the header if WriteHeader has not, and returns the response.
// It returns nil after the handler has returned. The caller unlocks h.mu.
func (h *httpWriter) lockResponse() *Response {
	h.mu.Lock()
	if h.response != nil && !h.wroteHeader {
		h.response.SetStatus(http.StatusOK)
		h.copyHeader()
	}
	return h.response
}

func (h *httpWriter) Write(p []byte) (int, error) {
	defer h.mu.Unlock()
	if w := h.lockResponse(); w != nil {
		return w.Write(p)
	}
	return 0, errHandlerReturned
}

func (h *httpWriter) WriteString(s string) (int, error) {
	defer h.mu.Unlock()
	if w := h.lockResponse(); w != nil {
		return w.WriteString(s)
	}
	return 0, errHandlerReturned
}

func (h *httpWriter) FlushError() error {
	defer h.mu.Unlock()
	if w := h.lockResponse(); w != nil {
		return w.Flush()
	}
	return errHandlerReturned
}

func (h *httpWriter) Flush() { _ = h.FlushError() } // the next write reports it

func (h *httpWriter) Hijack() (stdnet.Conn, *bufio.ReadWriter, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.response == nil {
		return nil, nil, errHandlerReturned
	}
	conn, err := h.response.Hijack()
	if err != nil {
		return nil, nil, err
	}
	return conn, bufio.NewReadWriter(bufio.NewReader(hijackedReader{conn, h.ctx}), bufio.NewWriter(conn)), nil
}

// A hijackedReader cancels the context when a read fails, as net/http's does.
type hijackedReader struct {
	conn stdnet.Conn
	ctx  *requestContext
}

func (r hijackedReader) Read(p []byte) (int, error) {
	n, err := r.conn.Read(p)
	if err != nil {
		r.ctx.End()
	}
	return n, err
}

func (h *httpWriter) SetReadDeadline(t time.Time) error {
	return h.setDeadline((*requestState).setReadDeadline, t)
}

func (h *httpWriter) SetWriteDeadline(t time.Time) error {
	return h.setDeadline((*requestState).setWriteDeadline, t)
}

func (h *httpWriter) setDeadline(set func(*requestState, time.Time) error, t time.Time) error {
	h.stateMu.Lock()
	defer h.stateMu.Unlock()
	if h.state == nil {
		return errHandlerReturned
	}
	err := set(h.state, t)
	if errors.Is(err, stdnet.ErrClosed) { // the response was aborted, which reads and writes report
		return nil
	}
	return err
}

// cancelRead calls the protocol's, unless the handler has returned.
func (h *httpWriter) cancelRead() {
	h.stateMu.Lock()
	defer h.stateMu.Unlock()
	if h.state != nil {
		h.state.protocol.cancelRead()
	}
}

// CloseNotify implements http.CloseNotifier, on which gin's streams depend.
func (h *httpWriter) CloseNotify() <-chan bool {
	h.stateMu.Lock()
	defer h.stateMu.Unlock()
	if h.closeNotify == nil {
		h.closeNotify = make(chan bool, 1)
		h.ctx.AfterFunc(h.notifyClose)
	}
	return h.closeNotify
}

// notifyClose sends nothing if the context was cancelled because the handler returned.
func (h *httpWriter) notifyClose() {
	h.stateMu.Lock()
	defer h.stateMu.Unlock()
	if h.state != nil {
		h.closeNotify <- true
	}
}

// EnableFullDuplex lets an HTTP client interleave the request body with the response, without spooling.
// No uwsgi front end supports that.
func (h *httpWriter) EnableFullDuplex() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.response != nil {
		h.response.owner.protocol.enableFullDuplex()
	}
	return nil
}

// finish copies the trailers, and the header of a handler that returned without writing.
func (h *httpWriter) finish() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.wroteHeader {
		h.response.SetStatus(h.response.getFinalStatus())
		h.copyHeader()
	}
	// HTTP/1.1 sends an undeclared trailer only after a body with no Content-Length, as in net/http.
	w := h.response
	mayOmitLength := w.hasTrailers || w.omitsLength || w.state == stateStreaming && w.declaredLength == noLength
	if support := w.owner.protocol.getTrailerSupport(); support == trailersAlways || support == trailersWithoutLength && mayOmitLength {
		h.copyTrailers()
	}
}

func (h *httpWriter) detach() {
	h.stateMu.Lock()
	h.state = nil
	h.stateMu.Unlock()
	h.mu.Lock()
	h.response = nil
	h.mu.Unlock()
}
