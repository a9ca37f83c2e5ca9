package httpclient_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/baton/baton/httpclient"
	"github.com/baton/baton/internal/testbed"
)

// convertTransport returns a client for c's API whose transport is NewTransportFrom(source).
func (c testClient) convertTransport(source *http.Transport) testClient {
	c.Transport = httpclient.NewTransportFrom(source)
	c.t.Cleanup(c.CloseIdleConnections)
	return c
}

func startOKServer(t *testing.T) *stubServer {
	t.Helper()
	return startStubServer(t, func(conn testbed.Conn, _ *http.Request, _ int) bool { return writeString(conn, okResponse) })
}

func TestNewTransportFromAccountsForEveryField(t *testing.T) {
	converted := strings.Fields(`Proxy OnProxyConnectResponse DialContext Dial DialTLSContext DialTLS TLSClientConfig
		TLSHandshakeTimeout DisableKeepAlives DisableCompression MaxIdleConns MaxIdleConnsPerHost MaxConnsPerHost IdleConnTimeout
		ResponseHeaderTimeout ExpectContinueTimeout TLSNextProto ProxyConnectHeader GetProxyConnectHeader MaxResponseHeaderBytes Protocols
		ForceAttemptHTTP2 HTTP2`)
	documentedAsUnused := strings.Fields("WriteBufferSize ReadBufferSize")
	for field := range reflect.TypeFor[http.Transport]().Fields() {
		if field.IsExported() && !slices.Contains(converted, field.Name) && !slices.Contains(documentedAsUnused, field.Name) {
			t.Errorf("http.Transport.%s is new: convert it, reject it, or document why it has no effect", field.Name)
		}
	}
}

func TestNewTransportFromKeepsMeaningOfLimits(t *testing.T) {
	getLimits := func(source *http.Transport) string {
		c := httpclient.NewTransportFrom(source)
		return fmt.Sprint(c.DialTimeout, c.ResponseTimeout, c.IdleTimeout, c.MaxConnsPerHost, c.MaxIdleConnsPerHost,
			c.MaxWaitingPerHost, c.MaxResponseHeaderBytes, c.DisableKeepAlives, c.DisableCompression)
	}
	for expected, source := range map[string]*http.Transport{
		"-1ns -1ns -1ns -1 2 -1 0 false false": {},
		"-1ns -1ns 1s 3 4 -1 5 false true":     {IdleConnTimeout: time.Second, MaxConnsPerHost: 3, MaxIdleConnsPerHost: 4, MaxResponseHeaderBytes: 5, DisableCompression: true},
		"-1ns -1ns -1ns -1 -1 -1 0 true false": {MaxIdleConnsPerHost: -1, MaxResponseHeaderBytes: -1},
		"-1ns -1ns -1ns -1 2 -1 0 true false":  {MaxIdleConns: -1},
	} {
		if got := getLimits(source); got != expected {
			t.Errorf("limits = %s, expected %s", got, expected)
		}
	}
}

func TestNewTransportFromDefaultTransportUsesHTTP2AndOwnTLSConfig(t *testing.T) {
	cert := testbed.NewCertificate(t)
	serverConfig := cert.Server.Clone()
	serverConfig.NextProtos = []string{"h2", "http/1.1"}
	source := http.DefaultTransport.(*http.Transport)
	runForEachAPI(t, func(t *testing.T, c testClient) {
		addr, connectionCount := startNetHTTPServer(t, "tcp", serverConfig, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.TLS.NegotiatedProtocol, " ", r.UserAgent())
		})
		c = c.convertTransport(source)
		c.TLSConfig.RootCAs = cert.Client.RootCAs
		for range 2 {
			c.expectResponse(testRequest{url: "https://" + addr.String()}, 200, "h2 Go-http-client/2.0")
		}
		if connectionCount.Load() != 1 || source.TLSClientConfig.RootCAs != nil {
			t.Errorf("connection count = %d, source's RootCAs = %v; expected 1 and nil", connectionCount.Load(), source.TLSClientConfig.RootCAs)
		}
	})
}

func TestNewTransportFromOffersConfiguredALPNProtocolsExceptDisabledHTTP2(t *testing.T) {
	cert := testbed.NewCertificate(t)
	for configured, expected := range map[string]string{"": "", "custom": "custom", "h2": "http/1.1", "h2 http/1.1 custom": "http/1.1 custom"} {
		offers, serverConfig, clientConfig := make(chan []string, 1), cert.Server.Clone(), cert.Client.Clone()
		serverConfig.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			offers <- hello.SupportedProtos
			return nil, nil
		}
		clientConfig.NextProtos = strings.Fields(configured)
		addr, _ := startNetHTTPServer(t, "tcp", serverConfig, func(http.ResponseWriter, *http.Request) {})
		c := testClient{t: t, execute: roundTrip}.convertTransport(&http.Transport{TLSClientConfig: clientConfig})
		c.expectResponse(testRequest{url: "https://" + addr.String()}, 200, "")
		if got := strings.Join(<-offers, " "); got != expected || strings.Join(clientConfig.NextProtos, " ") != configured {
			t.Errorf("NextProtos %q, afterwards %q: offered %q, expected %q", configured, clientConfig.NextProtos, got, expected)
		}
	}
}

