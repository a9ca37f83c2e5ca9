package thriftwire

import (
	"encoding/binary"
	"fmt"

	"github.com/apache/thrift/lib/go/thrift"
)

// A Framing is how a message is delimited.
type Framing uint8

// The framings.
const (
	Unframed Framing = iota
	Framed           // a length prefix
	THeader          // a length prefix and headers, which specify the format
)

// An Envelope is the format and the framing of a message.
type Envelope struct {
	Format  Format
	Framing Framing
}

func detectFormat(first byte) (_ Format, ok bool) {
	switch first {
	case thrift.VERSION_1 >> 24:
		return Binary, true
	case thrift.COMPACT_PROTOCOL_ID:
		return Compact, true
	case '[':
		return JSON, true
	}
	return 0, false
}

// DetectEnvelope identifies the envelope from the first bytes of input, or returns ErrIncomplete.
//
// A message that starts with no format's identifying byte starts with a length: of a frame or, in the old
// binary protocol, of the method name. The fifth byte distinguishes the two.
func DetectEnvelope(input []byte) (Envelope, error) {
	if len(input) > 0 {
		if format, ok := detectFormat(input[0]); ok {
			return Envelope{format, Unframed}, nil
		}
	}
	if len(input) == 0 || len(input) <= prefixSize && input[0] <= byte(thrift.THeaderMaxFrameSize>>24) {
		return Envelope{}, ErrIncomplete
	}
	if len(input) > prefixSize && binary.BigEndian.Uint32(input) <= thrift.THeaderMaxFrameSize {
		fifth := input[prefixSize]
		switch format, ok := detectFormat(fifth); {
		case ok || fifth == 0:
			return Envelope{format, Framed}, nil
		case fifth == byte(thrift.THeaderHeaderMagic>>24):
			return Envelope{Framing: THeader}, nil
		case binary.BigEndian.Uint32(input) <= maxNameBytes:
			return Envelope{Binary, Unframed}, nil
		}
	}
	return Envelope{}, fmt.Errorf("%.16q is not the start of a Thrift message", input)
}

// ParseFrameSize returns the size of the frame that DetectEnvelope found, including its length prefix. The
// error is ErrIncomplete if input holds only part of the frame.
func ParseFrameSize(input []byte, limits Limits) (int, error) {
	size := int(binary.BigEndian.Uint32(input))
	if err := limits.CheckSize(int64(size)); err != nil {
		return 0, err
	}
	size += prefixSize
	if size > len(input) {
		return 0, ErrIncomplete
	}
	return size, nil
}

// Payload returns input without its length prefix.
func (e Envelope) Payload(input []byte) []byte {
	if e.Framing == Unframed {
		return input
	}
	return input[prefixSize:]
}

// CheckComplete returns an error if input exceeds limits or, if it is framed, is not exactly one frame.
func (e Envelope) CheckComplete(input []byte, limits Limits) error {
	if e.Framing == Unframed {
		return limits.CheckSize(int64(len(input)))
	}
	size, err := ParseFrameSize(input, limits)
	if err == nil && size < len(input) {
		return newTrailingBytesError(len(input) - size)
	}
	return err
}
