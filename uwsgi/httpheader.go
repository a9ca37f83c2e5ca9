package uwsgi

import (
	"bytes"
	"net/http"

	"github.com/valyala/bytebufferpool"

	"github.com/baton/baton/internal/http1"
)

// A peerInfoSource is the protocol that embeds an httpHeaderReader.
type peerInfoSource interface{ getPeerInfo() *peerInfo }

// An httpHeaderReader is the requestHeaderReader of both HTTP versions. The header section has the syntax of HTTP/1.1.
type httpHeaderReader struct {
	owner      *requestState
	peerSource peerInfoSource
	text       []byte                     // nil unless the request is valid
	parsed     http1.HeaderSection        // indexes text
	varBlock   *bytebufferpool.ByteBuffer // built on demand
}

// initReader is called once, when the protocol is allocated.
func (h *httpHeaderReader) initReader(owner *requestState, peerSource peerInfoSource) {
	h.owner, h.peerSource = owner, peerSource
}

// clearParsed makes an invalid request empty.
func (h *httpHeaderReader) clearParsed() { h.parsed = http1.HeaderSection{Fields: h.parsed.Fields[:0]} }

// setText takes the text that h.parsed indexes, which must stay valid until resetReader.
func (h *httpHeaderReader) setText(text []byte) {
	h.text = text
	method, r := h.getMethod(), &h.owner.request
	r.isHead, r.isConnect = string(method) == http.MethodHead, string(method) == http.MethodConnect
}

func (h *httpHeaderReader) resetReader() {
	if h.varBlock != nil {
		varBlockPool.Put(h.varBlock)
		h.varBlock = nil
	}
	h.text = nil
}

func (h *httpHeaderReader) getMethod() []byte                            { return http1.SliceSpan(h.text, h.parsed.Method) }
func (h *httpHeaderReader) getTarget() []byte                            { return http1.SliceSpan(h.text, h.parsed.Target) }
func (h *httpHeaderReader) getRawHeader() ([]byte, *http1.HeaderSection) { return h.text, &h.parsed }
func (h *httpHeaderReader) getMetadata() requestMetadata                 { return h.peerSource.getPeerInfo() }

func (h *httpHeaderReader) getQuery() []byte {
	_, query, _ := bytes.Cut(h.getTarget(), []byte("?"))
	return query
}

func (h *httpHeaderReader) getPath() []byte {
	path := http1.SliceSpan(h.text, h.parsed.LiteralPath)
	if len(path) == 0 {
		path, _, _ = bytes.Cut(h.getTarget(), []byte("?"))
	}
	if !http1.IsPlainPath(path) {
		var found bool
		path, found = lookupVar(h.getVarBlock(), "PATH_INFO")
		if !found && h.text != nil { // it is too long for a variable
			rawPath, _, _ := splitTarget(h.text, &h.parsed)
			path = http1.NormalizePath(rawPath)
		}
	}
	return path
}

func (h *httpHeaderReader) getClientHost() string {
	addr, _ := h.peerSource.getPeerInfo().resolveClient(h.owner.config, h.text, &h.parsed)
	host, _ := splitAddr(addr)
	return host
}

func (h *httpHeaderReader) getVarBlock() []byte {
	if h.text == nil {
		return nil
	}
	if h.varBlock == nil {
		h.varBlock = h.peerSource.getPeerInfo().buildVarBlock(h.owner.config, h.text, &h.parsed)
	}
	return h.varBlock.B
}

func (h *httpHeaderReader) fillRequest(c *adaptedRequest) (callsHandler bool, err error) {
	err = c.fillFromHTTP(&h.owner.request, h.text, &h.parsed, h.peerSource.getPeerInfo())
	// net/http also responds to "OPTIONS *" itself, and some health probes send it.
	return c.request.RequestURI != "*" || c.request.Method != http.MethodOptions || h.owner.config.passesOptions, err
}

func (h *httpHeaderReader) hasFrontEnd() bool {
	peer := h.peerSource.getPeerInfo()
	return peer.remote == unixPeer || peer.isFrontEnd(h.text, &h.parsed)
}
