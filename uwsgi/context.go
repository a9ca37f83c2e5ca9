package uwsgi

import (
	"context"
	"crypto/tls"
	stdnet "net"
	"net/http"
	"strconv"
	"sync/atomic"

	"github.com/baton/baton/internal/reqtrack"
	"github.com/baton/baton/internal/requestctx"
)

// Var returns a gateway variable, such as REMOTE_USER, inside an http.Handler.
// It returns "" if there is none, or if r was not served by this package.
func Var(r *http.Request, name string) string {
	return requestctx.LookupVar(r.Context(), name)
}

// ConnectionState returns the TLS state, with the peer's certificates, of the connection on which ctx's
// request arrived, or nil without TLS. On a uwsgi listener that peer is the front end.
func ConnectionState(ctx context.Context) *tls.ConnectionState {
	if c, ok := ctx.Value(requestctx.VarsKey{}).(*requestContext); ok {
		return c.metadata.getTLSState()
	}
	return nil
}

// A requestContext is a request's context. It may outlive the request, so it refers to no pooled state after End.
type requestContext struct {
	requestctx.Context
	config    *config
	rawHeader string
	metadata  requestMetadata
	varBlock  atomic.Pointer[string] // a cache for metadata.getVarBlock
	mount     atomic.Pointer[mountVars]
}

// A requestMetadata is the protocol-specific part of a requestContext. It is immutable, and is never pooled.
type requestMetadata interface {
	// getVarBlock returns the gateway variables of c's request, in uwsgi's encoding.
	getVarBlock(c *requestContext) string
	// getLocalAddr returns the value of http.LocalAddrContextKey.
	getLocalAddr(c *requestContext) stdnet.Addr
	getTLSState() *tls.ConnectionState
}

// init must be called before c is used. rawHeader is a copy of the raw header of rs.protocol.
func (c *requestContext) init(rs *requestState, rawHeader string, deadline *reqtrack.Deadline, notifier requestctx.DisconnectNotifier) {
	c.Init(rs.config.tracker, deadline, notifier)
	c.config, c.rawHeader, c.metadata = rs.config, rawHeader, rs.protocol.getMetadata()
	if rs.connContext != nil {
		c.SetParent(rs.connContext)
	}
}

// LookupVar implements requestctx.Vars.
func (c *requestContext) LookupVar(name string) string {
	if value, found := c.mount.Load().lookup(name); found {
		return value
	}
	if c.rawHeader == "" { // the request is invalid, and c belongs to its log record
		return ""
	}
	value, _ := lookupVar(c.metadata.getVarBlock(c), name)
	return value
}

func (c *requestContext) Value(key any) any {
	switch key {
	case requestctx.VarsKey{}:
		return c
	case http.ServerContextKey:
		return c.config.stdServer
	case http.LocalAddrContextKey:
		return c.metadata.getLocalAddr(c)
	}
	return c.Context.Value(key)
}

// getServerAddr returns the address that the client connected to, according to the variables.
func (c *requestContext) getServerAddr() stdnet.Addr {
	port, _ := strconv.ParseUint(c.LookupVar("SERVER_PORT"), 10, 16) // zero if it was not sent
	return &stdnet.TCPAddr{IP: stdnet.ParseIP(c.LookupVar("SERVER_ADDR")), Port: int(port)}
}
