package thriftwire

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"math"

	"github.com/apache/thrift/lib/go/thrift"
)

// binaryProtocol is Thrift's binary protocol. It also reads the old, non-strict message header.
type binaryProtocol struct{ codecState }

// binaryFixedSizes has the encoded size of each fixed-size type, and binaryMinSizes the minimum size of each
// other type.
var (
	binaryFixedSizes = [256]uint8{
		thrift.BOOL: 1, thrift.BYTE: 1, thrift.I16: 2, thrift.I32: 4, thrift.I64: 8, thrift.DOUBLE: 8, thrift.UUID: 16,
	}
	binaryMinSizes = [256]uint8{thrift.STRING: 4, thrift.STRUCT: 1, thrift.MAP: 6, thrift.SET: 5, thrift.LIST: 5}
)

// getMinBinarySize returns the minimum encoded size of t. For an unknown type it exceeds any message.
func getMinBinarySize(t thrift.TType) int {
	return cmp.Or(int(binaryFixedSizes[t]|binaryMinSizes[t]), 1<<30-1)
}

func (p *binaryProtocol) appendUint32(v uint32) {
	p.out = append(p.out, byte(v>>24), byte(v>>16), byte(v>>8), byte(v))
}

func (p *binaryProtocol) appendUint64(v uint64) {
	p.out = append(p.out, byte(v>>56), byte(v>>48), byte(v>>40), byte(v>>32), byte(v>>24), byte(v>>16), byte(v>>8), byte(v))
}

func (p *binaryProtocol) WriteMessageBegin(_ context.Context, name string, kind thrift.TMessageType, seqID int32) error {
	p.startOutput(kind)
	p.appendUint32(thrift.VERSION_1 | uint32(kind))
	p.appendUint32(uint32(len(name)))
	p.out = append(p.out, name...)
	p.appendUint32(uint32(seqID))
	return nil
}

func (p *binaryProtocol) WriteStructBegin(context.Context, string) error {
	return p.incrementOutputDepth()
}

func (p *binaryProtocol) WriteStructEnd(context.Context) error {
	p.depth--
	return nil
}

func (p *binaryProtocol) WriteFieldBegin(_ context.Context, _ string, t thrift.TType, id int16) error {
	p.out = append(p.out, byte(t), byte(id>>8), byte(id))
	return nil
}

func (p *binaryProtocol) WriteMapBegin(_ context.Context, key, value thrift.TType, size int) error {
	p.out = append(p.out, byte(key), byte(value))
	p.appendUint32(uint32(size))
	return nil
}

func (p *binaryProtocol) WriteListBegin(_ context.Context, element thrift.TType, size int) error {
	p.out = append(p.out, byte(element))
	p.appendUint32(uint32(size))
	return nil
}

func (p *binaryProtocol) WriteSetBegin(ctx context.Context, element thrift.TType, size int) error {
	return p.WriteListBegin(ctx, element, size)
}

func (p *binaryProtocol) WriteBool(_ context.Context, v bool) error {
	var b byte
	if v {
		b = 1
	}
	p.out = append(p.out, b)
	return nil
}

func (p *binaryProtocol) WriteI16(_ context.Context, v int16) error {
	p.out = append(p.out, byte(v>>8), byte(v))
	return nil
}

func (p *binaryProtocol) WriteI32(_ context.Context, v int32) error {
	p.appendUint32(uint32(v))
	return nil
}

func (p *binaryProtocol) WriteI64(_ context.Context, v int64) error {
	p.appendUint64(uint64(v))
	return nil
}

func (p *binaryProtocol) WriteDouble(_ context.Context, v float64) error {
	p.appendUint64(math.Float64bits(v))
	return nil
}

func (p *binaryProtocol) WriteString(_ context.Context, v string) error {
	p.appendUint32(uint32(len(v)))
	p.out = append(p.out, v...)
	return nil
}

func (p *binaryProtocol) WriteBinary(_ context.Context, v []byte) error {
	p.appendUint32(uint32(len(v)))
	p.out = append(p.out, v...)
	return nil
}

func (p *binaryProtocol) ReadMessageBegin(ctx context.Context) (string, thrift.TMessageType, int32, error) {
	var h MessageHeader
	size, err := p.ReadI32(ctx)
	isNonStrict := size >= 0
	if !isNonStrict {
		if uint32(size)&thrift.VERSION_MASK != thrift.VERSION_1 {
			return "", 0, 0, newProtocolError(thrift.BAD_VERSION, "unknown version %#x of the binary protocol", uint32(size)>>16)
		}
		h.Type = thrift.TMessageType(size & 0xff)
		size, err = p.ReadI32(ctx)
	}
	if err == nil {
		h.Name, err = p.readMethodName(size)
	}
	if err == nil && isNonStrict {
		var kind byte
		kind, err = p.readByte()
		h.Type = thrift.TMessageType(kind)
	}
	if err == nil {
		h.SeqID, err = p.ReadI32(ctx)
	}
	if err != nil {
		return "", 0, 0, err
	}
	return p.validateHeader(h)
}

