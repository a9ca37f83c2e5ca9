package http2

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http2/hpack"

	"github.com/baton/baton/internal/http1"
)

// A Field is a header field. Its name is in lower case.
type Field = hpack.HeaderField

// A pseudoField is the index of a pseudo-header field in pseudoFieldNames.
type pseudoField uint8

const (
	pseudoMethod pseudoField = iota
	pseudoScheme
	pseudoAuthority
	pseudoPath
	pseudoStatus
)

var pseudoFieldNames = [...]string{":method", ":scheme", ":authority", ":path", ":status"}

// A Header is a decoded header or trailer section. Its strings may be retained.
type Header struct {
	Fields        []Field // without the pseudo-header fields
	ContentLength int64   // or http1.NoLength
	Size          int     // as SETTINGS_MAX_HEADER_LIST_SIZE counts it
	// IsTooLarge means that Size exceeds the decoder's limit. The section is then incomplete.
	IsTooLarge bool

	pseudoValues [len(pseudoFieldNames)]string
	pseudoSet    uint8 // has the bit 1<<p for each pseudoField p that is present
	err          error // why a field is malformed; the section is then incomplete
}

// maxRetainedFields is the largest capacity of Header.Fields that Reset keeps.
const maxRetainedFields = 256

// Reset empties h.
func (h *Header) Reset() {
	clear(h.Fields)
	fields := h.Fields[:0]
	if cap(fields) > maxRetainedFields {
		fields = nil
	}
	*h = Header{Fields: fields, ContentLength: http1.NoLength}
}

// checkField checks the rules of RFC 9113, section 8.2.1.
func checkField(f Field) error {
	switch {
	case !http1.IsValue(f.Value):
		// The value may be a secret, so the error omits it.
		return fmt.Errorf("the value of field %.60q contains a control character", f.Name)
	case !f.IsPseudo() && !http1.IsLowerCaseToken(f.Name):
		return fmt.Errorf("the field name %.60q is not a lower-case token", f.Name)
	}
	return nil
}

// addField takes a field that passes checkField. It may set IsTooLarge or err instead.
func (h *Header) addField(f Field, maxListBytes int) {
	h.Size += int(f.Size())
	switch {
	case h.Size > maxListBytes:
		h.IsTooLarge = true
	case f.IsPseudo():
		h.err = h.addPseudoField(f)
	case f.Name == "content-length":
		length, ok := http1.ParseLength(f.Value)
		if !ok || h.ContentLength != http1.NoLength && h.ContentLength != length {
			h.err = fmt.Errorf("malformed or conflicting content-length %.40q", f.Value)
			return
		}
		h.ContentLength = length
		fallthrough
	default:
		h.Fields = append(h.Fields, f)
	}
}

func (h *Header) addPseudoField(f Field) error {
	switch index := slices.Index(pseudoFieldNames[:], f.Name); {
	case index < 0:
		return fmt.Errorf("unknown pseudo-header field %.60q", f.Name)
	case len(h.Fields) > 0 || h.pseudoSet&(1<<index) != 0:
		return fmt.Errorf("the pseudo-header field %s is repeated, or follows a regular field", f.Name)
	default:
		h.pseudoValues[index] = f.Value
		h.pseudoSet |= 1 << index
		return nil
	}
}

// IsConnectionField reports whether HTTP/2 forbids f, because it describes an HTTP/1.1 connection.
func IsConnectionField(f Field) bool {
	switch f.Name {
	case "connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade":
		return true
	case "te":
		return f.Value != "" && !http1.EqualFold(f.Value, "trailers")
	default:
		return false
	}
}

// CheckRequest returns why h is malformed as the header section of a request, or nil.
func (h *Header) CheckRequest() error {
	method, authority, path := h.pseudoValues[pseudoMethod], h.pseudoValues[pseudoAuthority], h.pseudoValues[pseudoPath]
	switch isConnect := method == http.MethodConnect; {
	case h.err != nil || h.IsTooLarge:
		return h.err
	case h.pseudoSet&(1<<pseudoStatus) != 0:
		return errors.New("the request has a :status")
	case !http1.IsToken(method):
		return fmt.Errorf("missing or invalid :method %.40q", method)
	case isConnect && (h.pseudoSet != 1<<pseudoMethod|1<<pseudoAuthority || authority == "" || authority[0] == '/'):
		return errors.New("a CONNECT request needs an :authority, and no :scheme or :path")
	case !isConnect && h.pseudoValues[pseudoScheme] != "https" && h.pseudoValues[pseudoScheme] != "http":
		return fmt.Errorf("the :scheme is %.40q, expected http or https", h.pseudoValues[pseudoScheme])
	case !isConnect && path != "*" && !strings.HasPrefix(path, "/"):
		return fmt.Errorf("the :path %.60q does not start with a slash", path)
	}
	for _, f := range h.Fields {
		if IsConnectionField(f) {
			return fmt.Errorf("the request has the connection-specific field %s", f.Name)
		}
		if f.Name == "host" && authority != "" && !http1.EqualFold(f.Value, authority) {
			return fmt.Errorf("the host field %.60q differs from the :authority %.60q", f.Value, authority)
		}
	}
	return nil
}

// CheckResponse returns the status of h, or why it is malformed as the header section of a response.
func (h *Header) CheckResponse() (status int, err error) {
	text := h.pseudoValues[pseudoStatus]
	code, ok := http1.ParseLength(text)
	switch {
	case h.err != nil:
		return 0, h.err
	case h.pseudoSet&^(1<<pseudoStatus) != 0:
		return 0, errors.New("the response has a pseudo-header field of a request")
	case !ok || len(text) != 3 || code < 100:
		return 0, fmt.Errorf("missing or invalid :status %.40q", text)
	}
	return int(code), nil
}

// CheckTrailer returns why h is malformed as a trailer section, or nil.
func (h *Header) CheckTrailer() error {
	switch {
	case h.err != nil:
		return h.err
	case h.IsTooLarge:
		return fmt.Errorf("the trailer section exceeds SETTINGS_MAX_HEADER_LIST_SIZE at %d bytes", h.Size)
	case h.pseudoSet != 0:
		return errors.New("the trailer section has a pseudo-header field")
	case slices.ContainsFunc(h.Fields, IsConnectionField):
		return errors.New("the trailer section has a connection-specific field")
	}
	return nil
}

// GetMethod returns the :method, or "".
func (h *Header) GetMethod() string { return h.pseudoValues[pseudoMethod] }

// ConvertRequest writes a request that passes CheckRequest into buffer in the syntax of HTTP/1.1, with Host as the last
// field. So the same checks decide what is valid in both versions. section receives the result of parsing that text.
func (h *Header) ConvertRequest(section *http1.HeaderSection, buffer []byte) (text []byte, err error) {
	host := h.pseudoValues[pseudoAuthority]
	builder := section.BuildRequest(buffer, h.pseudoValues[pseudoMethod], cmp.Or(h.pseudoValues[pseudoPath], host))
	var cookieArray [16]string
	cookies, hasHostField := cookieArray[:0], false
	for _, f := range h.Fields {
		switch {
		case f.Name == "cookie":
			cookies = append(cookies, f.Value)
		case f.Name == "host" && !hasHostField:
			host, hasHostField = f.Value, true
		default:
			builder.AddField(f.Name, f.Value)
		}
	}
	if len(cookies) > 0 {
		builder.AddField("cookie", strings.Join(cookies, "; ")) // RFC 9113, section 8.2.3
	}
	if hasHostField || h.pseudoSet&(1<<pseudoAuthority) != 0 {
		builder.AddField("host", host)
	}
	return builder.Finish()
}
