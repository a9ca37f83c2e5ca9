package thriftwire

import (
	"bytes"
	"context"
	"encoding/binary"
	"math"

	"github.com/apache/thrift/lib/go/thrift"
)

// compactProtocol is Thrift's compact protocol.
type compactProtocol struct{ codecState }

// A boolField is a field whose value is part of its header.
type boolField struct {
	pending bool // the header has been read, or is not yet written
	value   bool
	id      int16
}

const (
	// extendedCount in a list header means that the count follows as a varint.
	extendedCount = 15
	// maxFieldIDDelta is the largest difference between field ids that fits in a field header.
	maxFieldIDDelta = 15
)

var errVarintTooLong = newProtocolError(thrift.INVALID_DATA, "a varint exceeds 10 bytes")

var (
	compactCodes = [256]byte{
		thrift.BOOL: thrift.COMPACT_BOOLEAN_TRUE, thrift.BYTE: thrift.COMPACT_BYTE, thrift.I16: thrift.COMPACT_I16,
		thrift.I32: thrift.COMPACT_I32, thrift.I64: thrift.COMPACT_I64, thrift.DOUBLE: thrift.COMPACT_DOUBLE,
		thrift.STRING: thrift.COMPACT_BINARY, thrift.LIST: thrift.COMPACT_LIST, thrift.SET: thrift.COMPACT_SET,
		thrift.MAP: thrift.COMPACT_MAP, thrift.STRUCT: thrift.COMPACT_STRUCT, thrift.UUID: thrift.COMPACT_UUID,
	}
	// compactTypes maps the unused codes to VOID, which every reader rejects.
	compactTypes = [16]thrift.TType{
		thrift.STOP, thrift.BOOL, thrift.BOOL, thrift.BYTE, thrift.I16, thrift.I32, thrift.I64, thrift.DOUBLE,
		thrift.STRING, thrift.LIST, thrift.SET, thrift.MAP, thrift.STRUCT, thrift.UUID, thrift.VOID, thrift.VOID,
	}
)

// getMinCompactSize returns the minimum encoded size of t.
func getMinCompactSize(t thrift.TType) int {
	if t == thrift.DOUBLE || t == thrift.UUID {
		return int(binaryFixedSizes[t])
	}
	return 1
}

func (p *compactProtocol) appendVarint(v uint64) {
	for ; v >= 0x80; v >>= 7 {
		p.out = append(p.out, byte(v)|0x80)
	}
	p.out = append(p.out, byte(v))
}

func (p *compactProtocol) appendZigzag(v int64) { p.appendVarint(uint64(v<<1 ^ v>>63)) }

func (p *compactProtocol) appendFieldHeader(code byte, id int16) {
	if delta := int(id) - int(p.lastFieldID); delta > 0 && delta <= maxFieldIDDelta {
		p.out = append(p.out, byte(delta)<<4|code)
	} else {
		p.out = append(p.out, code)
		p.appendZigzag(int64(id))
	}
	p.lastFieldID = id
}

func (p *compactProtocol) pushFieldID() {
	p.outerFieldIDs = append(p.outerFieldIDs, p.lastFieldID)
	p.lastFieldID = 0
}

func (p *compactProtocol) popFieldID() {
	if last := len(p.outerFieldIDs) - 1; last >= 0 {
		p.lastFieldID, p.outerFieldIDs = p.outerFieldIDs[last], p.outerFieldIDs[:last]
	}
}

func (p *compactProtocol) WriteMessageBegin(ctx context.Context, name string, kind thrift.TMessageType, seqID int32) error {
	p.startOutput(kind)
	p.out = append(p.out, thrift.COMPACT_PROTOCOL_ID, thrift.COMPACT_VERSION|byte(kind)<<thrift.COMPACT_TYPE_SHIFT_AMOUNT)
	p.appendVarint(uint64(uint32(seqID)))
	return p.WriteString(ctx, name)
}

func (p *compactProtocol) WriteStructBegin(context.Context, string) error {
	p.pushFieldID()
	return p.incrementOutputDepth()
}

func (p *compactProtocol) WriteStructEnd(context.Context) error {
	p.popFieldID()
	p.depth--
	return nil
}

