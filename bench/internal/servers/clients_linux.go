package servers

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/valyala/fasthttp"

	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/httpclient"
)

// BrowserHeaders are the headers that a browser sends for a page, except Host.
var BrowserHeaders = [][2]string{
	{"User-Agent", "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36"},
	{"Accept", "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,image/apng,*/*;q=0.8"},
	{"Accept-Encoding", "gzip, deflate, br, zstd"},
	{"Accept-Language", "en-US,en;q=0.9"},
	{"Cookie", "session=6f1c2a9be0d34c57a8f1b2c3d4e5f607; theme=dark; _ga=GA1.1.1234567890.1700000000"},
	{"Referer", "https://example.com/articles/index.html"},
	{"Sec-Fetch-Dest", "document"},
	{"Sec-Fetch-Mode", "navigate"},
	{"Sec-Fetch-Site", "same-origin"},
	{"Upgrade-Insecure-Requests", "1"},
}

// MaxSocketBufferBytes is the amount that can be written to a stopped process without blocking.
const MaxSocketBufferBytes = 64 << 10

// SelectConcurrency returns the number of concurrent requests for a body of size bytes.
func SelectConcurrency(size int) int {
	if size > MaxSocketBufferBytes {
		return 16
	}
	return 250
}

// NewBrowserHeader returns BrowserHeaders as an http.Header.
func NewBrowserHeader() http.Header {
	header := make(http.Header)
	for _, field := range BrowserHeaders {
		header.Set(field[0], field[1])
	}
	return header
}

func checkResponse(status int, got, expected []byte) error {
	if status != http.StatusOK || !bytes.Equal(got, expected) {
		return fmt.Errorf("unexpected response: status %d, body %.100q", status, got)
	}
	return nil
}

// runClientLoops starts SelectConcurrency goroutines, each of which repeats the function that newCallFunc
// returns. It returns the first error.
func runClientLoops(expected []byte, newCallFunc func() func() error) error {
	errs := make(chan error)
	for range SelectConcurrency(len(expected)) {
		go func() {
			call, err := newCallFunc(), error(nil)
			for err == nil {
				err = call()
			}
			errs <- err
		}()
	}
	return <-errs
}

// NewRoundTripCall returns a function that sends a GET request and validates the response. That function is not
// safe for concurrent use.
func NewRoundTripCall(transport http.RoundTripper, u *url.URL, header http.Header, expected []byte) func() error {
	request, body := &http.Request{Method: http.MethodGet, URL: u, Header: header}, make([]byte, len(expected)+1)
	return func() error {
		response, err := transport.RoundTrip(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		n, _ := io.ReadFull(response.Body, body)
		return checkResponse(response.StatusCode, body[:n], expected)
	}
}

// startSendLoop sends request, and sends it again from each callback while handleResult returns true for the
// outcome of the validation.
func startSendLoop(transport *httpclient.Transport, request *httpclient.Request, expected []byte, handleResult func(error) bool) {
	var handleResponse httpclient.ResponseHandlerFunc
	handleResponse = func(r *httpclient.Response, err error) {
		if err == nil {
			err = checkResponse(r.StatusCode, r.Body, expected)
		}
		if handleResult(err) {
			transport.Send(context.Background(), request, handleResponse)
		}
	}
	transport.Send(context.Background(), request, handleResponse)
}

// The clients are ServeFuncs too. They send requests to addr instead of listening on it.

func newRoundTripClient(newTransport func() http.RoundTripper) func([]byte) child.ServeFunc {
	return func(expected []byte) child.ServeFunc {
		return func(_, addr string) error {
			transport := newTransport()
			return runClientLoops(expected, func() func() error {
				return NewRoundTripCall(transport, &url.URL{Scheme: "http", Host: addr, Path: "/hello"}, NewBrowserHeader(), expected)
			})
		}
	}
}

func newBatonTransport() http.RoundTripper { return new(httpclient.Transport) }

// newStdTransport raises the idle connection limit, whose default of two would force reconnects.
func newStdTransport() http.RoundTripper { return &http.Transport{MaxIdleConnsPerHost: 1024} }

func newSendClient(expected []byte) child.ServeFunc {
	return func(_, addr string) error {
		var transport httpclient.Transport
		request := &httpclient.Request{URL: &url.URL{Scheme: "http", Host: addr, Path: "/hello"}, Header: NewBrowserHeader()}
		errs := make(chan error)
		for range SelectConcurrency(len(expected)) {
			startSendLoop(&transport, request, expected, func(err error) bool {
				if err != nil {
					errs <- err
				}
				return err == nil
			})
		}
		return <-errs
	}
}

// newFasthttpClient uses HostClient with no timeout, which is fasthttp's fastest configuration.
func newFasthttpClient(expected []byte) child.ServeFunc {
	return func(_, addr string) error {
		client := &fasthttp.HostClient{Addr: addr}
		return runClientLoops(expected, func() func() error {
			request, response := fasthttp.AcquireRequest(), fasthttp.AcquireResponse()
			request.SetRequestURI("http://" + addr + "/hello")
			for _, field := range BrowserHeaders {
				request.Header.Set(field[0], field[1])
			}
			return func() error {
				if err := client.Do(request, response); err != nil {
					return err
				}
				return checkResponse(response.StatusCode(), response.Body(), expected)
			}
		})
	}
}
