package roundtrip

import (
	"bytes"
	"fmt"
	"net/http"
	"net/textproto"
	"slices"
	"strconv"
	"strings"

	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/http2"
)

// This file converts between HTTP/2's fields and the forms that the clients share with HTTP/1.1.

// maxReusedFields bounds the search for a previous request's string, and the fields that a fieldList retains.
const maxReusedFields = 64

// A fieldList converts serialized requests to HTTP/2's fields, so that one serializer validates and derives them
// for both versions. hpack needs strings, so it reuses those of the previous request.
type fieldList struct {
	fields, previous []http2.Field
	contentLength    int64
}

// parse sets l.fields and l.contentLength from header, the output of http1.RequestHead.Append and further fields.
func (l *fieldList) parse(header []byte, scheme string, policy *Policy) error {
	clear(l.previous)
	l.fields, l.previous, l.contentLength = l.previous[:0], l.fields[:min(len(l.fields), maxReusedFields)], http1.NoLength
	requestLine, header := cutLine(header)
	method, target, _ := bytes.Cut(requestLine[:len(requestLine)-len(" HTTP/1.1")], []byte(" "))
	hostLine, header := cutLine(header)
	host := hostLine[len("Host: "):]
	if len(host) > 0 {
		l.addPseudoField(":authority", host)
	}
	l.addPseudoField(":method", method)
	if !policy.isConnect {
		if target[0] != '/' && string(target) != "*" { // it is from URL.Opaque
			path, isAbsolute := bytes.CutPrefix(target, []byte(scheme+"://"+string(host)))
			if !isAbsolute || !bytes.HasPrefix(path, []byte("/")) {
				return fmt.Errorf("%s: invalid request :path %q from URL.Opaque", policy.Transport.ErrorPrefix, target)
			}
			target = path
		}
		l.addPseudoField(":path", target)
		l.fields = append(l.fields, http2.Field{Name: ":scheme", Value: scheme})
	}
	for line, rest := cutLine(header); len(line) > 0; line, rest = cutLine(rest) {
		colon := bytes.IndexByte(line, ':')
		l.addField(line[:colon], textproto.TrimBytes(line[colon+1:]), policy)
	}
	return nil
}

func cutLine(text []byte) (line, rest []byte) {
	end := bytes.IndexByte(text, '\r')
	return text[:end], text[end+len("\r\n"):]
}

func (l *fieldList) addPseudoField(name string, value []byte) {
	l.fields = append(l.fields, l.getField([]byte(name), value))
}

func (l *fieldList) addField(name, value []byte, policy *Policy) {
	if string(name) == "Content-Length" {
		l.contentLength, _ = http1.ParseLength(value) // the serializer has derived it
		return
	}
	if policy.NamesVersionInUserAgent && string(name) == "User-Agent" {
		l.fields = append(l.fields, http2.Field{Name: "user-agent", Value: "Go-http-client/2.0"})
		return
	}
	if f := l.getField(name, value); !http2.IsConnectionField(f) {
		l.fields = append(l.fields, f)
	}
}

// getField allocates only the strings that the previous request does not have.
func (l *fieldList) getField(name, value []byte) (f http2.Field) {
	if index := len(l.fields); index < len(l.previous) && l.previous[index].Name == string(name) && l.previous[index].Value == string(value) {
		return l.previous[index]
	}
	for _, previous := range l.previous {
		if http1.EqualFold(name, previous.Name) {
			if previous.Value == string(value) {
				return previous
			}
			f.Name = previous.Name
		}
	}
	if f.Name == "" {
		return http2.NewField(string(name), string(value))
	}
	f.Value = string(value)
	return f
}

// convertTrailer validates trailer, which reading the body may have changed, and returns its fields.
func convertTrailer(trailer http.Header) (fields []http2.Field, err error) {
	if len(trailer) == 0 {
		return nil, nil
	}
	for name, values := range trailer {
		for _, value := range values {
			fields = append(fields, http2.NewField(name, value))
		}
	}
	return slices.DeleteFunc(fields, http2.IsConnectionField), http1.CheckTrailer(trailer)
}

// NewHeader returns fields as an http.Header.
func NewHeader(fields []http2.Field) http.Header {
	builder := http1.NewHeaderBuilder(len(fields))
	for _, f := range fields {
		if !IsHopField(f) {
			builder.Add(getCanonicalName(f.Name), f.Value)
		}
	}
	return builder.Header
}

// getCanonicalName is http.CanonicalHeaderKey, without its copy and its map lookup for the fields of nearly every response.
func getCanonicalName(name string) string {
	switch name {
	case "content-length":
		return "Content-Length"
	case "content-type":
		return "Content-Type"
	case "date":
		return "Date"
	case "server":
		return "Server"
	default:
		return http.CanonicalHeaderKey(name)
	}
}

// IsHopField reports whether a response's field is dropped because it describes an HTTP/1.1 connection.
func IsHopField(f http2.Field) bool { return f.Name != "te" && http2.IsConnectionField(f) }

// moveDeclaredTrailers removes the Trailer field from header, and returns the names that it declares, or nil.
func moveDeclaredTrailers(header http.Header) (trailer http.Header) {
	values, isDeclared := header["Trailer"]
	if !isDeclared {
		return nil
	}
	delete(header, "Trailer")
	trailer = make(http.Header)
	for name := range strings.SplitSeq(strings.Join(values, ","), ",") {
		if trimmed := strings.Trim(name, " \t"); trimmed != "" {
			trailer[http.CanonicalHeaderKey(trimmed)] = nil
		}
	}
	return trailer
}

// formatStatus returns http.Response.Status. HTTP/2 has no reason phrase.
func formatStatus(status int) string {
	if status == http.StatusOK {
		return "200 OK"
	}
	return strconv.Itoa(status) + " " + http.StatusText(status)
}
