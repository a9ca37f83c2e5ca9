package thriftwire

import (
	"context"
	"math"

	"github.com/apache/thrift/lib/go/thrift"
)

// The methods in this file are shared by the binary and the compact protocol.

func (s *codecState) WriteFieldStop(context.Context) error {
	s.out = append(s.out, thrift.STOP)
	return nil
}

func (s *codecState) WriteUUID(_ context.Context, v thrift.Tuuid) error {
	s.out = append(s.out, v[:]...)
	return nil
}

func (s *codecState) ReadUUID(context.Context) (thrift.Tuuid, error) {
	if b := s.readBytes(len(thrift.Tuuid{})); b != nil {
		return thrift.Tuuid(b), nil
	}
	return thrift.Tuuid{}, ErrIncomplete
}

// readByte returns the next byte, or zero and ErrIncomplete.
func (s *codecState) readByte() (byte, error) {
	if pos := s.pos; uint(pos) < uint(len(s.in)) {
		s.pos++
		return s.in[pos], nil
	}
	return 0, ErrIncomplete
}

// skipValue disables Apache's depth limit, because p's methods enforce Limits.MaxDepth.
func skipValue(ctx context.Context, p thrift.TProtocol, t thrift.TType) error {
	return thrift.Skip(ctx, p, t, math.MaxInt)
}

// noopProtocol implements the methods that have no wire representation. It inherits ReadByte and WriteByte
// from Apache's protocol, because go vet rejects declarations with Thrift's signatures.
type noopProtocol struct{ thrift.TProtocol }

func (*noopProtocol) WriteMessageEnd(context.Context) error { return nil }
func (*noopProtocol) WriteFieldEnd(context.Context) error   { return nil }
func (*noopProtocol) WriteMapEnd(context.Context) error     { return nil }
func (*noopProtocol) WriteListEnd(context.Context) error    { return nil }
func (*noopProtocol) WriteSetEnd(context.Context) error     { return nil }
func (*noopProtocol) ReadMessageEnd(context.Context) error  { return nil }
func (*noopProtocol) ReadFieldEnd(context.Context) error    { return nil }
func (*noopProtocol) Flush(context.Context) error           { return nil }
