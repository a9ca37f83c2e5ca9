package http1

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// A responseResult has the results that must be equal for this package and net/http.
type responseResult struct {
	Response                 http.Response // without Body and Request
	Body, Rest               string
	HeaderFailed, BodyFailed bool
}

// setBody records the result of reading the body. rest is the input after it.
func (r *responseResult) setBody(body, rest []byte, err error) {
	r.Body, r.BodyFailed = string(body), err != nil
	if err == nil {
		r.Rest = string(rest)
	}
	if len(r.Response.Trailer) == 0 {
		r.Response.Trailer = nil
	}
}

// readResponse reads data in segments: the first of firstBytes bytes, and the others of segmentBytes.
func readResponse(data []byte, isHead bool, firstBytes, segmentBytes int) (result responseResult, reusable bool) {
	var parser ResponseParser
	source := &segmentedSource{data: bytes.Clone(data), availableBytes: firstBytes, segmentBytes: segmentBytes}
	for {
		skipped, head, err := parser.FindHeader(source.data[:source.availableBytes])
		source.Discard(skipped + len(head))
		if err == nil {
			parser.FillResponse(&result.Response, head, isHead)
			break
		}
		if errors.Is(err, ErrIncomplete) {
			_, err = source.Peek(source.availableBytes + 1)
		}
		if err != nil {
			return responseResult{HeaderFailed: true}, false
		}
	}
	framing := parser.ResponseBody(isHead)
	body, err := io.ReadAll(bodyReader{&framing, source})
	framing.MergeTrailers(&result.Response.Trailer)
	result.setBody(body, source.data, err)
	return result, err == nil && !parser.Close && !result.Response.Close && !framing.IsAmbiguous()
}

func readResponseWithNetHTTP(data []byte, isHead bool) (result responseResult, err error) {
	request := &http.Request{Method: http.MethodGet}
	if isHead {
		request.Method = http.MethodHead
	}
	input := bufio.NewReaderSize(bytes.NewReader(data), maxResponseTrailerBytes)
	for {
		response, err := http.ReadResponse(input, request)
		if err != nil {
			return responseResult{HeaderFailed: true}, err
		}
		if response.StatusCode/100 == 1 && response.StatusCode != http.StatusSwitchingProtocols {
			continue
		}
		body, err := io.ReadAll(response.Body)
		rest, _ := io.ReadAll(input)
		result.Response = *response
		result.Response.Body, result.Response.Request = nil, nil
		result.setBody(body, rest, err)
		return result, err
	}
}

// compareResponse checks that data gives net/http's result, however it is segmented.
func compareResponse(t *testing.T, data []byte, isHead bool) (got responseResult, reusable bool) {
	t.Helper()
	got, reusable = readResponse(data, isHead, len(data), 1)
	for _, segmentBytes := range []int{1, 7} {
		if split, splitReusable := readResponse(data, isHead, 0, segmentBytes); !reflect.DeepEqual(got, split) || reusable != splitReusable {
			t.Fatalf("%q gives %+v in one segment, and %+v in segments of %d bytes", data, got, split, segmentBytes)
		}
	}
	expected, err := readResponseWithNetHTTP(data, isHead)
	switch {
	case expected.BodyFailed && !got.BodyFailed && !reusable:
		// net/http reads trailers that end in a bare LF only if CR LF CR LF follows somewhere.
		const suffix = "\r\n\r\n"
		expected, err = readResponseWithNetHTTP(append(slices.Clip(data), suffix...), isHead)
		expected.Rest = strings.TrimSuffix(expected.Rest, suffix)
	case expected.BodyFailed && strings.Contains(err.Error(), "non-data") && strings.HasPrefix(got.Body, expected.Body):
		expected.Body = got.Body // a chunk size near 2^63 overflows net/http's overhead count, so it fails earlier
	}
	if !reflect.DeepEqual(got, expected) {
		t.Fatalf("%q, HEAD = %t:\n   http1 %+v\nnet/http %+v, %v", data, isHead, got, expected, err)
	}
	return got, reusable
}

