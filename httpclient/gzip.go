package httpclient

import (
	"compress/gzip"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/baton/baton/internal/roundtrip"
)

// decodeGzip makes response.Body decompress its data if the Content-Encoding is gzip, as net/http does.
func decodeGzip(response *http.Response) {
	_, isTunnel := response.Body.(io.Writer)
	if isTunnel || response.Body == http.NoBody || !strings.EqualFold(response.Header.Get("Content-Encoding"), "gzip") {
		return
	}
	response.Header.Del("Content-Encoding")
	response.Header.Del("Content-Length")
	response.Body, response.ContentLength, response.Uncompressed = &gzipBody{compressed: response.Body}, -1, true
}

// A gzipBody starts decoding at its first read, so that RoundTrip does not wait for the body.
type gzipBody struct {
	compressed io.ReadCloser
	reader     *gzip.Reader
	err        error
	closed     atomic.Bool
}

func (b *gzipBody) Read(p []byte) (int, error) {
	if b.closed.Load() {
		return 0, roundtrip.ErrReadAfterClose // reader may still have decoded bytes
	}
	if b.reader == nil && b.err == nil {
		b.reader, b.err = gzip.NewReader(b.compressed)
	}
	if b.err != nil {
		return 0, b.err
	}
	return b.reader.Read(p)
}

func (b *gzipBody) Close() error {
	b.closed.Store(true)
	return b.compressed.Close()
}
