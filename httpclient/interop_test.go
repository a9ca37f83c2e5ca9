package httpclient_test

import (
	"compress/gzip"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/baton/baton/httpclient"
	"github.com/baton/baton/internal/testbed"
)

// startNetHTTPServer starts a net/http server, and returns its address and its connection count.
func startNetHTTPServer(t *testing.T, network string, config *tls.Config, h http.HandlerFunc) (net.Addr, *atomic.Int32) {
	t.Helper()
	connectionCount := new(atomic.Int32)
	server := &http.Server{Handler: h, ErrorLog: log.New(io.Discard, "", 0), ConnState: func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connectionCount.Add(1)
		}
	}}
	l := testbed.Listen(t, network)
	if config != nil {
		l = tls.NewListener(l, config)
	}
	return testbed.ServeOn(t, l, server), connectionCount
}

func echoRequest(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	fmt.Fprintf(w, "%s %s %s ", r.Method, r.Host, r.RequestURI)
	_, _ = w.Write(body)
}

func TestTransportReusesConnToNetHTTPServer(t *testing.T) {
	cert := testbed.NewCertificate(t)
	for _, c := range []struct{ network, scheme, host string }{
		{"tcp", "http", ""}, {"tcp", "https", ""}, {"tcp", "https", "localhost"}, {"tcp6", "http", ""}, {"unix", "http", "example.test"},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			runForEachAPI(t, func(t *testing.T, client testClient) {
				addr, connectionCount := startNetHTTPServer(t, c.network, map[string]*tls.Config{"https": cert.Server}[c.scheme], echoRequest)
				host := addr.String()
				client.TLSConfig = cert.Client
				if c.network == "unix" {
					client.Network, client.Addr, host = "unix", addr.String(), c.host
				} else if _, port, _ := net.SplitHostPort(host); c.host != "" {
					host = c.host + ":" + port
				}
				const target = "/a/../b//%2F?q=%20&r"
				client.expectResponse(testRequest{url: c.scheme + "://" + host + target}, 200, "GET "+host+" "+target+" ")
				client.expectResponse(testRequest{method: "HEAD", url: c.scheme + "://" + host}, 200, "")
				for _, size := range []int{1, 32 << 10, 32<<10 + 1, 3 << 20} {
					payload := string(testbed.NewPayload(size, size))
					client.expectResponse(testRequest{method: "PUT", url: c.scheme + "://" + host, body: payload}, 200, "PUT "+host+" / "+payload)
				}
				// Send may close a connection if the response arrives before a large write returns.
				if n := connectionCount.Load(); n > 3 {
					t.Errorf("connection count = %d, expected at most 3", n)
				}
			})
		})
	}
}

func TestTransportInteroperatesWithNginx(t *testing.T) {
	cert, dir := testbed.NewCertificate(t), testbed.NewShortTempDir(t)
	text := strings.Repeat("all work and no play\n", 100_000)
	for name, data := range map[string][]byte{"cert": cert.CertPEM, "key": cert.KeyPEM, "text": []byte(text)} {
		testbed.RequireNoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	for scheme, listen := range map[string]string{"http": "", "https": "ssl"} {
		nginx := testbed.StartNginx(t, testbed.NginxConfig{Listen: listen, Server: fmt.Sprintf(`
			root %[1]s; ssl_certificate %[1]s/cert; ssl_certificate_key %[1]s/key; ssl_protocols TLSv1.2 TLSv1.3;
			gzip on; gzip_types *; keepalive_requests 7;
			location = /count { return 200 $connection_requests; }
			location = /small { client_max_body_size 1k; return 200; }`, dir)})
		base := scheme + "://" + nginx.Addr.String()
		t.Run(scheme, func(t *testing.T) {
			runForEachAPI(t, func(t *testing.T, c testClient) {
				c.TLSConfig = cert.Client
				// A session ticket is not unsolicited input, and "Connection: close" in the seventh response is honoured.
				for i := range 16 {
					c.expectResponse(testRequest{url: base + "/count"}, 200, fmt.Sprint(i%7+1))
				}
				c.expectResponse(testRequest{url: base + "/text"}, 200, text)
				c.expectResponse(testRequest{url: base + "/text", header: http.Header{"Range": {"bytes=4-7"}}}, 206, "work")
				if got := c.doRequest(testRequest{method: "POST", url: base + "/small", body: strings.Repeat(text, 8)}); got.status != 413 || got.err != nil {
					t.Fatalf("early response: status = %d, error = %v; expected 413", got.status, got.err)
				}
				c.expectResponse(testRequest{method: "HEAD", url: base + "/text"}, 200, "")
			})
		})
	}
}

func TestTransportVerifiesCertificates(t *testing.T) {
	cert := testbed.NewCertificate(t)
	runForEachAPI(t, func(t *testing.T, c testClient) {
		secure, _ := startNetHTTPServer(t, "tcp", cert.Server, echoRequest)
		if got := c.doRequest(testRequest{url: "https://" + secure.String()}); !errors.As(got.err, new(*tls.CertificateVerificationError)) {
			t.Errorf("untrusted certificate: error = %v, expected a verification error", got.err)
		}
	})
}

func TestRoundTripSupportsRedirectsCookiesAndGzip(t *testing.T) {
	transport := newTransport(t)
	addr, connectionCount := startNetHTTPServer(t, "tcp", nil, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/login" {
			http.SetCookie(w, &http.Cookie{Name: "a", Value: "1"})
			http.Redirect(w, r, "/home", http.StatusTemporaryRedirect)
			return
		}
		w.Header().Set("Content-Encoding", r.Header.Get("Accept-Encoding"))
		compressed := gzip.NewWriter(w)
		defer compressed.Close()
		fmt.Fprint(compressed, r.Header.Get("Cookie"), r.PostFormValue("f"))
	})
	jar, _ := cookiejar.New(nil)
	response, err := (&http.Client{Transport: transport, Jar: jar}).PostForm("http://"+addr.String()+"/login", url.Values{"f": {"!"}})
	testbed.RequireNoError(t, err)
	defer response.Body.Close()
	testbed.Expect(t, response.Body, "a=1!")
	if !response.Uncompressed || response.ContentLength != -1 || response.Header["Content-Encoding"] != nil || connectionCount.Load() != 1 {
		t.Fatalf("after %d connections, the response is %+v", connectionCount.Load(), response)
	}
}

