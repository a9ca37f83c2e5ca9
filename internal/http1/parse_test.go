package http1

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// A segmentedSource is a Source whose data arrives segmentBytes at a time.
type segmentedSource struct {
	data                         []byte
	availableBytes, segmentBytes int
}

func (d *segmentedSource) Pending() ([]byte, error) { return d.data[:d.availableBytes], nil }

func (d *segmentedSource) Peek(n int) ([]byte, error) {
	for d.availableBytes < n {
		if d.availableBytes == len(d.data) {
			return d.data, io.EOF
		}
		d.availableBytes = min(d.availableBytes+d.segmentBytes, len(d.data))
	}
	return d.data[:n], nil
}

func (d *segmentedSource) Discard(n int) int {
	d.data, d.availableBytes = d.data[n:], d.availableBytes-n
	return n
}

func (d *segmentedSource) Read(p []byte) (int, error) {
	if _, err := d.Peek(1); err != nil {
		return 0, err
	}
	return d.Discard(copy(p, d.data[:d.availableBytes])), nil
}

// A parsedMessage has the results that must be equal for both parsers.
type parsedMessage struct {
	Method, Target, Host, Proto string
	Header, Trailer             http.Header
	Length                      int64
	Close                       bool
	Body, Rest                  string
}

type bodyReader struct {
	*Body
	src Source
}

func (r bodyReader) Read(p []byte) (int, error) { return r.Body.Read(r.src, p) }

func (m *parsedMessage) readBody(b Body, d *segmentedSource) error {
	body, err := io.ReadAll(bodyReader{&b, d})
	b.MergeTrailers(&m.Trailer)
	m.Body, m.Rest = string(body), string(d.data)
	return err
}

func parseRequest(data []byte, segmentBytes int) (m parsedMessage, err error) {
	var h HeaderSection
	d := &segmentedSource{data: data, segmentBytes: segmentBytes}
	for err = ErrIncomplete; errors.Is(err, ErrIncomplete); {
		scannedBytes := d.availableBytes
		if _, eof := d.Peek(scannedBytes + 1); eof != nil {
			return m, requireError(h.ParseRequest(data))
		}
		if h.Limits.MayBeComplete(d.data[:d.availableBytes], scannedBytes) {
			err = h.ParseRequest(d.data[:d.availableBytes])
		}
	}
	if err != nil {
		return m, err
	}
	text := CanonicalText(data[:d.Discard(h.Size)], h.Fields)
	m.Method, m.Target, m.Host, m.Proto, m.Close = SliceSpan(text, h.Method), SliceSpan(text, h.Target), SliceSpan(text, h.Host), h.Proto(), h.Close
	u, err := ParseTarget(m.Method, m.Target)
	if err != nil {
		panic(fmt.Sprintf("the target %q was accepted, but is not a valid URL: %v", m.Target, err))
	}
	if u.Host != "" {
		m.Host = u.Host
	}
	m.Header, m.Trailer = h.Header(text)
	body := h.RequestBody()
	m.Length = body.Remaining()
	return m, m.readBody(body, d)
}

// requireError panics if a header section that MayBeComplete rejected parses without an error.
func requireError(err error) error {
	if err == nil {
		panic("MayBeComplete missed the end of a header section")
	}
	return err
}

func (m *parsedMessage) readRest(body, rest io.Reader) error {
	text, err := io.ReadAll(body)
	after, _ := io.ReadAll(rest)
	m.Body, m.Rest = string(text), string(after)
	return err
}

func parseRequestWithNetHTTP(data []byte) (parsedMessage, error) {
	input := bufio.NewReader(bytes.NewReader(data))
	r, err := http.ReadRequest(input)
	if err != nil {
		return parsedMessage{}, err
	}
	m := parsedMessage{Method: r.Method, Target: r.RequestURI, Host: r.Host, Proto: r.Proto, Header: r.Header, Length: r.ContentLength, Close: r.Close}
	err = m.readRest(r.Body, input)
	m.Trailer = r.Trailer
	return m, err
}