func (p *compactProtocol) WriteFieldBegin(_ context.Context, _ string, t thrift.TType, id int16) error {
	if t == thrift.BOOL {
		p.boolField = boolField{pending: true, id: id}
	} else {
		p.appendFieldHeader(compactCodes[t], id)
	}
	return nil
}

func (p *compactProtocol) WriteMapBegin(_ context.Context, key, value thrift.TType, size int) error {
	p.appendVarint(uint64(size))
	if size > 0 {
		p.out = append(p.out, compactCodes[key]<<4|compactCodes[value])
	}
	return nil
}

func (p *compactProtocol) WriteListBegin(_ context.Context, element thrift.TType, size int) error {
	p.out = append(p.out, byte(min(size, extendedCount))<<4|compactCodes[element])
	if size >= extendedCount {
		p.appendVarint(uint64(size))
	}
	return nil
}

func (p *compactProtocol) WriteSetBegin(ctx context.Context, element thrift.TType, size int) error {
	return p.WriteListBegin(ctx, element, size)
}

func (p *compactProtocol) WriteBool(_ context.Context, v bool) error {
	code := byte(thrift.COMPACT_BOOLEAN_FALSE)
	if v {
		code = thrift.COMPACT_BOOLEAN_TRUE
	}
	if p.boolField.pending {
		p.boolField.pending = false
		p.appendFieldHeader(code, p.boolField.id)
	} else {
		p.out = append(p.out, code)
	}
	return nil
}

func (p *compactProtocol) WriteI16(_ context.Context, v int16) error {
	p.appendZigzag(int64(v))
	return nil
}

func (p *compactProtocol) WriteI32(_ context.Context, v int32) error {
	p.appendZigzag(int64(v))
	return nil
}

func (p *compactProtocol) WriteI64(_ context.Context, v int64) error {
	p.appendZigzag(v)
	return nil
}

func (p *compactProtocol) WriteDouble(_ context.Context, v float64) error {
	p.out = binary.LittleEndian.AppendUint64(p.out, math.Float64bits(v))
	return nil
}

func (p *compactProtocol) WriteString(_ context.Context, v string) error {
	p.appendVarint(uint64(len(v)))
	p.out = append(p.out, v...)
	return nil
}

func (p *compactProtocol) WriteBinary(_ context.Context, v []byte) error {
	p.appendVarint(uint64(len(v)))
	p.out = append(p.out, v...)
	return nil
}

func (p *compactProtocol) readVarint() (v uint64, _ error) {
	for i, b := range p.in[p.pos:] {
		if i == binary.MaxVarintLen64 {
			return 0, errVarintTooLong
		}
		v |= uint64(b&0x7f) << (7 * i & 63)
		if b < 0x80 {
			p.pos += i + 1
			return v, nil
		}
	}
	return 0, ErrIncomplete
}

// readSize reads a count or a length. The result is negative if it overflows an int32.
func (p *compactProtocol) readSize() (int32, error) {
	v, err := p.readVarint()
	return int32(min(v, math.MaxUint32)), err
}

func (p *compactProtocol) ReadMessageBegin(context.Context) (string, thrift.TMessageType, int32, error) {
	b := p.readBytes(2)
	if b == nil {
		return "", 0, 0, ErrIncomplete
	}
	if b[0] != thrift.COMPACT_PROTOCOL_ID || b[1]&thrift.COMPACT_VERSION_MASK != thrift.COMPACT_VERSION {
		return "", 0, 0, newProtocolError(thrift.BAD_VERSION, "%#x is not the start of the compact protocol", b)
	}
	var (
		name string
		size int32
	)
	seqID, err := p.readVarint()
	if err == nil {
		size, err = p.readSize()
	}
	if err == nil {
		name, err = p.readMethodName(size)
	}
	if err != nil {
		return "", 0, 0, err
	}
	return p.validateHeader(MessageHeader{name, thrift.TMessageType(b[1] >> thrift.COMPACT_TYPE_SHIFT_AMOUNT), int32(seqID)})
}

func (p *compactProtocol) ReadStructBegin(context.Context) (string, error) {
	p.pushFieldID()
	return "", p.incrementDepth()
}

func (p *compactProtocol) ReadStructEnd(context.Context) error {
	p.popFieldID()
	return p.leaveStruct()
}

