package load

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/apache/thrift/lib/go/thrift"
)

// ErrIncomplete reports that the input ends before the Thrift message does.
var ErrIncomplete = errors.New("the Thrift message is incomplete")

// A partialInput records whether a read reached the end of the input, and reports its remaining size as
// unknown.
type partialInput struct {
	thrift.TTransport
	exhausted bool
}

func (in *partialInput) RemainingBytes() uint64 { return thrift.UnknownRemainingBytes }

func (in *partialInput) Read(p []byte) (int, error) {
	n, err := in.TTransport.Read(p)
	in.exhausted = in.exhausted || err != nil
	return n, err
}

// ParseThriftMessage returns the type of the message that input begins with, in any protocol, framed or not.
func ParseThriftMessage(input []byte) (thrift.TMessageType, error) {
	const frameHeaderBytes, maxFrameLengthByte = 4, 0x3f
	switch {
	case len(input) <= frameHeaderBytes:
		return 0, ErrIncomplete
	case input[0] > maxFrameLengthByte:
	case int(binary.BigEndian.Uint32(input)) > len(input)-frameHeaderBytes:
		return 0, ErrIncomplete
	case input[frameHeaderBytes] != byte(thrift.THeaderHeaderMagic>>24):
		input = input[frameHeaderBytes:]
	}
	var p thrift.TProtocol
	source := &partialInput{TTransport: &thrift.TMemoryBuffer{Buffer: bytes.NewBuffer(input)}}
	switch input[0] {
	case '[':
		p = thrift.NewTJSONProtocol(source)
	case thrift.COMPACT_PROTOCOL_ID:
		p = thrift.NewTCompactProtocolConf(source, nil)
	case thrift.VERSION_1 >> 24:
		p = thrift.NewTBinaryProtocolConf(source, nil)
	default:
		p = thrift.NewTHeaderProtocolConf(source, nil)
	}
	ctx := context.Background()
	_, kind, _, err := p.ReadMessageBegin(ctx)
	if err == nil {
		err = cmp.Or(p.Skip(ctx, thrift.STRUCT), p.ReadMessageEnd(ctx))
	}
	if err != nil && source.exhausted {
		return 0, ErrIncomplete
	}
	return kind, err
}

// CheckThriftReply returns nil if reply is a result or a declared exception.
func CheckThriftReply(reply []byte) error {
	kind, err := ParseThriftMessage(reply)
	switch {
	case err != nil:
		return fmt.Errorf("%w: %w", ErrUnexpectedResponse, err)
	case kind != thrift.REPLY:
		return fmt.Errorf("%w: an application exception: %.200q", ErrUnexpectedResponse, reply)
	default:
		return nil
	}
}

// NewThriftValidator returns a validator of Thrift replies on a raw socket.
func NewThriftValidator() Validator { return new(thriftValidator) }

type thriftValidator struct{ reply []byte }

func (*thriftValidator) IsReusable() bool { return true }

func (v *thriftValidator) Consume(input []byte) (bool, error) {
	if input == nil {
		return false, io.ErrUnexpectedEOF
	}
	v.reply = append(v.reply, input...)
	err := CheckThriftReply(v.reply)
	if errors.Is(err, ErrIncomplete) {
		return false, nil
	}
	v.reply = v.reply[:0]
	return true, err
}
