package uwsgi_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

// A limitation is something that a front end cannot do. docs/frontends.md lists them.
type limitation string

const (
	noTunnel             limitation = "makes no tunnel of a 101"
	missesIdleDisconnect limitation = "detects a disconnect only when it writes"
	noChunkedUpload      limitation = "rejects a chunked upload"
	noUnknownMethod      limitation = "rejects a method that it does not know"
	noControlInPath      limitation = "rejects a control character in the path"
	dropsEmptyHeader     limitation = "drops an empty request header"
	addsResponseLength   limitation = "adds a length to a stream that has ended before its header section is sent"
)

var limitations = map[testbed.FrontEnd][]limitation{
	testbed.Apache:   {noTunnel, missesIdleDisconnect, noChunkedUpload},
	testbed.Lighttpd: {noTunnel, missesIdleDisconnect, noUnknownMethod, noControlInPath, dropsEmptyHeader, addsResponseLength},
}

func (l limitation) appliesTo(front testbed.FrontEnd) bool {
	return slices.Contains(limitations[front], l)
}

// rejectionStatuses are the statuses that a front end returns without calling the handler.
var rejectionStatuses = map[limitation]int{
	noChunkedUpload: http.StatusLengthRequired,
	noUnknownMethod: http.StatusNotImplemented,
	noControlInPath: http.StatusBadRequest,
}

// expectFrontEndBehavior requires what a front end does with a request that hits limitation l.
func (l limitation) expectFrontEndBehavior(t *testing.T, got receivedResponse) {
	t.Helper()
	if l != dropsEmptyHeader {
		got.expect(t, rejectionStatuses[l], "")
		return
	}
	got.expect(t, http.StatusOK, "User-Agent")
	if strings.Contains(got.body, "X-Empty") {
		t.Errorf("the empty header has arrived: %s", got.body)
	}
}

// withoutLighttpdLength hides the length of 0 that lighttpd gives a request with no body.
func withoutLighttpdLength(h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hasNoBody := r.Method == http.MethodGet || r.Method == http.MethodHead
		if hasNoBody && r.Header.Get("Content-Length") == "0" && strings.HasPrefix(uwsgi.Var(r, "SERVER_SOFTWARE"), "lighttpd") {
			r.Header.Del("Content-Length")
		}
		h.ServeHTTP(w, r)
	})
}
