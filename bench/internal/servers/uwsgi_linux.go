package servers

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/uwsgi"
)

func newNativeUWSGI(work func()) child.ServeFunc {
	return func(network, addr string) error {
		server := uwsgi.Server{Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, _ *uwsgi.Request) {
			work()
			w.AddHeader("Content-Type", "text/plain")
			_, _ = w.WriteString(Greeting)
		})}
		return server.ListenAndServe(network, addr)
	}
}

func newHandlerUWSGI(h http.HandlerFunc) child.ServeFunc {
	return func(network, addr string) error { return uwsgi.ListenAndServe(network, addr, h) }
}

func handleHello(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/plain")
	_, _ = io.WriteString(w, Greeting)
}

// handleHelloWithTimeout derives a context, which makes the server watch for a client disconnect.
func handleHelloWithTimeout(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
	defer cancel()
	if ctx.Err() == nil {
		handleHello(w, r)
	}
}