func TestRoundTripStreamsFullDuplexWithTrailers(t *testing.T) {
	transport := newTransport(t)
	addr, _ := startNetHTTPServer(t, "tcp", nil, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Trailer", "X-Echo")
		control := http.NewResponseController(w)
		for err := control.EnableFullDuplex(); err == nil; _, err = io.CopyN(w, r.Body, 4) {
			_ = control.Flush()
		}
		w.Header().Set("X-Echo", r.Trailer.Get("X-Sum"))
	})
	body, bodyWriter := io.Pipe()
	request, _ := http.NewRequest(http.MethodPost, "http://"+addr.String(), body)
	request.Trailer = http.Header{"X-Sum": nil}
	response, err := transport.RoundTrip(request)
	testbed.RequireNoError(t, err)
	for range 3 {
		testbed.Send(t, bodyWriter, "ping")
		testbed.Expect(t, response.Body, "ping")
	}
	request.Trailer.Set("X-Sum", "7")
	testbed.RequireNoError(t, bodyWriter.Close())
	testbed.ExpectEOF(t, response.Body)
	if response.Trailer.Get("X-Echo") != "7" {
		t.Fatalf("the trailers are %v", response.Trailer)
	}
}

func TestRoundTripUpgradesToWebSocket(t *testing.T) {
	transport := newTransport(t)
	addr, _ := startNetHTTPServer(t, "tcp", nil, func(w http.ResponseWriter, r *http.Request) {
		if c, err := websocket.Accept(w, r, nil); err == nil {
			conn := websocket.NetConn(r.Context(), c, websocket.MessageText)
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}
	})
	// An upgraded connection is removed from the pool, so the second dial does not wait for the first.
	transport.MaxConnsPerHost, transport.ResponseTimeout = 1, testbed.DefaultTimeout
	for range 2 {
		c, _, err := websocket.Dial(t.Context(), "ws://"+addr.String(), &websocket.DialOptions{HTTPClient: &http.Client{Transport: transport}})
		testbed.RequireNoError(t, err)
		conn := websocket.NetConn(t.Context(), c, websocket.MessageText)
		defer conn.Close()
		testbed.Send(t, conn, "ping")
		testbed.Expect(t, conn, "ping")
	}
}

func relayConn(client net.Conn, addr string) {
	defer client.Close() // the dial fails if the test has ended
	origin, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	// The wrappers prevent io.Copy from using pooled pipes, which would look like a leak.
	var copiers sync.WaitGroup
	copiers.Go(func() { _, _ = io.Copy(struct{ io.Writer }{origin}, struct{ io.Reader }{client}); _ = origin.Close() })
	copiers.Go(func() { _, _ = io.Copy(struct{ io.Writer }{client}, struct{ io.Reader }{origin}); _ = client.Close() })
	copiers.Wait()
}

