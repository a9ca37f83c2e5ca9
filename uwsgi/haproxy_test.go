package uwsgi_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

// A haproxyDeployment is HAProxy in front of a cleartext server and a TLS server, which share a log.
type haproxyDeployment struct {
	*testbed.HAProxy
	clientTLS *tls.Config
	servers   []*uwsgi.Server
	log       *testbed.Log
}

func startHAProxyDeployment(t *testing.T, config testbed.HAProxyConfig) haproxyDeployment {
	t.Helper()
	config.Examples, config.Certificate = "../examples/frontends", testbed.NewCertificate(t)
	d := haproxyDeployment{clientTLS: config.Certificate.Client, log: new(testbed.Log)}
	d.clientTLS.ServerName = "localhost"
	handler := uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s > %s, TLS=%t, %s", r.RemoteAddr, r.Context().Value(http.LocalAddrContextKey), r.TLS != nil, body)
	}))
	serve := func(tlsConfig *tls.Config) net.Addr {
		s := &uwsgi.Server{Handler: handler, ProxyProtocol: true, TrustedProxies: []string{"127.0.0.1"}, TLSConfig: tlsConfig, Logger: d.log.Logger()}
		d.servers = append(d.servers, s)
		return serveHTTP(t, "tcp", s)
	}
	config.Cleartext, config.TLS = serve(nil), serve(config.Certificate.Server)
	d.HAProxy = testbed.StartHAProxy(t, config)
	return d
}

// expectEmptyLog waits until the servers have closed every connection, and checks their log.
func (d haproxyDeployment) expectEmptyLog(t *testing.T) {
	t.Helper()
	for _, s := range d.servers {
		testbed.WaitUntil(t, "the health check's connection is closed", func() bool {
			stats := s.Stats()
			return stats.Accepted > 0 && stats.Conns == 0
		})
	}
	if text := d.log.String(); text != "" {
		t.Fatalf("the servers logged:\n%s", text)
	}
}

func runForEachProxyVersion(t *testing.T, test func(t *testing.T, sendProxy string)) {
	t.Helper()
	for _, sendProxy := range []string{"send-proxy", "send-proxy-v2"} {
		t.Run(sendProxy, func(t *testing.T) { testbed.CheckLeaks(t); test(t, sendProxy) })
	}
}

func TestProxyProtocolReportsClientBehindHAProxy(t *testing.T) {
	runForEachProxyVersion(t, func(t *testing.T, sendProxy string) {
		d := startHAProxyDeployment(t, testbed.HAProxyConfig{SendProxy: sendProxy})
		for usesTLS, c := range map[bool]net.Conn{false: testbed.Dial(t, d.CleartextAddr), true: tls.Client(testbed.Dial(t, d.TLSAddr), d.clientTLS)} {
			body := strings.Repeat("x", 100_000)
			testbed.Send(t, c, wireProtocol{http: true}.formatHeader("/", len(body))+body)
			readResponse(t, c).expect(t, http.StatusOK, fmt.Sprintf("%s > %s, TLS=%t, %s", c.LocalAddr(), c.RemoteAddr(), usesTLS, body))
		}
		d.expectEmptyLog(t)
	})
}

func TestProxyProtocolLogsNothingForHAProxyConnectOnlyCheck(t *testing.T) {
	runForEachProxyVersion(t, func(t *testing.T, sendProxy string) {
		startHAProxyDeployment(t, testbed.HAProxyConfig{SendProxy: sendProxy, ConnectOnlyCheck: true}).expectEmptyLog(t)
	})
}
