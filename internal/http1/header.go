package http1

import (
	"bytes"
	"net/http"
	"slices"
	"strings"

	"github.com/baton/baton/internal/buffer"
)

// A HeaderBuilder builds an http.Header with one allocation for all of its values.
type HeaderBuilder struct {
	Header http.Header
	values []string
	// nameFilter has a bit for each name that was added. A new name rarely matches it, and so needs no lookup.
	nameFilter uint64
}

// NewHeaderBuilder returns a builder with capacity for fieldCount fields.
func NewHeaderBuilder(fieldCount int) HeaderBuilder {
	return HeaderBuilder{Header: make(http.Header, fieldCount), values: make([]string, 0, fieldCount)}
}

// Add adds a value. name must be canonical, and not empty.
func (b *HeaderBuilder) Add(name, value string) {
	bit := uint64(1) << ((uint(len(name)) + uint(name[len(name)-1])) % 64)
	if b.nameFilter&bit != 0 && b.Header[name] != nil {
		b.Header[name] = append(b.Header[name], value)
		return
	}
	b.nameFilter |= bit
	n := len(b.values)
	b.values = append(b.values, value)
	b.Header[name] = b.values[n : n+1 : n+1]
}

// Canonicalize converts name, in place, to the form that http.Header uses.
func Canonicalize(name []byte) {
	table := &upperCase
	for i, c := range name {
		name[i], table = table[c], &lowerCase
		if c == '-' {
			table = &upperCase
		}
	}
}

// maxStackTextBytes is the size up to which a copy on the stack is cheaper than a pooled one.
const maxStackTextBytes = 512

// CanonicalText returns a copy of head in which the field names are canonical.
func CanonicalText(head []byte, fields []Field) string {
	var text []byte
	if len(head) <= maxStackTextBytes {
		text = append(make([]byte, 0, maxStackTextBytes), head...)
	} else {
		scratch := buffer.Get(len(head))
		defer scratch.Release()
		scratch.B = append(scratch.B, head...)
		text = scratch.B
	}
	for _, f := range fields {
		Canonicalize(SliceSpan(text, f.Name))
	}
	return string(text)
}

// getCanonicalText is CanonicalText, except that names with a space are unchanged, as in net/http.
func (h *HeaderSection) getCanonicalText(head []byte) string {
	fields := h.Fields
	if h.ambiguous {
		fields = slices.DeleteFunc(slices.Clone(fields), func(f Field) bool { return bytes.IndexByte(SliceSpan(head, f.Name), ' ') >= 0 })
	}
	return CanonicalText(head, fields)
}

// Header returns the fields as net/http presents them. text is the result of CanonicalText.
// A request's Host and Transfer-Encoding are omitted, and the names that the Trailer header
// of a chunked message declares are returned in trailer.
func (h *HeaderSection) Header(text string) (header, trailer http.Header) {
	b := NewHeaderBuilder(len(h.Fields) - h.hostCount)
	for _, f := range h.Fields {
		switch name, value := SliceSpan(text, f.Name), SliceSpan(text, f.Value); {
		case name == "Host" && !h.isResponse, name == "Transfer-Encoding":
		case name == "Trailer" && (h.Chunked || h.AllowsTrailers):
			for trailerName := range strings.SplitSeq(value, ",") {
				trailerName = strings.Trim(trailerName, " \t")
				if trailerName != "" {
					trailer = ensureHeader(trailer)
					trailer[http.CanonicalHeaderKey(trailerName)] = nil
				}
			}
		default:
			b.Add(name, value)
		}
	}
	return b.Header, trailer
}

func ensureHeader(h http.Header) http.Header {
	if h == nil {
		return make(http.Header)
	}
	return h
}

// MergeTrailers adds the trailers of a complete body to *trailer.
func (b *Body) MergeTrailers(trailer *http.Header) {
	if b.trailers == nil {
		return
	}
	var section HeaderSection
	_ = section.parseResponseFields(b.trailers, 0) // they are valid, and this accepts all that parseFields does
	if section.ambiguous {
		unfoldValues(b.trailers, section.Fields)
	}
	text := section.getCanonicalText(b.trailers)
	*trailer, b.trailers = ensureHeader(*trailer), nil
	for _, f := range section.Fields {
		name := SliceSpan(text, f.Name)
		(*trailer)[name] = append((*trailer)[name], SliceSpan(text, f.Value))
	}
}

// Proto returns a request's version in the format of http.Request.Proto.
func (h *HeaderSection) Proto() string {
	if h.Minor == 0 {
		return "HTTP/1.0"
	}
	return "HTTP/1.1"
}

// FillResponse sets the fields of r other than Body, Request and TLS. head is the input of ParseResponse.
func (h *HeaderSection) FillResponse(r *http.Response, head []byte, isHeadRequest bool) {
	text := h.getCanonicalText(head)
	r.Status, r.StatusCode = SliceSpan(text, h.StatusText), h.Status
	r.Proto, r.ProtoMajor, r.ProtoMinor = text[:len("HTTP/1.1")], int(h.major), h.Minor
	r.Header, r.Trailer = h.Header(text)
	hasBody := h.hasResponseBody(isHeadRequest)
	r.ContentLength, r.Close = h.Length, h.peerCloses || hasBody && !h.Chunked && h.Length == NoLength
	switch {
	case !hasBody && !isHeadRequest:
		r.ContentLength = 0
	case hasBody && h.Chunked:
		r.ContentLength = NoLength
		delete(r.Header, "Content-Length")
	}
	if h.Chunked {
		r.TransferEncoding = []string{"chunked"}
	}
	h.normalizeResponseHeader(r.Header)
}

// normalizeResponseHeader makes the changes to header that http.ReadResponse makes.
func (h *HeaderSection) normalizeResponseHeader(header http.Header) {
	if h.hasCloseToken && h.major > 0 && !h.isHTTP10() {
		delete(header, "Connection")
	}
	if h.ambiguous && len(header["Content-Length"]) > 1 {
		header.Set("Content-Length", strings.TrimRight(header.Get("Content-Length"), " "))
	}
	if h.hasPragma && header.Get("Pragma") == "no-cache" && header["Cache-Control"] == nil {
		header.Set("Cache-Control", "no-cache")
	}
}
