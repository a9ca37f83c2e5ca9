package uwsgi_test

import (
	"io"
	"log"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
)

func TestPipelinedResponsePrecedesLaterHandler(t *testing.T) {
	proceed := make(chan struct{}, 1)
	handlers := map[string]http.HandlerFunc{
		"/block": func(http.ResponseWriter, *http.Request) { <-proceed },
		"/abort": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"/expire": func(w http.ResponseWriter, _ *http.Request) {
			_ = http.NewResponseController(w).SetWriteDeadline(time.Unix(1, 0))
		},
		"/hijack": func(w http.ResponseWriter, _ *http.Request) {
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				_ = conn.Close()
			}
		},
	}
	runOnBothServers(t, func() *http.Server {
		mux := http.NewServeMux()
		mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.URL.Path) })
		for path, handler := range handlers {
			mux.Handle(path, handler)
		}
		return &http.Server{Handler: mux, WriteTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	}, func(t *testing.T, addr net.Addr) {
		for path := range handlers {
			conn := dialHTTP(t, addr, formatRequest("GET", "/1", "\r\n")+formatRequest("GET", "/2", "\r\n")+formatRequest("GET", path, "\r\n"))
			conn.readResponse(t, false).expect(t, http.StatusOK, "/1")
			conn.readResponse(t, false).expect(t, http.StatusOK, "/2")
			if path != "/block" {
				testbed.ExpectClosed(t, conn.input)
				continue
			}
			proceed <- struct{}{}
			conn.readResponse(t, false).expect(t, http.StatusOK, "")
		}
	})
}
