package main

import (
	"crypto/rand"
	"log/slog"
	"net/http"

	"github.com/baton/baton/uwsgi"
)

const maxRequestIDBytes = 64

// addRequestID puts a request's id in its log records and its response, so that a client's report of a
// failure leads to the records. The id is the one that nginx.conf sends, or else a new one.
func addRequestID(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id := r.Header.Get("X-Request-Id")
		if id == "" || len(id) > maxRequestIDBytes {
			id = rand.Text()
		}
		uwsgi.AddLogAttrs(r.Context(), slog.String("request_id", id))
		w.Header().Set("X-Request-Id", id)
		next.ServeHTTP(w, r)
	})
}
