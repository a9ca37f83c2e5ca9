package uwsgi_test

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"runtime"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

func TestForwardedHeaderForms(t *testing.T) {
	addr, log := wireProtocol{http: true}.serve(t, &uwsgi.Server{
		TrustedProxies: []string{"::ffff:127.0.0.1", "10.0.0.0/8", "unix"},
		Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, "<%s %t>", r.RemoteAddr, r.TLS != nil)
		})),
	})
	for _, test := range []struct{ forwardedFor, forwardedProto, expected string }{
		{"192.0.2.7:40000", "HTTPS", "<192.0.2.7:40000 true>"},
		{"[2001:db8::7]:40000", "wss", "<[2001:db8::7]:40000 true>"},
		{"[2001:db8::7]", "ws", "<[2001:db8::7]:0 false>"},
		{`"[2001:db8::7]:40000"`, `"https"`, "<[2001:db8::7]:40000 true>"},
		{"2001:db8:0:0:0:0:0:7:40000", "http", "<[2001:db8::7]:40000 false>"},
		{"2001:db8::7:4000", "", "<[2001:db8::7:4000]:0 false>"},
		{"fe80::7%eth0", "https,", "<[fe80::7]:0 true>"},
		{"::ffff:192.0.2.7", "https", "<192.0.2.7:0 true>"},
		{"192.0.2.7, 10.0.0.1:80,, unix:", "https", "<192.0.2.7:0 true>"},
		{"192.0.2.7, 10.0.0.1", "https, http", "<192.0.2.7:0 true>"},
		{"198.51.100.1, 192.0.2.7", "https, http", "<192.0.2.7:0 false>"},
		{"192.0.2.7, unknown, 10.0.0.1", "http", "<10.0.0.1:0 false>"},
	} {
		fields := "X-Forwarded-For: " + test.forwardedFor + "\r\nX-Forwarded-Proto: " + test.forwardedProto + "\r\n\r\n"
		dialHTTP(t, addr, formatRequest("GET", "/", fields)).readResponse(t, false).expect(t, http.StatusOK, test.expected)
	}
	if text := log.String(); strings.Count(text, "\n") != 1 || !strings.Contains(text, `X-Forwarded-For has \"unknown\"`) {
		t.Fatalf("expected one warning about the entry unknown:\n%s", text)
	}
}

func TestForwardedProtoKeepsConnectionsTLSState(t *testing.T) {
	cert := testbed.NewCertificate(t)
	cert.Server.ClientAuth, cert.Client.Certificates = tls.RequireAnyClientCert, cert.Server.Certificates
	addr := serveHTTP(t, "tcp", &uwsgi.Server{TLSConfig: cert.Server, TrustedProxies: []string{"127.0.0.1"}, Handler: uwsgi.HTTP(http.HandlerFunc(
		func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, "<%d %s>", len(r.TLS.PeerCertificates), uwsgi.Var(r, "REQUEST_SCHEME"))
		}))})
	s := newHTTPTarget(t, "https://"+addr.String())
	s.client.Transport.(*http.Transport).TLSClientConfig = cert.Client
	s.do(t, "GET", "/", nil, "X-Forwarded-Proto", "http").expect(t, http.StatusOK, "<1 http>")
}

func TestUWSGIPeerAddressRule(t *testing.T) {
	for _, test := range []struct{ trusted, allowed, rejected string }{
		{
			allowed:  "127.0.0.1 127.9.9.9 ::1 10.0.0.1 172.16.0.1 172.31.255.255 192.168.0.1 169.254.0.1 100.64.0.0 100.127.255.255 fd00::1 fe80::1 ::ffff:10.0.0.1 ::ffff:100.64.0.1",
			rejected: "192.0.2.1 172.32.0.1 100.63.255.255 100.128.0.0 2001:db8::1 ::ffff:192.0.2.1 0.0.0.0 ::",
		},
		{"192.0.2.0/24 2001:db8::1", "192.0.2.1 ::ffff:192.0.2.1 2001:db8::1", "127.0.0.1 10.0.0.1 2001:db8::2"},
		{"::ffff:192.0.2.0/120", "192.0.2.1", "192.0.3.1"},
		{"unix", "", "127.0.0.1"},
	} {
		for expected, addrs := range map[bool]string{true: test.allowed, false: test.rejected} {
			for addr := range strings.FieldsSeq(addrs) {
				allowed, err := uwsgi.AllowsUWSGIPeer(strings.Fields(test.trusted), netip.MustParseAddr(addr))
				if err != nil || allowed != expected {
					t.Errorf("TrustedProxies %q, peer %s: got %t, %v; expected %t", test.trusted, addr, allowed, err, expected)
				}
			}
		}
	}
}

func TestUWSGIListenerClosesPeerOutsideTrustedProxies(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has all of 127.0.0.0/8 on loopback")
	}
	server := &uwsgi.Server{TrustedProxies: []string{"127.0.0.2"}, Handler: uwsgi.HandlerFunc(writeHello)}
	addr, log := startServer(t, "tcp", server)
	sendFrom := func(lastByte byte) net.Conn {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, lastByte)}}
		c, err := dialer.Dial("tcp", addr.String())
		testbed.RequireNoError(t, err)
		t.Cleanup(func() { _ = c.Close() })
		_, _ = c.Write([]byte(newGetPacket("/", "REMOTE_USER", "root"))) // the server may have closed it
		return c
	}
	const rounds = 20 // both Serve's goroutine and the dispatcher accept some
	for range rounds {
		testbed.ExpectClosed(t, sendFrom(3))
		readResponse(t, sendFrom(2)).expect(t, http.StatusOK, "hello")
	}
	log.WaitForText(t, `Server.TrustedProxies" remote=127.0.0.3`)
	if accepted := server.Stats().Accepted; accepted != rounds {
		t.Fatalf("%d connections were served, expected %d", accepted, rounds)
	}
}
