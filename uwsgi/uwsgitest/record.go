package uwsgitest

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"

	"github.com/baton/baton/uwsgi"
)

// Record serves r with h, and returns the complete response after h has returned. r may come
// from http.NewRequest or httptest.NewRequest. It is sent only to h, whatever host it names.
// vars, which may be nil, add to the gateway variables or replace them.
//
// A handler that panics gives a 500. The error is for a request that cannot be sent,
// or a response that was truncated.
func Record(h uwsgi.Handler, r *http.Request, vars map[string]string) (*httptest.ResponseRecorder, error) {
	s, err := startUWSGIServer(h, vars)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	response, err := s.client.Transport.RoundTrip(toClientRequest(r))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	recorded := httptest.NewRecorder()
	maps.Copy(recorded.Header(), response.Header)
	recorded.WriteHeader(response.StatusCode)
	if _, err := io.Copy(recorded.Body, response.Body); err != nil {
		return nil, fmt.Errorf("uwsgitest: the response was truncated after %d bytes: %w", recorded.Body.Len(), err)
	}
	return recorded, nil
}

// toClientRequest completes the URL of a server-side request, such as one from httptest.NewRequest.
func toClientRequest(r *http.Request) *http.Request {
	r = r.Clone(r.Context())
	if r.URL.Scheme == "" {
		r.URL.Scheme = "http"
	}
	if r.TLS != nil {
		r.URL.Scheme = "https"
	}
	r.URL.Host = cmp.Or(r.URL.Host, r.Host, "example.com")
	return r
}