const (
	okLine        = "HTTP/1.1 200 OK\r\n"
	lengthAndBody = "Content-Length: 2\r\n\r\nhinext"
	chunkedPrefix = okLine + chunkedHeader
)

var reusableResponses = []string{
	okLine + "Host: a\r\nPragma: no-cache\r\nTrailer: Trailer\r\n" + lengthAndBody,
	"HTTP/1.0 404\r\nConnection: Keep-Alive\r\n" + lengthAndBody,
	"HTTP/1.1   999  \xe9 \r\n" + lengthAndBody,
	"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: x\r\n\r\nHTTP/1.1 204 \r\nContent-Length: 0\r\n\r\nnext",
	"HTTP/1.1 304 Not Modified\r\nContent-Length: 9223372036854775807\r\n\r\n",
	"HTTP/1.1 304 Not Modified\r\n" + chunkedHeader + "next",
	okLine + "Trailer: a, B\r\n" + chunkedHeader + "2;x=1 \r\nhi\r\n0\r\na: 1\r\nC: 2\r\n\r\nnext",
}

// singleUseResponses are accepted, and are the last on their connection.
var singleUseResponses = []string{
	okLine + "Connection: x, close\r\n" + lengthAndBody,
	"HTTP/1.0 404\r\nConnection: close\r\n\r\nuntil the end",
	okLine + "A: 1 \r\n\t 2: 3\r\n \r\n 4\r\nContent-Length:\r\n 2\r\n \r\n\r\nhinext",
	okLine + "Content-Length: 2\r\n" + lengthAndBody,
	okLine + "transfer-encoding : chunked\r\n" + lengthAndBody,
	okLine + "A: 1\n" + lengthAndBody,
	okLine + "Content-Length: 2\r\n\nhi",
	"HTTP/1.1 200 OK\n" + lengthAndBody,
	"HTTP/1.1 200 O\rK\r\n" + lengthAndBody,
	"HTTP/1.1 100 Continue\n\n" + okLine + lengthAndBody,
	"HTTP/1.1 100 Continue\r\nContent-Length: 17\r\n\r\n" + okLine + lengthAndBody,
	"HTTP/1.1 204 \r\nContent-Length: 9\r\n\r\nnext",
	"HTTP/1.1 000 Zero\r\n" + lengthAndBody,
	"HTTP/1.1 +99\r\n" + lengthAndBody,
	"HTTP/2.0 200 OK\r\n" + lengthAndBody,
	"HTTP/1.2 200 OK\r\n" + lengthAndBody,
	"HTTP/0.0 200 OK\r\n" + chunkedHeader + "0\r\n\r\n",
	"HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nTransfer-Encoding: gzip\r\n" + lengthAndBody,
	okLine + "Content-Length: 1\r\n" + chunkedHeader + "2\r\nhi\r\n0\r\n\r\n",
	chunkedPrefix + "2 \t\r\nhi\r\n0\r\n\r\n",
	chunkedPrefix + "2;\x00\r\nhi\r\n0\r\n\r\n",
	chunkedPrefix + "0\r\na b: 1\r\nc: 2\n 3\r\n\r\nnext",
	chunkedPrefix + "0\r\n\n",
}

var invalidResponses = []string{
	"", "HTTP/1.1 20 OK\r\n\r\n", "HTTP/1.1 2000\r\n\r\n", "HTTP/1.1 -10\r\n\r\n", "HTTP/2 200\r\n\r\n", "SSH-2.0\r\n",
	okLine + " folded\r\n\r\n", okLine + "A: 1\r\nno colon\r\n\r\n", okLine + "A: 1\rB: 2\r\n\r\n", okLine + "A\t: 1\r\n\r\n",
	okLine + "Content-Length: 3\r\n\r\nhi",
	okLine + "Content-Length: 9223372036854775807\r\n\r\nhi",
	okLine + "Content-Length: 02\r\n" + lengthAndBody,
	okLine + "Transfer-Encoding: identity\r\n" + lengthAndBody,
	okLine + "Trailer: content-length\r\n" + chunkedHeader + "0\r\n\r\n",
	chunkedPrefix + "2\r\nhi\r\n",
	chunkedPrefix + "2\nhi\r\n0\r\n\r\n",
	chunkedPrefix + "2 ;x\r\nhi\r\n0\r\n\r\n",
	chunkedPrefix + "ffffffffffffffff\r\nhi",
	chunkedPrefix + "00000000000000002\r\nhi\r\n0\r\n\r\n",
}

