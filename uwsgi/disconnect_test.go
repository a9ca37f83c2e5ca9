package uwsgi_test

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

func TestDisconnectDuringSizedResponseIsNotHandlersFault(t *testing.T) {
	for name, continueResponse := range map[string]http.HandlerFunc{
		"returns on cancellation": func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"aborts on a write error": func(w http.ResponseWriter, _ *http.Request) {
			if _, err := w.Write(make([]byte, overSocketBuffers)); err != nil {
				panic(http.ErrAbortHandler)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			runForEachProtocol(t, func(t *testing.T, p wireProtocol) {
				addr, log := p.serve(t, &uwsgi.Server{AccessLog: &uwsgi.AccessLog{}, Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					w.Header().Set("Content-Length", strconv.Itoa(2*overSocketBuffers))
					startStream(w)
					continueResponse(w, r)
				}))})
				c := dialAndSend(t, addr, p.formatHeader("/", 0))
				testbed.Expect(t, c, "HTTP/1.1 200")
				testbed.RequireNoError(t, c.Close())
				log.WaitForText(t, "status=")
				if text := log.String(); strings.Count(text, "\n") != 1 || !strings.Contains(text, "level=INFO") || !strings.Contains(text, "status=200") {
					t.Fatalf("expected only an access record with status 200:\n%s", text)
				}
			})
		})
	}
}

func TestDisconnectBeforeResponseCountsAs499(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		disconnected := make(chan struct{})
		server := &uwsgi.Server{Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
			if _, err := io.ReadAll(r); err == nil && string(r.Path()) == "/slow" {
				<-disconnected
				time.Sleep(10 * time.Millisecond) // the behaviour under test: a new connection is checked only after a slow handler
			}
			writeHello(w, r)
		})}
		httpAddr := serveHTTP(t, network, server)
		uwsgiAddr := testbed.Serve(t, network, server)
		for _, c := range []testbed.Conn{dialAndSend(t, uwsgiAddr, newGetPacket("/slow")), dialAndSend(t, httpAddr, formatRequest("GET", "/slow", "\r\n"))} {
			testbed.RequireNoError(t, c.Close())
		}
		testbed.RequireNoError(t, dialAndSend(t, uwsgiAddr, newPostPacket("/", 2)+"a").Close())
		close(disconnected)
		testbed.WaitUntil(t, "all requests have ended", func() bool { return server.Stats().Requests == 3 })
		if stats := server.Stats(); stats.Left != 3 {
			t.Fatalf("%d requests count as 499, expected 3: %v", stats.Left, stats.ByClass)
		}
	})
}

func TestAccessLogHasClientAddressAfterAbort(t *testing.T) {
	addr, log := wireProtocol{http: true}.serve(t, &uwsgi.Server{AccessLog: &uwsgi.AccessLog{},
		Handler: uwsgi.HandlerFunc(func(*uwsgi.Response, *uwsgi.Request) { panic(http.ErrAbortHandler) })})
	testbed.ExpectReset(t, dialAndSend(t, addr, formatRequest("GET", "/", "\r\n")))
	log.WaitForText(t, "remote=127.0.0.1 status=500")
}
