package httpclient_test

import (
	"bufio"
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/baton/baton/httpclient"
	"github.com/baton/baton/internal/testbed"
)

// A requestSpec is the input of FuzzRequestMatchesNetHTTP. name and value are a header, or a trailer.
type requestSpec struct {
	method, host, opaque, path, query, name, value, body string
	flags                                                uint16
}

// The low bits of requestSpec.flags.
const (
	specProxy = 1 << iota
	specClose
	specHostInURL
	specForceQuery
	specTrailer
	specRepeatValue
	specUnknownLength
	specNilBody
	specNoBody
	specChunked
	specIdentity
	specGzipEncoding
)

func (s requestSpec) hasFlag(flag uint16) bool { return s.flags&flag != 0 }

func (s requestSpec) buildRequest(ctx context.Context) *http.Request {
	r := &http.Request{
		Method: s.method, Host: s.host, Header: http.Header{"User-Agent": {"test"}}, Close: s.hasFlag(specClose),
		URL:  &url.URL{Scheme: "http", Host: "origin.test", Opaque: s.opaque, Path: s.path, RawQuery: s.query, ForceQuery: s.hasFlag(specForceQuery)},
		Body: io.NopCloser(strings.NewReader(s.body)), ContentLength: int64(len(s.body)),
	}
	if s.hasFlag(specHostInURL) {
		r.URL.Host, r.Host = s.host, ""
	}
	values := []string{s.value}
	if s.hasFlag(specRepeatValue) {
		values = append(values, "second")
	}
	switch {
	case s.name == "":
	case s.hasFlag(specTrailer):
		r.Trailer = http.Header{s.name: values}
	default:
		r.Header[s.name] = values
	}
	switch {
	case s.hasFlag(specNilBody):
		r.Body = nil
	case s.hasFlag(specNoBody):
		r.Body = http.NoBody
	case s.hasFlag(specUnknownLength):
		r.ContentLength = -1
	}
	for i, encoding := range []string{"gzip", "identity", "chunked"} {
		if s.hasFlag(specGzipEncoding >> i) {
			r.TransferEncoding = append(r.TransferEncoding, encoding)
		}
	}
	return r.WithContext(ctx)
}

// applyDocumentedDifferences changes r so that net/http writes what httpclient writes for the original.
// It returns false if httpclient must reject the request.
func applyDocumentedDifferences(r *http.Request) (accepted bool) {
	u := r.URL
	u.Opaque, u.RawQuery = strings.ReplaceAll(u.Opaque, " ", "%20"), strings.ReplaceAll(u.RawQuery, " ", "%20")
	if u.Path != "" && u.Path != "*" && u.Path[0] != '/' {
		u.Path = "/" + u.Path
	}
	for name := range r.Header { // net/http omits only the canonical spellings
		if slices.Contains([]string{"Host", "Content-Length", "Transfer-Encoding", "Trailer"}, http.CanonicalHeaderKey(name)) {
			values := r.Header[name]
			delete(r.Header, name)
			r.Header[http.CanonicalHeaderKey(name)] = values // still validated
		}
	}
	hasBody := r.Body != nil && r.Body != http.NoBody
	switch {
	case r.Method == http.MethodConnect: // its body is never chunked
		if len(r.TransferEncoding) > 0 && r.TransferEncoding[0] == "chunked" {
			r.TransferEncoding = nil
		}
		r.Close = r.Close || hasBody && r.ContentLength <= 0
		return len(r.Trailer) == 0
	case r.Body != nil && len(r.TransferEncoding) > 0 && r.TransferEncoding[0] == "chunked":
	case len(r.Trailer) > 0: // net/http would drop them
		r.TransferEncoding = []string{"chunked"}
		if r.Body == nil && r.ContentLength == 0 {
			r.Body = http.NoBody
		}
	case hasBody && r.ContentLength <= 0 && len(r.TransferEncoding) > 0: // net/http would send no framing
		r.TransferEncoding = nil
	}
	return true
}

