package httpclient_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/baton/baton/httpclient"
	"github.com/baton/baton/internal/testbed"
)

// newTransportPair returns net/http's and Baton's transport for the settings of source. Both resolve names with resolver.
func newTransportPair(t *testing.T, source *http.Transport, resolver *net.Resolver) (*http.Transport, *httpclient.Transport) {
	t.Helper()
	standard, converted := source.Clone(), httpclient.NewTransportFrom(source)
	standard.DialContext, converted.Resolver = (&net.Dialer{Resolver: resolver}).DialContext, resolver
	t.Cleanup(standard.CloseIdleConnections)
	t.Cleanup(converted.CloseIdleConnections)
	return standard, converted
}

// describeError returns the properties by which libraries classify err.
func describeError(err error) (properties []string) {
	urlErr, isURLError := errors.AsType[*url.Error](err)
	if isURLError {
		err = urlErr.Err
	}
	switch err := err.(type) {
	case *net.OpError:
		properties = append(properties, "OpError "+err.Op)
	case *tls.CertificateVerificationError:
		properties = append(properties, fmt.Sprintf("CertificateVerificationError %T", err.Err))
	}
	if netErr, ok := err.(net.Error); ok {
		properties = append(properties, fmt.Sprint("Timeout ", netErr.Timeout()))
	}
	for _, target := range []error{
		io.EOF, io.ErrUnexpectedEOF, context.Canceled, context.DeadlineExceeded, errInjected,
		http.ErrSchemeMismatch, syscall.ECONNREFUSED, syscall.ECONNRESET,
	} {
		if errors.Is(err, target) {
			properties = append(properties, fmt.Sprintf("Is %q, equal %t", target, err == target))
		}
	}
	for _, target := range []any{new(*net.DNSError), new(x509.UnknownAuthorityError), new(x509.HostnameError)} {
		if errors.As(err, target) {
			properties = append(properties, fmt.Sprintf("As %T", target))
		}
	}
	for _, text := range []string{
		"unsupported protocol scheme", "invalid header field name", "invalid header field value", "invalid method", "no Host in request URL", "transport connection broken",
		"net/http: TLS handshake timeout", "net/http: timeout awaiting response headers", "Forbidden", "unknown status code", `bad Content-Length "+3"`,
	} {
		if err != nil && strings.Contains(err.Error(), text) {
			properties = append(properties, text)
		}
	}
	return properties
}

var errInjected = errors.New("injected error")

