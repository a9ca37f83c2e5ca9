package uwsgi

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"slices"

	"github.com/baton/baton/internal/http2conn"
	"github.com/baton/baton/net"
)

// resolveProtocols returns the meaning of Server.Protocols. As in net/http, the empty set means HTTP/1.1.
func resolveProtocols(setting *http.Protocols) (protocols http.Protocols) {
	if setting != nil && *setting != protocols {
		return *setting
	}
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(setting == nil)
	return protocols
}

// withALPN returns a copy of source that negotiates the server's protocols, also through GetConfigForClient.
func (c *config) withALPN(source *tls.Config) *tls.Config {
	result := source.Clone()
	result.NextProtos = c.selectNextProtos(source)
	if getConfig := source.GetConfigForClient; getConfig != nil {
		result.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			selected, err := getConfig(hello)
			if selected != nil && !slices.Equal(selected.NextProtos, c.selectNextProtos(selected)) {
				selected = c.withALPN(selected)
			}
			return selected, err
		}
	}
	return result
}

func (c *config) selectNextProtos(source *tls.Config) []string {
	return http2conn.AdjustNextProtos(source.NextProtos, c.protocols.HTTP2() && c.http2.IsUsableWith(source), c.protocols.HTTP1())
}

// httpAcceptor selects the protocol of each new HTTP connection, and attaches its handler.
type httpAcceptor struct{ config *config }

func (a httpAcceptor) ServeStream(s net.Stream) error {
	protocols, tlsState := a.config.protocols, s.ConnectionState()
	isHTTP2 := tlsState != nil && tlsState.NegotiatedProtocol == http2conn.ALPNProtocol && protocols.HTTP2()
	if tlsState == nil && protocols.UnencryptedHTTP2() {
		input, inputErr := s.Pending()
		prefix := input[:min(len(input), len(http2Preface))]
		isHTTP2 = string(prefix) == http2Preface[:len(prefix)] || !protocols.HTTP1()
		if isHTTP2 && len(prefix) < len(http2Preface) && protocols.HTTP1() {
			return inputErr // "P" may also start a POST
		}
	}
	switch {
	case isHTTP2:
		return serveHTTP2(a.config, s)
	case protocols.HTTP1():
		return serveHTTP1(a.config, s)
	case tlsState == nil:
		return fmt.Errorf("uwsgi: the connection has no TLS, and Server.Protocols is %v", protocols)
	default:
		return fmt.Errorf("uwsgi: the client negotiated the protocol %q, and Server.Protocols is %v", tlsState.NegotiatedProtocol, protocols)
	}
}
