package uwsgi

import (
	"errors"
	"fmt"
	"math"
	stdnet "net"
	"net/http"
	"strings"
	"time"

	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/http1"
)

const (
	// maxBufferedBodyBytes is the size of the body buffer. A response that fits gets a Content-Length.
	maxBufferedBodyBytes = 64 << 10
	// maxRetainedFields is the largest capacity for header fields that a Response keeps for the next request.
	maxRetainedFields = 128
	// sniffBytes is the size of the prefix that http.DetectContentType examines.
	sniffBytes = 512
	// maxBurstInterval is the longest time between two flushes of a burst. It is about the cost of sending a packet.
	maxBurstInterval = 10 * time.Microsecond

	noLength = http1.NoLength
)

// A Response is a native Handler's response. The handler borrows it, and must not
// use it after it returns. One goroutine at a time may use it.
//
// The status and headers can be changed until the header section is sent, which happens
// at Flush, when more than 64 KiB have been written, or when the handler returns.
type Response struct {
	owner          *requestState
	state          responseState
	status         int            // zero until it is set
	header         responseHeader // complete only after writeHeader
	body           *buffer.Buffer // written and not yet sent
	trailers       []headerField
	declaredLength int64 // the handler's Content-Length, or noLength
	writtenBytes   int64
	lastFlushTime  clock.Instant // when Flush last returned, or zero
	err            error         // if set, writes fail with it
	responseFlags
}

type responseFlags struct {
	headerSent         bool // the header section was sent while the handler ran
	isInBurst          bool // the latest Flush followed another within maxBurstInterval
	hijacking          bool // Hijack was called
	detectsContentType bool // a Content-Type is to be derived from the body
	goroutineExiting   bool // the handler called runtime.Goexit
	hasAccelBuffering  bool // the handler has set X-Accel-Buffering
	hasTrailers        bool // the handler has declared or set a trailer
	omitsLength        bool // no Content-Length is to be derived from the body
	hasTransferCoding  bool // the handler has set a Transfer-Encoding other than identity, which overrides declaredLength
}

// The states of a Response, and their transitions:
//
//	stateBuffering -> stateStreaming  Flush, a write beyond the buffer, sendFile, or the handler's return
//	stateBuffering -> stateHijacked   Hijack, with no status or body
//	stateStreaming -> stateHijacked   Hijack
//	any            -> stateAborted    a failed write, http.ErrAbortHandler, a panic after stateBuffering, or a short body
type responseState uint8

const (
	stateBuffering responseState = iota // nothing has been sent, and the header section can be changed
	stateStreaming
	stateAborted
	stateHijacked
)

func (w *Response) reset() {
	w.body = w.body.ResetOrRelease()
	fields := w.header.fields
	clear(fields)
	if cap(fields) > maxRetainedFields {
		fields = nil
	}
	w.header = responseHeader{}
	w.header.fields = fields[:0]
	w.state, w.status, w.declaredLength, w.writtenBytes, w.err = stateBuffering, 0, noLength, 0, nil
	w.trailers, w.lastFlushTime, w.responseFlags = nil, 0, responseFlags{}
}

// SetStatus sets the status, which is 200 by default. It panics unless code has three digits.
//
// A 1xx code other than 101 is sent at once as an informational response, with the header fields
// added so far, which stay for the final response. It is withheld over uwsgi, from an HTTP/1.0
// client, and from a peer that may be a front end which would treat it as final.
func (w *Response) SetStatus(code int) {
	switch {
	case code < 100 || code > 999:
		panic(fmt.Sprintf("uwsgi: invalid status code %d", code))
	case isInformational(code):
		w.sendInformational(code, w.header.fields)
	case w.isHeaderMutable():
		w.status = code
	}
}

func isInformational(code int) bool {
	return code/100 == 1 && code != http.StatusSwitchingProtocols
}

func (w *Response) isHeaderMutable() bool { return w.state == stateBuffering && w.err == nil }

