package thriftwire

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"strings"

	"github.com/apache/thrift/lib/go/thrift"
)

var (
	ctx           = context.Background()
	testLimits    = Limits{MaxMessageBytes: 1 << 20, MaxDepth: 64}
	formatsByName = map[string]Format{"binary": Binary, "compact": Compact, "JSON": JSON}
	allTypes      = []thrift.TType{
		thrift.BOOL, thrift.BYTE, thrift.I16, thrift.I32, thrift.I64, thrift.DOUBLE, thrift.STRING, thrift.UUID,
		thrift.STRUCT, thrift.MAP, thrift.SET, thrift.LIST,
	}
)

const scalarTypeCount = 8

func newApacheProtocol(format Format, t thrift.TTransport) thrift.TProtocol {
	switch format {
	case Compact:
		return thrift.NewTCompactProtocolConf(t, nil)
	case JSON:
		return thrift.NewTJSONProtocol(t)
	default:
		return thrift.NewTBinaryProtocolConf(t, nil)
	}
}

// A value is any Thrift value.
type value struct {
	Type         thrift.TType
	ID           int16 // as a field
	Bits         int64 // of a number or a bool
	Text         string
	Key, Element thrift.TType // set for a non-empty container
	Children     []value      // fields, elements, or alternating keys and values
}

// newRandomBits is biased towards the boundary values of each integer width.
func newRandomBits(r *rand.Rand) int64 {
	if r.IntN(2) == 0 {
		return int64(r.Uint64()) >> r.IntN(64)
	}
	return int64(1-2*r.IntN(2))<<r.IntN(64) - int64(r.IntN(2))
}

func newRandomValue(r *rand.Rand, t thrift.TType, depth int) value {
	pickType := func() thrift.TType {
		if depth == 0 {
			return allTypes[r.IntN(scalarTypeCount)]
		}
		return allTypes[r.IntN(len(allTypes))]
	}
	v, bits, count := value{Type: t}, newRandomBits(r), []int{0, 1, 2, 3, 14, 15, 16, 130}[r.IntN(8-min(2*depth, 4))]
	switch t {
	case thrift.BOOL:
		v.Bits = bits & 1
	case thrift.BYTE:
		v.Bits = int64(int8(bits))
	case thrift.I16:
		v.Bits = int64(int16(bits))
	case thrift.I32:
		v.Bits = int64(int32(bits))
	case thrift.I64:
		v.Bits = bits
	case thrift.DOUBLE:
		v.Bits = int64(math.Float64bits([]float64{0, math.NaN(), math.Inf(1), math.Inf(-1), float64(bits) / 7}[r.IntN(5)]))
	case thrift.STRING:
		v.Text = strings.Repeat([]string{"a", "é]", "\"\\\n\x00", "}世"}[r.IntN(4)], count)
	case thrift.UUID:
		v.Text = strings.Repeat(string(rune(bits&0x7f)), 16)
	case thrift.STRUCT:
		for id := int16(0); len(v.Children) < min(count, 16); {
			field := newRandomValue(r, pickType(), max(depth-1, 0))
			id += []int16{1, 1, 15, 16, -3, int16(newRandomBits(r))}[r.IntN(6)]
			field.ID = id
			v.Children = append(v.Children, field)
		}
	default:
		if count > 0 {
			v.Element = pickType()
		}
		if count > 0 && t == thrift.MAP {
			v.Key = allTypes[1+r.IntN(scalarTypeCount-1)]
		}
		for range count {
			if t == thrift.MAP {
				v.Children = append(v.Children, newRandomValue(r, v.Key, 0))
			}
			v.Children = append(v.Children, newRandomValue(r, v.Element, max(depth-1, 0)))
		}
	}
	return v
}

// useBinaryMethods selects by n the strings that use ReadBinary and WriteBinary.
func useBinaryMethods(p thrift.TProtocol, n int) bool {
	switch p.(type) {
	case *jsonProtocol, *thrift.TJSONProtocol:
		return false
	}
	return n%2 == 0
}

func (v value) write(p thrift.TProtocol) error {
	key, inner := max(v.Key, thrift.BOOL), max(v.Element, thrift.BOOL)
	writeChildren := func() (err error) {
		for _, child := range v.Children {
			if v.Type == thrift.STRUCT {
				err = errors.Join(err, p.WriteFieldBegin(ctx, "f", child.Type, child.ID), child.write(p), p.WriteFieldEnd(ctx))
			} else {
				err = errors.Join(err, child.write(p))
			}
		}
		return err
	}
	switch v.Type {
	case thrift.BOOL:
		return p.WriteBool(ctx, v.Bits == 1)
	case thrift.BYTE:
		return p.WriteByte(ctx, int8(v.Bits))
	case thrift.I16:
		return p.WriteI16(ctx, int16(v.Bits))
	case thrift.I32:
		return p.WriteI32(ctx, int32(v.Bits))
	case thrift.I64:
		return p.WriteI64(ctx, v.Bits)
	case thrift.DOUBLE:
		return p.WriteDouble(ctx, math.Float64frombits(uint64(v.Bits)))
	case thrift.STRING:
		if useBinaryMethods(p, len(v.Text)) {
			return p.WriteBinary(ctx, []byte(v.Text))
		}
		return p.WriteString(ctx, v.Text)
	case thrift.UUID:
		return p.WriteUUID(ctx, thrift.Tuuid([]byte(v.Text)))
	case thrift.STRUCT:
		return errors.Join(p.WriteStructBegin(ctx, "s"), writeChildren(), p.WriteFieldStop(ctx), p.WriteStructEnd(ctx))
	case thrift.MAP:
		return errors.Join(p.WriteMapBegin(ctx, key, inner, len(v.Children)/2), writeChildren(), p.WriteMapEnd(ctx))
	case thrift.SET:
		return errors.Join(p.WriteSetBegin(ctx, inner, len(v.Children)), writeChildren(), p.WriteSetEnd(ctx))
	default:
		return errors.Join(p.WriteListBegin(ctx, inner, len(v.Children)), writeChildren(), p.WriteListEnd(ctx))
	}
}

