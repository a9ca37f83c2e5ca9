package http1

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"strconv"
)

// ParseResponse parses the header section at the start of data. It accepts what http.ReadResponse
// accepts, and sets Close if another parser could frame the response differently. Once the section
// is complete it joins folded lines in place, as RFC 9112 requires of a client.
func (h *HeaderSection) ParseResponse(data []byte) error {
	h.reset()
	h.isResponse = true
	data = data[:min(len(data), h.Limits.GetMaxBytes())]
	next, err := h.parseStatusLine(data)
	if err == nil {
		err = h.parseResponseFields(data, next)
	}
	if err != nil {
		return h.Limits.resolveIncomplete(err, len(data))
	}
	if h.ambiguous {
		unfoldValues(data, h.Fields)
	}
	return h.recordResponseFields(data)
}

func (h *HeaderSection) parseStatusLine(data []byte) (next int, err error) {
	const commonLine = "HTTP/1.1 200 OK\r\n"
	const prefix, versionEnd = "HTTP/", len("HTTP/1.1")
	if len(data) >= len(commonLine) && string(data[:len(commonLine)]) == commonLine {
		h.major, h.Minor, h.Status, h.StatusText = 1, 1, http.StatusOK, Span{int32(versionEnd + 1), int32(len(commonLine) - 2)}
		return len(commonLine), nil
	}
	if n := min(len(data), len(prefix)); string(data[:n]) != prefix[:n] {
		return 0, fmt.Errorf("malformed HTTP response: it starts with %.20q", data)
	}
	lineFeed := bytes.IndexByte(data, '\n')
	if lineFeed < 0 {
		return 0, ErrIncomplete
	}
	line := bytes.TrimSuffix(data[:lineFeed], []byte("\r"))
	version, statusText, _ := bytes.Cut(line, []byte(" "))
	statusText = bytes.TrimLeft(statusText, " ")
	code, _, _ := bytes.Cut(statusText, []byte(" "))
	if len(version) != versionEnd || version[5]-'0' > 9 || version[6] != '.' || version[7]-'0' > 9 {
		return 0, fmt.Errorf("malformed HTTP version in the status line %.60q", line)
	}
	h.Status, err = strconv.Atoi(string(code))
	if err != nil || len(code) != 3 || h.Status < 0 {
		return 0, fmt.Errorf("malformed HTTP status code in the status line %.60q", line)
	}
	h.major, h.Minor = version[5]-'0', int(version[7]-'0')
	h.StatusText = Span{int32(len(line) - len(statusText)), int32(len(line))}
	h.ambiguous = h.major != 1 || h.Minor > 1 || h.Status < 100 || len(line) == lineFeed || indexControl(line, 0) < len(line)
	return lineFeed + 1, nil
}

// parseResponseFields sets Fields and Size from the lines of data[offset:]. Beyond what parseFields accepts,
// a line may end in a bare LF or be folded, and a name may contain spaces; each of these sets h.ambiguous.
// The value of a folded field spans its lines until unfoldValues is called.
func (h *HeaderSection) parseResponseFields(data []byte, offset int) error {
	for {
		colon, ok := findTokenEnd(data, offset, ':')
		end := indexControl(data, colon)
		next := end + 2
		if next > len(data) || data[end] != '\r' || data[end+1] != '\n' {
			switch string(data[end:min(next, len(data))]) {
			case "", "\r":
				return ErrIncomplete
			}
			if data[end] != '\n' {
				return fmt.Errorf("the header line that starts with %.60q contains a control character", data[offset:colon])
			}
			next, h.ambiguous = end+1, true
		}
		switch {
		case ok:
			h.Fields = append(h.Fields, Field{Span{int32(offset), int32(colon)}, trimWhitespace(data, colon+1, end)})
		case end == offset:
			h.Size = next
			return nil
		case !h.parseIrregularLine(data, offset, end):
			return fmt.Errorf("malformed header line %.60q", data[offset:end])
		}
		offset = next
	}
}

