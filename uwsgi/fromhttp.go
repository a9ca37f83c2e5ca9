package uwsgi

import (
	"cmp"
	"crypto/tls"
	"strings"

	"github.com/baton/baton/internal/http1"
)

// fillFromHTTP fills in c.request as net/http would. All of its strings except the
// client's address share one allocation.
func (c *adaptedRequest) fillFromHTTP(r *Request, rawHeader []byte, h *http1.HeaderSection, peer *peerInfo) (err error) {
	text := http1.CanonicalText(rawHeader, h.Fields)
	request := c.initRequest(r, text)
	request.Method, request.RequestURI = http1.SliceSpan(text, h.Method), http1.SliceSpan(text, h.Target)
	request.Proto, request.ProtoMajor, request.ProtoMinor = h.Proto(), 1, h.Minor
	if path := http1.SliceSpan(text, h.LiteralPath); path != "" {
		query, hasQuery := strings.CutPrefix(request.RequestURI[len(path):], "?")
		c.url.Path, c.url.RawQuery, c.url.ForceQuery = path, query, hasQuery && query == ""
		request.URL = &c.url
	} else {
		request.URL, err = http1.ParseTarget(request.Method, request.RequestURI)
		if err != nil {
			return err
		}
	}
	request.Host = cmp.Or(request.URL.Host, http1.SliceSpan(text, h.Host))
	request.Header, request.Trailer = h.Header(text)
	request.ContentLength, request.Close = r.body.length, h.Close
	if h.Chunked {
		request.TransferEncoding = []string{"chunked"}
	}
	var secure bool
	request.RemoteAddr, secure = peer.resolveClient(r.owner.config, rawHeader, h)
	request.TLS = peer.tls // the connection's own state, with the peer's certificates, whatever a proxy reports
	if secure && request.TLS == nil {
		request.TLS = &tls.ConnectionState{HandshakeComplete: true}
	}
	return nil
}
