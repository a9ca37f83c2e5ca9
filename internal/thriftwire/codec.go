// Package thriftwire encodes and decodes Thrift messages in memory, and finds message boundaries in a stream.
package thriftwire

import (
	"context"
	"encoding/binary"
	"sync"
	"sync/atomic"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/valyala/bytebufferpool"
)

// A Format is one of Thrift's protocols.
type Format uint8

// The formats.
const (
	Binary Format = iota
	Compact
	JSON
)

// A MessageHeader is the start of a message. Type is zero if no header has been decoded.
type MessageHeader struct {
	Name  string
	Type  thrift.TMessageType
	SeqID int32
}

// prefixSize is the size of a frame's length prefix.
const prefixSize = 4

// A Codec decodes one message and encodes one. The protocol and transport types have the same underlying
// struct and are pointer conversions of a Codec, so their methods need no extra indirection.
type Codec struct{ codecState }

type codecState struct {
	noopProtocol
	in  []byte
	pos int    // offset of the next unread byte of in
	out []byte // the first prefixSize bytes are reserved for a frame's length

	limits        Limits
	depth         int
	elementBudget int // number of elements that containers may still declare
	requiredBytes int // declared size of the string that the input truncates

	// The compact protocol encodes a field id as a delta from the previous id in the same struct.
	lastFieldID   int16
	outerFieldIDs []int16
	boolField     boolField

	arena    stringArena
	lastName string // the last method name, cached because the next call is likely to repeat it

	callsOnly    bool
	outputType   thrift.TMessageType
	pooledOutput *bytebufferpool.ByteBuffer // pool entry that owns out; nil until output starts
	disconnected atomic.Pointer[atomic.Bool]
	prefix       [prefixSize]byte
}

var codecPool = sync.Pool{New: func() any {
	c := new(Codec)
	c.TProtocol = thrift.NewTBinaryProtocolConf(c.Transport(), nil)
	return c
}}

// GetCodec returns a Codec from the pool. The caller should Release it.
func GetCodec(limits Limits) *Codec {
	c := codecPool.Get().(*Codec)
	c.limits, c.out = limits, c.prefix[:]
	return c
}

// Release returns c to the pool, and invalidates the slice that Output returned.
func (c *Codec) Release() {
	if c.pooledOutput != nil {
		releaseOutputBuffer(c.pooledOutput, c.out)
	}
	c.in, c.out, c.pooledOutput = nil, nil, nil
	c.arena = stringArena{}
	if c.disconnected.Load() != nil {
		c.disconnected.Store(nil)
	}
	codecPool.Put(c)
}

// Open returns a protocol that reads input and writes to an empty Output. Decoded values do not alias input.
func (c *Codec) Open(format Format, input []byte) thrift.TProtocol {
	c.in, c.pos, c.elementBudget = input, 0, len(input)
	c.out, c.outputType, c.callsOnly = c.out[:prefixSize], 0, false
	c.resetNesting()
	switch format {
	case Compact:
		return (*compactProtocol)(c)
	case JSON:
		return newJSONProtocol(&c.codecState)
	default:
		return (*binaryProtocol)(c)
	}
}

// OpenOutput is Open for encoding a struct with no message header.
func (c *Codec) OpenOutput(format Format) thrift.TProtocol {
	p := c.Open(format, nil)
	c.startOutput(0)
	return p
}

// OpenCall is Open for a protocol that rejects replies and exceptions.
func (c *Codec) OpenCall(format Format, input []byte) thrift.TProtocol {
	p := c.Open(format, input)
	c.callsOnly = true
	return p
}

// PeekMessageHeader returns the header of the call in input, which may be incomplete. It returns the zero
// value if the header cannot be decoded.
func (c *Codec) PeekMessageHeader(format Format, input []byte) (h MessageHeader) {
	p := c.OpenCall(format, input)
	if json, ok := p.(*jsonProtocol); ok {
		json.headerOnly = true
	}
	h.Name, h.Type, h.SeqID, _ = p.ReadMessageBegin(context.Background()) // all zero after an error
	return h
}

// SetDisconnectFlag makes the transport's IsOpen return false once disconnected is true.
func (c *Codec) SetDisconnectFlag(disconnected *atomic.Bool) { c.disconnected.Store(disconnected) }

// OutputType returns the type of the message in Output, or zero if there is none.
func (c *Codec) OutputType() thrift.TMessageType { return c.outputType }

// Output returns the encoded bytes.
func (c *Codec) Output() []byte { return c.out[prefixSize:] }

// FramedOutput returns Output with its length prefix.
func (c *Codec) FramedOutput() []byte {
	binary.BigEndian.PutUint32(c.out, uint32(len(c.out)-prefixSize))
	return c.out
}

func (s *codecState) resetNesting() {
	s.depth, s.lastFieldID, s.outerFieldIDs, s.boolField = 0, 0, s.outerFieldIDs[:0], boolField{}
}

// startOutput takes an output buffer from the pool, unless s has one.
func (s *codecState) startOutput(kind thrift.TMessageType) {
	s.resetNesting()
	s.outputType = kind
	if s.pooledOutput == nil {
		s.pooledOutput = getOutputBuffer()
		s.out = append(s.pooledOutput.B, s.out...)
	}
}

// Transport reads no field, because generated code calls it from a goroutine
// that can outlive the call.
func (s *codecState) Transport() thrift.TTransport { return (*transport)(s) }
