package thriftwire

import (
	"bytes"
	"strings"

	"github.com/apache/thrift/lib/go/thrift"
)

// JSONWhitespace is the set of bytes that may follow a JSON message, such as a file's final newline.
const JSONWhitespace = " \t\r\n"

// A jsonScanner finds the bracket that closes a message. It also rejects the invalid strings that Apache's
// reader would silently decode as empty.
type jsonScanner struct {
	pos      int
	depth    int
	inString bool
}

func (s *jsonScanner) findEnd(input []byte) (size int, err error) {
	for ; s.pos < len(input); s.pos++ {
		switch c := input[s.pos]; {
		case c == '"':
			s.inString = !s.inString
		case s.inString && c == '\\':
			n, err := parseEscapeLength(input[s.pos:])
			if err != nil {
				return 0, err
			}
			s.pos += n - 1
		case s.inString && c < ' ':
			return 0, newProtocolError(thrift.INVALID_DATA, "a JSON string contains the unescaped control character %q", c)
		case s.inString:
		case c == '[' || c == '{':
			s.depth++
		case c == ']' || c == '}':
			s.depth--
			if s.depth == 0 {
				return s.pos + 1, nil
			}
		}
	}
	return 0, ErrIncomplete
}

func parseEscapeLength(text []byte) (int, error) {
	const short, long = len(`\n`), len(`\u00e9`)
	switch {
	case len(text) < short || text[1] == 'u' && len(text) < long:
		return 0, ErrIncomplete
	case strings.IndexByte(`"\/bfnrt`, text[1]) >= 0:
		return short, nil
	case text[1] == 'u' && len(bytes.TrimLeft(text[short:long], "0123456789abcdefABCDEF")) == 0:
		return long, nil
	default:
		return 0, newProtocolError(thrift.INVALID_DATA, "a JSON string contains the invalid escape sequence %q", text[:short])
	}
}

// checkJSON returns an error unless input is exactly one message.
func checkJSON(input []byte) error {
	var s jsonScanner
	size, err := s.findEnd(input)
	if unread := bytes.TrimLeft(input[size:], JSONWhitespace); err == nil && len(unread) > 0 {
		return newTrailingBytesError(len(unread))
	}
	return err
}
