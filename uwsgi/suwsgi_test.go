package uwsgi_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

// A mutualTLS has the certificates of a server and of its front end.
type mutualTLS struct{ server, frontEnd testbed.Certificate }

func newMutualTLS(t *testing.T) mutualTLS {
	t.Helper()
	m := mutualTLS{testbed.NewCertificate(t), testbed.NewCertificate(t)}
	m.server.Server.ClientAuth, m.server.Server.ClientCAs = tls.RequireAndVerifyClientCert, m.frontEnd.Client.RootCAs
	m.server.Client.Certificates, m.server.Client.ServerName = m.frontEnd.Server.Certificates, "localhost"
	return m
}

func (m mutualTLS) startNginx(t *testing.T, front testbed.FrontEnd, addr net.Addr) httpTarget {
	t.Helper()
	nginx := front.StartSUWSGI(t, "../examples/frontends", addr, m.server, m.frontEnd)
	s := newHTTPTarget(t, nginx.URL)
	s.nginx = nginx
	return s
}

// reportTLS responds with whether the request has r.TLS, the number of certificates in that,
// and whether ConnectionState has the front end's certificate.
func (m mutualTLS) reportTLS(w http.ResponseWriter, r *http.Request) {
	state, certificateCount := uwsgi.ConnectionState(r.Context()), 0
	if r.TLS != nil {
		certificateCount = len(r.TLS.PeerCertificates)
	}
	isFrontEnd := state != nil && string(state.VerifiedChains[0][0].Raw) == string(m.frontEnd.Server.Certificates[0].Certificate[0])
	fmt.Fprintf(w, "TLS=%t certificates=%d front end=%t", r.TLS != nil, certificateCount, isFrontEnd)
}

func runForEachNginx(t *testing.T, test func(t *testing.T, front testbed.FrontEnd, network string)) {
	t.Helper()
	for _, front := range []testbed.FrontEnd{testbed.DebianNginx, testbed.CurrentNginx} {
		t.Run(string(front), func(t *testing.T) {
			testbed.RunForEachNetwork(t, func(t *testing.T, network string) { test(t, front, network) })
		})
	}
}

func TestUWSGITLSConfigKeepsRequestTLSForTheBrowser(t *testing.T) {
	m := newMutualTLS(t)
	addr, _ := startServer(t, "tcp", &uwsgi.Server{UWSGITLSConfig: m.server.Server, Handler: uwsgi.HTTP(http.HandlerFunc(m.reportTLS))})
	for scheme, expected := range map[string]string{
		"http":  "TLS=false certificates=0 front end=true",
		"https": "TLS=true certificates=0 front end=true",
	} {
		c := tls.Client(testbed.Dial(t, addr), m.server.Client)
		testbed.Send(t, c, newGetPacket("/", "REQUEST_SCHEME", scheme))
		readResponse(t, c).expect(t, http.StatusOK, expected)
	}
}

func TestTLSConfigLeavesUWSGIInCleartext(t *testing.T) {
	m := newMutualTLS(t)
	addr, _ := startServer(t, "tcp", &uwsgi.Server{TLSConfig: m.server.Server, Handler: uwsgi.HTTP(http.HandlerFunc(m.reportTLS))})
	roundTrip(t, addr, newGetPacket("/")).expect(t, http.StatusOK, "TLS=false certificates=0 front end=false")
}

func TestUWSGITLSConfigLeavesHTTPInCleartext(t *testing.T) {
	m := newMutualTLS(t)
	addr := serveHTTP(t, "tcp", &uwsgi.Server{UWSGITLSConfig: m.server.Server, Handler: uwsgi.HTTP(http.HandlerFunc(m.reportTLS))})
	newHTTPTarget(t, "http://"+addr.String()).do(t, "GET", "/", nil).expect(t, http.StatusOK, "TLS=false certificates=0 front end=false")
}

func TestUWSGITLSConfigRejectsUnauthenticatedPeers(t *testing.T) {
	m := newMutualTLS(t)
	s := &uwsgi.Server{UWSGITLSConfig: m.server.Server, Handler: uwsgi.HandlerFunc(writeHello)}
	addr, log := startServer(t, "tcp", s)
	testbed.ExpectClosed(t, dialAndSend(t, addr, newGetPacket("/")))
	log.WaitForText(t, "does not look like a TLS handshake")

	m.server.Client.Certificates = nil
	c := tls.Client(testbed.Dial(t, addr), m.server.Client)
	_, _ = io.WriteString(c, newGetPacket("/")) // it may fail after the server's alert
	log.WaitForText(t, "didn't provide a certificate")
	if requestCount := s.Stats().Requests; requestCount != 0 {
		t.Fatalf("Stats.Requests is %d, expected 0", requestCount)
	}
}

