package httpclient

import (
	"context"
	"io"
	"net/http"
	"time"
)

// probeTimeout bounds the wait for a body's first byte, since the caller may
// produce the body only after the response. The value is net/http's.
var probeTimeout = 200 * time.Millisecond

// usuallyHasNoBody reports whether servers may reject chunked encoding with method.
func usuallyHasNoBody(method string) bool {
	switch method {
	case "", http.MethodGet, http.MethodHead, http.MethodDelete, http.MethodOptions, "PROPFIND", "SEARCH":
		return true
	}
	return false
}

// A probedBody is a request body whose first byte is read in the background.
type probedBody struct {
	io.ReadCloser
	done chan struct{} // closed once the fields below are set

	prefix []byte // the first byte, until Read returns it
	err    error
}

// probeBody returns a replacement for body, and whether body is known to be empty.
func probeBody(ctx context.Context, body io.ReadCloser) (_ io.ReadCloser, empty bool) {
	probed := &probedBody{ReadCloser: body, done: make(chan struct{})}
	go func() {
		defer close(probed.done)
		firstByte := make([]byte, 1)
		n, err := io.ReadFull(body, firstByte)
		probed.prefix, probed.err = firstByte[:n], err
	}()
	select {
	case <-probed.done:
		return probed, probed.err == io.EOF
	case <-ctx.Done():
	case <-time.After(probeTimeout):
	}
	return probed, false
}

func (b *probedBody) Read(p []byte) (int, error) {
	<-b.done
	switch {
	case b.err != nil:
		return 0, b.err
	case len(b.prefix) > 0:
		n := copy(p, b.prefix)
		b.prefix = b.prefix[n:]
		return n, nil
	default:
		return b.ReadCloser.Read(p)
	}
}
