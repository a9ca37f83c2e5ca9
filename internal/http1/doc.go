// Package http1 parses and serializes HTTP/1.1 messages (RFC 9110 and 9112), for the server and the clients.
//
// It works on byte slices: it opens no connection, starts no goroutine and sets no deadline. Only
// Body.Read can block, in the Source that its caller supplies.
package http1
