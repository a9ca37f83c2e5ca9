package uwsgi

import (
	"bytes"
	stdnet "net"

	"github.com/valyala/bytebufferpool"

	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/uwsgiwire"
)

var varBlockPool bytebufferpool.Pool

// getVarBlock implements requestMetadata.
func (p *peerInfo) getVarBlock(c *requestContext) string {
	if c.varBlock.Load() == nil {
		parsed := http1.HeaderSection{Limits: c.config.headerLimits}
		rawHeader := []byte(c.rawHeader)
		_ = parsed.ParseRequest(rawHeader) // it has been parsed successfully before
		block := p.buildVarBlock(c.config, rawHeader, &parsed)
		c.varBlock.Store(new(block.String()))
		varBlockPool.Put(block)
	}
	return *c.varBlock.Load()
}

// buildVarBlock returns the variable block that nginx would send for an HTTP request from p.
// The caller puts it back into varBlockPool.
func (p *peerInfo) buildVarBlock(c *config, rawHeader []byte, h *http1.HeaderSection) *bytebufferpool.ByteBuffer {
	vars := varBlockPool.Get()
	method, target := http1.SliceSpan(rawHeader, h.Method), http1.SliceSpan(rawHeader, h.Target)
	rawPath, query, host := splitTarget(rawHeader, h)
	addr, secure := p.resolveClient(c, rawHeader, h)
	remoteHost, remotePort := splitAddr(addr)
	localHost, localPort := splitAddr(unixPeer)
	if p.remote != unixPeer {
		localHost, localPort = splitAddr(p.local)
	}
	contentType, _ := h.Lookup(rawHeader, "content-type")
	contentLength, _ := h.Lookup(rawHeader, "content-length")

	b := appendVar(vars.B, "REQUEST_METHOD", method)
	b = appendVar(b, "REQUEST_URI", target)
	b = appendVar(b, "PATH_INFO", http1.NormalizePath(rawPath))
	b = appendVar(b, "QUERY_STRING", query)
	b = appendVar(b, "CONTENT_TYPE", contentType)
	b = appendVar(b, "CONTENT_LENGTH", contentLength)
	b = appendVar(b, "SERVER_PROTOCOL", p.getProto(h))
	if secure {
		b = appendVar(appendVar(b, "REQUEST_SCHEME", "https"), "HTTPS", "on")
	} else {
		b = appendVar(b, "REQUEST_SCHEME", "http")
	}
	b = appendVar(appendVar(b, "REMOTE_ADDR", remoteHost), "REMOTE_PORT", remotePort)
	b = appendVar(appendVar(b, "SERVER_ADDR", localHost), "SERVER_PORT", localPort)
	b = appendVar(b, "SERVER_NAME", trimPort(host))
	if len(host) > 0 {
		b = appendVar(b, "HTTP_HOST", host)
	}
	var scratch [64]byte
	for _, f := range h.Fields {
		// X_A would map to the same variable as X-A, which a proxy may have checked or removed.
		name := http1.SliceSpan(rawHeader, f.Name)
		if key := uwsgiwire.AppendVarName(scratch[:0], name); isHeaderVar(key) && bytes.IndexByte(name, '_') < 0 {
			b = appendVar(b, key, http1.SliceSpan(rawHeader, f.Value))
		}
	}
	vars.B = b
	return vars
}

// appendVar omits a variable whose size the encoding cannot represent, which Server.MaxHeaderBytes may allow.
func appendVar[K, V http1.ByteSeq](block []byte, key K, value V) []byte {
	if max(len(key), len(value)) > uwsgiwire.MaxBlockBytes {
		return block
	}
	return uwsgiwire.AppendVar(block, key, value)
}

// splitTarget returns the parts of a request's target. host is the Host header, unless the target has one.
func splitTarget(rawHeader []byte, h *http1.HeaderSection) (rawPath, query, host []byte) {
	target := http1.SliceSpan(rawHeader, h.Target)
	rawPath, query, _ = bytes.Cut(target, []byte("?"))
	host = http1.SliceSpan(rawHeader, h.Host)
	if target[0] != '/' {
		u, _ := http1.ParseTarget(string(http1.SliceSpan(rawHeader, h.Method)), string(target)) // ParseRequest has checked it
		rawPath = []byte(u.EscapedPath())
		if u.Host != "" {
			host = []byte(u.Host)
		}
	}
	return rawPath, query, host
}

// splitAddr returns a host and a port as nginx writes them.
func splitAddr(addr string) (host, port string) {
	if addr == unixPeer || addr == "" {
		return "unix:", ""
	}
	host, port, _ = stdnet.SplitHostPort(addr)
	if port == "0" {
		port = ""
	}
	return host, port
}

func trimPort(host []byte) []byte {
	if colon := bytes.LastIndexByte(host, ':'); colon > bytes.LastIndexByte(host, ']') {
		return host[:colon]
	}
	return host
}