func (p *binaryProtocol) ReadStructBegin(context.Context) (string, error) {
	return "", p.incrementDepth()
}
func (p *binaryProtocol) ReadStructEnd(context.Context) error { return p.leaveStruct() }

func (p *binaryProtocol) ReadFieldBegin(context.Context) (string, thrift.TType, int16, error) {
	switch unread := p.in[p.pos:]; {
	case len(unread) > 0 && unread[0] == thrift.STOP:
		p.pos++
		return "", thrift.STOP, 0, nil
	case len(unread) >= 3:
		p.pos += 3
		return "", thrift.TType(unread[0]), int16(binary.BigEndian.Uint16(unread[1:])), nil
	default:
		return "", thrift.STOP, 0, ErrIncomplete
	}
}

func (p *binaryProtocol) readMapHeader() (key, value thrift.TType, count int, err error) {
	if b := p.readBytes(6); b != nil {
		return thrift.TType(b[0]), thrift.TType(b[1]), int(int32(binary.BigEndian.Uint32(b[2:]))), nil
	}
	return 0, 0, 0, ErrIncomplete
}

func (p *binaryProtocol) readListHeader() (element thrift.TType, count int, err error) {
	if b := p.readBytes(5); b != nil {
		return thrift.TType(b[0]), int(int32(binary.BigEndian.Uint32(b[1:]))), nil
	}
	return 0, 0, ErrIncomplete
}

func (p *binaryProtocol) ReadMapBegin(context.Context) (key, value thrift.TType, count int, err error) {
	key, value, count, err = p.readMapHeader()
	if err == nil {
		count, err = p.enterContainer(count, getMinBinarySize(key)+getMinBinarySize(value), len(p.in)-p.pos)
	}
	return key, value, count, err
}

func (p *binaryProtocol) ReadListBegin(context.Context) (element thrift.TType, count int, err error) {
	element, count, err = p.readListHeader()
	if err == nil {
		count, err = p.enterContainer(count, getMinBinarySize(element), len(p.in)-p.pos)
	}
	return element, count, err
}

func (p *binaryProtocol) ReadSetBegin(ctx context.Context) (thrift.TType, int, error) {
	return p.ReadListBegin(ctx)
}

func (p *binaryProtocol) ReadBool(context.Context) (bool, error) {
	v, err := p.readByte()
	return v == 1, err
}

func (p *binaryProtocol) ReadI16(context.Context) (int16, error) {
	if b := p.readBytes(2); b != nil {
		return int16(binary.BigEndian.Uint16(b)), nil
	}
	return 0, ErrIncomplete
}

func (p *binaryProtocol) ReadI32(context.Context) (int32, error) {
	if b := p.readBytes(4); b != nil {
		return int32(binary.BigEndian.Uint32(b)), nil
	}
	return 0, ErrIncomplete
}

func (p *binaryProtocol) ReadI64(context.Context) (int64, error) {
	if b := p.readBytes(8); b != nil {
		return int64(binary.BigEndian.Uint64(b)), nil
	}
	return 0, ErrIncomplete
}

func (p *binaryProtocol) ReadDouble(ctx context.Context) (float64, error) {
	v, err := p.ReadI64(ctx)
	return math.Float64frombits(uint64(v)), err
}

func (p *binaryProtocol) readStringBytes() ([]byte, error) {
	if b := p.readBytes(4); b != nil {
		return p.readDeclaredBytes(int32(binary.BigEndian.Uint32(b)))
	}
	return nil, ErrIncomplete
}

func (p *binaryProtocol) ReadString(context.Context) (string, error) {
	b, err := p.readStringBytes()
	return p.arena.copyString(b), err
}

func (p *binaryProtocol) ReadBinary(context.Context) ([]byte, error) {
	b, err := p.readStringBytes()
	return bytes.Clone(b), err
}

func (p *binaryProtocol) skipScalar(t thrift.TType) (err error) {
	switch size := int(binaryFixedSizes[t]); {
	case t == thrift.STRING:
		_, err = p.readStringBytes()
	case size == 0:
		err = newUnknownTypeError(byte(t))
	case p.readBytes(size) == nil:
		err = ErrIncomplete
	}
	return err
}

func (p *binaryProtocol) Skip(ctx context.Context, t thrift.TType) error { return skipValue(ctx, p, t) }
