package http1

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
)

// NoLength is the Length of a message with no Content-Length.
const NoLength = -1

var (
	// ErrIncomplete reports that the input is a valid prefix of a message.
	ErrIncomplete = errors.New("the message is incomplete")
	// ErrVersion reports that a request is neither HTTP/1.0 nor HTTP/1.1.
	ErrVersion = errors.New("only HTTP/1.0 and HTTP/1.1 are supported")
	// ErrExpectation reports an Expect header with a value other than 100-continue.
	ErrExpectation = errors.New("the only supported value of the Expect header is 100-continue")

	errLineEnd = errors.New("a line contains a control character, or does not end in CR LF")
)

// A Span is a byte range of a header section. It stores offsets, so it is valid for any copy.
type Span struct{ start, end int32 }

// SliceSpan returns the bytes of head in the range s.
func SliceSpan[T ByteSeq](head T, s Span) T { return head[s.start:s.end] }

// A Field is a header line.
type Field struct{ Name, Value Span }

// A HeaderSection is the parsed start line and header fields of a request or a response.
type HeaderSection struct {
	Limits Limits // set by the caller, and kept by parsing

	Size  int // up to and including the empty line
	Minor int // of the version: 0 or 1 in a request

	Method, Target, Host Span // of a request
	// LiteralPath is the path of Target if that starts with a slash and passes IsLiteralPath. Otherwise it is empty.
	LiteralPath Span
	Status      int  // of a response
	StatusText  Span // the status code and reason phrase

	Fields []Field

	Length  int64 // from Content-Length, or NoLength
	Chunked bool
	// AllowsTrailers may be set by the caller, for a protocol that has them without chunks.
	AllowsTrailers bool
	Close          bool // the connection is closed after the response
	Continue       bool // the client waits for 100 Continue

	// Of a request.
	keepAlive        bool
	hostCount        int
	trailerNameCount int

	// Of a response.
	isResponse    bool
	major         uint8 // of the version
	ambiguous     bool  // another parser could frame it differently; implies Close
	peerCloses    bool  // Close, apart from ambiguous
	hasCloseToken bool  // in a Connection header
	hasPragma     bool
}

// maxRetainedFields is the largest capacity of Head.Fields that is reused for the next message.
const maxRetainedFields = 256

func (h *HeaderSection) reset() {
	limits, fields := h.Limits, h.Fields[:0]
	if cap(fields) > maxRetainedFields {
		fields = nil
	}
	*h = HeaderSection{} // a literal with values would be built on the stack and copied
	h.Limits, h.Fields, h.Length = limits, fields, NoLength
}

// ParseRequest parses the header section at the start of data. It is stricter than net/http: it
// rejects any request that two parsers could frame differently.
func (h *HeaderSection) ParseRequest(data []byte) error {
	h.reset()
	data = data[:min(len(data), h.Limits.GetMaxBytes())]
	next, err := h.parseRequestLine(data)
	if err == nil {
		h.Fields, h.Size, err = parseFields(h.Fields, data, next)
	}
	if err != nil {
		return h.Limits.resolveIncomplete(err, len(data))
	}
	return h.checkRequestFields(data)
}

// checkRequestFields records and checks the meaning of h.Fields.
func (h *HeaderSection) checkRequestFields(data []byte) error {
	err := h.recordRequestFields(data)
	if err == nil {
		err = CheckValueCount(max(len(h.Fields), h.trailerNameCount), h.Limits.MaxValueCount)
	}
	h.Close = h.Close || h.Minor == 0 && !h.keepAlive
	switch {
	case err != nil:
		return err
	case h.Chunked && (h.Length != NoLength || h.Minor == 0):
		return errors.New("chunked Transfer-Encoding is invalid together with Content-Length, and in HTTP/1.0")
	case h.hostCount > 1 || h.hostCount == 0 && h.Minor > 0 && string(SliceSpan(data, h.Method)) != http.MethodConnect:
		return fmt.Errorf("the request has %d Host headers, expected 1", h.hostCount)
	case !IsHost(SliceSpan(data, h.Host)):
		return fmt.Errorf("malformed Host header %.60q", SliceSpan(data, h.Host))
	}
	return nil
}

// findLineEnd returns the index of the first CR LF at or after i.
func findLineEnd(data []byte, i int) (int, error) {
	i = indexControl(data, i)
	if !hasLineEnd(data, i) {
		return 0, getLineEndError(data, i)
	}
	return i, nil
}

func hasLineEnd(data []byte, i int) bool { return i+2 <= len(data) && string(data[i:i+2]) == "\r\n" }

