// Package httpclient is an HTTP/1.1 and HTTP/2 client on Baton's dispatcher.
//
// A Transport has two APIs that share its connections. It is an
// http.RoundTripper, so http.Client adds redirects and cookies:
//
//	client := &http.Client{Transport: new(httpclient.Transport)}
//
// NewTransportFrom takes over the settings of an existing http.Transport.
//
// Send takes a request and returns immediately. It later calls a handler with the
// complete response, uses no goroutine while it waits, and allocates nothing in the
// steady state.
package httpclient
