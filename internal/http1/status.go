package http1

import (
	"net/http"
	"strconv"
)

// AppendStatusLine appends the first line of a response. code has three digits.
func AppendStatusLine(dst []byte, code int) []byte {
	if code == http.StatusOK {
		return append(dst, "HTTP/1.1 200 OK\r\n"...)
	}
	dst = append(strconv.AppendInt(append(dst, "HTTP/1.1 "...), int64(code), 10), ' ')
	if reason := http.StatusText(code); reason != "" {
		dst = append(dst, reason...)
	} else {
		dst = strconv.AppendInt(append(dst, "status code "...), int64(code), 10)
	}
	return append(dst, '\r', '\n')
}

// AppendLength appends a Content-Length line.
func AppendLength(dst []byte, n int64) []byte {
	return append(strconv.AppendInt(append(dst, "Content-Length: "...), n, 10), '\r', '\n')
}

// StatusHasBody reports whether a response with this code may have a body.
func StatusHasBody(code int) bool {
	return code >= http.StatusOK && code != http.StatusNoContent && code != http.StatusNotModified
}
