package uwsgi

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/baton/baton/internal/http1"
)

// http2Preface is the part of HTTP/2's connection preface that has the form of a header section.
const http2Preface = "PRI * HTTP/2.0\r\n\r\n"

// An http1Protocol is the protocol of an HTTP/1.0 or HTTP/1.1 request.
type http1Protocol struct {
	streamProtocol
	httpHeaderReader
	conn           *http1Conn
	chunked        bool // writeHeader chose chunked encoding for the response
	hasLength      bool // writeHeader sent a Content-Length
	isHTTP2Preface bool // the request is http2Preface, which rawHeader represents in HTTP/1.0
}

var http1ProtocolPool = sync.Pool{New: func() any {
	p := new(http1Protocol)
	p.init(p)
	p.initReader(&p.state, p)
	return p
}}

var (
	_ hijacker   = (*http1Protocol)(nil)
	_ fileSender = (*http1Protocol)(nil)
)

func (p *http1Protocol) release() {
	p.resetReader()
	p.reset()
	p.conn = nil
	http1ProtocolPool.Put(p)
}

// parseRequest parses the header section at the start of input. After an error the request is empty.
func (p *http1Protocol) parseRequest(input []byte) error {
	h := &p.parsed
	h.Limits = p.state.config.headerLimits
	rawHeader, err := input, h.ParseRequest(input)
	p.isHTTP2Preface = err != nil && p.acceptsHTTP2Preface(input)
	if p.isHTTP2Preface {
		rawHeader = []byte(strings.Replace(http2Preface, "2.0", "1.0", 1)) // the same size, and not kept alive
		err = h.ParseRequest(rawHeader)
	}
	if err != nil {
		p.clearParsed()
		return err
	}
	p.setInput(rawHeader[:h.Size], input, h.Size, h.RequestBody())
	p.body.continuePending = h.Continue && len(input) == h.Size && !p.isBodyBuffered()
	p.setText(p.rawHeader)
	// Input after a CONNECT, even a rejected one, may be tunnel data, and must not be parsed as a request.
	p.closing, p.isLastRequest = h.Close || p.state.request.isConnect, h.Close
	// A streamed HTTP/1.0 response needs Guard, which on a unix socket works only for the first request.
	p.closing = p.closing || p.isHTTP10() && p.getPeerInfo().remote == unixPeer
	return nil
}

// acceptsHTTP2Preface reports whether input starts with http2Preface, and that goes to the handler. net/http
// passes it on, so that a handler such as x/net's h2c can hijack the connection.
func (p *http1Protocol) acceptsHTTP2Preface(input []byte) bool {
	return p.state.config.followsNetHTTP && bytes.HasPrefix(input, []byte(http2Preface)) && p.getPeerInfo().tls == nil
}

func (p *http1Protocol) isHTTP10() bool         { return p.parsed.Minor == 0 }
func (p *http1Protocol) getPeerInfo() *peerInfo { return p.conn.getPeerInfo(p.stream) }

func (p *http1Protocol) fillRequest(c *adaptedRequest) (callsHandler bool, err error) {
	callsHandler, err = p.httpHeaderReader.fillRequest(c)
	if p.isHTTP2Preface {
		c.request.Proto, c.request.ProtoMajor = http2Proto, 2
	}
	return callsHandler, err
}

// hasDisconnected needs no system call on a reused connection, because the poller already watches it.
func (p *http1Protocol) hasDisconnected(mustCheck bool) bool {
	return p.streamProtocol.hasDisconnected(mustCheck || p.conn.reused)
}

func (p *http1Protocol) enableFullDuplex()    { p.fullDuplex = true }
func (p *http1Protocol) requiresLength() bool { return true }

func (p *http1Protocol) getTrailerSupport() trailerSupport {
	if p.isHTTP10() {
		return trailersUnsupported
	}
	return trailersWithoutLength
}

func (p *http1Protocol) sendInformational(status int, fields []headerField) error {
	wasRequested := status == http.StatusContinue && p.body.suppressContinue()
	if !wasRequested && !p.acceptsInformational() {
		return nil
	}
	p.applyLazyWriteDeadline()
	_, err := p.stream.Write(append(appendFields(http1.AppendStatusLine(nil, status), fields), '\r', '\n'))
	return err
}

