package uwsgi

import (
	"net/url"
	"strings"

	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/uwsgiwire"
)

// lookupVar returns the last value of the variable name in block. The values of a repeated
// header are joined instead, as nginx does from 1.23 on. Only joining allocates.
func lookupVar[T http1.ByteSeq](block T, name string) (value T, found bool) {
	if uwsgiwire.IsFilteredVar(name) {
		return value, false
	}
	var joined []byte
	for key, next := range uwsgiwire.All(block) {
		if string(key) != name {
			continue
		}
		if found && strings.HasPrefix(name, uwsgiwire.HeaderPrefix) {
			if joined == nil {
				joined = append(joined, value...)
			}
			joined = append(append(joined, uwsgiwire.GetValueSeparator(name)...), next...)
		}
		value, found = next, true
	}
	if joined != nil {
		return T(joined), true
	}
	return value, found
}

// appendHeaderName appends the canonical header name for what follows uwsgiwire.HeaderPrefix.
func appendHeaderName(dst, key []byte) []byte {
	start := len(dst)
	dst = append(dst, key...)
	for i := start; i < len(dst); i++ {
		if dst[i] == '_' {
			dst[i] = '-'
		}
	}
	http1.Canonicalize(dst[start:])
	return dst
}

// splitPath returns the full path in two parts.
//
// Apache and lighttpd split the path between SCRIPT_NAME and PATH_INFO, and send
// GATEWAY_INTERFACE. nginx sends none, and its PATH_INFO is whole even if the
// user sets SCRIPT_NAME. split is set for the former.
func splitPath[T http1.ByteSeq](scriptName, pathInfo, requestURI T, split bool) (prefix, rest T) {
	if !split && len(pathInfo) > 0 {
		return scriptName[:0], pathInfo
	}
	// At the root of a mount Apache sends a PATH_INFO of "/", whether SCRIPT_NAME
	// has the request's slash already or the request had none.
	if string(pathInfo) == "/" && len(scriptName) > 0 {
		raw, _, _ := strings.Cut(string(requestURI), "?")
		requestPath, _ := url.PathUnescape(raw)
		if requestPath == string(scriptName) || scriptName[len(scriptName)-1] == '/' {
			return scriptName, pathInfo[:0]
		}
	}
	return scriptName, pathInfo
}
