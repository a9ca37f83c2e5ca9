package uwsgi_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

func TestAddressFromProxyHeaderDecidesOnForwardedFor(t *testing.T) {
	h := uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.RemoteAddr) }))
	request := formatRequest("GET", "/", "X-Forwarded-For: 203.0.113.9\r\n\r\n")
	formatProxyHeader := func(source string) string { return "PROXY TCP4 " + source + " 192.0.2.200 1234 80\r\n" }
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		addr := serveHTTP(t, network, &uwsgi.Server{Handler: h, ProxyProtocol: true, TrustedProxies: []string{"127.0.0.1", "unix", "192.0.2.1"}})
		for source, expected := range map[string]string{"192.0.2.1": "203.0.113.9:0", "198.51.100.7": "198.51.100.7:1234"} {
			dialHTTP(t, addr, formatProxyHeader(source)+request).readResponse(t, false).expect(t, http.StatusOK, expected)
		}
		untrusted := serveHTTP(t, network, &uwsgi.Server{Handler: h, ProxyProtocol: true, TrustedProxies: []string{"192.0.2.1"}})
		testbed.Expect(t, dialAndSend(t, untrusted, request), "HTTP/1.1 200")
		testbed.Expect(t, dialAndSend(t, untrusted, formatProxyHeader("192.0.2.1")+request), "HTTP/1.1 400")
	})
}

func TestServingFailsIfProxyProtocolHasNoTrustedProxies(t *testing.T) {
	err := (&uwsgi.Server{ProxyProtocol: true}).ServeHTTPListener(testbed.Listen(t, "tcp"))
	if err == nil || !strings.Contains(err.Error(), "Server.TrustedProxies is empty") {
		t.Fatalf("ServeHTTPListener returned %v, expected an error that names Server.TrustedProxies", err)
	}
}

func TestUWSGIListenerRequiresTrustedProxyProtocolSource(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		addr, log := startServer(t, network, &uwsgi.Server{
			Handler:       uwsgi.HandlerFunc(writeHello),
			ProxyProtocol: true, TrustedProxies: []string{"127.0.0.1", "unix", "192.0.2.1"},
		})
		send := func(header string) testbed.Conn {
			conn := testbed.Dial(t, addr)
			testbed.Send(t, conn, header+newGetPacket("/"))
			return conn
		}
		for _, header := range []string{"PROXY TCP4 192.0.2.1 192.0.2.9 1000 3031\r\n", "PROXY UNKNOWN\r\n"} {
			readResponse(t, send(header)).expect(t, http.StatusOK, "hello")
		}
		response, _ := io.ReadAll(send("PROXY TCP4 203.0.113.7 192.0.2.9 1000 3031\r\n")) // the close may be a reset
		if len(response) > 0 {
			t.Fatalf("an untrusted source received %q", response)
		}
		log.WaitForText(t, "remote=203.0.113.7")
	})
}
