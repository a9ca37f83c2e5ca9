package http1

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

var literalPathBytes = newByteSet(digits + lowerLetters + upperLetters + "$&+,-./:;=@_~")

// IsLiteralPath reports whether net/url would neither escape nor unescape any byte of path.
func IsLiteralPath(path string) bool { return skipMembers(&literalPathBytes, path, 0) == len(path) }

// checkTarget checks h.Target, which passes IsValue and is not empty, and sets h.LiteralPath.
func (h *HeaderSection) checkTarget(data []byte) error {
	target := SliceSpan(data, h.Target)
	literalBytes := skipMembers(&literalPathBytes, target, 0)
	switch rest := target[literalBytes:]; {
	case len(rest) > 0 && (bytes.IndexByte(rest, ' ') >= 0 || bytes.IndexByte(rest, '\t') >= 0):
		return errors.New("the request target contains a space")
	case target[0] == '/' && (len(rest) == 0 || rest[0] == '?'):
		h.LiteralPath = Span{h.Target.start, h.Target.start + int32(literalBytes)}
		return nil
	case target[0] == '/' && hasValidEscapes(rest):
		return nil
	}
	_, err := ParseTarget(string(SliceSpan(data, h.Method)), string(target))
	return err
}

// hasValidEscapes checks only the path of target, since net/http accepts any query.
func hasValidEscapes(target []byte) bool {
	path, _, _ := bytes.Cut(target, []byte("?"))
	for i, c := range path {
		if c == '%' && (i+2 >= len(path) || decodeHexDigit(path[i+1]) < 0 || decodeHexDigit(path[i+2]) < 0) {
			return false
		}
	}
	return true
}

// decodeHexDigit returns the value of c, or -1 if c is not a hexadecimal digit.
func decodeHexDigit(c byte) int {
	c = ToLower(c)
	switch {
	case '0' <= c && c <= '9':
		return int(c - '0')
	case 'a' <= c && c <= 'f':
		return int(c-'a') + 10
	default:
		return -1
	}
}

// AppendUnescaped appends the path of a target that ParseRequest accepted, decoded.
func AppendUnescaped(dst, path []byte) []byte {
	for i := 0; i < len(path); i++ {
		c := path[i]
		if c == '%' {
			c = byte(decodeHexDigit(path[i+1])<<4 | decodeHexDigit(path[i+2]))
			i += 2
		}
		dst = append(dst, c)
	}
	return dst
}

// ParseTarget returns the URL of a request, as net/http would.
func ParseTarget(method, target string) (*url.URL, error) {
	authorityOnly := method == http.MethodConnect && !strings.HasPrefix(target, "/")
	if authorityOnly {
		target = "http://" + target
	}
	u, err := url.ParseRequestURI(target)
	if err != nil {
		return nil, fmt.Errorf("the request target is malformed: %w", errors.Unwrap(err))
	}
	if authorityOnly {
		u.Scheme = ""
	}
	return u, nil
}