// getLineEndError returns why there is no CR LF at i, which is a result of indexControl.
func getLineEndError(data []byte, i int) error {
	if i == len(data) || i == len(data)-1 && data[i] == '\r' {
		return ErrIncomplete
	}
	return errLineEnd
}

// findTokenEnd returns the index of the separator that ends the token at start.
func findTokenEnd(data []byte, start int, separator byte) (end int, ok bool) {
	end = skipMembers(&tokenBytes, data, start)
	return end, end > start && end < len(data) && data[end] == separator
}

func (h *HeaderSection) parseRequestLine(data []byte) (next int, err error) {
	space, ok := findTokenEnd(data, 0, ' ')
	switch {
	case space == len(data):
		return 0, ErrIncomplete
	case !ok:
		return 0, errors.New("this socket expects HTTP, but the request does not start with a method: connect with proxy_pass, not uwsgi_pass, TLS or a Thrift socket")
	}
	end, err := findLineEnd(data, space)
	if err != nil {
		return 0, err
	}
	version := end - len("HTTP/1.1")
	if version <= space+2 || data[version-1] != ' ' {
		return 0, errors.New("the request line is malformed")
	}
	h.Method, h.Target = Span{0, int32(space)}, Span{int32(space + 1), int32(version - 1)}
	if err := h.parseVersion(data[version:end]); err != nil {
		return 0, err
	}
	return end + 2, h.checkTarget(data)
}

func (h *HeaderSection) parseVersion(text []byte) error {
	switch string(text) {
	case "HTTP/1.1":
		h.Minor = 1
	case "HTTP/1.0":
	default:
		return ErrVersion
	}
	return nil
}

// parseFields appends the field lines of data[offset:] to fields. size is the offset after
// the empty line.
func parseFields(fields []Field, data []byte, offset int) (_ []Field, size int, err error) {
	for {
		if hasLineEnd(data, offset) {
			return fields, offset + 2, nil
		}
		colon, ok := findTokenEnd(data, offset, ':')
		end := indexControl(data, colon)
		switch {
		case !hasLineEnd(data, end):
			return fields, 0, getLineEndError(data, end)
		case ok:
			fields = append(fields, Field{Span{int32(offset), int32(colon)}, trimWhitespace(data, colon+1, end)})
		default:
			return fields, 0, fmt.Errorf("a header line is folded, or has no name and colon: %.60q", data[offset:end])
		}
		offset = end + 2
	}
}

// recordRequestFields updates h for the fields that affect the framing or the connection.
func (h *HeaderSection) recordRequestFields(data []byte) error {
	for _, f := range h.Fields {
		switch name, value := SliceSpan(data, f.Name), SliceSpan(data, f.Value); {
		case EqualFold(name, "host"):
			h.Host = f.Value
			h.hostCount++
		case EqualFold(name, "connection"):
			h.Close = h.Close || HasToken(value, "close")
			h.keepAlive = h.keepAlive || h.Minor == 0 && HasToken(value, "keep-alive")
		case EqualFold(name, "content-length"):
			length, ok := ParseLength(value)
			if !ok || h.Length != NoLength {
				return fmt.Errorf("malformed or repeated Content-Length %.40q", value)
			}
			h.Length = length
		case EqualFold(name, "transfer-encoding"):
			if err := h.recordEncoding(value); err != nil {
				return err
			}
		case EqualFold(name, "trailer"):
			if declaresFramingField(value) {
				return fmt.Errorf("the Trailer header %.60q declares a framing field", value)
			}
			h.trailerNameCount += bytes.Count(value, []byte(",")) + 1
		case EqualFold(name, "expect") && len(value) > 0:
			if !EqualFold(value, "100-continue") {
				return ErrExpectation
			}
			h.Continue = h.Minor > 0
		}
	}
	return nil
}

// recordEncoding records a Transfer-Encoding.
func (h *HeaderSection) recordEncoding(value []byte) error {
	if h.Chunked || !EqualFold(value, "chunked") {
		return fmt.Errorf("unsupported or repeated Transfer-Encoding %.40q: only chunked is supported", value)
	}
	h.Chunked = true
	return nil
}

// declaresFramingField reports whether the value of a Trailer header has a name that is allowed only as a header.
func declaresFramingField[T ByteSeq](names T) bool {
	return HasToken(names, "content-length") || HasToken(names, "transfer-encoding") || HasToken(names, "trailer")
}

// Lookup returns the first value of the field called name, and the number of its values.
func (h *HeaderSection) Lookup(data []byte, name string) (value []byte, count int) {
	for _, f := range h.Fields {
		if EqualFold(SliceSpan(data, f.Name), name) {
			count++
			if count == 1 {
				value = SliceSpan(data, f.Value)
			}
		}
	}
	return value, count
}
