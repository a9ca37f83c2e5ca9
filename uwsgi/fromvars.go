package uwsgi

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/uwsgiwire"
)

var errNoMethod = errors.New("the request has no REQUEST_METHOD: add `include uwsgi_params;` to the nginx location " +
	"(one uwsgi_param in a location cancels all that it would inherit)")

// gatewayVars are the variables that an http.Request is made from.
type gatewayVars struct {
	method, protocol, requestURI, query string
	scriptName, pathInfo                string
	host, serverName, serverPort        string
	scheme, uwsgiScheme, https          string
	contentType, contentLength          string
	isCGI                               bool // GATEWAY_INTERFACE was sent
}

// fillFromVars fills in c.request. All of its strings share one allocation.
func (c *adaptedRequest) fillFromVars(r *Request, rawHeader []byte, hasFullPathInfo bool) error {
	text, fieldCount, namesEnd := buildRequestText(rawHeader)
	block, names := text[:len(rawHeader)], text[len(rawHeader):namesEnd]
	var v gatewayVars
	header := http1.NewHeaderBuilder(fieldCount)
	for key, value := range uwsgiwire.All(block) {
		if !isHeaderVar(key) {
			v.setVar(key, value)
			continue
		}
		n := len(key) - len(uwsgiwire.HeaderPrefix)
		header.Add(names[:n], value)
		names = names[n:]
	}
	if v.method == "" {
		return errNoMethod
	}
	if v.contentType != "" {
		header.Add("Content-Type", v.contentType)
	}
	if v.contentLength != "" {
		header.Add("Content-Length", v.contentLength)
	}
	v.fillURL(&c.url, hasFullPathInfo)
	if len(header.Header) < fieldCount { // a name was repeated
		if cookies := header.Header["Cookie"]; len(cookies) > 1 {
			header.Header["Cookie"] = []string{strings.Join(cookies, "; ")}
		}
	}
	request := c.initRequest(r, block)
	request.Method, request.URL, request.Header, request.ContentLength = v.method, &c.url, header.Header, r.body.length
	request.Host, request.RemoteAddr = v.host, text[namesEnd:]
	request.Proto, request.ProtoMajor, request.ProtoMinor = parseProtocol(v.protocol)
	request.RequestURI = v.requestURI
	if request.RequestURI == "" {
		request.RequestURI = c.url.RequestURI()
	}
	secure := strings.EqualFold(cmp.Or(v.uwsgiScheme, v.scheme), "https") || strings.EqualFold(v.https, "on") || v.https == "1"
	if secure {
		request.TLS = &tls.ConnectionState{HandshakeComplete: true}
	}
	if request.Host == "" {
		request.Host = v.getServerHost(secure)
	}
	return nil
}

// initRequest returns c.request with only its context set. rawHeader is a copy of the protocol's raw header.
func (c *adaptedRequest) initRequest(r *Request, rawHeader string) *http.Request {
	if r.context == nil {
		r.bindContext(&c.context, rawHeader)
	}
	// WithContext is the only way to set the context. Its copy stays on the stack.
	c.request = *c.request.WithContext(r.context)
	return &c.request
}

func (v *gatewayVars) setVar(key, value string) {
	switch key {
	case "REQUEST_METHOD":
		v.method = value
	case "SERVER_PROTOCOL":
		v.protocol = value
	case "REQUEST_URI":
		v.requestURI = value
	case "QUERY_STRING":
		v.query = value
	case "SCRIPT_NAME":
		v.scriptName = value
	case "PATH_INFO":
		v.pathInfo = value
	case "HTTP_HOST":
		v.host = value
	case "SERVER_NAME":
		v.serverName = value
	case "SERVER_PORT":
		v.serverPort = value
	case "REQUEST_SCHEME":
		v.scheme = value
	case "UWSGI_SCHEME":
		v.uwsgiScheme = value
	case "HTTPS":
		v.https = value
	case "CONTENT_TYPE":
		v.contentType = value
	case "CONTENT_LENGTH":
		v.contentLength = value
	case "GATEWAY_INTERFACE":
		v.isCGI = true
	}
}

