package httpclient

import (
	"cmp"
	"context"
	"encoding/base64"
	"maps"
	stdnet "net"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/proxy"

	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/internal/roundtrip"
	"github.com/baton/baton/net"
)

func isSOCKS(proxyURL *url.URL) bool { return strings.HasPrefix(proxyURL.Scheme, "socks5") }

const proxyAuthorization = "Proxy-Authorization"

func formatCredentials(user *url.Userinfo) string {
	password, _ := user.Password()
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password))
}

// appendCredentials appends a field called name with user's Basic credentials, unless user is nil
// or header, the request's own, has that field.
func appendCredentials(dst []byte, header http.Header, name string, user *url.Userinfo) []byte {
	if user == nil {
		return dst
	}
	for key, values := range header {
		if len(values) > 0 && http1.EqualFold(key, name) {
			return dst
		}
	}
	return http1.AppendField(dst, name, formatCredentials(user))
}

// selectProxy calls t.Proxy, unless request is already cancelled.
func (t *Transport) selectProxy(request *http.Request) (*url.URL, error) {
	if ctx := request.Context(); ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return t.Proxy(request)
}

// openTunnel asks r.proxy, to which stream is connected, for a tunnel to the origin server.
func (t *Transport) openTunnel(ctx context.Context, stream net.Stream, r route) error {
	addr := formatHostPort(r.getOrigin())
	if isSOCKS(r.proxy) {
		return openSOCKSTunnel(ctx, stream, r.proxy, addr)
	}
	request, err := t.newConnectRequest(ctx, r.proxy, addr)
	if err != nil {
		return err
	}
	connectCtx, cancel := context.WithTimeout(ctx, cmp.Or(t.inherited.proxyConnectTimeout, limit.NoTimeout))
	defer cancel()
	response, err := t.sendConnectRequest(connectCtx, stream, request)
	if err != nil {
		return err
	}
	isAccepted := response.StatusCode/100 == 2
	if isAccepted {
		response.Body = http.NoBody // instead of stream, which stays open even if the hook closes the body
	}
	defer response.Body.Close()
	if t.OnProxyConnectResponse != nil {
		err = t.OnProxyConnectResponse(ctx, r.proxy, request, response)
	}
	if err == nil && !isAccepted {
		err = newConnectError(response)
	}
	return err
}

// newConnectRequest returns the CONNECT request for addr. Credentials in proxyURL replace those of the header.
func (t *Transport) newConnectRequest(ctx context.Context, proxyURL *url.URL, addr string) (_ *http.Request, err error) {
	configured := t.ProxyConnectHeader
	if t.GetProxyConnectHeader != nil {
		configured, err = t.GetProxyConnectHeader(ctx, proxyURL, addr)
		if err != nil {
			return nil, err
		}
	}
	header := make(http.Header)
	maps.Copy(header, configured)
	if proxyURL.User != nil {
		maps.DeleteFunc(header, func(name string, _ []string) bool { return http1.EqualFold(name, proxyAuthorization) })
		header.Set(proxyAuthorization, formatCredentials(proxyURL.User))
	}
	return &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: addr}, Host: addr, Header: header}, nil
}

// sendConnectRequest sends source on stream. Only ctx limits its duration.
func (t *Transport) sendConnectRequest(ctx context.Context, stream net.Stream, source *http.Request) (*http.Response, error) {
	head := http1.RequestHead{Method: source.Method, URL: source.URL, Host: source.Host, Header: source.Header}
	err := head.Check()
	if err != nil {
		return nil, err
	}
	header, err := t.appendHead(nil, &head, route{})
	if err != nil {
		return nil, err
	}
	config := roundtrip.TransportConfig{ErrorPrefix: errorPrefix, ResponseTimeout: limit.NoTimeout, MaxHeaderBytes: t.getMaxHeaderBytes()}
	request := roundtrip.Request{
		Source: source, Context: ctx, Header: append(header, '\r', '\n'),
		Policy: roundtrip.NewPolicy(config, head.Method, head.Header),
	}
	request.Policy.CloseConn = true
	response, _, err := roundtrip.Do(roundtrip.Conn{Stream: stream}, &request)
	return response, err
}

// openSOCKSTunnel runs the SOCKS 5 handshake for addr.
func openSOCKSTunnel(ctx context.Context, stream net.Stream, proxyURL *url.URL, addr string) error {
	var auth *proxy.Auth
	if user := proxyURL.User; user != nil {
		password, _ := user.Password()
		auth = &proxy.Auth{User: user.Username(), Password: password}
	}
	dialer, err := proxy.SOCKS5("tcp", formatHostPort(proxyURL), auth, connectedDialer{stream})
	if err != nil {
		return err
	}
	// The dialer's own DialContext would start a goroutine, and report a timeout instead of ctx's cause.
	stop := context.AfterFunc(ctx, func() { _ = stream.Abort() })
	_, err = dialer.Dial("tcp", addr)
	if !stop() {
		return context.Cause(ctx)
	}
	return err
}

// A connectedDialer is a proxy.Dialer that returns a stream which is already connected to the proxy.
type connectedDialer struct{ stream net.Stream }

func (d connectedDialer) Dial(_, _ string) (stdnet.Conn, error) { return d.stream, nil }
