package net

import "github.com/baton/baton/internal/sys"

// invalidRecord fails a TLS peer's read wherever the output stopped. At a record boundary it is an invalid
// header. Inside a record, it is long enough to complete that record, whose authentication then fails.
var invalidRecord [maxRecordBytes + 2048 + 5]byte

// needsInvalidRecord reports whether a reset may not show the peer that the output is truncated. Under TLS,
// nginx takes a reset or a missing close_notify as a clean end, and crypto/tls cannot send a fatal alert on demand.
func (c *conn) needsInvalidRecord() bool {
	return c.config.isOwnerGuarded() && c.tls.Load() != nil
}

func (config *connConfig) isOwnerGuarded() bool {
	server, isAccepted := config.owner.(*Server)
	return isAccepted && server.Guarded
}

// sendInvalidRecord does not block.
func sendInvalidRecord(fd int) {
	_, _ = sys.Send(fd, invalidRecord[:], false) // it fails if the socket is full, or the peer has disconnected
}
