package uwsgi

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	stdnet "net"
	"net/http"
	"slices"
	"sync"

	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/uwsgiwire"
	"github.com/baton/baton/net"
)

// uwsgiHandler serves uwsgi connections, each of which carries one request.
type uwsgiHandler struct{ config *config }

func (h uwsgiHandler) ServeStream(s net.Stream) error {
	if h.config.usesProxyProtocol && !h.config.allowUWSGISource(s.RemoteAddr()) {
		return s.Close()
	}
	input, inputErr := s.Pending()
	packet, err := uwsgiwire.Decode(input)
	switch {
	case err == nil && packet.Modifier == uwsgiwire.Ping:
		return cmp.Or(s.WriteLater([]byte(uwsgiwire.Pong)), io.EOF)
	case err == nil || !errors.Is(err, uwsgiwire.ErrIncomplete):
	case inputErr == nil || len(input) == 0:
		return inputErr
	default:
		err = fmt.Errorf("the connection ended %d bytes into the packet", len(input))
	}
	p := uwsgiProtocolPool.Get().(*uwsgiProtocol)
	defer p.release()
	p.begin(h.config, s)
	p.metadata.tls = s.ConnectionState() // the stream may be closed by the time that a context is created
	if err != nil {
		return p.serveError(http.StatusBadRequest, fmt.Errorf("bad uwsgi packet: %w", err))
	}
	p.setInput(input[uwsgiwire.HeaderSize:packet.Size], input, packet.Size, http1.FixedLengthBody(packet.ContentLength))
	p.hasFullPathInfo, p.state.request.isHead = packet.Modifier == uwsgiwire.MountedRequest, packet.IsHead
	// Under TLS a close_notify follows, and nginx logs an error if it cannot write that.
	p.closing, p.isLastRequest = true, p.metadata.tls == nil
	p.setTotalDeadlines(p.state.outcome.StartTime)
	p.state.serve()
	return p.result
}

// A uwsgiProtocol is the protocol of a uwsgi request. rawHeader is the variable block. The response has no
// framing and ends with the connection: the front end adds Date, chunks and Connection for its client.
type uwsgiProtocol struct {
	streamProtocol
	metadata        uwsgiMetadata
	hasFullPathInfo bool // PATH_INFO is the whole path, whichever front end sent it
}

var uwsgiProtocolPool = sync.Pool{New: func() any {
	p := new(uwsgiProtocol)
	p.init(p)
	return p
}}

var (
	_ hijacker   = (*uwsgiProtocol)(nil)
	_ fileSender = (*uwsgiProtocol)(nil)
)

func (p *uwsgiProtocol) release() {
	p.reset()
	p.metadata = uwsgiMetadata{}
	uwsgiProtocolPool.Put(p)
}

func (p *uwsgiProtocol) getVar(name string) []byte {
	value, _ := lookupVar(p.rawHeader, name)
	return value
}

func (p *uwsgiProtocol) getMethod() []byte                            { return p.getVar("REQUEST_METHOD") }
func (p *uwsgiProtocol) getQuery() []byte                             { return p.getVar("QUERY_STRING") }
func (p *uwsgiProtocol) getClientHost() string                        { return string(p.getVar("REMOTE_ADDR")) }
func (p *uwsgiProtocol) getVarBlock() []byte                          { return p.rawHeader }
func (p *uwsgiProtocol) getRawHeader() ([]byte, *http1.HeaderSection) { return p.rawHeader, nil }
func (p *uwsgiProtocol) getMetadata() requestMetadata                 { return p.metadata }

func (p *uwsgiProtocol) getPath() []byte {
	pathInfo, scriptName := p.getVar("PATH_INFO"), p.getVar("SCRIPT_NAME")
	if len(scriptName) == 0 {
		return pathInfo
	}
	prefix, rest := splitPath(scriptName, pathInfo, p.getVar("REQUEST_URI"), !p.hasFullPathInfo && p.getVar("GATEWAY_INTERFACE") != nil)
	if len(prefix) == 0 {
		return rest
	}
	return slices.Concat(prefix, rest)
}

func (p *uwsgiProtocol) fillRequest(c *adaptedRequest) (callsHandler bool, err error) {
	return true, c.fillFromVars(&p.state.request, p.rawHeader, p.hasFullPathInfo)
}

// enableFullDuplex does nothing, because no uwsgi front end supports full duplex.
func (p *uwsgiProtocol) enableFullDuplex() {}

// sendInformational sends nothing, because every uwsgi front end takes the first response for the final one.
func (p *uwsgiProtocol) sendInformational(int, []headerField) error { return nil }

func (p *uwsgiProtocol) hasFrontEnd() bool                 { return true }
func (p *uwsgiProtocol) getTrailerSupport() trailerSupport { return trailersUnsupported }
func (p *uwsgiProtocol) requiresLength() bool              { return false }

func (p *uwsgiProtocol) writeHeader(h *responseHeader) {
	if p.needsUnreadBodyHandling(h) {
		p.prepareUnreadBody()
	}
	h.fields = slices.DeleteFunc(h.fields, func(f headerField) bool { return http1.EqualFold(f.name, "trailer") })
	p.output = append(appendHeader(p.output[:0], h), '\r', '\n')
	p.needsGuard = h.needsGuard()
}

func (p *uwsgiProtocol) writeBody(first, second []byte) error {
	return p.sendOutput(first, second, nil)
}

func (p *uwsgiProtocol) finish(body []byte, _ []headerField, goroutineExiting bool) error {
	return p.sendLastOutput(body, nil, goroutineExiting)
}

// uwsgiMetadata is the requestMetadata of a uwsgi request. It is one pointer, so an interface holds it without an allocation.
type uwsgiMetadata struct {
	tls *tls.ConnectionState // of the front end's connection; nil without TLS
}

func (uwsgiMetadata) getVarBlock(c *requestContext) string { return c.rawHeader }
func (m uwsgiMetadata) getTLSState() *tls.ConnectionState  { return m.tls }

// getLocalAddr never returns the listener's address, because gin trusts X-Forwarded-For if that is a unix one.
func (uwsgiMetadata) getLocalAddr(c *requestContext) stdnet.Addr { return c.getServerAddr() }
