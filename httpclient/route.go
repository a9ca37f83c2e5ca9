package httpclient

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"net/url"

	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/http1/hostname"
	"github.com/baton/baton/internal/roundtrip"
)

// A hostKey identifies the requests that can share a connection.
type hostKey struct {
	addr        string // the URL's host and port; empty if the proxy forwards the requests
	proxyURL    string
	secure      bool // the URL's scheme is https
	mayUseHTTP2 bool
}

// A route is the destination of a request, and the proxy that is used to reach it.
type route struct {
	hostKey
	proxy *url.URL // nil for none
}

// isForwardedByProxy reports whether requests are addressed to the proxy instead of being tunnelled.
func (r route) isForwardedByProxy() bool { return r.proxy != nil && r.addr == "" }

// getOrigin returns the scheme and host of the origin server.
func (r route) getOrigin() *url.URL {
	origin := &url.URL{Scheme: "http", Host: r.addr}
	if r.secure {
		origin.Scheme = "https"
	}
	return origin
}

// getFirstHop returns the scheme and host of the server that is dialed.
func (r route) getFirstHop() *url.URL {
	if r.proxy != nil {
		return r.proxy
	}
	return r.getOrigin()
}

// resolveRoute validates head and selects its route. It calls getRequest only if t.Proxy is set.
func (t *Transport) resolveRoute(head *http1.RequestHead, getRequest func() *http.Request) (r route, err error) {
	if t.inherited.err != nil {
		return r, t.inherited.err
	}
	head.EncodeHost = hostname.EncodeForHeader
	err = head.Check()
	if err != nil {
		return r, fmt.Errorf("httpclient: %w", err)
	}
	u := head.URL
	r.addr, r.secure = hostname.EncodeForDial(u.Host), u.Scheme == "https"
	switch {
	case !r.secure && u.Scheme != "http":
		return r, fmt.Errorf("httpclient: the URL must use http or https: unsupported protocol scheme %q", u.Scheme)
	case u.Host == "":
		return r, errNoHost
	case t.Proxy != nil:
		err = t.applyProxy(&r, head, getRequest())
	}
	r.mayUseHTTP2 = t.mayUseHTTP2(head, r)
	return r, err
}

// applyProxy updates r and head for the proxy of request, if it has one.
func (t *Transport) applyProxy(r *route, head *http1.RequestHead, request *http.Request) (err error) {
	r.proxy, err = t.selectProxy(request)
	if r.proxy == nil || err != nil {
		return err
	}
	if getDefaultPort(r.proxy.Scheme) == "" {
		return fmt.Errorf("httpclient: unsupported proxy scheme %q: use http, https or socks5", r.proxy.Scheme)
	}
	r.proxy = hostname.EncodeURL(r.proxy)
	r.proxyURL = r.proxy.String()
	if !r.secure && !isSOCKS(r.proxy) {
		r.addr, head.Absolute = "", true // one connection to the proxy serves all origin servers
	}
	return nil
}

// appendHead appends a request's header section without its final empty line.
func (t *Transport) appendHead(dst []byte, head *http1.RequestHead, r route) ([]byte, error) {
	dst, err := head.Append(dst)
	if err != nil {
		return dst, fmt.Errorf("httpclient: %w", err)
	}
	if _, set := head.Header["User-Agent"]; !set {
		dst = http1.AppendField(dst, "User-Agent", t.getDefaultUserAgent())
	}
	if r.isForwardedByProxy() {
		dst = appendCredentials(dst, head.Header, proxyAuthorization, r.proxy.User)
	}
	return dst, nil
}

func (t *Transport) getDefaultUserAgent() string {
	if t.inherited.isSet {
		return "Go-http-client/1.1" // servers and their firewalls see no change
	}
	return "Baton"
}

// newPolicy returns the policy for a request with this head. Its WriteMode is WriteInline.
func (t *Transport) newPolicy(ctx context.Context, head *http1.RequestHead) roundtrip.Policy {
	policy := roundtrip.NewPolicy(t.getRoundTripConfig(), head.Method, head.Header)
	policy.Trace = httptrace.ContextClientTrace(ctx)
	policy.ExpectsContinue = head.Length != 0 && roundtrip.HasExpectContinue(head.Header)
	policy.AllowsHTTP1 = t.allowsHTTP1()
	if t.inherited.isSet {
		_, hasUserAgent := head.Header["User-Agent"]
		policy.NamesVersionInUserAgent = !hasUserAgent
	}
	return policy
}

// applyDisableKeepAlives updates policy and the serialized header of a request for t.DisableKeepAlives.
func (t *Transport) applyDisableKeepAlives(dst []byte, header http.Header, policy *roundtrip.Policy) []byte {
	if !t.DisableKeepAlives || policy.CloseConn {
		return dst
	}
	policy.CloseConn = true
	if roundtrip.IsUpgrade(header) { // "close" would contradict it
		return dst
	}
	return append(dst, "Connection: close\r\n"...)
}