// readFieldLines returns the lines before the next empty one, without whitespace around their values.
func readFieldLines(input *bufio.Reader) (lines []string) {
	for {
		line, err := input.ReadString('\n')
		if err != nil || line == "\r\n" {
			return lines
		}
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\r\n"), ":")
		lines = append(lines, name+":"+strings.Trim(value, " \t"))
	}
}

// reflectRequest responds with the lines and the body of a request, as they were written, in the header X-Request.
func reflectRequest(conn net.Conn) {
	defer conn.Close()
	input := bufio.NewReader(conn)
	requestLine, _ := input.ReadString('\n')
	lines := readFieldLines(input)
	var body []byte
	var trailers []string
	for i, line := range lines {
		switch name, value, _ := strings.Cut(line, ":"); name {
		case "Content-Length":
			length, _ := strconv.ParseInt(value, 10, 64)
			body, _ = io.ReadAll(io.LimitReader(input, length))
		case "Transfer-Encoding":
			body, _ = io.ReadAll(httputil.NewChunkedReader(input))
			trailers = readFieldLines(input)
		case "Trailer":
			lines[i] = strings.ToLower(line)
		}
	}
	slices.SortStableFunc(lines, func(a, b string) int {
		return strings.Compare(a[:strings.IndexByte(a, ':')], b[:strings.IndexByte(b, ':')])
	})
	text := strings.Join(slices.Concat([]string{requestLine}, lines, trailers, []string{fmt.Sprintf("body %q", body)}), "\n")
	writeString(conn, "HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\nX-Request: "+hex.EncodeToString([]byte(text))+"\r\n\r\n")
	_, _ = io.Copy(io.Discard, input) // an unframed body may follow
}

// A requestComparer has the two transports. Whatever the URL and the proxy, both connect only to one reflectRequest server.
type requestComparer struct {
	baton   *httpclient.Transport
	netHTTP *http.Transport
}

type proxyContextKey struct{}

func newRequestComparer(t testing.TB) requestComparer {
	t.Helper()
	listener := testbed.Listen(t, "unix") // StartStubServer calls a method that testing.F forbids while fuzzing
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go reflectRequest(conn)
		}
	}()
	addr := listener.Addr().String()
	getProxy := func(r *http.Request) (*url.URL, error) {
		proxyURL, _ := r.Context().Value(proxyContextKey{}).(*url.URL)
		return proxyURL, nil
	}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", addr)
	}
	comparer := requestComparer{&httpclient.Transport{Network: "unix", Addr: addr, Proxy: getProxy}, &http.Transport{DialContext: dial, Proxy: getProxy}}
	t.Cleanup(comparer.baton.CloseIdleConnections)
	t.Cleanup(comparer.netHTTP.CloseIdleConnections)
	return comparer
}

// getWrittenRequest returns the lines that reflectRequest reports for r.
func getWrittenRequest(transport http.RoundTripper, r *http.Request) ([]string, error) {
	response, err := transport.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	text, err := hex.DecodeString(response.Header.Get("X-Request"))
	lines := strings.Split(string(text), "\n")
	// The transports differ in when a caller's Connection header makes their own "close" redundant.
	if len(r.Header["Connection"]) > 0 {
		hasClose := strings.Contains(strings.ToLower(string(text)), "close")
		lines = append(slices.DeleteFunc(lines, func(line string) bool { return line == "Connection:close" }), strconv.FormatBool(hasClose))
	}
	return lines, err
}

