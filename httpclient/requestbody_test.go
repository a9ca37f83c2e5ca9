package httpclient_test

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/httpclient"
	"github.com/baton/baton/internal/testbed"
)

// describeRequest responds with the request's framing, body and trailers.
func describeRequest(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err == nil {
		fmt.Fprintf(w, "%v %q %v", r.TransferEncoding, body, r.Trailer)
	}
}

func expectResponseBody(t *testing.T, transport *httpclient.Transport, request *http.Request, expected string) {
	t.Helper()
	response, err := transport.RoundTrip(request)
	testbed.RequireNoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || string(body) != expected {
		t.Errorf("%s with a %T: response = %q, %v; expected %q", request.Method, request.Body, body, err, expected)
	}
}

func TestRoundTripSendsTrailersAfterEmptyBody(t *testing.T) {
	transport := newTransport(t)
	addr, _ := startNetHTTPServer(t, "tcp", nil, describeRequest)
	for _, method := range []string{http.MethodPost, http.MethodGet} {
		for _, body := range []io.Reader{nil, http.NoBody, strings.NewReader(""), io.MultiReader()} {
			request, _ := http.NewRequest(method, "http://"+addr.String(), body)
			request.Trailer = http.Header{"X-Sum": {"0"}}
			expectResponseBody(t, transport, request, `[chunked] "" map[X-Sum:[0]]`)
		}
	}
}