// isHeaderVar reports whether a variable becomes an entry of http.Request.Header.
func isHeaderVar[T http1.ByteSeq](key T) bool {
	return len(key) > len(uwsgiwire.HeaderPrefix) && string(key[:len(uwsgiwire.HeaderPrefix)]) == uwsgiwire.HeaderPrefix &&
		string(key) != "HTTP_HOST" && !uwsgiwire.IsFilteredVar(key)
}

// buildRequestText concatenates block, the canonical names of its fieldCount headers and the
// client's address into one string. The names end at namesEnd.
func buildRequestText(block []byte) (text string, fieldCount, namesEnd int) {
	scratch := buffer.Get(2*len(block) + len("[]:0"))
	defer scratch.Release()
	scratch.B = append(scratch.B, block...)
	b := scratch.B
	var addr, port []byte
	for key, value := range uwsgiwire.All(block) {
		switch {
		case isHeaderVar(key):
			b = appendHeaderName(b, key[len(uwsgiwire.HeaderPrefix):])
			fieldCount++
		case string(key) == "REMOTE_ADDR":
			addr = value
		case string(key) == "REMOTE_PORT":
			port = value
		case len(value) > 0 && (string(key) == "CONTENT_TYPE" || string(key) == "CONTENT_LENGTH"):
			fieldCount++
		}
	}
	return string(appendRemoteAddr(b, addr, port)), fieldCount, len(b)
}

// appendRemoteAddr appends the client's address in the form that net/http gives it.
func appendRemoteAddr(dst, addr, port []byte) []byte {
	switch {
	case len(addr) == 0:
		return dst
	case bytes.HasPrefix(addr, []byte("unix:")):
		return append(dst, '@')
	case bytes.IndexByte(addr, ':') >= 0:
		dst = append(append(append(dst, '['), addr...), ']')
	default:
		dst = append(dst, addr...)
	}
	if len(port) == 0 {
		return append(dst, ':', '0')
	}
	return append(append(dst, ':'), port...)
}

// fillURL routes on PATH_INFO, because the front end's access rules matched that.
func (v *gatewayVars) fillURL(u *url.URL, hasFullPathInfo bool) {
	prefix, rest := splitPath(v.scriptName, v.pathInfo, v.requestURI, v.isCGI && !hasFullPathInfo)
	u.Path = prefix + rest
	u.RawQuery = v.query
	raw, query, hasQuery := strings.Cut(v.requestURI, "?")
	u.ForceQuery = hasQuery && query == "" && v.query == ""
	if u.Path == "" {
		u.Path = "/"
	}
	// REQUEST_URI precedes any rewrite, so it may name a different path.
	if raw != u.Path || !http1.IsLiteralPath(raw) {
		if decoded, err := url.PathUnescape(raw); err == nil && decoded == u.Path && raw != u.EscapedPath() {
			u.RawPath = raw
		}
	}
}

func (v *gatewayVars) getServerHost(secure bool) string {
	defaultPort := "80"
	if secure {
		defaultPort = "443"
	}
	if v.serverName == "" || v.serverPort == "" || v.serverPort == defaultPort {
		return v.serverName
	}
	return v.serverName + ":" + v.serverPort
}

func parseProtocol(protocol string) (proto string, major, minor int) {
	if major, minor, ok := http.ParseHTTPVersion(protocol); ok {
		return protocol, major, minor
	}
	// Apache and lighttpd may omit the minor version.
	if major, err := strconv.Atoi(strings.TrimPrefix(protocol, "HTTP/")); err == nil && major > 1 {
		return protocol + ".0", major, 0
	}
	return "HTTP/1.1", 1, 1
}