func TestUWSGITLSConfigServesNginx(t *testing.T) {
	runForEachNginx(t, func(t *testing.T, front testbed.FrontEnd, network string) {
		m, mux := newMutualTLS(t), http.NewServeMux()
		mux.HandleFunc("/tls", m.reportTLS)
		mux.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
		mux.HandleFunc("/reject", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })
		addr, _ := startServer(t, network, &uwsgi.Server{UWSGITLSConfig: m.server.Server, Handler: uwsgi.HTTP(mux)})
		s := m.startNginx(t, front, addr)
		for range 2 { // nginx resumes the session
			s.do(t, "GET", "/tls", nil).expect(t, http.StatusOK, "TLS=false certificates=0 front end=true")
		}
		payload := string(testbed.NewPayload(1, 3<<20))
		s.do(t, "POST", "/echo", strings.NewReader(payload)).expect(t, http.StatusOK, payload)
		s.do(t, "POST", "/reject", strings.NewReader(payload)).expect(t, http.StatusUnauthorized, "")
		s.expectNoNginxErrors(t)
	})
}

func TestUWSGITLSConfigTruncationFailsAtClient(t *testing.T) {
	runForEachNginx(t, func(t *testing.T, front testbed.FrontEnd, network string) {
		m, proceed := newMutualTLS(t), make(chan struct{})
		server := &uwsgi.Server{UWSGITLSConfig: m.server.Server, Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			w.Header().Set("X-Accel-Buffering", "no") // a long echo is sent before the flush
			_, _ = w.Write(body)
			startStream(w)
			select {
			case <-proceed:
			case <-r.Context().Done():
			}
			switch r.URL.Path {
			case "/panic":
				panic("boom")
			case "/abort":
				panic(http.ErrAbortHandler)
			case "/goexit":
				runtime.Goexit()
			case "/stall": // nginx is blocked by its client, so the write fails inside a record
				_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(200 * time.Millisecond))
				for err := error(nil); err == nil; {
					_, err = w.Write(make([]byte, 1<<20))
				}
				proceed <- struct{}{}
			case "/deadline":
				_ = http.NewResponseController(w).SetWriteDeadline(expiredDeadline)
				_, _ = io.WriteString(w, "lost")
			}
		}))}
		addr, _ := startServer(t, network, server)
		s := m.startNginx(t, front, addr)
		for _, path := range []string{"/panic", "/abort", "/goexit", "/deadline"} {
			for _, bodySize := range []int{0, 300_000} {
				expectTruncation(t, s, path, bodySize, func() { proceed <- struct{}{} })
			}
		}
		expectTruncation(t, s, "/stall", 0, func() {
			proceed <- struct{}{}
			testbed.Receive(t, proceed, "the write to fail")
		})
		expectTruncation(t, s, "/close", 0, func() { testbed.RequireNoError(t, server.Close()) })
	})
}

func TestConnectionStateIsSetOnUWSGIListenerWithOwnTLS(t *testing.T) {
	m := newMutualTLS(t)
	addr := testbed.ServeOn(t, tls.NewListener(testbed.Listen(t, "tcp"), m.server.Server), &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(m.reportTLS))})
	c := tls.Client(testbed.Dial(t, addr), m.server.Client)
	testbed.Send(t, c, newGetPacket("/"))
	readResponse(t, c).expect(t, http.StatusOK, "TLS=false certificates=0 front end=true")
}

func TestUWSGITLSConfigAcceptsCloseNotifyAfterResponse(t *testing.T) {
	m := newMutualTLS(t)
	addr, _ := startServer(t, "unix", &uwsgi.Server{UWSGITLSConfig: m.server.Server, Handler: uwsgi.HandlerFunc(writeHello)})
	socket := testbed.Dial(t, addr)
	c := tls.Client(socket, m.server.Client)
	testbed.Send(t, c, newGetPacket("/"))
	testbed.Expect(t, c, "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello")
	testbed.ExpectEOF(t, c)
	testbed.ExpectEOF(t, socket)
	testbed.RequireNoError(t, c.CloseWrite())
}