func TestErrorsMatchNetHTTP(t *testing.T) {
	testbed.CheckLeaks(t)
	cert := testbed.NewCertificate(t)
	respond := func(text string) string {
		return startStubServer(t, func(conn testbed.Conn, _ *http.Request, _ int) bool { return writeString(conn, text) && false }).url
	}
	reset := func(text string) string {
		return startStubServer(t, func(conn testbed.Conn, _ *http.Request, _ int) bool {
			_ = conn.(*net.TCPConn).SetLinger(0)
			return writeString(conn, text) && false
		}).url
	}
	useProxy := func(proxyURL string) *http.Transport {
		return &http.Transport{Proxy: func(*http.Request) (*url.URL, error) { return url.Parse(proxyURL) }}
	}
	plain, _ := startNetHTTPServer(t, "tcp", nil, echoRequest)
	secure, _ := startNetHTTPServer(t, "tcp", cert.Server, echoRequest)
	otherNameConfig := cert.Client.Clone()
	otherNameConfig.ServerName = "other.test"
	closesInHandshake := testbed.StartStubServer(t, "tcp", func(conn testbed.Conn) {
		_ = conn.CloseWrite()
		_, _ = io.Copy(io.Discard, conn)
	})
	unresponsive, closed := testbed.Listen(t, "tcp").Addr().String(), testbed.ReserveRefusingAddr(t).String()
	failingResolver := &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("no name server") }}

	for name, test := range map[string]struct {
		url     string
		source  *http.Transport
		header  http.Header
		timeout time.Duration
		cause   error
	}{
		"connection refused":     {url: "http://" + closed},
		"name lookup":            {url: "http://a.test/"},
		"unknown authority":      {url: "https://" + secure.String()},
		"wrong host name":        {url: "https://" + secure.String(), source: &http.Transport{TLSClientConfig: otherNameConfig}},
		"EOF in handshake":       {url: "https://" + closesInHandshake.String()},
		"scheme mismatch":        {url: "https://" + plain.String()},
		"handshake timeout":      {url: "https://" + unresponsive, source: &http.Transport{TLSHandshakeTimeout: time.Millisecond}},
		"header timeout":         {url: "http://" + unresponsive, source: &http.Transport{ResponseHeaderTimeout: time.Millisecond}},
		"deadline":               {url: "http://" + unresponsive, timeout: 5 * time.Millisecond},
		"cause":                  {url: "http://" + unresponsive, timeout: 5 * time.Millisecond, cause: errInjected},
		"cause in handshake":     {url: "https://" + unresponsive, source: &http.Transport{TLSHandshakeTimeout: 300 * time.Millisecond}, timeout: time.Millisecond, cause: errInjected},
		"no response":            {url: respond("")},
		"truncated header":       {url: respond("HTTP/1.1 200 OK\r\n")},
		"malformed header":       {url: respond("SSH-2.0\r\n")},
		"invalid length":         {url: respond("HTTP/1.1 200 OK\r\nContent-Length: +3\r\n\r\nabc")},
		"truncated body":         {url: respond(okResponse[:len(okResponse)-1])},
		"truncated chunks":       {url: respond("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n")},
		"reset":                  {url: reset("")},
		"reset in body":          {url: reset(okResponse[:len(okResponse)-1])},
		"scheme":                 {url: "ftp://" + plain.String()},
		"no host":                {url: "http:///a"},
		"header name":            {url: "http://" + plain.String(), header: http.Header{"A b": {"1"}}},
		"header value":           {url: "http://" + plain.String(), header: http.Header{"A": {"1\n"}}},
		"proxy refused":          {url: "http://a.test/", source: useProxy("http://" + closed)},
		"proxy certificate":      {url: "http://a.test/", source: useProxy("https://" + secure.String())},
		"CONNECT rejected":       {url: "https://a.test/", source: useProxy(respond("HTTP/1.1 403 Forbidden\r\n\r\n"))},
		"Proxy after deadline":   {url: "http://a.test/", timeout: -1, source: &http.Transport{Proxy: func(*http.Request) (*url.URL, error) { return nil, errInjected }}},
		"CONNECT without reason": {url: "https://a.test/", source: useProxy(respond("HTTP/1.1 403\r\n\r\n"))},
		"Proxy error":            {url: "http://a.test/", source: &http.Transport{Proxy: func(*http.Request) (*url.URL, error) { return nil, errInjected }}},
	} {
		t.Run(name, func(t *testing.T) {
			getError := func(transport http.RoundTripper) error {
				ctx, cancel := context.WithTimeoutCause(t.Context(), cmp.Or(test.timeout, testbed.DefaultTimeout), test.cause)
				defer cancel()
				request, _ := http.NewRequestWithContext(ctx, http.MethodGet, test.url, nil)
				request.Header = test.header
				response, err := (&http.Client{Transport: transport}).Do(request)
				if err == nil {
					defer response.Body.Close()
					_, err = io.ReadAll(response.Body)
				}
				return err
			}
			standard, converted := newTransportPair(t, cmp.Or(test.source, new(http.Transport)), failingResolver)
			standardErr := getError(standard)
			expected := describeError(standardErr)
			errorsByAPI := map[string]error{"RoundTrip": getError(converted)}
			ctx, cancel := context.WithTimeoutCause(t.Context(), cmp.Or(test.timeout, testbed.DefaultTimeout), test.cause)
			defer cancel()
			errorsByAPI["Send"] = sendAndWait(ctx, converted, testRequest{url: test.url, header: test.header}).err
			for api, err := range errorsByAPI {
				if got := describeError(err); len(got) == 0 || !slices.Equal(got, expected) {
					t.Errorf("%s: error %q has %q, and net/http's %q has %q", api, err, got, standardErr, expected)
				}
			}
		})
	}
}

