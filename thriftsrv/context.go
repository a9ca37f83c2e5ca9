package thriftsrv

import (
	"cmp"
	"context"
	"crypto/tls"
	stdnet "net"
	"net/http"
	"strings"
	"sync"

	"github.com/baton/baton/internal/requestctx"
	"github.com/baton/baton/internal/thriftwire"
	"github.com/baton/baton/internal/uwsgiwire"
	"github.com/baton/baton/uwsgi"
)

// A callContext is a method's context. It is allocated for each call, so the method may retain it.
type callContext struct {
	context.Context
	messageHeader thriftwire.MessageHeader
	frame         *thriftwire.HeaderFrame // nil unless the call uses THeader
	request       *http.Request           // nil unless the call arrived through ServeHTTP
	socket        *socketCall             // nil unless the call arrived at a Server

	mu      sync.Mutex    // guards headers
	headers []headerField // of the reply
}

type headerField struct{ name, value string }

type callKey struct{}

func (c *callContext) Value(key any) any {
	if key == (callKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// String prevents fmt from reading the fields, which other goroutines may be writing.
func (c *callContext) String() string { return "thriftsrv call context" }

func (c *callContext) getReplyHeaders() []headerField {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.headers
}

// Var returns a gateway variable of the call that ctx belongs to, or "" if there is none. REMOTE_ADDR and
// REMOTE_PORT are also available without a gateway.
func Var(ctx context.Context, name string) string {
	c, ok := ctx.Value(callKey{}).(*callContext)
	if !ok {
		return ""
	}
	var peer string
	switch value := requestctx.LookupVar(c, name); {
	case value != "" || !strings.HasPrefix(name, "REMOTE_"):
		return value
	case c.request != nil:
		peer = c.request.RemoteAddr
	case c.socket != nil:
		peer = c.socket.remoteAddr.String()
	default:
		return ""
	}
	host, port, err := stdnet.SplitHostPort(peer)
	if err != nil {
		host = "unix:" // as nginx writes it
	}
	return map[string]string{"REMOTE_ADDR": host, "REMOTE_PORT": port}[name]
}

// Header returns a header of the call that ctx belongs to, or "" if there is none.
// It looks for a THeader of exactly that name, and then for an HTTP header.
func Header(ctx context.Context, name string) string {
	c, ok := ctx.Value(callKey{}).(*callContext)
	if !ok {
		return ""
	}
	if c.frame != nil {
		if value, ok := c.frame.Header(name); ok {
			return value
		}
	}
	switch {
	case c.request == nil:
		return requestctx.LookupVar(c, string(uwsgiwire.AppendVarName(nil, name)))
	case strings.EqualFold(name, "Host"):
		return c.request.Host
	case strings.EqualFold(name, "Cookie"):
		return strings.Join(c.request.Header.Values(name), "; ")
	default:
		return strings.Join(c.request.Header.Values(name), ", ")
	}
}

// AddHeader adds a header to the reply to the call that ctx belongs to: as an HTTP header, as a THeader, or as
// both. It has no effect if the call uses neither, or after the method has returned. It is safe for concurrent
// use.
func AddHeader(ctx context.Context, name, value string) {
	if c, ok := ctx.Value(callKey{}).(*callContext); ok {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.headers = append(c.headers, headerField{name, value})
	}
}

// ConnectionState returns the TLS state of the call's connection, with the client's certificates, or nil.
// Under a Server, it works while the connection is open.
func ConnectionState(ctx context.Context) *tls.ConnectionState {
	switch c, ok := ctx.Value(callKey{}).(*callContext); {
	case ok && c.request != nil:
		return cmp.Or(uwsgi.ConnectionState(ctx), c.request.TLS) // behind a front end, TLS has no certificates
	case ok && c.socket != nil:
		return c.socket.stream.ConnectionState()
	default:
		return uwsgi.ConnectionState(ctx)
	}
}