func TestNewTransportFromRejectsUnsupportedSettings(t *testing.T) {
	var bothVersions http.Protocols
	bothVersions.SetHTTP1(true)
	bothVersions.SetHTTP2(true)
	type nextProtoMap = map[string]func(string, *tls.Conn) http.RoundTripper
	runForEachAPI(t, func(t *testing.T, c testClient) {
		server := startOKServer(t)
		for expected, source := range map[string]*http.Transport{
			"is nil":                               nil,
			`TLSNextProto has an entry for "spdy"`: {TLSNextProto: nextProtoMap{"spdy": nil}},
		} {
			if err := c.convertTransport(source).doRequest(testRequest{url: server.url}).err; err == nil || !strings.Contains(err.Error(), expected) {
				t.Errorf("error = %v, expected it to contain %q", err, expected)
			}
		}
		for _, source := range []*http.Transport{{Protocols: &bothVersions}, {Protocols: new(http.Protocols)}, {TLSNextProto: nextProtoMap{"h2": nil}}} {
			c.convertTransport(source).expectResponse(testRequest{url: server.url}, 200, "ok")
		}
	})
}

func TestNewTransportFromLimitsIdleConnsAcrossHosts(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		c = c.convertTransport(&http.Transport{MaxIdleConns: 2})
		servers := []*stubServer{startOKServer(t), startOKServer(t), startOKServer(t)}
		for _, index := range []int{0, 1, 0, 2, 0, 2, 1} {
			c.expectResponse(testRequest{url: servers[index].url}, 200, "ok")
		}
		for index, expected := range []int32{1, 2, 1} {
			if got := servers[index].connectionCount.Load(); got != expected {
				t.Errorf("server %d: connection count = %d, expected %d", index, got, expected)
			}
		}
	})
}

func TestNewTransportFromUsesDeprecatedDialHooksUnlessReplaced(t *testing.T) {
	errDial, errDialTLS, errContext := errors.New("Dial"), errors.New("DialTLS"), errors.New("DialContext or DialTLSContext")
	runForEachAPI(t, func(t *testing.T, c testClient) {
		addr := testbed.Listen(t, "tcp").Addr().String()
		source := &http.Transport{
			Dial:    func(_, _ string) (net.Conn, error) { return nil, errDial },    //nolint:staticcheck // the field under test
			DialTLS: func(_, _ string) (net.Conn, error) { return nil, errDialTLS }, //nolint:staticcheck // the field under test
		}
		expectErrors := func(expectedByScheme map[string]error) {
			for scheme, expected := range expectedByScheme {
				if err := c.convertTransport(source).doRequest(testRequest{url: scheme + "://" + addr}).err; err != expected {
					t.Errorf("%s: error = %v, expected %v", scheme, err, expected)
				}
			}
		}
		expectErrors(map[string]error{"http": errDial, "https": errDialTLS})
		source.DialContext = func(context.Context, string, string) (net.Conn, error) { return nil, errContext }
		source.DialTLSContext = source.DialContext
		expectErrors(map[string]error{"http": errContext, "https": errContext})
	})
}

func TestTLSHandshakeTimeoutStartsAfterDial(t *testing.T) {
	const timeout = 10 * time.Millisecond
	runForEachAPI(t, func(t *testing.T, c testClient) {
		dialErrors := make(chan error, 1)
		c = c.convertTransport(&http.Transport{TLSHandshakeTimeout: timeout, DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
			time.Sleep(3 * timeout) // the behaviour under test: a dial that takes longer than the timeout
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			dialErrors <- err
			return conn, err
		}})
		err := c.doRequest(testRequest{url: "https://" + testbed.Listen(t, "tcp").Addr().String()}).err
		testbed.RequireNoError(t, testbed.Receive(t, dialErrors, "the dial"))
		if !os.IsTimeout(err) || !strings.Contains(err.Error(), "TLS handshake timeout") {
			t.Errorf("error = %v, expected a TLS handshake timeout", err)
		}
	})
}