func (w *Response) getFinalStatus() int {
	if w.status != 0 {
		return w.status
	}
	if failure := w.owner.request.body.errorStatus.Load(); failure != 0 {
		return int(failure)
	}
	return http.StatusOK
}

// AddHeader adds a header field. Control characters in value become spaces. An
// invalid name is logged and dropped.
//
// A Content-Length is enforced: writes beyond it fail, and a shorter response is
// aborted. A Transfer-Encoding selects the framing, as in net/http: "identity" ends a body
// that has no Content-Length by closing the connection, and any other value makes it chunked.
func (w *Response) AddHeader(name, value string) {
	switch {
	case !w.isHeaderMutable():
	case http1.EqualFold(name, "transfer-encoding"):
		w.addTransferCodings(value)
	case !http1.IsToken(name):
		w.owner.logWarning("uwsgi: response header dropped", fmt.Errorf("invalid name %q", name))
	case http1.EqualFold(name, "content-length"):
		if n, ok := http1.ParseLength(value); ok && n >= w.writtenBytes {
			w.declaredLength = n
		} else {
			w.owner.logWarning("uwsgi: response header dropped", fmt.Errorf("invalid Content-Length %q", value))
		}
	case w.owner.request.mountPrefix != "" && http1.EqualFold(name, "location"):
		w.header.fields = append(w.header.fields, headerField{name, w.owner.request.addMountPrefix(value)})
	default:
		w.recordHeader(name)
		w.header.fields = append(w.header.fields, headerField{name, value})
	}
}

// addTransferCodings records a value of Transfer-Encoding. The protocol writes that field, so
// that chunked is always the last coding, and is there only if it was applied.
func (w *Response) addTransferCodings(list string) {
	for coding := range strings.SplitSeq(list, ",") {
		coding = strings.TrimSpace(coding)
		switch {
		case coding == "":
			continue
		case http1.EqualFold(coding, "identity"):
			w.header.isIdentity = true
		case http1.EqualFold(coding, "chunked"):
			w.hasTransferCoding = true
		case http1.IsToken(coding):
			w.hasTransferCoding = true
			w.header.transferCodings = strings.TrimPrefix(w.header.transferCodings+", "+coding, ", ")
		default:
			w.owner.logWarning("uwsgi: response header dropped", fmt.Errorf("invalid Transfer-Encoding %q", coding))
			continue
		}
		w.omitsLength = true
	}
	w.header.isIdentity = w.header.isIdentity && !w.hasTransferCoding
}

// recordHeader records a header that changes what the server adds.
func (w *Response) recordHeader(name string) {
	switch {
	case http1.EqualFold(name, "date"):
		w.header.hasDate = true
	case http1.EqualFold(name, "trailer"):
		w.hasTrailers = true
	case http1.EqualFold(name, "x-accel-buffering"):
		w.hasAccelBuffering = true
	}
}

// Write adds p to the body. It blocks while the front end is not reading.
func (w *Response) Write(p []byte) (int, error) {
	if len(w.body.Bytes())+len(p) <= maxBufferedBodyBytes || w.owner.request.isHead {
		return bufferBody(w, p)
	}
	if err := w.checkBodyLength(len(p)); err != nil {
		return 0, err
	}
	if err := w.sendBuffered(p, false); err != nil {
		return 0, err
	}
	return len(p), nil
}

// WriteString is Write for a string.
func (w *Response) WriteString(s string) (total int, err error) {
	if w.err == nil && int64(len(s)) > w.getRemainingLength() {
		return 0, http.ErrContentLength
	}
	for !w.owner.request.isHead && len(w.body.Bytes())+len(s) > maxBufferedBodyBytes {
		n, err := bufferBody(w, s[:maxBufferedBodyBytes-len(w.body.Bytes())])
		if err == nil {
			err = w.sendBuffered(nil, false)
		}
		if err != nil {
			return total, err
		}
		s, total = s[n:], total+n
	}
	n, err := bufferBody(w, s)
	return total + n, err
}

