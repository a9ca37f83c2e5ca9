// Package net serves and dials TCP and unix streams, plain or TLS, and serves UDP and unix datagrams, on a
// dispatcher.
//
// A [Server] calls its [Handler] when input has arrived, and the handler may block. Between calls a connection
// holds no goroutine and, unless input is pending, no buffer. A [Stream] is a standard net.Conn, with Peek and
// Discard added so that a protocol can leave an incomplete message buffered.
//
// A [Dialer] opens outgoing streams. [Listen] returns a standard net.Listener whose connections are streams. A
// [DatagramServer] runs a [DatagramHandler] for each datagram.
package net
