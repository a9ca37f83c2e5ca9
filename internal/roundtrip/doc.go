// Package roundtrip runs one attempt of a request: it writes the request to a connection, reads the
// response, and decides whether the connection is reused and whether the request is retried.
//
// Attempt is the state machine for HTTP/1.1, and StreamAttempt for HTTP/2. Neither waits for input. Do and
// DoStream drive them with blocking reads, for the RoundTrip methods of httpclient and uwsgi. httpclient's Send
// drives them from a stream handler. The caller supplies the connection, and serializes the request as
// for HTTP/1.1 in both cases, since a connection's protocol is known only after its handshake.
package roundtrip
