package uwsgi_test

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

// A blockedRequest is a request whose handler waits until its context ends.
type blockedRequest struct {
	ctx   context.Context
	input *bufio.ReadWriter // nil unless it was hijacked
}

// serveBlockedRequests returns a function that starts a blockedRequest. The path /hijack is hijacked.
func serveBlockedRequests(t *testing.T, p wireProtocol, s *uwsgi.Server) func(path string) (testbed.Conn, blockedRequest) {
	t.Helper()
	requests := make(chan blockedRequest, 1)
	s.Handler = uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		blocked, done := blockedRequest{ctx: r.Context()}, r.Context().Done()
		if r.URL.Path == "/hijack" {
			if c, input, err := http.NewResponseController(w).Hijack(); err == nil {
				defer c.Close()
				blocked.input = input
			}
		}
		requests <- blocked
		<-done
	}))
	addr, _ := p.serve(t, s)
	return func(path string) (testbed.Conn, blockedRequest) {
		c := dialAndSend(t, addr, p.formatHeader(path, 0))
		return c, testbed.Receive(t, requests, "the handler")
	}
}

// WebSocket libraries and httputil.ReverseProxy stop reading when the context ends.
func TestHijackKeepsContextUntilInputIsRead(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, p wireProtocol) {
		begin := serveBlockedRequests(t, p, new(uwsgi.Server))
		c, hijacked := begin("/hijack")
		testbed.Send(t, c, "final input")
		testbed.RequireNoError(t, c.CloseWrite())

		// Once a later disconnect has been detected, the FIN above has been too.
		other, control := begin("/")
		testbed.RequireNoError(t, other.Close())
		testbed.Receive(t, control.ctx.Done(), "an ordinary context to end")
		testbed.RequireNoError(t, hijacked.ctx.Err())

		if got, err := io.ReadAll(hijacked.input); err != nil || string(got) != "final input" {
			t.Fatalf("read %q, %v", got, err)
		}
		testbed.Receive(t, hijacked.ctx.Done(), "the end of input to end the context")
	})
}

func TestCloseCancelsHijackedContext(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, p wireProtocol) {
		s := new(uwsgi.Server)
		_, hijacked := serveBlockedRequests(t, p, s)("/hijack")
		testbed.RequireNoError(t, s.Close())
		testbed.Receive(t, hijacked.ctx.Done(), "the context to end")
	})
}

func TestShutdownCallsRegisterOnShutdownHooks(t *testing.T) {
	s, called := new(uwsgi.Server), make(chan struct{})
	c, blocked := serveBlockedRequests(t, wireProtocol{}, s)("/")
	blocked.ctx.Value(http.ServerContextKey).(*http.Server).RegisterOnShutdown(func() { close(called) })
	testbed.RequireNoError(t, c.Close())
	testbed.RequireNoError(t, s.Shutdown(t.Context()))
	testbed.Receive(t, called, "the hook")
}