// compareRequest checks that the result does not depend on how data is segmented, and that
// net/http gives the same result for any message that is accepted. It returns the parse error.
func compareRequest(t *testing.T, data []byte) error {
	t.Helper()
	got, err := parseRequest(data, len(data))
	for _, segmentBytes := range []int{1, 7} {
		if split, splitErr := parseRequest(data, segmentBytes); (err == nil) != (splitErr == nil) || err == nil && !reflect.DeepEqual(got, split) {
			t.Fatalf("%q gives %+v, %v in one segment, and %+v, %v in segments of %d bytes", data, got, err, split, splitErr, segmentBytes)
		}
	}
	if err != nil {
		return err
	}
	expected, err := parseRequestWithNetHTTP(data)
	if got.Header["Cache-Control"] == nil {
		delete(expected.Header, "Cache-Control") // net/http derives it from Pragma
	}
	if err != nil || !reflect.DeepEqual(got, expected) {
		t.Fatalf("%q:\n   http1 %+v\nnet/http %+v, %v", data, got, expected, err)
	}
	return nil
}

const (
	postPrefix    = "POST / HTTP/1.1\r\nHost: a\r\n"
	chunkedHeader = "Transfer-Encoding: chunked\r\n\r\n"
)

var validRequests = []string{
	"GET / HTTP/1.0\r\n\r\n",
	"GET /a%20b?%zz HTTP/1.0\r\nconnection: Keep-Alive\r\n\r\nnext",
	"OPTIONS * HTTP/1.1\r\nHost:\r\nA:\t1 \r\na: \xe9\t2\r\nConnection: x, close\r\n\r\n",
	"GET http://b:1/c HTTP/1.1\r\nHost: a\r\n\r\n",
	"CONNECT b:443 HTTP/1.1\r\n\r\n",
	postPrefix + "Content-Length: 004\r\nExpect: 100-Continue\r\n\r\nbodynext",
	postPrefix + "Trailer: x-sum, B\r\n" + chunkedHeader + "3;ext=1\r\nabc\r\nA\r\n0123456789\r\n0\r\nX-Sum: 1\r\nc: 2\r\n\r\nnext",
}

// invalidRequests includes requests that net/http accepts, but a proxy could frame differently.
var invalidRequests = []string{
	postPrefix + "Content-Length: 1\r\n" + chunkedHeader + "0\r\n\r\n",
	postPrefix + "Content-Length: 1\r\nContent-Length: 1\r\n\r\nx",
	postPrefix + "Content-Length: 1, 1\r\n\r\nx",
	postPrefix + "Content-Length: +1\r\n\r\nx",
	postPrefix + "Content-Length:\r\n\r\n",
	postPrefix + "Content-Length : 1\r\n\r\nx",
	postPrefix + "Content-Length: 2\r\n\r\nx",
	postPrefix + "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
	postPrefix + "Transfer-Encoding: chunked\r\n" + chunkedHeader + "0\r\n\r\n",
	"POST / HTTP/1.0\r\n" + chunkedHeader + "0\r\n\r\n",
	postPrefix + "A: 1\r\n folded\r\n\r\n",
	postPrefix + "A: 1\n\r\n",
	postPrefix + "A: 1\r\n\n",
	postPrefix + "A: 1\rB: 2\r\n\r\n",
	postPrefix + "A: 0123456789\x00\r\n\r\n",
	postPrefix + "A: 0123456789\x7f0123456789\r\n\r\n",
	postPrefix + ": 1\r\n\r\n",
	postPrefix + "Host: b\r\n\r\n",
	postPrefix + chunkedHeader + "1\nx\r\n0\r\n\r\n",
	postPrefix + chunkedHeader + "1\r\nxy\r\n0\r\n\r\n",
	postPrefix + chunkedHeader + "1 \r\nx\r\n0\r\n\r\n",
	postPrefix + chunkedHeader + "1;\x00\r\nx\r\n0\r\n\r\n",
	postPrefix + chunkedHeader + "0\r\n\n",
	postPrefix + chunkedHeader + "0\r\nA: 1\n\r\n",
	postPrefix + chunkedHeader + "0\r\nA : 1\r\n\r\n",
	postPrefix + chunkedHeader + "0\r\nA: 1\r\n folded\r\n\r\n",
	postPrefix + chunkedHeader + "0\r\nA: " + strings.Repeat("x", 4000) + "\r\n\r\n",
	postPrefix + chunkedHeader + "0x1\r\nx\r\n0\r\n\r\n",
	postPrefix + chunkedHeader + "ffffffffffffffff\r\n",
	postPrefix + chunkedHeader + "1\r\nx\r\n0\r\n",
	postPrefix + chunkedHeader + strings.Repeat("1;"+strings.Repeat("e", 3000)+"\r\nx\r\n", 6) + "0\r\n\r\n",
	postPrefix + chunkedHeader + "1;" + strings.Repeat("e", 5000) + "\r\nx\r\n0\r\n\r\n",
	"GET / HTTP/1.1\r\n\r\n",
	"GET / HTTP/1.1\r\nHost: a b\r\n\r\n",
	"GET / HTTP/1.1\nHost: a\n\n",
	"GET  / HTTP/1.0\r\n\r\n",
	"GET /%zz HTTP/1.0\r\n\r\n",
	"GET a HTTP/1.0\r\n\r\n",
	"GET / HTTP/2.0\r\n\r\n",
	"GET /\r\n\r\n",
	"\x00\x05\x00\x00\x01\x00K\x00\x00",
}

