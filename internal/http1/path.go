package http1

import (
	"path"
	"strings"
)

// IsPlainPath reports whether NormalizePath would return raw unchanged.
func IsPlainPath(raw []byte) bool {
	for i, c := range raw {
		if c == '%' || i > 0 && raw[i-1] == '/' && (c == '/' || c == '.') {
			return false
		}
	}
	return len(raw) > 0 && raw[0] == '/'
}

// NormalizePath decodes raw and then resolves "//", "." and "..", as nginx does, so that a
// handler which relies on that normalization is also safe without nginx.
func NormalizePath(raw []byte) []byte {
	if IsPlainPath(raw) || string(raw) == "*" {
		return raw
	}
	decoded := "/" + string(AppendUnescaped(nil, raw))
	clean := path.Clean(decoded)
	if clean != "/" && (strings.HasSuffix(decoded, "/") || strings.HasSuffix(decoded, "/.") || strings.HasSuffix(decoded, "/..")) {
		clean += "/"
	}
	return []byte(clean)
}
