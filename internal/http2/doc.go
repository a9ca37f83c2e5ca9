// Package http2 is the syntax of HTTP/2 (RFC 9113): frames, settings and header blocks. It does no I/O,
// and has no connection state other than the HPACK tables. Package http2conn has the rest.
package http2
