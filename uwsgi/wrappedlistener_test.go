package uwsgi_test

import (
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/netutil"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

// newTruncatingServer returns a server that streams the request's body and "part". Unless the path is /complete,
// it then receives from proceed and truncates the response.
func newTruncatingServer(proceed chan struct{}) *uwsgi.Server {
	return &uwsgi.Server{Logger: slog.New(slog.DiscardHandler), Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("X-Accel-Buffering", "no")
		_, _ = w.Write(body)
		startStream(w)
		if r.URL.Path == "/complete" {
			return
		}
		select {
		case <-proceed:
		case <-r.Context().Done():
		}
		switch r.URL.Path {
		case "/abort":
			panic(http.ErrAbortHandler)
		case "/deadline":
			_ = http.NewResponseController(w).SetWriteDeadline(expiredDeadline)
			_, _ = io.WriteString(w, "lost")
		case "/stall":
			_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(200 * time.Millisecond))
			for err := error(nil); err == nil; {
				_, err = w.Write(make([]byte, 1<<20))
			}
			proceed <- struct{}{}
		}
	}))}
}

func expectTruncationsFail(t *testing.T, s httpTarget, server *uwsgi.Server, proceed chan struct{}) {
	t.Helper()
	s.do(t, "POST", "/complete", strings.NewReader("x")).expect(t, http.StatusOK, "xpart")
	expectTruncation(t, s, "/abort", 300_000, func() { proceed <- struct{}{} })
	expectTruncation(t, s, "/deadline", 0, func() { proceed <- struct{}{} })
	expectTruncation(t, s, "/stall", 0, func() {
		proceed <- struct{}{}
		testbed.Receive(t, proceed, "the write to fail")
	})
	testbed.WaitUntil(t, "all connections are closed", func() bool { return server.Stats().Conns == 0 })
}

func TestTruncationOnWrappedUnixListenerFailsAtClient(t *testing.T) {
	proceed := make(chan struct{})
	server := newTruncatingServer(proceed)
	addr := testbed.ServeOn(t, netutil.LimitListener(testbed.Listen(t, "unix"), 10), server)
	expectTruncationsFail(t, startNginxUWSGIPass(t, addr, "uwsgi_read_timeout 2s;"), server, proceed)
}

func TestTruncationOnTLSListenerFailsAtClient(t *testing.T) {
	for name, wrap := range map[string]func(net.Listener) net.Listener{
		"unwrapped":     func(l net.Listener) net.Listener { return l },
		"LimitListener": func(l net.Listener) net.Listener { return netutil.LimitListener(l, 10) },
	} {
		t.Run(name, func(t *testing.T) {
			runForEachNginx(t, func(t *testing.T, front testbed.FrontEnd, network string) {
				m, proceed := newMutualTLS(t), make(chan struct{})
				server := newTruncatingServer(proceed)
				s := m.startNginx(t, front, testbed.ServeOn(t, wrap(tls.NewListener(testbed.Listen(t, network), m.server.Server)), server))
				expectTruncationsFail(t, s, server, proceed)
				expectTruncation(t, s, "/close", 0, func() { testbed.RequireNoError(t, server.Close()) })
			})
		})
	}
}
