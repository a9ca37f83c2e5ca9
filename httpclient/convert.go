package httpclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	stdnet "net"
	"net/http"
	"time"

	"github.com/baton/baton/internal/http2conn"
)

// inheritedSettings are the settings of an http.Transport that have no field in Transport.
// The zero value is for a Transport that NewTransportFrom did not create.
type inheritedSettings struct {
	isSet                 bool  // selects net/http's User-Agent, ALPN default, shared dials and lack of health checks
	err                   error // a setting that cannot be honoured
	maxIdleConns          int
	tlsHandshakeTimeout   time.Duration
	responseHeaderTimeout time.Duration
	proxyConnectTimeout   time.Duration
}

// NewTransportFrom returns a Transport with the settings of source, in net/http's meaning: where source has no
// limit, neither has the result. A setting that cannot be honoured fails each request, with an error that names it.
// HTTP/2 is enabled only if it is in source.
//
// It copies the settings with source.Clone, so source can stay in use. The result's fields can be changed before
// its first request. It does not share source's connections, or the round trippers that were passed to its
// RegisterProtocol: one for http or https is a setting that cannot be honoured.
func NewTransportFrom(source *http.Transport) *Transport {
	if source == nil {
		return &Transport{inherited: inheritedSettings{err: errors.New("httpclient: the source passed to NewTransportFrom is nil")}}
	}
	// The first use of source writes some of its fields and its TLSClientConfig. Clone completes those writes.
	original, source := source, source.Clone()
	protocols, protocolsErr := convertProtocols(original)
	nextProtoErr := http2conn.CheckTLSNextProto("httpclient: http.Transport.TLSNextProto", source.TLSNextProto)
	return &Transport{
		DialContext:    selectDialFunc(source.DialContext, source.Dial),       //nolint:staticcheck // net/http still honours it
		DialTLSContext: selectDialFunc(source.DialTLSContext, source.DialTLS), //nolint:staticcheck // net/http still honours it
		TLSConfig:      source.TLSClientConfig,
		Protocols:      protocols,
		HTTP2:          source.HTTP2,

		Proxy:                  source.Proxy,
		ProxyConnectHeader:     source.ProxyConnectHeader,
		GetProxyConnectHeader:  source.GetProxyConnectHeader,
		OnProxyConnectResponse: source.OnProxyConnectResponse,

		// With a negative idle limit, net/http keeps no connection.
		DisableKeepAlives:  source.DisableKeepAlives || source.MaxIdleConns < 0 || source.MaxIdleConnsPerHost < 0,
		DisableCompression: source.DisableCompression,

		DialTimeout:            noLimit,
		ResponseTimeout:        noLimit,
		ExpectContinueTimeout:  source.ExpectContinueTimeout,
		IdleTimeout:            cmp.Or(source.IdleConnTimeout, noLimit),
		MaxConnsPerHost:        cmp.Or(source.MaxConnsPerHost, noLimit),
		MaxIdleConnsPerHost:    cmp.Or(source.MaxIdleConnsPerHost, http.DefaultMaxIdleConnsPerHost),
		MaxWaitingPerHost:      noLimit,
		MaxResponseHeaderBytes: max(source.MaxResponseHeaderBytes, 0),

		inherited: inheritedSettings{
			isSet:                 true,
			err:                   cmp.Or(protocolsErr, nextProtoErr, checkRegisteredProtocols(original)),
			maxIdleConns:          source.MaxIdleConns,
			tlsHandshakeTimeout:   source.TLSHandshakeTimeout,
			responseHeaderTimeout: source.ResponseHeaderTimeout,
			proxyConnectTimeout:   time.Minute, // fixed in net/http
		},
	}
}

// noLimit is the value that disables a limit of Transport.
const noLimit = -1

// selectDialFunc returns dialContext, or else the deprecated form of the same hook.
func selectDialFunc(dialContext dialFunc, dial func(network, addr string) (stdnet.Conn, error)) dialFunc {
	if dialContext != nil || dial == nil {
		return dialContext
	}
	return func(_ context.Context, network, addr string) (stdnet.Conn, error) { return dial(network, addr) }
}

// convertProtocols returns the protocols that source uses. Its first use has applied net/http's rules for HTTP/2,
// including GODEBUG, and has recorded the result in TLSNextProto.
func convertProtocols(source *http.Transport) (*http.Protocols, error) {
	hasHTTP2, protocols := source.TLSNextProto["h2"] != nil, new(http.Protocols)
	if source.Protocols == nil {
		protocols.SetHTTP1(true)
		protocols.SetHTTP2(hasHTTP2)
		return protocols, nil
	}
	*protocols = *source.Protocols
	protocols.SetHTTP2(protocols.HTTP2() && hasHTTP2)
	if !hasHTTP2 && protocols.UnencryptedHTTP2() && !protocols.HTTP1() {
		return nil, fmt.Errorf("httpclient: http.Transport.Protocols is %v, but HTTP/2 is disabled by GODEBUG=http2client=0 or a build tag", protocols)
	}
	return protocols, nil
}