func TestRoundTripRejectsInvalidTrailerBeforeConnecting(t *testing.T) {
	transport := newTransport(t)
	// A dial would fail with another error.
	closedURL := "http://" + testbed.ReserveRefusingAddr(t).String()
	for _, test := range []struct {
		method, name, value, expected string
	}{
		{http.MethodPost, "X-Sum", "1\r\nX-Other: 2", `invalid trailer field value for "X-Sum"`},
		{http.MethodPost, "X Sum", "1", `"X Sum"`},
		{http.MethodPost, "Content-Length", "1", "Content-Length is allowed only as a header"},
		{http.MethodConnect, "X-Sum", "1", "CONNECT"},
	} {
		for _, body := range []string{"", "data"} {
			request, _ := http.NewRequest(test.method, closedURL, strings.NewReader(body))
			request.Trailer = http.Header{test.name: {test.value}}
			_, err := transport.RoundTrip(request)
			if err == nil || !strings.Contains(err.Error(), test.expected) || !strings.Contains(err.Error(), "Request.Trailer") {
				t.Errorf("body %q: error = %v, expected it to name Request.Trailer and %s", body, err, test.expected)
			}
		}
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestRoundTripLeavesRequestIncompleteAfterLateError(t *testing.T) {
	for expected, configure := range map[string]func(*http.Request){
		"ContentLength is 9": func(r *http.Request) { r.ContentLength = 9 },
		"Request.Trailer": func(r *http.Request) {
			r.Body = io.NopCloser(readerFunc(func([]byte) (int, error) {
				r.Trailer.Set("Content-Length", "1")
				return 0, io.EOF
			}))
		},
	} {
		t.Run(expected, func(t *testing.T) {
			transport, readErrors := newTransport(t), make(chan error, 1)
			addr, _ := startNetHTTPServer(t, "tcp", nil, func(_ http.ResponseWriter, r *http.Request) {
				_, err := io.ReadAll(r.Body)
				readErrors <- err
			})
			request, _ := http.NewRequest(http.MethodPost, "http://"+addr.String(), io.MultiReader(strings.NewReader("abc")))
			request.Trailer = http.Header{"X-Sum": nil}
			configure(request)
			_, err := transport.RoundTrip(request)
			if err == nil || !strings.Contains(err.Error(), expected) {
				t.Errorf("error = %v, expected it to contain %q", err, expected)
			}
			if testbed.Receive(t, readErrors, "the handler") == nil {
				t.Error("the server read a complete request")
			}
		})
	}
}

func TestRoundTripOmitsEmptyGetBodyOfUnknownLength(t *testing.T) {
	defaultTimeout := *httpclient.ProbeTimeout
	*httpclient.ProbeTimeout = testbed.DefaultTimeout
	defer func() { *httpclient.ProbeTimeout = defaultTimeout }()
	transport := newTransport(t)
	addr, _ := startNetHTTPServer(t, "tcp", nil, describeRequest)
	for body, expected := range map[string]string{"": `[] "" map[]`, "a": `[chunked] "a" map[]`, "abc": `[chunked] "abc" map[]`} {
		request, _ := http.NewRequest(http.MethodGet, "http://"+addr.String(), io.MultiReader(strings.NewReader(body)))
		expectResponseBody(t, transport, request, expected)
	}
}

func TestRoundTripSendsGetBodyThatStartsAfterResponse(t *testing.T) {
	transport := newTransport(t)
	addr, _ := startNetHTTPServer(t, "tcp", nil, func(w http.ResponseWriter, r *http.Request) {
		controller := http.NewResponseController(w)
		if errors.Join(controller.EnableFullDuplex(), controller.Flush()) == nil {
			describeRequest(w, r)
		}
	})
	reader, writer := io.Pipe()
	request, _ := http.NewRequest(http.MethodGet, "http://"+addr.String(), reader)
	response, err := transport.RoundTrip(request)
	testbed.RequireNoError(t, err)
	defer response.Body.Close()
	testbed.Send(t, writer, "late")
	testbed.RequireNoError(t, writer.Close())
	testbed.Expect(t, response.Body, `[chunked] "late"`)
}

func TestTransportFinishesUploadAfterEarlySuccess(t *testing.T) {
	const bodySize = 32 << 20 // more than the socket buffers hold
	body := strings.Repeat("x", bodySize)
	runForEachAPI(t, func(t *testing.T, c testClient) {
		receivedSizes := make(chan int64, 1)
		server := startStubServer(t, func(conn testbed.Conn, r *http.Request, _ int) bool {
			writeString(conn, okResponse)
			time.Sleep(100 * time.Millisecond) // the behaviour under test: the upload blocks for longer than the client's 50 ms grace period
			size, err := io.Copy(io.Discard, r.Body)
			receivedSizes <- size
			return err == nil
		})
		c.expectResponse(testRequest{method: http.MethodPost, url: server.url, body: body}, http.StatusOK, "ok")
		if size := testbed.Receive(t, receivedSizes, "the upload"); size != bodySize {
			t.Errorf("the server received %d bytes, expected %d", size, bodySize)
		}
	})
}

func TestRoundTripReturnsEarlySuccessWhileBodyReadBlocks(t *testing.T) {
	transport := newTransport(t)
	server := startStubServer(t, func(conn testbed.Conn, r *http.Request, _ int) bool {
		writeString(conn, okResponse)
		_, err := io.Copy(io.Discard, r.Body)
		return err == nil
	})
	reader, _ := io.Pipe()
	request, _ := http.NewRequest(http.MethodPost, server.url, reader)
	request.ContentLength = 1
	expectResponseBody(t, transport, request, "ok")
}

func TestSendReturnsResponseTrailers(t *testing.T) {
	transport := newTransport(t)
	addr, _ := startNetHTTPServer(t, "tcp", nil, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery != "" {
			w.Header().Set(http.TrailerPrefix+"X-Sum", r.URL.RawQuery)
		}
	})
	for _, expected := range []string{"7", "", "8"} {
		results := make(chan string, 1)
		request := &httpclient.Request{URL: &url.URL{Scheme: "http", Host: addr.String(), RawQuery: expected}}
		transport.Send(t.Context(), request, httpclient.ResponseHandlerFunc(func(r *httpclient.Response, err error) {
			if err != nil {
				results <- err.Error()
				return
			}
			results <- r.Trailer.Get("X-Sum")
		}))
		if trailer := testbed.Receive(t, results, "the response"); trailer != expected {
			t.Errorf("X-Sum = %q, expected %q", trailer, expected)
		}
	}
}

func TestGzipBodyReadFailsAfterClose(t *testing.T) {
	transport := newTransport(t)
	addr, _ := startNetHTTPServer(t, "tcp", nil, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		compressor := gzip.NewWriter(w)
		_, _ = io.WriteString(compressor, "ab")
		_ = compressor.Close()
	})
	response, err := (&http.Client{Transport: transport}).Get("http://" + addr.String())
	testbed.RequireNoError(t, err)
	testbed.Expect(t, response.Body, "a")
	testbed.RequireNoError(t, response.Body.Close())
	n, err := response.Body.Read(make([]byte, 1))
	if n != 0 || !errors.Is(err, http.ErrBodyReadAfterClose) {
		t.Errorf("Read = %d, %v; expected 0, ErrBodyReadAfterClose", n, err)
	}
}
