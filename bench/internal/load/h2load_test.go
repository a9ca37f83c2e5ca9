package load

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

func TestH2loadRunDetectsOneInvalidResponse(t *testing.T) {
	testbed.RequireProgram(t, H2loadProgram, "nghttp2-client")
	const requestCount = 40
	for name, test := range map[string]struct {
		status   int
		body     string
		expected error
	}{
		"valid":      {http.StatusOK, "valid", nil},
		"redirect":   {http.StatusFound, "valid", ErrUnexpectedResponse},
		"short body": {http.StatusOK, "vali", ErrUnexpectedResponse},
	} {
		t.Run(name, func(t *testing.T) {
			var receivedCount atomic.Int64
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				status, body := http.StatusOK, "valid"
				if receivedCount.Add(1) == requestCount/2 {
					status, body = test.status, test.body
				}
				w.WriteHeader(status)
				_, _ = io.WriteString(w, body)
			}))
			defer server.Close()
			_, err := H2load{URL: server.URL, ConnCount: 2, Depth: 4, BodyBytes: len("valid")}.Run(t.Context(), requestCount)
			if !errors.Is(err, test.expected) || receivedCount.Load() != requestCount {
				t.Errorf("Run = %v after %d requests; expected %v after %d", err, receivedCount.Load(), test.expected, requestCount)
			}
		})
	}
}
