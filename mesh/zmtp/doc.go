// Package zmtp implements ZeroMQ sockets in Go, on Baton's dispatcher. It supports ZMTP 3.0 and 3.1 with the
// NULL and PLAIN mechanisms, so its peers may be any ZeroMQ program.
//
// A Socket binds and connects any number of endpoints: tcp://host:port, ipc://path, or between Baton programs,
// tls://host:port. It reconnects after a disconnect. Messages are delivered through Recv, or without a copy to
// Options.Handler.
//
// Unlike libzmq's, a Socket is safe for concurrent use, and queues nothing for a peer that is not connected:
// Send blocks until one connects or, on a type that never blocks, counts a drop.
package zmtp
