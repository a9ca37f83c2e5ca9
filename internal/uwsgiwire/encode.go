package uwsgiwire

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/baton/baton/internal/http1"
)

// Encode is AppendRequest to a new slice.
func Encode(r *http.Request, length int64, extraVars map[string]string) ([]byte, error) {
	return AppendRequest(nil, r, length, extraVars)
}

// AppendRequest appends the packet that nginx would send for r, with a body of length bytes.
// extraVars follow the standard variables, and replace those with the same key.
func AppendRequest(dst []byte, r *http.Request, length int64, extraVars map[string]string) ([]byte, error) {
	head := http1.RequestHead{Method: r.Method, URL: r.URL, Host: r.Host}
	if err := head.Check(); err != nil {
		return dst, err
	}
	packetStart := len(dst)
	dst = AppendHeader(dst, Request)
	addVar := func(key, value string) {
		if _, replaced := extraVars[key]; !replaced {
			dst = AppendVar(dst, key, value)
		}
	}
	secure, server := r.URL.Scheme == "https", url.URL{Host: head.Host}
	scheme, defaultPort := "http", "80"
	if secure {
		scheme, defaultPort = "https", "443"
	}
	addVar("REQUEST_METHOD", head.Method)
	addVar("REQUEST_URI", r.URL.RequestURI())
	addVar("PATH_INFO", string(http1.NormalizePath([]byte(r.URL.EscapedPath()))))
	addVar("QUERY_STRING", r.URL.RawQuery)
	addVar("SERVER_PROTOCOL", "HTTP/1.1")
	addVar("REQUEST_SCHEME", scheme)
	addVar("SERVER_NAME", server.Hostname())
	addVar("SERVER_PORT", cmp.Or(server.Port(), defaultPort))
	addVar("HTTP_HOST", head.Host)
	if secure {
		addVar("HTTPS", "on")
	}
	if length > 0 {
		addVar("CONTENT_LENGTH", strconv.FormatInt(length, 10))
	}
	// RemoteAddr is set if r is a server request that is being forwarded.
	if host, port, err := net.SplitHostPort(r.RemoteAddr); err == nil {
		addVar("REMOTE_ADDR", host)
		addVar("REMOTE_PORT", port)
	}
	for name, values := range r.Header {
		if err := http1.CheckField(name, values); err != nil {
			return dst, err
		}
		if strings.Contains(name, "_") {
			return dst, fmt.Errorf(`header %s has "_" in its name, which uwsgi cannot distinguish from "-"`, name)
		}
		if key := string(AppendVarName(nil, name)); len(values) > 0 && !http1.IsFraming(name) && !IsFilteredVar(key) {
			addVar(key, strings.Join(values, GetValueSeparator(key)))
		}
	}
	for key, value := range extraVars {
		dst = AppendVar(dst, key, value)
	}
	return dst, SetBlockSize(dst[packetStart:])
}
