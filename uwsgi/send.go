package uwsgi

import (
	"fmt"
	"net/http"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/http1"
)

// sendInformational sends a 1xx response, unless the final one has begun. The next write reports a failure.
func (w *Response) sendInformational(status int, fields []headerField) {
	if !w.isHeaderMutable() || w.owner.deadline.Exceeded() {
		return
	}
	if err := w.owner.protocol.sendInformational(status, fields); err != nil {
		w.abort(err)
	}
}

// sendBuffered sends the header section if it is unsent, the buffered body and then p, while the handler runs.
// flush is set if the handler called Flush.
func (w *Response) sendBuffered(p []byte, flush bool) error {
	rs := w.owner
	if rs.deadline.Exceeded() { // the timer now uses the protocol, also for reading
		return errTimedOut
	}
	if w.state == stateBuffering {
		w.writeHeader(p, true, flush)
	}
	if !rs.deadline.TryBeginWrite() {
		return errTimedOut
	}
	w.state = stateStreaming
	if !w.sendsBody() {
		p = nil
	}
	err := rs.protocol.writeBody(w.getBufferedBody(), p)
	w.headerSent = w.headerSent || err == nil
	// A long-lived stream holds no buffer while it waits for its next event.
	w.body.Release()
	w.body = nil
	if err != nil {
		w.abort(err)
	}
	return err
}

func (w *Response) sendsBody() bool { return !w.owner.request.isHead && http1.StatusHasBody(w.status) }

// getBufferedBody returns the buffered bytes that are to be sent.
func (w *Response) getBufferedBody() []byte {
	if !w.sendsBody() {
		return nil
	}
	return w.body.Bytes()
}

// writeHeader fixes the status, completes w.header and passes it to the protocol. next is the
// part of the body that follows the buffered part.
func (w *Response) writeHeader(next []byte, isStreamed, flush bool) {
	w.status = w.getFinalStatus()
	h := &w.header
	// A successful CONNECT has no body, and tunnel data follows it (RFC 9110, section 9.3.6).
	acceptsConnect := w.owner.request.isConnect && w.status/100 == 2
	h.status, h.contentLength, h.handlerFieldCount = w.status, noLength, len(h.fields)
	h.hasBody, h.isStreamed, h.isTunnel = w.sendsBody(), isStreamed, w.hijacking || acceptsConnect
	h.date = w.owner.outcome.EndTime
	if isStreamed {
		h.date = clock.Now()
	}
	if http1.StatusHasBody(w.status) && !acceptsConnect {
		h.contentLength = w.getContentLength(isStreamed)
		if w.detectsContentType && w.writtenBytes > 0 {
			h.fields = append(h.fields, headerField{"Content-Type", detectContentType(w.body.Bytes(), next)})
		}
		if flush && w.needsAccelBuffering() {
			h.fields = append(h.fields, headerField{"X-Accel-Buffering", "no"})
		}
	}
	w.owner.protocol.writeHeader(h)
}

// needsAccelBuffering reports whether a flushed response tells nginx not to buffer it.
func (w *Response) needsAccelBuffering() bool {
	return !w.hijacking && !w.hasAccelBuffering && w.owner.mayHaveFrontEnd()
}

func detectContentType(buffered, next []byte) string {
	if len(buffered) < sniffBytes && len(next) > 0 {
		buffered = append(buffered[:len(buffered):len(buffered)], next[:min(len(next), sniffBytes)]...)
	}
	return http.DetectContentType(buffered)
}

// getContentLength returns the Content-Length to send, or noLength. isStreamed is set while the handler runs.
func (w *Response) getContentLength(isStreamed bool) int64 {
	switch {
	case w.hasTransferCoding:
		return noLength
	case w.declaredLength != noLength || isStreamed || w.omitsLength:
		return w.declaredLength
	case w.writtenBytes == 0 && w.owner.request.isHead: // the response to a GET may have a body
		return noLength
	case w.hasTrailers && w.owner.protocol.getTrailerSupport() == trailersWithoutLength:
		return noLength
	default:
		return w.writtenBytes
	}
}

// isShort reports whether the handler has written less than its Content-Length.
func (w *Response) isShort() bool { return w.writtenBytes < w.declaredLength && w.sendsBody() }

// finish ends a response in stateBuffering or stateStreaming, after the handler has returned.
func (w *Response) finish(disconnected bool) {
	p := w.owner.protocol
	p.closeBody()
	if w.state == stateBuffering {
		w.writeHeader(nil, false, false)
		w.state = stateStreaming
	}
	if w.isShort() {
		w.finishShort(disconnected)
	} else if err := p.finish(w.getBufferedBody(), w.trailers, w.goroutineExiting); err != nil {
		w.err = err
	}
}

// finishShort sends the rest of a response that is shorter than its Content-Length, and aborts it.
// That is logged as the handler's error unless the client has disconnected.
func (w *Response) finishShort(disconnected bool) {
	if err := w.owner.protocol.writeBody(w.getBufferedBody(), nil); err != nil {
		w.abort(err)
		return
	}
	err := fmt.Errorf("the handler wrote %d bytes, and its Content-Length is %d", w.writtenBytes, w.declaredLength)
	if !disconnected {
		w.owner.logWarning("uwsgi: response truncated", err)
	}
	w.abortAfterDelivery(err)
}

// abort ends the response after a failed write, so that the client cannot take it for a complete one.
func (w *Response) abort(cause error) { w.enterAborted(cause, false) }

// abortAfterDelivery is abort for a failure of the handler. The client first receives what was sent.
func (w *Response) abortAfterDelivery(cause error) { w.enterAborted(cause, w.state == stateStreaming) }

func (w *Response) enterAborted(cause error, deliversOutput bool) {
	if w.state != stateAborted {
		w.owner.protocol.abort(deliversOutput)
		w.state, w.err = stateAborted, cause
	}
}
