package uwsgi

import (
	"errors"
	"io"
	stdnet "net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/net"
)

const (
	// maxRetainedOutputBytes is the largest output buffer that is kept for the next request.
	maxRetainedOutputBytes = 4 << 10
	// disconnectCheckThreshold is the duration of a request from which a system call checks for a disconnect.
	// That call adds up to 7% to a small request's CPU time, and clients rarely disconnect sooner.
	disconnectCheckThreshold = 10 * time.Millisecond
)

// A streamProtocol is what uwsgiProtocol and http1Protocol share: the request has exclusive use of a
// net.Stream, and the response has the syntax of HTTP/1.1. It serves inside one call of ServeStream.
type streamProtocol struct {
	state   requestState
	stream  net.Stream
	tracked *trackedConn // nil without a connTracker

	// rawHeader is in the stream's buffer if the body is fully buffered. Otherwise it is in
	// headerCopy, because reading the body overwrites the stream's buffer.
	rawHeader  []byte
	headerCopy *buffer.Buffer
	// undiscardedBytes is the size of a fully buffered request, which stays in the stream's buffer until it ends.
	undiscardedBytes int
	body             streamBody // unused if the body is fully buffered

	output []byte // the unsent header section and chunk framing
	result error  // what ServeStream returns
	streamFlags

	// The handler sets these through http.ResponseController, from any goroutine.
	hasReadDeadline atomic.Bool
	writeDeadline   atomic.Int64 // a clock.Instant: zero if it is not set, Never if it was cleared
}

// streamFlags belong to the goroutine that writes the response.
type streamFlags struct {
	hasPipelinedInput bool // more input follows the body
	isLastRequest     bool // the peer sends nothing after this request
	bodyReceived      bool // closeBody found that the whole body has arrived
	closing           bool // the connection closes after this response
	needsGuard        bool // only a reset would show the peer that the queued response is truncated
	fullDuplex        bool
	hijacking         bool
	// lazyWriteDeadline is net/http's WriteTimeout, or zero. A response that is deferred before it never sets it on the stream.
	lazyWriteDeadline clock.Instant
}

// init is called once, with the protocol that embeds p.
func (p *streamProtocol) init(outer protocol) {
	p.state.init(outer)
	p.body.owner = p
}

func (p *streamProtocol) begin(c *config, s net.Stream) {
	p.state.begin(c, c.tracker.SelectShard(s))
	p.stream = s
	if c.connTracker != nil {
		p.tracked = c.connTracker.findConn(s)
		p.state.connContext = p.tracked.ctx
		p.tracked.setState(http.StateActive)
	}
}

// setInput takes the stream's pending input. Its first headerSize bytes contain rawHeader, and the body follows them.
func (p *streamProtocol) setInput(rawHeader, input []byte, headerSize int, framing http1.Body) {
	length, pendingBytes := framing.Remaining(), int64(len(input)-headerSize)
	if length >= 0 && pendingBytes >= length {
		end := headerSize + int(length)
		p.rawHeader, p.undiscardedBytes, p.hasPipelinedInput = rawHeader, end, pendingBytes > length
		p.state.request.body.initBuffered(input[headerSize:end:end])
		return
	}
	p.headerCopy = buffer.Get(len(rawHeader))
	p.headerCopy.B = append(p.headerCopy.B, rawHeader...)
	p.rawHeader = p.headerCopy.B
	p.stream.Discard(headerSize)
	p.body.begin(framing, pendingBytes > 0)
	p.state.request.body.initStreamed(length)
}

// serveError responds to input that is not a valid request, and drains the rest of it.
func (p *streamProtocol) serveError(status int, cause error) error {
	p.hasPipelinedInput, p.closing = true, true
	p.state.request.body.initBuffered(nil)
	p.state.serveError(status, cause)
	return p.result
}

func (p *streamProtocol) isBodyBuffered() bool { return p.state.request.body.fullyBuffered }

func (p *streamProtocol) reset() {
	if p.headerCopy != nil {
		p.headerCopy.Release()
		p.headerCopy = nil
		p.body.reset()
	}
	if p.hasExplicitDeadline() {
		p.hasReadDeadline.Store(false)
		p.writeDeadline.Store(0)
	}
	p.output = p.output[:0]
	if cap(p.output) > maxRetainedOutputBytes {
		p.output = nil
	}
	if p.tracked != nil {
		p.tracked, p.state.connContext = nil, nil
	}
	p.state.reset()
	p.stream, p.rawHeader, p.undiscardedBytes, p.result, p.streamFlags = net.Stream{}, nil, 0, nil, streamFlags{}
}