func (p *compactProtocol) ReadFieldBegin(ctx context.Context) (_ string, t thrift.TType, id int16, err error) {
	b, err := p.readByte()
	code, delta := b&0xf, int16(b>>4)
	t = compactTypes[code]
	if t == thrift.STOP {
		return "", t, 0, err
	}
	id = p.lastFieldID + delta
	if delta == 0 {
		id, err = p.ReadI16(ctx)
	}
	p.lastFieldID, p.boolField.pending, p.boolField.value = id, t == thrift.BOOL, code == thrift.COMPACT_BOOLEAN_TRUE
	return "", t, id, err
}

func (p *compactProtocol) readMapHeader() (key, value thrift.TType, count int, err error) {
	size, err := p.readSize()
	if size == 0 {
		return thrift.STOP, thrift.STOP, 0, err
	}
	if b := p.readBytes(1); b != nil {
		return compactTypes[b[0]>>4], compactTypes[b[0]&0xf], int(size), nil
	}
	return 0, 0, 0, ErrIncomplete
}

func (p *compactProtocol) readListHeader() (element thrift.TType, count int, err error) {
	b := p.readBytes(1)
	if b == nil {
		return 0, 0, ErrIncomplete
	}
	size := int32(b[0] >> 4)
	if size == extendedCount {
		size, err = p.readSize()
	}
	return compactTypes[b[0]&0xf], int(size), err
}

func (p *compactProtocol) ReadMapBegin(context.Context) (key, value thrift.TType, count int, err error) {
	key, value, count, err = p.readMapHeader()
	if err == nil {
		count, err = p.enterContainer(count, getMinCompactSize(key)+getMinCompactSize(value), len(p.in)-p.pos)
	}
	return key, value, count, err
}

func (p *compactProtocol) ReadListBegin(context.Context) (element thrift.TType, count int, err error) {
	element, count, err = p.readListHeader()
	if err == nil {
		count, err = p.enterContainer(count, getMinCompactSize(element), len(p.in)-p.pos)
	}
	return element, count, err
}

func (p *compactProtocol) ReadSetBegin(ctx context.Context) (thrift.TType, int, error) {
	return p.ReadListBegin(ctx)
}

func (p *compactProtocol) ReadBool(context.Context) (bool, error) {
	if p.boolField.pending {
		p.boolField.pending = false
		return p.boolField.value, nil
	}
	code, err := p.readByte()
	return code == thrift.COMPACT_BOOLEAN_TRUE, err
}

func (p *compactProtocol) ReadI16(ctx context.Context) (int16, error) {
	v, err := p.ReadI32(ctx)
	return int16(v), err
}

func (p *compactProtocol) ReadI32(context.Context) (int32, error) {
	v, err := p.readVarint()
	return int32(uint32(v)>>1) ^ -int32(v&1), err
}

func (p *compactProtocol) ReadI64(context.Context) (int64, error) {
	v, err := p.readVarint()
	return int64(v>>1) ^ -int64(v&1), err
}

func (p *compactProtocol) ReadDouble(context.Context) (float64, error) {
	if b := p.readBytes(8); b != nil {
		return math.Float64frombits(binary.LittleEndian.Uint64(b)), nil
	}
	return 0, ErrIncomplete
}

func (p *compactProtocol) readStringBytes() ([]byte, error) {
	size, err := p.readSize()
	if err != nil {
		return nil, err
	}
	return p.readDeclaredBytes(size)
}

func (p *compactProtocol) ReadString(context.Context) (string, error) {
	b, err := p.readStringBytes()
	return p.arena.copyString(b), err
}

func (p *compactProtocol) ReadBinary(context.Context) ([]byte, error) {
	b, err := p.readStringBytes()
	return bytes.Clone(b), err
}

func (p *compactProtocol) skipScalar(t thrift.TType) (err error) {
	switch t {
	case thrift.BOOL:
		_, err = p.ReadBool(context.Background())
	case thrift.I16, thrift.I32, thrift.I64:
		_, err = p.readVarint()
	case thrift.STRING:
		_, err = p.readStringBytes()
	case thrift.BYTE, thrift.DOUBLE, thrift.UUID:
		if p.readBytes(getMinCompactSize(t)) == nil {
			err = ErrIncomplete
		}
	default:
		err = newUnknownTypeError(byte(t))
	}
	return err
}

func (p *compactProtocol) Skip(ctx context.Context, t thrift.TType) error {
	return skipValue(ctx, p, t)
}