// acceptsInformational reports whether the peer can be expected to wait for the final response after a 1xx. nginx does
// that only after a 103, and only from version 1.29 on. With an empty Connection and no forwarding header, its request
// equals a direct client's. So any internal peer may be nginx, for which only net/http makes no provision.
func (p *http1Protocol) acceptsInformational() bool {
	mayBeUnidentifiedNginx := p.getPeerInfo().internal && !p.state.config.followsNetHTTP
	return !mayBeUnidentifiedNginx && !p.hasFrontEnd() && !appearsProxied(p.rawHeader, &p.parsed)
}

func (p *http1Protocol) writeHeader(h *responseHeader) {
	if p.needsUnreadBodyHandling(h) {
		p.prepareUnreadBody(h.status)
	}
	hasClose := hasConnectionClose(h.fields)
	p.closing = p.closing || hasClose || h.isFailure || !h.isStreamed && !p.bodyReceived
	p.chunked, p.hasLength = false, h.contentLength != noLength
	// As in net/http, Date is the first field that the server adds.
	p.output = appendFields(http1.AppendStatusLine(p.output[:0], h.status), h.fields[:h.handlerFieldCount])
	if !h.hasDate {
		p.output = p.state.config.date.Append(p.output, h.date)
	}
	p.output = appendFields(p.output, h.fields[h.handlerFieldCount:])
	if p.hasLength {
		p.output = http1.AppendLength(p.output, h.contentLength)
	}
	if !h.isTunnel {
		p.appendConnectionFields(h, hasClose)
	}
	p.output = append(p.output, '\r', '\n')
	p.needsGuard = h.needsGuard() && p.closing && !p.chunked
}

func hasConnectionClose(fields []headerField) bool {
	return slices.ContainsFunc(fields, func(f headerField) bool {
		return http1.EqualFold(f.name, "connection") && http1.HasToken(f.value, "close")
	})
}

// appendConnectionFields sets p.chunked and p.closing, and appends Transfer-Encoding and Connection to match.
// hasClose is set if the handler has added "Connection: close".
func (p *http1Protocol) appendConnectionFields(h *responseHeader, hasClose bool) {
	switch {
	case h.contentLength != noLength || !h.hasBody:
	case p.isHTTP10() || h.isIdentity:
		p.closing = true
	default:
		p.chunked = true
		if h.transferCodings != "" {
			p.output = http1.AppendField(p.output, "Transfer-Encoding", h.transferCodings)
		}
		p.output = append(p.output, "Transfer-Encoding: chunked\r\n"...)
	}
	switchesProtocols := h.status == http.StatusSwitchingProtocols
	p.closing = p.closing || switchesProtocols || p.state.config.tracker.IsDraining() || p.state.config.keepAlivesDisabled.Load()
	switch {
	case hasClose || switchesProtocols:
	case p.closing:
		p.output = append(p.output, "Connection: close\r\n"...)
	case p.isHTTP10():
		p.output = append(p.output, "Connection: keep-alive\r\n"...)
	}
}

func (p *http1Protocol) writeBody(first, second []byte) error {
	return p.sendOutput(first, second, p.frameChunk(len(first)+len(second), false, nil))
}

func (p *http1Protocol) finish(body []byte, trailers []headerField, goroutineExiting bool) error {
	return p.sendLastOutput(body, p.frameChunk(len(body), true, trailers), goroutineExiting)
}

// abort closes without a reset, as net/http does, if the server follows that and the framing shows
// the truncation. A client then gets io.ErrUnexpectedEOF.
func (p *http1Protocol) abort(deliversOutput bool) {
	if p.state.config.followsNetHTTP && deliversOutput && (p.chunked || p.hasLength) && !p.state.response.goroutineExiting {
		p.result = io.EOF
		return
	}
	p.streamProtocol.abort(deliversOutput)
}

// frameChunk appends to p.output the framing that precedes size bytes of body, and returns the framing
// that follows them. If isLast is set, that includes the last chunk and trailers.
func (p *http1Protocol) frameChunk(size int, isLast bool, trailers []headerField) (suffix []byte) {
	if !p.chunked {
		return nil
	}
	output := p.output
	if size > 0 {
		output = http1.AppendChunkSize(output, size)
	}
	// suffix shares the capacity of p.output.
	prefixSize := len(output)
	if size > 0 {
		output = append(output, '\r', '\n')
	}
	if isLast {
		output = append(appendFields(append(output, http1.LastChunk...), trailers), '\r', '\n')
	}
	p.output = output[:prefixSize]
	return output[prefixSize:]
}