// compareRequest checks that both transports write the same request for spec, or both reject it.
func (c requestComparer) compareRequest(t *testing.T, spec requestSpec) {
	t.Helper()
	if spec.name == "Expect" || len(spec.host)+len(spec.opaque)+len(spec.path)+len(spec.query)+len(spec.value)+len(spec.body) > 4000 {
		return // these test the timing of the body and the size limit of the response
	}
	if strings.EqualFold(spec.name, "Proxy-Authorization") {
		spec.flags &^= specProxy // net/http would send the proxy URL's credentials too
	}
	ctx, cancel := context.WithTimeout(t.Context(), testbed.DefaultTimeout)
	defer cancel()
	if spec.hasFlag(specProxy) {
		ctx = context.WithValue(ctx, proxyContextKey{}, &url.URL{Scheme: "http", Host: "proxy.test", User: url.UserPassword("user", "password")})
	}
	got, err := getWrittenRequest(c.baton, spec.buildRequest(ctx))
	if err != nil && strings.Contains(err.Error(), "idna: invalid label") {
		return // x/net rejects more malformed labels than net/http's older copy of it, such as a leading combining mark
	}
	var expected []string
	var expectedErr error
	if request := spec.buildRequest(ctx); applyDocumentedDifferences(request) {
		expected, expectedErr = getWrittenRequest(c.netHTTP, request)
	}
	if len(expected) > 0 && strings.HasPrefix(expected[0], "CONNECT  ") {
		expected = nil // httpclient rejects an empty target
	}
	if ctx.Err() != nil || !reflect.DeepEqual(got, expected) {
		t.Fatalf("%#v:\nhttpclient %q, %v\n  net/http %q, %v", spec, got, err, expected, expectedErr)
	}
}

var requestSpecs = []requestSpec{
	{host: "bücher.test", path: "/é", flags: specHostInURL | specNilBody},
	{host: "Bücher.test:0080", query: "a b", flags: specProxy | specNoBody},
	{host: "[fe80::1%en0]:80", path: "*", method: "OPTIONS", flags: specHostInURL | specForceQuery},
	{host: "[::1%a%b]:", path: "relative", flags: specClose},
	{host: "/run/app.sock", name: "User-Agent", value: "first", flags: specRepeatValue},
	{host: "a\r\nb", name: "Accept-Encoding", flags: specProxy},
	{host: "xn--é.test", name: "Range", query: "\x7f"},
	{method: "CONNECT", host: "a.test:443", body: "data", flags: specUnknownLength},
	{method: "CONNECT", opaque: "a.test:1", body: "data", flags: specChunked | specProxy},
	{method: "DELETE", opaque: "//a.test/%2f", name: "content-length", value: "1", flags: specIdentity | specNoBody},
	{method: "POST", name: "Host", value: " 1\t", body: "data", flags: specTrailer | specUnknownLength},
	{method: "PUT", name: "Connection", value: "close", body: "data", flags: specGzipEncoding | specChunked},
	{method: "PATCH", name: "x-a", value: "\xe9", body: "data", flags: specNoBody},
	{method: "A B", name: "Trailer", value: "a\nb"},
	{name: "a b", flags: specChunked | specNoBody},
}

func FuzzRequestMatchesNetHTTP(f *testing.F) {
	for _, s := range requestSpecs {
		f.Add(s.method, s.host, s.opaque, s.path, s.query, s.name, s.value, s.body, s.flags)
	}
	comparer := newRequestComparer(f)
	f.Fuzz(func(t *testing.T, method, host, opaque, path, query, name, value, body string, flags uint16) {
		comparer.compareRequest(t, requestSpec{method, host, opaque, path, query, name, value, body, flags})
	})
}

func TestRoundTripWritesRandomRequestsAsNetHTTPDoes(t *testing.T) {
	comparer, random := newRequestComparer(t), rand.New(rand.NewPCG(5, 6))
	pickSpec := func() requestSpec { return requestSpecs[random.IntN(len(requestSpecs))] }
	for range 1500 {
		comparer.compareRequest(t, requestSpec{
			pickSpec().method, pickSpec().host, pickSpec().opaque, pickSpec().path, pickSpec().query,
			pickSpec().name, pickSpec().value, pickSpec().body, uint16(random.Uint32() & random.Uint32()),
		})
	}
}
