package thriftwire

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/limit"
)

const (
	defaultExpansion = 1024
	// minWireBytes is the lower bound on the wire size in getAllocationLimit, because small messages may have
	// a high compression ratio.
	minWireBytes = 64 << 10
	// maxSizeMultiple bounds the allocations for a large message, as a multiple of Limits.MaxMessageBytes.
	maxSizeMultiple = 32
	// inflateDivisor reserves most of a message's allocation limit for buffer growth and for the decoded
	// values.
	inflateDivisor = 8
)

// ErrExpansion is wrapped by the error for a message that needs too much memory for its size on the wire.
var ErrExpansion = errors.New("the message expands too much")

// WithExpansion returns l with MaxExpansion resolved from setting: zero selects the default, and a negative
// value disables the limit.
func (l Limits) WithExpansion(setting int) Limits {
	l.MaxExpansion = min(limit.ResolveCount(setting, defaultExpansion), math.MaxInt32)
	if setting < 0 {
		l.MaxExpansion = 0
	}
	return l
}

// getAllocationLimit returns how many bytes may be allocated to decode a message of wireBytes.
func (l Limits) getAllocationLimit(wireBytes int) int64 {
	if l.MaxExpansion == 0 {
		return math.MaxInt64
	}
	expansion := int64(l.MaxExpansion)
	return max(expansion*minWireBytes, min(expansion*int64(wireBytes), maxSizeMultiple*int64(l.MaxMessageBytes)))
}

func (l Limits) newExpansionError(wireBytes int) error {
	return fmt.Errorf("%w: %d bytes on the wire may take %d bytes to decode; MaxExpansion is %d and MaxMessageSize is %d",
		ErrExpansion, wireBytes, l.getAllocationLimit(wireBytes), l.MaxExpansion, l.MaxMessageBytes)
}

// LimitAllocations returns p, which c has opened, as a protocol that fails before generated code allocates
// more than Limits.MaxExpansion allows. wireBytes is the message's size before decompression.
func (c *Codec) LimitAllocations(p thrift.TProtocol, schema *Schema, methodName string, wireBytes int) thrift.TProtocol {
	remaining, messageBytes := c.limits.getAllocationLimit(wireBytes), int64(len(c.in))
	remaining -= remaining / 16       // for the decompressor, the headers and an error
	remaining -= messageBytes * 3 / 2 // for copies of the strings
	if wireBytes < len(c.in) {
		remaining -= 2 * int64(cap(c.in)) // for the buffers that it was decompressed into
	}
	if messageBytes*max(schema.maxBytesPerByte, defaultMaxBytesPerByte) <= remaining {
		return p // the common case, with no lookup of the method
	}
	root := schema.getRootLayout(methodName)
	if root != nil && messageBytes*schema.maxBytesPerByte <= remaining {
		return p
	}
	return &meteredProtocol{TProtocol: p, root: root, limits: c.limits, wireBytes: wireBytes, remainingBytes: remaining}
}

// A meteredProtocol tracks the Go type that is being decoded, and subtracts each allocation from
// remainingBytes. Skip bypasses it, and allocates only strings.
type meteredProtocol struct {
	thrift.TProtocol
	limits         Limits
	wireBytes      int
	remainingBytes int64

	root    *Layout // nil if unknown
	fieldID int16   // of the latest field
	scopes  []scope
	// candidates is a stack of the layouts that each scope may have. There can be several, because parameters
	// have no ids in Go, and a map's keys are not distinguished from its values.
	candidates []*Layout
}

// A scope is a struct or a container that is being read.
type scope struct {
	firstCandidate int
	optionalBytes  int64
}

func (p *meteredProtocol) accountAllocation(size int64) error {
	p.remainingBytes -= size
	if p.remainingBytes < 0 {
		return thrift.NewTProtocolExceptionWithType(thrift.SIZE_LIMIT, p.limits.newExpansionError(p.wireBytes))
	}
	return nil
}

func (p *meteredProtocol) pushScope(kind reflect.Kind, count int) error {
	first := len(p.candidates)
	addCandidate := func(layout *Layout) {
		if layout != nil && layout.kind == kind && !slices.Contains(p.candidates[first:], layout) {
			p.candidates = append(p.candidates, layout)
		}
	}
	if len(p.scopes) == 0 {
		addCandidate(p.root)
	} else {
		for _, parent := range p.candidates[p.scopes[len(p.scopes)-1].firstCandidate:first] {
			addCandidate(parent.fields[p.fieldID])
			for _, member := range parent.members {
				addCandidate(member)
			}
		}
	}
	if len(p.candidates) == first {
		p.candidates = append(p.candidates, defaultLayouts[kind])
	}
	var size, optionalBytes int64
	for _, layout := range p.candidates[first:] {
		size = max(size, layout.estimateBytes(int64(count)))
		optionalBytes = max(optionalBytes, layout.optionalBytes)
	}
	p.scopes = append(p.scopes, scope{first, roundUpAllocation(optionalBytes)})
	return p.accountAllocation(size)
}

func (p *meteredProtocol) popScope() {
	if last := len(p.scopes) - 1; last >= 0 {
		p.candidates, p.scopes = p.candidates[:p.scopes[last].firstCandidate], p.scopes[:last]
	}
}

func (p *meteredProtocol) ReadStructBegin(ctx context.Context) (string, error) {
	name, err := p.TProtocol.ReadStructBegin(ctx)
	if err == nil {
		err = p.pushScope(reflect.Struct, 1)
	}
	return name, err
}

func (p *meteredProtocol) ReadFieldBegin(ctx context.Context) (name string, t thrift.TType, id int16, err error) {
	name, t, p.fieldID, err = p.TProtocol.ReadFieldBegin(ctx)
	if err == nil && t != thrift.STOP && len(p.scopes) > 0 {
		err = p.accountAllocation(p.scopes[len(p.scopes)-1].optionalBytes)
	}
	return name, t, p.fieldID, err
}

func (p *meteredProtocol) ReadListBegin(ctx context.Context) (thrift.TType, int, error) {
	element, count, err := p.TProtocol.ReadListBegin(ctx)
	if err == nil {
		err = p.pushScope(reflect.Slice, count)
	}
	return element, count, err
}

func (p *meteredProtocol) ReadMapBegin(ctx context.Context) (key, value thrift.TType, count int, err error) {
	key, value, count, err = p.TProtocol.ReadMapBegin(ctx)
	if err == nil {
		err = p.pushScope(reflect.Map, count)
	}
	return key, value, count, err
}

// ReadBinary accounts for the minimum allocation size, which exceeds a short value's length.
func (p *meteredProtocol) ReadBinary(ctx context.Context) ([]byte, error) {
	value, err := p.TProtocol.ReadBinary(ctx)
	if err == nil {
		err = p.accountAllocation(roundUpAllocation(1))
	}
	return value, err
}

func (p *meteredProtocol) ReadStructEnd(ctx context.Context) error {
	p.popScope()
	return p.TProtocol.ReadStructEnd(ctx)
}

func (p *meteredProtocol) ReadListEnd(ctx context.Context) error {
	p.popScope()
	return p.TProtocol.ReadListEnd(ctx)
}

func (p *meteredProtocol) ReadMapEnd(ctx context.Context) error {
	p.popScope()
	return p.TProtocol.ReadMapEnd(ctx)
}

// A set is a list in every format, and in Go.

func (p *meteredProtocol) ReadSetBegin(ctx context.Context) (thrift.TType, int, error) {
	return p.ReadListBegin(ctx)
}

func (p *meteredProtocol) ReadSetEnd(ctx context.Context) error { return p.ReadListEnd(ctx) }
