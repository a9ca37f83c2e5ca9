package net

import "encoding/binary"

// The record layer of TLS 1.2 (RFC 5246, section 6.2.1).
const (
	recordHeaderSize           = 5 // type, version and a 16-bit length
	recordTypeChangeCipherSpec = 20
	recordTypeHandshake        = 22
)

// A renegotiationTracker finds the start and the end of a client's renegotiation.
// crypto/tls runs one inside Read and reports neither, but record types are not
// encrypted: it starts when the client writes a handshake record, and ends with
// the handshake record (Finished) that follows the server's ChangeCipherSpec.
// conn.readMu guards it.
type renegotiationTracker struct {
	active        bool
	cipherChanged bool // the server's ChangeCipherSpec has been read

	header         [recordHeaderSize]byte // of the record that is being read
	headerLength   int
	remainingBytes int // of that record's payload
}

// scanInput takes every byte that crypto/tls reads, from the first handshake on.
func (r *renegotiationTracker) scanInput(input []byte) {
	for len(input) > 0 {
		if r.headerLength < recordHeaderSize {
			n := copy(r.header[r.headerLength:], input)
			input, r.headerLength = input[n:], r.headerLength+n
			if r.headerLength < recordHeaderSize {
				return
			}
			r.remainingBytes = int(binary.BigEndian.Uint16(r.header[3:]))
		}
		n := min(len(input), r.remainingBytes)
		input, r.remainingBytes = input[n:], r.remainingBytes-n
		if r.remainingBytes == 0 {
			r.finishRecord()
		}
	}
}

func (r *renegotiationTracker) finishRecord() {
	r.headerLength = 0
	switch recordType := r.header[0]; {
	case recordType == recordTypeChangeCipherSpec:
		r.cipherChanged = r.active
	case recordType == recordTypeHandshake && r.cipherChanged:
		r.active, r.cipherChanged = false, false
	}
}
