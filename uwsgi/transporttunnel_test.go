package uwsgi_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

func TestTransportStreamsConnectBodyIntoTunnel(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		transport := newTransport(serveHandler(t, network, func(w http.ResponseWriter, _ *http.Request) {
			conn, buffered, err := http.NewResponseController(w).Hijack()
			if err != nil {
				t.Error(err)
				return
			}
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
			_, _ = io.Copy(conn, buffered)
		}))
		ctx, cancel := context.WithTimeout(t.Context(), testbed.DefaultTimeout)
		defer cancel()
		reader, writer := io.Pipe()
		request, _ := http.NewRequestWithContext(ctx, http.MethodConnect, "http://example.test/", reader)
		response, err := transport.RoundTrip(request)
		testbed.RequireNoError(t, err)
		// The leak check fails unless this ends the goroutine that reads the pipe.
		defer response.Body.Close()
		testbed.Send(t, writer, "ping")
		testbed.Expect(t, response.Body, "ping")
		testbed.Send(t, response.Body.(io.Writer), "pong")
		testbed.Expect(t, response.Body, "pong")
	})
}

func TestTransportRejectsRequestTrailers(t *testing.T) {
	transport := newTransport(serveNative(t, "unix", func(*uwsgi.Response, *uwsgi.Request) { t.Error("a request arrived") }))
	for _, body := range []io.Reader{nil, strings.NewReader("data"), io.MultiReader(strings.NewReader("data"))} {
		request, _ := http.NewRequest(http.MethodPost, "http://example.test/", body)
		request.Trailer = http.Header{"X-Sum": {"7"}}
		_, err := transport.RoundTrip(request)
		if err == nil || !strings.Contains(err.Error(), `Request.Trailer: send ["X-Sum"]`) {
			t.Errorf("with a %T: error = %v, expected it to name Request.Trailer and X-Sum", body, err)
		}
	}
}