// appendHeader appends the status line, the fields and the Content-Length, but not the empty line.
func appendHeader(dst []byte, h *responseHeader) []byte {
	dst = appendFields(http1.AppendStatusLine(dst, h.status), h.fields)
	if h.contentLength != noLength {
		dst = http1.AppendLength(dst, h.contentLength)
	}
	return dst
}

func appendFields(dst []byte, fields []headerField) []byte {
	for _, f := range fields {
		dst = http1.AppendField(dst, f.name, f.value)
	}
	return dst
}

func (p *streamProtocol) cork() { p.stream.Cork() }

// sendOutput implements writeBody: it sends p.output and then its arguments.
func (p *streamProtocol) sendOutput(first, second, suffix []byte) error {
	output := p.output
	p.output = output[:0]
	if err := p.applyGuard(); err != nil {
		return err
	}
	return p.writeBuffers(output, first, second, suffix)
}

// needsGuard reports whether an unchunked response may be truncated without the peer detecting it.
func (h *responseHeader) needsGuard() bool {
	return h.isStreamed || h.hasBody && h.contentLength == noLength
}

func (p *streamProtocol) applyGuard() error {
	if !p.needsGuard {
		return nil
	}
	p.needsGuard = false
	return p.stream.Guard()
}

// sendLastOutput implements finish: it sends p.output, body and suffix, and sets p.result.
func (p *streamProtocol) sendLastOutput(body, suffix []byte, goroutineExiting bool) (err error) {
	canDefer := p.bodyReceived && !goroutineExiting && !p.needsDeadline(len(body))
	err = p.applyGuard()
	switch {
	case err != nil:
	case canDefer:
		if !p.closing { // first, so that the stream sees whether another request follows
			p.stream.Discard(p.undiscardedBytes)
			p.undiscardedBytes = 0
		}
		err = p.stream.WriteLater(p.output, body, suffix)
	default:
		err = p.writeBuffers(p.output, body, suffix)
	}
	switch {
	case err != nil:
		p.result = err
		return err
	case goroutineExiting:
		_ = p.stream.Close() // or it would be aborted as the goroutine unwinds; it may be closed already
		return nil
	case !canDefer:
		p.clearExplicitDeadlines()
		// Unless closing is set, the header section has told the client that it may send another request.
		p.closing = p.closing || !p.bodyReceived && !p.body.skipRemainder()
	}
	switch {
	case !p.closing:
		if p.undiscardedBytes > 0 {
			p.stream.Discard(p.undiscardedBytes)
		}
	case p.bodyReceived && !p.hasPipelinedInput && p.isLastRequest:
		p.result = net.ErrDone
	default:
		// This drains the input. Closing with unread input would turn an early 401 into a 502.
		p.result = io.EOF
	}
	return nil
}

func (p *streamProtocol) abort(deliversOutput bool) {
	// A peer that is still sending the body may never read. These calls fail only on a closed stream.
	if deliversOutput && !p.body.hasUnreadInput() {
		_ = p.stream.Guard()
	}
	_ = p.stream.Abort()
}

func (p *streamProtocol) OnDisconnect(f func()) error { return p.stream.OnHangup(f) }

func (p *streamProtocol) hasDisconnected(mustCheck bool) bool {
	if err := p.body.err; err != nil && isDisconnect(err) {
		return true
	}
	return (mustCheck || p.state.outcome.EndTime.Sub(p.state.outcome.StartTime) >= disconnectCheckThreshold) && p.stream.HungUp()
}

func (p *streamProtocol) beginHijack() { p.hijacking = true }

func (p *streamProtocol) hijack() (stdnet.Conn, error) {
	p.stream.Discard(p.undiscardedBytes - len(p.state.request.body.takeBuffered()))
	p.undiscardedBytes = 0
	if err := errors.Join(p.stream.Detach(), p.stream.SetDeadline(time.Time{})); err != nil {
		return nil, err
	}
	if p.tracked != nil {
		return p.tracked.enterHijacked(), nil
	}
	return p.stream, nil
}

func (p *streamProtocol) sendFile(file io.Reader) (int64, error) {
	if p.mayDeadlockOnWrite() { // only writeBuffers reads the body while it is blocked
		return 0, nil
	}
	return p.stream.ReadFrom(file)
}
