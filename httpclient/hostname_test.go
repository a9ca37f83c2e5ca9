package httpclient_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

// redirectDials makes c connect only to addr, and returns the addresses that it asks for.
func redirectDials(c testClient, addr string) <-chan string {
	dialedAddrs := make(chan string, 8)
	c.DialContext = func(ctx context.Context, network, dialedAddr string) (net.Conn, error) {
		dialedAddrs <- dialedAddr
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	return dialedAddrs
}

func TestTransportEncodesInternationalNameForDialSNIAndPool(t *testing.T) {
	certificate := testbed.NewCertificate(t)
	runForEachAPI(t, func(t *testing.T, c testClient) {
		addr, _ := startNetHTTPServer(t, "tcp", certificate.Server.Clone(), func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.TLS.ServerName, " ", r.Host)
		})
		dialedAddrs := redirectDials(c, addr.String())
		c.TLSConfig = &tls.Config{InsecureSkipVerify: true} // the certificate is for localhost
		for host, header := range map[string]string{"bücher": "xn--bcher-kva", "Bücher": "xn--Bcher-kva", "xn--bcher-kva": "xn--bcher-kva"} {
			c.expectResponse(testRequest{url: "https://" + host + ".test:8443/"}, 200, "xn--bcher-kva.test "+header+".test:8443")
		}
		if dialed := <-dialedAddrs; dialed != "xn--bcher-kva.test:8443" || len(dialedAddrs) != 0 {
			t.Errorf("dialed %q and %d more, expected only xn--bcher-kva.test:8443", dialed, len(dialedAddrs))
		}
	})
}

func TestTransportEncodesInternationalNamesOfProxyAndTunnel(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		targets := make(chan string, 1)
		proxy := startStubServer(t, func(conn testbed.Conn, r *http.Request, _ int) bool {
			targets <- r.RequestURI
			return writeString(conn, "HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
		})
		dialedAddrs := redirectDials(c, strings.TrimPrefix(proxy.url, "http://"))
		c.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: "münchen.test"})
		c.doRequest(testRequest{url: "https://Bücher.test/"})
		got := []string{testbed.Receive(t, dialedAddrs, "the dial"), testbed.Receive(t, targets, "the CONNECT request")}
		if expected := []string{"xn--mnchen-3ya.test:80", "xn--bcher-kva.test:443"}; !slices.Equal(got, expected) {
			t.Errorf("proxy and target = %q, expected %q", got, expected)
		}
	})
}
