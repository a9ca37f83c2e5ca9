package uwsgi

import (
	"errors"
	"net/http"

	"github.com/baton/baton/internal/http2"
	"github.com/baton/baton/internal/http2conn"
	"github.com/baton/baton/net"
)

var errUpgradeOverHTTP2 = errors.New("uwsgi: status 101 cannot be sent over HTTP/2")

// appendHTTP2Fields appends fields in HTTP/2's form, except those that it forbids.
func appendHTTP2Fields(dst []http2.Field, fields []headerField) []http2.Field {
	for _, f := range fields {
		if field := http2.NewField(f.name, f.value); !http2.IsConnectionField(field) {
			dst = append(dst, field)
		}
	}
	return dst
}

func (p *http2Protocol) getTrailerSupport() trailerSupport { return trailersAlways }

// sendInformational withholds the response from a front end, because nginx's grpc_pass fails on one.
func (p *http2Protocol) sendInformational(status int, fields []headerField) error {
	wasRequested := status == http.StatusContinue && p.suppressContinue()
	if !wasRequested && p.conn.peer.isFrontEnd(p.text, &p.parsed) {
		return nil
	}
	header := appendHTTP2Fields([]http2.Field{http2.NewStatusField(status)}, fields)
	return p.stream.Write(&http2conn.Output{Header: header, ContentLength: noLength, Flushes: true})
}

func (p *http2Protocol) writeHeader(h *responseHeader) {
	p.suppressContinue()
	p.header = appendHTTP2Fields(append(p.header[:0], http2.NewStatusField(h.status)), h.fields)
	if !h.hasDate {
		p.header = append(p.header, http2.Field{Name: "date", Value: p.conn.config.date.GetValue(h.date)})
	}
	p.contentLength, p.isUpgrade, p.isCorked = h.contentLength, h.status == http.StatusSwitchingProtocols, false
	if p.conn.config.keepAlivesDisabled.Load() || hasConnectionClose(h.fields) {
		p.conn.HandleShutdown()
	}
}

func (p *http2Protocol) clearHeader() {
	clear(p.header)
	p.header = p.header[:0]
	if cap(p.header) > maxRetainedFields {
		p.header = nil
	}
}

// sendOutput sends the queued header section, followed by o.
func (p *http2Protocol) sendOutput(o *http2conn.Output) error {
	if p.isUpgrade {
		p.stream.Reset(http2.CodeHTTP11Required, errUpgradeOverHTTP2)
		return errUpgradeOverHTTP2
	}
	o.Header, o.ContentLength = p.header, p.contentLength
	err := p.stream.Write(o)
	p.clearHeader()
	return err
}

func (p *http2Protocol) cork() { p.isCorked = true }

func (p *http2Protocol) writeBody(first, second []byte) error {
	if p.state.request.body.length == noLength {
		p.isDuplex.Store(true)
	}
	flushes := !p.isCorked
	p.isCorked = false
	return p.sendOutput(&http2conn.Output{Body: [2][]byte{first, second}, Flushes: flushes})
}

func (p *http2Protocol) finish(body []byte, trailers []headerField, _ bool) error {
	o := http2conn.Output{Body: [2][]byte{body}, EndsStream: true}
	if !p.state.request.isHead {
		o.Trailers = appendHTTP2Fields(nil, trailers)
	}
	err := p.sendOutput(&o)
	if err != nil {
		p.abort(false)
	}
	return err
}

// abort always delivers the output, since the reset follows it in the connection.
func (p *http2Protocol) abort(bool) { p.stream.Reset(http2.CodeInternal, net.ErrClosed) }

func (p *http2Protocol) expire(outputStarted bool) {
	p.suppressContinue()
	p.stream.AbortInput(errTimedOut)
	code := http2.CodeInternal
	if !outputStarted && p.sendTimeoutResponse() {
		code = http2.CodeNoError
	}
	p.stream.Reset(code, errTimedOut)
}

// sendTimeoutResponse omits the body if flow control would delay it.
func (p *http2Protocol) sendTimeoutResponse() (isSent bool) {
	header := appendHTTP2Fields([]http2.Field{http2.NewStatusField(timeoutHeader.status)}, timeoutHeader.fields)
	empty := http2conn.Output{Header: header, ContentLength: noLength, EndsStream: true}
	withBody := empty
	withBody.Body[0], withBody.ContentLength = []byte(timeoutBody), timeoutHeader.contentLength
	return !p.state.request.isHead && p.stream.TryWrite(&withBody) || p.stream.TryWrite(&empty)
}