// With TLS 1.3 the alert arrives after the client's handshake. net/http's error for it depends on timing.
func TestMissingClientCertificateIsReportedAsTLSAlert(t *testing.T) {
	cert := testbed.NewCertificate(t)
	serverConfig := cert.Server.Clone()
	serverConfig.ClientAuth = tls.RequireAnyClientCert
	runForEachAPI(t, func(t *testing.T, c testClient) {
		addr := testbed.StartStubServer(t, "tcp", func(conn testbed.Conn) {
			_ = tls.Server(conn, serverConfig).Handshake()
			_, _ = io.Copy(io.Discard, conn) // a close would race with the alert
		})
		c.TLSConfig = cert.Client
		err := c.doRequest(testRequest{url: "https://" + addr.String()}).err
		if opErr, ok := errors.AsType[*net.OpError](err); !ok || opErr.Op != "remote error" {
			t.Errorf("error = %v, expected the server's alert", err)
		}
	})
}

type failingConn struct{ net.Conn }

func (failingConn) Read([]byte) (int, error) { return 0, errInjected }

func TestErrorsOfDialHookAndItsConnKeepTheirIdentity(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		request := testRequest{url: "http://" + testbed.Listen(t, "tcp").Addr().String()}
		err := c.convertTransport(&http.Transport{DialContext: func(_ context.Context, network, addr string) (net.Conn, error) {
			conn, err := net.Dial(network, addr)
			return failingConn{conn}, err
		}}).doRequest(request).err
		if err != errInjected {
			t.Errorf("failing Read: error = %#v, expected that of Read", err)
		}
		err = c.convertTransport(&http.Transport{
			Proxy:       func(r *http.Request) (*url.URL, error) { return r.URL, nil },
			DialContext: func(context.Context, string, string) (net.Conn, error) { return nil, errInjected },
		}).doRequest(request).err
		if opErr, ok := err.(*net.OpError); !ok || opErr.Op != "proxyconnect" || opErr.Err != errInjected {
			t.Errorf("failing dial of a proxy: error = %#v, expected a proxyconnect error with that of the hook", err)
		}
	})
}

func TestRetryableHTTPMakesSameAttemptsAsOnNetHTTP(t *testing.T) {
	testbed.CheckLeaks(t)
	secure, _ := startNetHTTPServer(t, "tcp", testbed.NewCertificate(t).Server, echoRequest)
	for name, test := range map[string]struct {
		url, headerValue string
		attemptCount     int
	}{
		"untrusted certificate": {"https://" + secure.String(), "", 1},
		"unsupported scheme":    {"ftp://" + secure.String(), "", 1},
		"invalid header":        {"http://" + secure.String(), "\n", 1},
		"connection refused":    {"http://" + testbed.ReserveRefusingAddr(t).String(), "", 5},
	} {
		client := retryablehttp.NewClient()
		client.Logger, client.RetryWaitMax = nil, 0
		standard := client.HTTPClient.Transport.(*http.Transport)
		converted := httpclient.NewTransportFrom(standard)
		for _, transport := range []http.RoundTripper{standard, converted} {
			attemptCount := 0
			client.HTTPClient.Transport = transport
			client.RequestLogHook = func(retryablehttp.Logger, *http.Request, int) { attemptCount++ }
			request, _ := retryablehttp.NewRequest(http.MethodGet, test.url, nil)
			request.Header.Set("A", test.headerValue)
			if _, err := client.Do(request); err == nil || attemptCount != test.attemptCount {
				t.Errorf("%s, %T: error = %v after %d attempts, expected an error after %d", name, transport, err, attemptCount, test.attemptCount)
			}
		}
		converted.CloseIdleConnections()
	}
}

func TestResponseBodyReadFailsAfterClose(t *testing.T) {
	client := &http.Client{Transport: newTransport(t)}
	for _, text := range []string{okResponse, "HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 2\r\n\r\nok"} {
		server := startStubServer(t, func(conn testbed.Conn, _ *http.Request, _ int) bool { return writeString(conn, text) })
		for _, readBytes := range []int64{0, 1, 3} {
			response, err := client.Get(server.url)
			testbed.RequireNoError(t, err)
			_, _ = io.CopyN(io.Discard, response.Body, readBytes)
			testbed.RequireNoError(t, response.Body.Close())
			n, err := response.Body.Read(make([]byte, 1))
			if n != 0 || !errors.Is(err, http.ErrBodyReadAfterClose) || !strings.Contains(err.Error(), "read on closed response body") {
				t.Errorf("Close after %d bytes: Read = %d, %v; expected an error", readBytes, n, err)
			}
		}
	}
}