// bufferBody adds p, which fits, to the buffered body.
func bufferBody[T http1.ByteSeq](w *Response, p T) (int, error) {
	n := len(p)
	if err := w.checkBodyLength(n); err != nil {
		return 0, err
	}
	if w.owner.request.isHead {
		p = p[:min(n, sniffBytes-len(w.body.Bytes()))]
	}
	if len(p) > 0 {
		w.body = w.body.Grow(len(p))
		w.body.B = append(w.body.B, p...)
	}
	return n, nil
}

// checkBodyLength returns an error unless n more bytes of body may be written, and adds them to writtenBytes.
func (w *Response) checkBodyLength(n int) error {
	switch {
	case w.err != nil:
		return w.err
	case w.owner.deadline.Exceeded():
		return errTimedOut
	case n > 0 && w.status != 0 && !http1.StatusHasBody(w.status):
		return http.ErrBodyNotAllowed
	case int64(n) > w.getRemainingLength():
		return http.ErrContentLength
	}
	if body := &w.owner.request.body; w.writtenBytes == 0 && !body.fullyBuffered {
		body.responseWritten.Store(true)
	}
	w.writtenBytes += int64(n)
	return nil
}

// getRemainingLength returns how many more bytes the handler's Content-Length allows.
func (w *Response) getRemainingLength() int64 {
	if w.declaredLength == noLength {
		return math.MaxInt64
	}
	return w.declaredLength - w.writtenBytes
}

// Flush sends the header section and the buffered body, and tells nginx to forward this
// response without buffering it. When it returns nil, the bytes are in the kernel.
//
// From the third of several flushes in immediate succession, they share packets: TCP may delay them by about 1 ms,
// and HTTP/2 only queues them for the connection's next write, as in net/http.
func (w *Response) Flush() error {
	if w.err != nil {
		return w.err
	}
	isImmediate := w.lastFlushTime != 0 && clock.Now().Sub(w.lastFlushTime) < maxBurstInterval
	if isImmediate && w.isInBurst && len(w.body.Bytes()) > 0 {
		w.owner.protocol.cork()
	}
	err := w.sendBuffered(nil, true)
	w.lastFlushTime, w.isInBurst = clock.Now(), isImmediate
	return err
}

// Hijack transfers the connection to the caller, who must close it and may retain it.
// If a status was set, the header section is sent first. nginx opens a tunnel after a 101.
// It fails with http.ErrNotSupported over HTTP/2. After it, a disconnect is reported by reads, and does not cancel the request's context.
func (w *Response) Hijack() (stdnet.Conn, error) {
	h, ok := w.owner.protocol.(hijacker)
	if !ok {
		return nil, http.ErrNotSupported
	}
	w.hijacking = true
	h.beginHijack()
	// This precedes the header section, because on receiving that a client may send data and disconnect.
	w.owner.request.getContext().IgnoreDisconnect()
	if w.status != 0 || w.writtenBytes > 0 {
		if err := w.Flush(); err != nil {
			return nil, err
		}
	}
	if w.err != nil {
		return nil, w.err
	}
	if !w.owner.deadline.Disable() {
		return nil, errTimedOut
	}
	conn, err := h.hijack()
	if err != nil {
		return nil, err
	}
	w.state, w.err = stateHijacked, http.ErrHijacked
	return conn, nil
}

// replaceWithError replaces the response with an error page, or aborts it if its header was sent.
func (w *Response) replaceWithError(status int, cause error) {
	if w.state != stateBuffering {
		w.abortAfterDelivery(cause)
		return
	}
	goroutineExiting := w.goroutineExiting
	w.reset()
	w.status, w.header.isFailure, w.goroutineExiting = status, true, goroutineExiting
	w.AddHeader("Content-Type", "text/plain; charset=utf-8")
	w.AddHeader("X-Content-Type-Options", "nosniff")
	text := cause.Error()
	if _, hasSocketAddr := errors.AsType[*stdnet.OpError](cause); hasSocketAddr || status == http.StatusInternalServerError {
		text = http.StatusText(status) // the cause is for the log, not for the client
	}
	_, _ = w.WriteString(text + "\n") // it fits the buffer, so it cannot fail
	w.err = cause
}