func expectRequestsAccepted(t *testing.T, accepted bool, inputs []string) {
	t.Helper()
	for _, input := range inputs {
		if err := compareRequest(t, []byte(input)); (err == nil) != accepted {
			t.Errorf("%.200q: error = %v, expected accepted = %t", input, err, accepted)
		}
	}
}

func TestParseRequestAcceptsValidAndRejectsAmbiguousRequests(t *testing.T) {
	expectRequestsAccepted(t, true, validRequests)
	expectRequestsAccepted(t, false, invalidRequests)
}

func FuzzRequest(f *testing.F) {
	for _, seed := range slices.Concat(validRequests, invalidRequests) {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) { _ = compareRequest(t, data) })
}

// checkWrittenByNetHTTP checks that a request and a response that net/http serializes are accepted.
func checkWrittenByNetHTTP(t *testing.T, path, value, body string, variantBits uint8) {
	t.Helper()
	if !IsValue(value) || len(path)+len(value) > 2000 {
		return // net/http's client rejects an invalid value, and its parser a trailer of this length
	}
	header := http.Header{"X-Value": {value, ""}}
	length, trailer, encoding := int64(len(body)), http.Header(nil), []string(nil)
	if variantBits&1 != 0 {
		length, trailer, encoding = -1, http.Header{"X-Trailer": {value}}, []string{"chunked"}
	}
	request := http.Request{
		Method: []string{"GET", "POST", "M-SEARCH", "HEAD"}[variantBits>>1&3], URL: &url.URL{Host: "[::1]:80", Path: "/" + path, RawQuery: url.QueryEscape(value)},
		Header: header, Trailer: trailer, TransferEncoding: encoding, ContentLength: length, Close: variantBits&8 != 0, Body: io.NopCloser(strings.NewReader(body)),
	}
	response := http.Response{
		StatusCode: 200 + 100*int(variantBits>>4&3), ProtoMajor: 1, ProtoMinor: int(variantBits>>6&1 | variantBits&1),
		Header: header, Trailer: trailer, TransferEncoding: encoding, ContentLength: length, Close: variantBits&8 != 0, Body: io.NopCloser(strings.NewReader(body)),
	}
	var requestBytes, responseBytes bytes.Buffer
	if err := errors.Join(request.Write(&requestBytes), response.Write(&responseBytes)); err != nil {
		t.Fatal(err)
	}
	expectRequestsAccepted(t, true, []string{requestBytes.String()})
	compareResponse(t, responseBytes.Bytes(), false)
}

func FuzzWrittenByNetHTTP(f *testing.F) {
	f.Add("a b/é?", " v\t", "body", uint8(1))
	f.Add("", "", "", uint8(0xfe))
	f.Fuzz(checkWrittenByNetHTTP)
}

func TestParsersMatchNetHTTPOnRandomMessages(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	randomText := func(minByte int) string {
		b := make([]byte, random.IntN(40))
		for i := range b {
			b[i] = byte(minByte + random.IntN(256-minByte))
		}
		return string(b)
	}
	for range 1000 {
		checkWrittenByNetHTTP(t, randomText(0), randomText(' '), randomText(0), uint8(random.Uint32()))
		mutant := []byte(validRequests[random.IntN(len(validRequests))])
		mutant[random.IntN(len(mutant))] = " \t\r\n:;,0a%\x00"[random.IntN(11)]
		_ = compareRequest(t, mutant)
	}
}
