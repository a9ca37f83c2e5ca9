// Package http2conn multiplexes HTTP/2 streams on a net.Stream, for the server and the client.
//
// The net.Stream's handler parses frames as a system task, so it waits for no handler. Streams append their
// frames to one buffer, which another system task sends. A connection has no goroutine of its own, except while
// that task waits for a full socket.
//
// One mutex guards a connection and all of its streams. Unexported methods require it, unless they say otherwise.
// It is not held during a system call or a wait.
package http2conn
