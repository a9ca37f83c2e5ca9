package http1

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// CheckField rejects a header that cannot be serialized as one line for each value.
func CheckField(name string, values []string) error {
	if !IsToken(name) {
		return fmt.Errorf("invalid header name %q", name)
	}
	for _, value := range values {
		if !IsValue(value) {
			// The value may be a secret, so the error omits it.
			return fmt.Errorf("the value of header %s contains a control character", name)
		}
	}
	return nil
}

// IsFraming reports whether the sender derives the header called name, instead of copying it.
func IsFraming(name string) bool {
	return EqualFold(name, "host") || EqualFold(name, "content-length") || EqualFold(name, "transfer-encoding") || EqualFold(name, "trailer")
}

// HasValue reports whether header.Get(name) is not empty. name must be canonical.
func HasValue(header http.Header, name string) bool {
	values := header[name]
	return len(values) > 0 && values[0] != ""
}

// A RequestHead is the request line and the header fields that a client sends.
type RequestHead struct {
	Method   string // GET if empty
	URL      *url.URL
	Host     string // URL.Host if empty
	Header   http.Header
	Absolute bool // use the absolute form of the target, for a proxy
	// EncodeHost converts a Host that is not a valid header. If it is nil, Check rejects such a Host. As in net/http,
	// a result that is still invalid, such as a socket path, is sent as an empty Host unless the target needs it.
	EncodeHost func(host string) (string, error)
	BodyFraming

	omittedHost string // the invalid Host that Check replaced with an empty one
}

// A BodyFraming describes how a request body is delimited.
type BodyFraming struct {
	Length  int64 // or NoLength if it is unknown
	Chunked bool
	// Identity is set only if Length is zero, and sends that Content-Length in any method but GET and HEAD.
	Identity bool
}

// IsTunnel reports whether the body has no framing, and so ends only with the connection.
func (f BodyFraming) IsTunnel() bool { return f.Length == NoLength && !f.Chunked }

// Check sets the defaults of Method and Host, converts Host to the value of its header, and rejects invalid values.
func (r *RequestHead) Check() error {
	if r.URL == nil {
		return errors.New("the request has no URL")
	}
	r.Method, r.Host = cmp.Or(r.Method, http.MethodGet), cmp.Or(r.Host, r.URL.Host)
	if !IsToken(r.Method) {
		return fmt.Errorf("invalid method %q", r.Method)
	}
	var err error
	if !IsHost(r.Host) {
		err = r.encodeHost()
	}
	r.Host = stripZone(r.Host)
	return err
}

// Append appends the header section without its final empty line. Call Check first.
func (r *RequestHead) Append(dst []byte) ([]byte, error) {
	dst = append(append(dst, r.Method...), ' ')
	start := len(dst)
	dst = r.appendTarget(dst)
	if r.Host == "" && (r.Absolute && r.omittedHost != "" || len(dst) == start) {
		return dst, fmt.Errorf("invalid Host header %q: a proxy and CONNECT need a valid one", r.omittedHost)
	}
	if slices.ContainsFunc(dst[start:], func(c byte) bool { return c <= ' ' || c == 0x7f }) {
		target := string(dst[start:])
		if !IsValue(target) || strings.Contains(target, "\t") {
			return dst, fmt.Errorf("the URL contains a control character: %q", target)
		}
		// net/http sends the space, and the request line is then malformed.
		dst = append(dst[:start], strings.ReplaceAll(target, " ", "%20")...)
	}
	dst = append(append(append(dst, " HTTP/1.1\r\nHost: "...), r.Host...), '\r', '\n')
	for name, values := range r.Header {
		if err := CheckField(name, values); err != nil {
			return dst, err
		}
		if IsFraming(name) {
			continue
		}
		// As in net/http, only the first User-Agent is sent, and an empty one means none.
		if name == "User-Agent" {
			if !HasValue(r.Header, name) {
				continue
			}
			values = values[:1]
		}
		for _, value := range values {
			dst = AppendValidField(dst, name, value)
		}
	}
	switch {
	case r.Chunked:
		dst = append(dst, "Transfer-Encoding: chunked\r\n"...)
	case r.Length > 0 || r.Method == http.MethodPost || r.Method == http.MethodPut || r.Method == http.MethodPatch,
		r.Identity && r.Method != http.MethodGet && r.Method != http.MethodHead:
		dst = AppendLength(dst, r.Length)
	}
	return dst, nil
}

