package uwsgitest

import (
	"cmp"
	"net/http"
)

// A transport gives each request a RemoteAddr, because a front end always names the client.
type transport struct{ next http.RoundTripper }

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.WithContext(r.Context())
	r.RemoteAddr = cmp.Or(r.RemoteAddr, "127.0.0.1:1234")
	return t.next.RoundTrip(r)
}
