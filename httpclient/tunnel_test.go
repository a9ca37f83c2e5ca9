package httpclient_test

import (
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
)

// startEchoTunnel runs a net/http server that accepts CONNECT, echoes the tunnel's input,
// and reports the error that ended it.
func startEchoTunnel(t *testing.T) (url string, readErrors <-chan error) {
	t.Helper()
	results := make(chan error, 1)
	addr, _ := startNetHTTPServer(t, "tcp", nil, func(w http.ResponseWriter, r *http.Request) {
		if len(r.TransferEncoding) > 0 {
			t.Errorf("CONNECT has Transfer-Encoding %q", r.TransferEncoding)
		}
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		writeString(conn, "HTTP/1.1 200 OK\r\n\r\n")
		_, err = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{buffered})
		results <- err
	})
	return "http://" + addr.String(), results
}

func TestRoundTripSendsConnectBodyUnframed(t *testing.T) {
	for name, configure := range map[string]func(*http.Request){
		"unknown length":   func(*http.Request) {},
		"known length":     func(r *http.Request) { r.ContentLength = int64(len("ping")) },
		"TransferEncoding": func(r *http.Request) { r.TransferEncoding = []string{"chunked"} },
	} {
		t.Run(name, func(t *testing.T) {
			transport := newTransport(t)
			url, _ := startEchoTunnel(t)
			reader, writer := io.Pipe()
			request, _ := http.NewRequest(http.MethodConnect, url, reader)
			configure(request)
			response, err := transport.RoundTrip(request)
			testbed.RequireNoError(t, err)
			testbed.Send(t, writer, "ping")
			testbed.Expect(t, response.Body, "ping")
			// The leak check fails unless this ends the goroutine that reads the pipe.
			testbed.RequireNoError(t, response.Body.Close())
		})
	}
}

func TestRoundTripResetsTunnelWhenConnectBodyFails(t *testing.T) {
	transport := newTransport(t)
	url, readErrors := startEchoTunnel(t)
	reader, writer := io.Pipe()
	request, _ := http.NewRequest(http.MethodConnect, url, reader)
	response, err := transport.RoundTrip(request)
	testbed.RequireNoError(t, err)
	defer response.Body.Close()
	writer.CloseWithError(errors.New("injected read error"))
	if testbed.Receive(t, readErrors, "the end of the tunnel") == nil {
		t.Error("the server read a clean end of input, expected a reset")
	}
}

func TestRoundTripAppliesResponseTimeoutToConnectWithOpenBody(t *testing.T) {
	transport := newTransport(t)
	transport.ResponseTimeout = 10 * time.Millisecond
	reader, _ := io.Pipe()
	request, _ := http.NewRequest(http.MethodConnect, "http://"+testbed.Listen(t, "tcp").Addr().String(), reader)
	results := make(chan error, 1)
	go func() {
		_, err := transport.RoundTrip(request)
		results <- err
	}()
	err := testbed.Receive(t, results, "RoundTrip to return")
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("error = %v, expected a timeout", err)
	}
}

func TestRoundTripBodyOfRejectedConnectIsNotServedAsRequest(t *testing.T) {
	transport := newTransport(t)
	addr, _ := startNetHTTPServer(t, "tcp", nil, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || !r.Close {
			t.Errorf("got %s with Close = %t, expected only a CONNECT with Connection: close", r.Method, r.Close)
		}
		w.WriteHeader(http.StatusForbidden)
	})
	body := io.MultiReader(strings.NewReader("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"))
	request, _ := http.NewRequest(http.MethodConnect, "http://"+addr.String(), body)
	response, err := transport.RoundTrip(request)
	testbed.RequireNoError(t, err)
	testbed.RequireNoError(t, response.Body.Close())
	if response.StatusCode != http.StatusForbidden {
		t.Errorf("status = %d, expected 403", response.StatusCode)
	}
}

func TestTransportSendsInMemoryConnectBodyUnframed(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		addr, _ := startNetHTTPServer(t, "tcp", nil, func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusForbidden) // so that Send returns the body
			_, _ = io.WriteString(w, strings.Join(r.TransferEncoding, ""))
			_, _ = io.Copy(w, r.Body)
		})
		c.expectResponse(testRequest{method: http.MethodConnect, url: "http://" + addr.String(), body: "ping"}, http.StatusForbidden, "ping")
	})
}

func TestRoundTripReturnsConnForUpgradeThatRequestDidNotName(t *testing.T) {
	server := startStubServer(t, func(conn testbed.Conn, _ *http.Request, _ int) bool {
		return writeString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: a\r\n\r\nping")
	})
	response, err := (&http.Client{Transport: newTransport(t)}).Get(server.url)
	testbed.RequireNoError(t, err)
	defer response.Body.Close()
	if _, isWritable := response.Body.(io.Writer); !isWritable {
		t.Fatalf("the body is a %T, expected the connection", response.Body)
	}
	testbed.Expect(t, response.Body, "ping")
}