// parseIrregularLine reports whether data[offset:end] is a continuation line or a field with
// spaces in its name, and if so records it.
func (h *HeaderSection) parseIrregularLine(data []byte, offset, end int) bool {
	h.ambiguous = true
	if data[offset] == ' ' || data[offset] == '\t' {
		if len(h.Fields) > 0 {
			h.Fields[len(h.Fields)-1].Value.end = int32(end)
		}
		return len(h.Fields) > 0
	}
	colon := offset
	for colon < end && (tokenBytes[data[colon]] || data[colon] == ' ') {
		colon++
	}
	if colon == offset || data[colon] != ':' {
		return false
	}
	h.Fields = append(h.Fields, Field{Span{int32(offset), int32(colon)}, trimWhitespace(data, colon+1, end)})
	return true
}

// unfoldValues joins the lines of each folded value in place, with one space between them.
func unfoldValues(data []byte, fields []Field) {
	for i := range fields {
		value := &fields[i].Value
		folded := SliceSpan(data, *value)
		joined := folded[:0] // it never overtakes the line that is being read
		for line := range bytes.SplitSeq(folded, []byte("\n")) {
			if len(joined) > 0 {
				joined = append(joined, ' ')
			}
			joined = append(joined, bytes.Trim(line, " \t\r")...)
		}
		value.end = value.start + int32(len(joined))
	}
}

// recordResponseFields derives the framing and Close from the fields.
func (h *HeaderSection) recordResponseFields(data []byte) (err error) {
	var lengthText []byte
	var keepAlive, declaresFraming bool
	for _, f := range h.Fields {
		switch name, value := SliceSpan(data, f.Name), SliceSpan(data, f.Value); {
		case EqualFold(name, "connection"):
			h.hasCloseToken = h.hasCloseToken || HasToken(value, "close")
			keepAlive = keepAlive || h.Minor == 0 && HasToken(value, "keep-alive")
		case EqualFold(name, "content-length"):
			lengthText, err = h.recordResponseLength(value, lengthText)
		case EqualFold(name, "transfer-encoding"):
			if h.supportsChunking() {
				err = h.recordEncoding(value)
			} else {
				h.ambiguous = true
			}
		case EqualFold(name, "trailer"):
			declaresFraming = declaresFraming || declaresFramingField(value)
		case EqualFold(name, "pragma"):
			h.hasPragma = true
		}
		if err != nil {
			return err
		}
	}
	if h.Chunked && declaresFraming {
		return errors.New("the Trailer header declares Content-Length, Transfer-Encoding or Trailer")
	}
	h.ambiguous = h.ambiguous || h.Chunked && h.Length != NoLength || h.declaresForbiddenBody()
	h.peerCloses = h.hasCloseToken || h.major == 0 || h.isHTTP10() && !keepAlive
	h.Close = h.peerCloses || h.ambiguous
	return nil
}

// recordResponseLength records a Content-Length, which must be equal to previousText if it is repeated.
// It returns previousText for the next call.
func (h *HeaderSection) recordResponseLength(value, previousText []byte) ([]byte, error) {
	length, ok := ParseLength(value)
	if !ok { // it may be above the range of ParseLength, or end in the space of an empty continuation line
		value = bytes.TrimRight(value, " ")
		large, err := strconv.ParseUint(string(value), 10, 63)
		length, ok = int64(large), err == nil
	}
	switch {
	case !ok:
		return nil, fmt.Errorf("bad Content-Length %.40q", value) // programs match net/http's text
	case previousText == nil:
	case bytes.Equal(value, previousText):
		h.ambiguous = true
	default:
		return nil, fmt.Errorf("the response has multiple Content-Length headers that differ: %.40q and %.40q", previousText, value)
	}
	h.Length = length
	return value, nil
}

// declaresForbiddenBody reports whether a 1xx or a 204 has the framing of a body, which its server might then send.
// In a 304 those fields are valid, and describe the cached body.
func (h *HeaderSection) declaresForbiddenBody() bool {
	return (h.Chunked || h.Length > 0) && (h.Status/100 == 1 || h.Status == http.StatusNoContent)
}

// PeerCloses reports whether a response announces that its server closes the connection. Close
// is also set for one that is ambiguous.
func (h *HeaderSection) PeerCloses() bool { return h.peerCloses }

func (h *HeaderSection) isHTTP10() bool { return h.major == 1 && h.Minor == 0 }

// supportsChunking reports whether Transfer-Encoding applies to the version. For net/http, HTTP/0.0 is an unset version.
func (h *HeaderSection) supportsChunking() bool {
	return h.major > 0 && !h.isHTTP10() || h.major == 0 && h.Minor == 0
}
