package roundtrip_test

import (
	"context"
	"io"
	"net/http"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

func TestUwsgiRoundTripSendsHeaderWhileBodyWithGetBodyBlocks(t *testing.T) {
	testbed.CheckLeaks(t)
	addr := testbed.StartStubServer(t, "tcp", func(conn testbed.Conn) {
		if _, err := conn.Read(make([]byte, 1)); err == nil {
			_, _ = io.WriteString(conn, "HTTP/1.1 204 No Content\r\n\r\n")
			_, _ = io.Copy(io.Discard, conn)
		}
	})
	ctx, cancel := context.WithTimeout(t.Context(), testbed.DefaultTimeout)
	defer cancel()
	blockingBody, _ := io.Pipe()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://a.test/", blockingBody)
	testbed.RequireNoError(t, err)
	request.ContentLength, request.GetBody = 1, func() (io.ReadCloser, error) { return blockingBody, nil }
	transport := &uwsgi.Transport{Addr: addr.String(), Dispatcher: testbed.NewDispatcher(t, nil)}
	response, err := transport.RoundTrip(request)
	testbed.RequireNoError(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusNoContent {
		t.Fatalf("status = %d, expected 204", response.StatusCode)
	}
}
