package httpclient_test

import (
	"crypto/tls"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

func TestTransportCompletesTLSRenegotiation(t *testing.T) {
	cert := testbed.NewCertificate(t)
	backend, _ := startNetHTTPServer(t, "tcp", nil, echoRequest)
	origin := "https://" + testbed.StartRenegotiatingApache(t, cert, backend).String()
	proxyAddr, _ := startNetHTTPServer(t, "tcp", cert.Server, serveProxy)
	for name, test := range map[string]struct {
		paths []string
		body  string
		proxy *url.URL
	}{
		"new connection":    {paths: []string{"/private", "/"}},
		"reused connection": {paths: []string{"/", "/private", "/private"}},
		"streamed body":     {paths: []string{"/private", "/"}, body: strings.Repeat("x", 100<<10)},
		"TLS proxy":         {paths: []string{"/private", "/"}, proxy: &url.URL{Scheme: "https", Host: proxyAddr.String(), User: url.UserPassword("u", "p")}},
	} {
		t.Run(name, func(t *testing.T) {
			runForEachAPI(t, func(t *testing.T, c testClient) {
				var connectionCount atomic.Int32
				c.ProxyConnectHeader = http.Header{"X-Connect": {"1"}}
				c.Proxy, c.TLSConfig = http.ProxyURL(test.proxy), cert.Client.Clone()
				c.TLSConfig.Renegotiation, c.TLSConfig.Certificates = tls.RenegotiateOnceAsClient, cert.Server.Certificates
				// crypto/tls calls this in a connection's first handshake only.
				c.TLSConfig.VerifyConnection = func(state tls.ConnectionState) error {
					if state.Version == tls.VersionTLS12 { // the proxy uses TLS 1.3
						connectionCount.Add(1)
					}
					return nil
				}
				for _, path := range test.paths {
					expected := "POST " + backend.String() + " " + path + " " + test.body
					c.expectResponse(testRequest{method: http.MethodPost, url: origin + path, body: test.body}, http.StatusOK, expected)
				}
				if count := connectionCount.Load(); count != 1 {
					t.Errorf("connection count = %d, expected 1", count)
				}
			})
		})
	}
}

func TestTransportReportsDisabledTLSRenegotiation(t *testing.T) {
	cert := testbed.NewCertificate(t)
	backend, _ := startNetHTTPServer(t, "tcp", nil, echoRequest)
	origin := "https://" + testbed.StartRenegotiatingApache(t, cert, backend).String()
	runForEachAPI(t, func(t *testing.T, c testClient) {
		c.TLSConfig = cert.Client
		err := c.doRequest(testRequest{url: origin + "/private"}).err
		if err == nil || !strings.Contains(err.Error(), "no renegotiation") {
			t.Errorf("error = %v, expected crypto/tls to reject the renegotiation", err)
		}
	})
}