var responseSeeds = slices.Concat(reusableResponses, singleUseResponses, invalidResponses)

func TestResponseParserMatchesNetHTTPAndPreventsReuseAfterAmbiguousFraming(t *testing.T) {
	for _, input := range responseSeeds {
		compareResponse(t, []byte(input), true)
		got, reusable := compareResponse(t, []byte(input), false)
		failed := got.HeaderFailed || got.BodyFailed
		if failed != slices.Contains(invalidResponses, input) || reusable != slices.Contains(reusableResponses, input) {
			t.Errorf("%q: failed = %t, reusable = %t", input, failed, reusable)
		}
	}
}

func TestResponseParserMatchesNetHTTPAtSizeLimits(t *testing.T) {
	buildChunk := func(size string, lineBytes int) string {
		return size + ";" + strings.Repeat("e", lineBytes-len(size)-1) + "\r\n"
	}
	nearOverheadLimit := strings.Repeat(buildChunk("1", 4095)+"x\r\n", 4)
	for input, accepted := range map[string]bool{
		chunkedPrefix + buildChunk("0", 4095) + "\r\n":                                 true,
		chunkedPrefix + buildChunk("0", 4096) + "\r\n":                                 false,
		chunkedPrefix + nearOverheadLimit + buildChunk("0", 4095) + "\r\n":             true,
		chunkedPrefix + nearOverheadLimit + buildChunk("1", 4095) + "x\r\n0\r\n\r\n":   false,
		string(append([]byte(chunkedPrefix+"0\r\n"), padHeaderSection("", 64<<10)...)): true,
		string(append([]byte(chunkedPrefix+"0\r\n"), padHeaderSection("", 65<<10)...)): false,
		strings.Repeat("HTTP/1.1 100 Continue\r\n\r\n", 2000) + okLine + lengthAndBody: true,
	} {
		if got, _ := compareResponse(t, []byte(input), false); (!got.HeaderFailed && !got.BodyFailed) != accepted {
			t.Errorf("%.80q of %d bytes: expected accepted = %t", input, len(input), accepted)
		}
	}
}

func TestResponseParserGivesSameResultForEverySplit(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	insertions := []string{"", " ", "\t", "\r", "\n", "\r\n", "\r\n ", ":", ";", ",", "0", "a", "\x00", "Content-Length: 2\r\n", "Connection: close\r\n"}
	for range 2000 {
		input := []byte(responseSeeds[random.IntN(len(responseSeeds))])
		for range random.IntN(3) {
			start := random.IntN(len(input) + 1)
			input = slices.Replace(input, start, min(start+random.IntN(2), len(input)), []byte(insertions[random.IntN(len(insertions))])...)
		}
		isHead := random.IntN(8) == 0
		expected, expectedReusable := compareResponse(t, input, isHead)
		for index := range input {
			if got, reusable := readResponse(input, isHead, index, len(input)); !reflect.DeepEqual(got, expected) || reusable != expectedReusable {
				t.Fatalf("%q split at %d gives %+v, expected %+v", input, index, got, expected)
			}
		}
	}
}

func TestResponseParserReturnsIncompleteWhenInputShrinks(t *testing.T) {
	var parser ResponseParser
	for _, input := range []string{okLine, ""} {
		if _, _, err := parser.FindHeader([]byte(input)); !errors.Is(err, ErrIncomplete) {
			t.Fatalf("%q: error = %v, expected ErrIncomplete", input, err)
		}
	}
}

func FuzzResponse(f *testing.F) {
	for index, seed := range responseSeeds {
		f.Add([]byte(seed), index%8 == 7)
	}
	f.Fuzz(func(t *testing.T, data []byte, isHead bool) {
		if len(data) < DefaultMaxHeaderBytes { // http.ReadResponse has no limit
			compareResponse(t, data, isHead)
		}
	})
}