func widenInt[T int8 | int16 | int32](v T, err error) (int64, error) { return int64(v), err }

// A reader reads values, and counts the elements that containers declared.
type reader struct {
	thrift.TProtocol
	stringCount, declaredCount int
}

func (p *reader) readScalar(v *value) (err error) {
	switch v.Type {
	case thrift.BOOL:
		var b bool
		b, err = p.ReadBool(ctx)
		if b {
			v.Bits = 1
		}
	case thrift.BYTE:
		v.Bits, err = widenInt(p.ReadByte(ctx))
	case thrift.I16:
		v.Bits, err = widenInt(p.ReadI16(ctx))
	case thrift.I32:
		v.Bits, err = widenInt(p.ReadI32(ctx))
	case thrift.I64:
		v.Bits, err = p.ReadI64(ctx)
	case thrift.DOUBLE:
		var f float64
		f, err = p.ReadDouble(ctx)
		v.Bits = int64(math.Float64bits(f))
	case thrift.STRING:
		p.stringCount++
		if useBinaryMethods(p.TProtocol, p.stringCount) {
			var b []byte
			b, err = p.ReadBinary(ctx)
			v.Text = string(b)
		} else {
			v.Text, err = p.ReadString(ctx)
		}
	case thrift.UUID:
		var id thrift.Tuuid
		id, err = p.ReadUUID(ctx)
		v.Text = string(id[:])
	default:
		err = newUnknownTypeError(byte(v.Type))
	}
	return err
}

func (p *reader) readFields(v *value) error {
	_, err := p.ReadStructBegin(ctx)
	for err == nil {
		var field value
		_, field.Type, field.ID, err = p.ReadFieldBegin(ctx)
		if err == nil && field.Type == thrift.STOP {
			return p.ReadStructEnd(ctx)
		}
		if err == nil {
			err = p.readValue(&field)
		}
		v.Children = append(v.Children, field)
		if err == nil {
			err = p.ReadFieldEnd(ctx)
		}
	}
	return err
}

func (p *reader) readValue(v *value) (err error) {
	var (
		count int
		end   func(context.Context) error
	)
	switch v.Type {
	case thrift.STRUCT:
		return p.readFields(v)
	case thrift.MAP:
		v.Key, v.Element, count, err = p.ReadMapBegin(ctx)
		end = p.ReadMapEnd
	case thrift.SET:
		v.Element, count, err = p.ReadSetBegin(ctx)
		end = p.ReadSetEnd
	case thrift.LIST:
		v.Element, count, err = p.ReadListBegin(ctx)
		end = p.ReadListEnd
	default:
		return p.readScalar(v)
	}
	if err != nil {
		return err
	}
	p.declaredCount += count
	if count == 0 {
		v.Key, v.Element = 0, 0
	}
	entryTypes := []thrift.TType{v.Key, v.Element}
	if v.Type != thrift.MAP {
		entryTypes = entryTypes[1:]
	}
	for i := range count * len(entryTypes) {
		child := value{Type: entryTypes[i%len(entryTypes)]}
		err = p.readValue(&child)
		if err != nil {
			return err
		}
		v.Children = append(v.Children, child)
	}
	return end(ctx)
}

// A message is a header and a struct.
type message struct {
	MessageHeader
	Body value
}

func newRandomMessage(seed uint64) message {
	r := rand.New(rand.NewPCG(seed, 0))
	head := MessageHeader{strings.Repeat("m", 1+r.IntN(200)), thrift.TMessageType(1 + r.IntN(4)), int32(newRandomBits(r))}
	return message{head, newRandomValue(r, thrift.STRUCT, 1+r.IntN(4))}
}

func (m message) write(p thrift.TProtocol) error {
	return errors.Join(p.WriteMessageBegin(ctx, m.Name, m.Type, m.SeqID), m.Body.write(p), p.WriteMessageEnd(ctx), p.Flush(ctx))
}

func (p *reader) readMessage() (m message, err error) {
	m.Name, m.Type, m.SeqID, err = p.ReadMessageBegin(ctx)
	if err == nil {
		m.Body.Type = thrift.STRUCT
		err = p.readValue(&m.Body)
	}
	return m, err
}