// serveProxy responds to forwarded requests itself, and tunnels CONNECT requests.
func serveProxy(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.Header.Get("Proxy-Authorization") != "Basic dTpw":
		w.WriteHeader(http.StatusProxyAuthRequired)
	case r.Method != http.MethodConnect:
		fmt.Fprint(w, "proxied ", r.RequestURI)
	case r.Header.Get("X-Connect") != "":
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil && writeString(conn, "HTTP/1.1 200 Tunnel\r\n\r\n") {
			relayConn(conn, r.Host)
		}
	}
}

func TestTransportUsesHTTPAndHTTPSProxies(t *testing.T) {
	cert := testbed.NewCertificate(t)
	for scheme, config := range map[string]*tls.Config{"http": nil, "https": cert.Server} {
		t.Run(scheme, func(t *testing.T) {
			runForEachAPI(t, func(t *testing.T, c testClient) {
				origin, _ := startNetHTTPServer(t, "tcp", cert.Server, func(w http.ResponseWriter, r *http.Request) {
					fmt.Fprint(w, r.Header["Proxy-Authorization"])
					body, _ := io.ReadAll(r.Body)
					_, _ = w.Write(body)
				})
				addr, _ := startNetHTTPServer(t, "tcp", config, serveProxy)
				proxy := &url.URL{Scheme: scheme, Host: addr.String(), User: url.UserPassword("u", "wrong")}
				c.TLSConfig, c.ProxyConnectHeader = cert.Client, http.Header{"X-Connect": {"1"}}
				c.Proxy = func(*http.Request) (*url.URL, error) { return new(*proxy), nil }
				if got := c.doRequest(testRequest{url: "https://" + origin.String()}); got.err == nil || !strings.Contains(got.err.Error(), "407") {
					t.Fatalf("rejected CONNECT: error = %v, expected status 407", got.err)
				}
				proxy.User = url.UserPassword("u", "p")
				c.expectResponse(testRequest{url: "http://a.test/x?y"}, 200, "proxied http://a.test/x?y")
				for _, size := range []int{5, 1 << 20, 5} {
					payload := string(testbed.NewPayload(size, size))
					c.expectResponse(testRequest{method: "POST", url: "https://" + origin.String(), body: payload}, 200, "[]"+payload)
				}
			})
		})
	}
}

func TestTransportReportsProxyHandshakeFailure(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		rejectingAddr := testbed.StartStubServer(t, "tcp", func(conn testbed.Conn) {
			_, _ = io.ReadFull(conn, make([]byte, len("\x05\x01\x00")))
			writeString(conn, "\x05\xff")
		})
		c.Proxy = http.ProxyURL(&url.URL{Scheme: "socks5", Host: rejectingAddr.String()})
		err := c.doRequest(testRequest{url: "http://a.test/"}).err
		if err == nil || !strings.Contains(err.Error(), "authentication") {
			t.Errorf("error = %v, expected an error about authentication", err)
		}
		for _, scheme := range []string{"socks5", "http"} {
			unresponsiveProxy := &url.URL{Scheme: scheme, Host: testbed.Listen(t, "tcp").Addr().String()}
			c.Transport = &httpclient.Transport{Proxy: http.ProxyURL(unresponsiveProxy), DialTimeout: 30 * time.Millisecond}
			err := c.doRequest(testRequest{url: "https://a.test/"}).err
			if !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("unresponsive %s proxy: error = %v, expected DialTimeout to expire", scheme, err)
			}
			c.CloseIdleConnections()
		}
	})
}

func TestTransportUsesSOCKSProxy(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		origin, _ := startNetHTTPServer(t, "tcp", nil, echoRequest)
		addr := testbed.StartStubServer(t, "tcp", func(conn testbed.Conn) {
			for _, step := range [][2]string{
				{"\x05\x02\x00\x02", "\x05\x02"}, {"\x01\x01u\x01p", "\x01\x00"},
				{"\x05\x01\x00\x03\x06a.test\x00\x50", "\x05\x00\x00\x01\x7f\x00\x00\x01\x00\x01"},
			} {
				got := make([]byte, len(step[0]))
				_, _ = io.ReadFull(conn, got)
				if string(got) != step[0] || !writeString(conn, step[1]) {
					return
				}
			}
			relayConn(conn, origin.String())
		})
		c.Proxy = http.ProxyURL(&url.URL{Scheme: "socks5", Host: addr.String(), User: url.UserPassword("u", "p")})
		c.expectResponse(testRequest{url: "http://a.test/x"}, 200, "GET a.test /x ")
	})
}