func TestResponseHeaderTimeoutLimitsOnlyWaitForHeader(t *testing.T) {
	const timeout = 100 * time.Millisecond
	largeBody := strings.Repeat("x", 32<<20)
	runForEachAPI(t, func(t *testing.T, c testClient) {
		c = c.convertTransport(&http.Transport{ResponseHeaderTimeout: timeout})
		err := c.doRequest(testRequest{url: "http://" + testbed.Listen(t, "tcp").Addr().String()}).err
		if !os.IsTimeout(err) || !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "timeout awaiting response headers") {
			t.Errorf("no response: error = %v, expected the header timeout", err)
		}
		// The sleeps are the behaviour under test: each body stalls for longer than the timeout.
		server := startStubServer(t, func(conn testbed.Conn, r *http.Request, _ int) bool {
			time.Sleep(timeout * 3 / 2)
			writeString(conn, okResponse[:len(okResponse)-1])
			_, _ = io.Copy(io.Discard, r.Body)
			time.Sleep(timeout * 3 / 2)
			return writeString(conn, "k")
		})
		c.expectResponse(testRequest{method: "POST", url: server.url, body: largeBody}, 200, "ok")
	})
}

func TestDisableKeepAlivesClosesEachConn(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		connectionFields := make(chan []string, 1)
		server := startStubServer(t, func(conn testbed.Conn, r *http.Request, _ int) bool {
			connectionFields <- r.Header["Connection"]
			return writeString(conn, okResponse)
		})
		c.DisableKeepAlives = true
		for _, test := range []struct {
			header   http.Header
			expected string
		}{{nil, "close"}, {http.Header{"Connection": {"close"}}, "close"}, {http.Header{"Connection": {"Upgrade"}, "Upgrade": {"a"}}, "Upgrade"}, {nil, "close"}} {
			c.expectResponse(testRequest{url: server.url, header: test.header}, 200, "ok")
			if got := <-connectionFields; !slices.Equal(got, []string{test.expected}) {
				t.Errorf("Connection = %q, expected %q", got, test.expected)
			}
		}
		if n := server.connectionCount.Load(); n != 4 {
			t.Errorf("connection count = %d, expected 4", n)
		}
	})
}

func TestMaxResponseHeaderBytesLimitsResponse(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		server := startStubServer(t, func(conn testbed.Conn, _ *http.Request, _ int) bool {
			return writeString(conn, "HTTP/1.1 204 OK\r\nA: "+strings.Repeat("x", 5<<20)+"\r\n\r\n")
		})
		c.expectResponse(testRequest{url: server.url}, 204, "")
		for _, maxBytes := range []int64{100, 5 << 20} {
			err := c.convertTransport(&http.Transport{MaxResponseHeaderBytes: maxBytes}).doRequest(testRequest{url: server.url}).err
			if expected := fmt.Sprintf("response headers exceeded %d bytes", maxBytes); err == nil || !strings.Contains(err.Error(), expected) {
				t.Errorf("error = %v, expected it to contain %q", err, expected)
			}
		}
	})
}

func TestNewTransportFromDoesNotBypassRegisteredProtocol(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		server := startOKServer(t)
		for _, scheme := range []string{"http", "https"} {
			source := new(http.Transport)
			source.RegisterProtocol(scheme, http.NewFileTransport(http.Dir(t.TempDir())))
			err := c.convertTransport(source).doRequest(testRequest{url: server.url}).err
			if expected := fmt.Sprintf("RegisterProtocol was called with %q", scheme); err == nil || !strings.Contains(err.Error(), expected) {
				t.Errorf("error = %v, expected it to contain %q", err, expected)
			}
		}
		withFile, withHTTP2, withExternalHTTP2 := new(http.Transport), new(http.Transport), new(http.Transport)
		withFile.RegisterProtocol("file", http.NewFileTransport(http.Dir(t.TempDir())))
		withHTTP2.CloseIdleConnections()                                       // it registers net/http's round tripper for https
		testbed.RequireNoError(t, http2.ConfigureTransport(withExternalHTTP2)) //nolint:staticcheck // SDKs still call it
		for _, source := range []*http.Transport{withFile, withHTTP2, withExternalHTTP2} {
			c.convertTransport(source).expectResponse(testRequest{url: server.url}, 200, "ok")
		}
	})
}

// A source's first use writes its TLSClientConfig, which would race with a dial that shared it.
func TestNewTransportFromSharesNoMutableSettingWithSource(t *testing.T) {
	source := &http.Transport{TLSClientConfig: new(tls.Config), ProxyConnectHeader: http.Header{}, Protocols: new(http.Protocols)}
	converted := httpclient.NewTransportFrom(source)
	source.TLSClientConfig.ServerName = "other.test"
	source.ProxyConnectHeader.Set("A", "1")
	source.Protocols.SetHTTP2(true)
	if converted.TLSConfig.ServerName != "" || len(converted.ProxyConnectHeader) > 0 || converted.Protocols.HTTP2() {
		t.Errorf("ServerName = %q, ProxyConnectHeader = %v, Protocols = %v; expected each to be empty",
			converted.TLSConfig.ServerName, converted.ProxyConnectHeader, converted.Protocols)
	}
}