// appendTarget appends the request target, without normalizing the path.
func (r *RequestHead) appendTarget(dst []byte) []byte {
	u := r.URL
	switch {
	case r.Absolute && u.Opaque == "":
		dst = append(append(append(dst, u.Scheme...), "://"...), r.Host...)
	case r.Method == http.MethodConnect && u.Path == "":
		return append(dst, cmp.Or(u.Opaque, r.Host)...)
	case u.Opaque != "":
		return append(dst, u.RequestURI()...)
	}
	path := u.EscapedPath()
	// net/http sends a relative path as it is, which is malformed, and in the absolute form extends the host.
	if path == "" || path[0] != '/' && path != "*" {
		dst = append(dst, '/')
	}
	dst = append(dst, path...)
	if u.RawQuery != "" || u.ForceQuery {
		dst = append(append(dst, '?'), u.RawQuery...)
	}
	return dst
}

// BodyLength returns the length of the body of the outgoing request r, or NoLength if it is unknown.
func BodyLength(r *http.Request) (int64, error) {
	empty := r.Body == nil || r.Body == http.NoBody
	switch {
	case r.Body == nil && r.ContentLength > 0:
		return 0, fmt.Errorf("the request has a ContentLength of %d and no body", r.ContentLength)
	case empty:
		return 0, nil
	case r.ContentLength <= 0:
		return NoLength, nil
	default:
		return r.ContentLength, nil
	}
}

// SelectFraming returns the framing of the outgoing request r, and rejects trailers that cannot be sent. It calls
// isBodyEmpty only if the length is unknown, and nothing else requires chunks. The choice is net/http's, except
// where that drops the trailers, chunks the input of a tunnel, or sends any other body without framing.
func SelectFraming(r *http.Request, isBodyEmpty func() bool) (f BodyFraming, err error) {
	f.Length, err = BodyLength(r)
	if err != nil {
		return f, err
	}
	encodings, hasTrailer := r.TransferEncoding, len(r.Trailer) > 0
	f.Identity = r.Body == http.NoBody && len(encodings) == 1 && encodings[0] == "identity"
	switch {
	case r.Method == http.MethodConnect && hasTrailer:
		return f, errors.New("a CONNECT request cannot have a Request.Trailer: its body is the tunnel's input")
	case r.Method == http.MethodConnect:
	case r.Body != nil && len(encodings) > 0 && encodings[0] == "chunked":
		f.Chunked = true
		if f.Length > 0 {
			f.Length = NoLength
		}
	case f.Length == NoLength && !hasTrailer && isBodyEmpty():
		f.Length = 0
	default:
		f.Chunked = hasTrailer || f.Length == NoLength
	}
	return f, CheckTrailer(r.Trailer)
}

// AppendLastChunk appends the end of a chunked body, with its trailers.
func AppendLastChunk(dst []byte, trailer http.Header) ([]byte, error) {
	err := CheckTrailer(trailer)
	if err != nil {
		return dst, err
	}
	dst = append(dst, LastChunk...)
	for name, values := range trailer {
		for _, value := range values {
			dst = AppendValidField(dst, name, value)
		}
	}
	return append(dst, '\r', '\n'), nil
}

// CheckTrailer rejects a field that cannot be sent as a trailer.
func CheckTrailer(trailer http.Header) error {
	for name, values := range trailer {
		if declaresFramingField(name) {
			return fmt.Errorf("invalid Request.Trailer: %s is allowed only as a header", name)
		}
		err := CheckField(name, values)
		if err != nil {
			return fmt.Errorf("invalid Request.Trailer: %w", err)
		}
	}
	return nil
}
