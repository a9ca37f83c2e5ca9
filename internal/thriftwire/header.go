package thriftwire

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/buffer"
)

const (
	// transformCountOffset is the offset of a THeader frame's transform count.
	transformCountOffset = 15
	// maxTransforms is one, because nested zlib multiplies the work without increasing the output size.
	maxTransforms = 1
	// maxHeaders bounds the context chain, to which Apache adds one context for each header.
	maxHeaders = 1000
)

// A HeaderFrame is a THeader call and its reply. Apache's transport reads and writes the frames. The whole
// message is extracted first, so that it is decoded under Limits.
type HeaderFrame struct {
	Format     Format
	protocol   *thrift.THeaderProtocol
	frameCodec *Codec
	message    MessageBuffer
}

// OpenHeaderFrame reads a complete frame, including its length prefix. The caller must Release the result.
// After an error, WrapReply still works if Message is not empty.
func OpenHeaderFrame(frame []byte, limits Limits) (*HeaderFrame, error) {
	f := &HeaderFrame{frameCodec: GetCodec(limits)}
	err := f.readHeaders(frame, limits)
	if err == nil {
		f.message.buffer = buffer.Get(len(frame))
		err = f.message.ReadCompressed(f.protocol.Transport(), len(frame), limits)
	}
	if err != nil {
		return f, fmt.Errorf("cannot read the THeader frame: %w", err)
	}
	return f, nil
}

// OpenHeaderFramePrefix is OpenHeaderFrame for a rejected call, which may be incomplete. The result's Message
// holds the call's MessageHeader, or is empty.
func OpenHeaderFramePrefix(frame []byte, limits Limits) *HeaderFrame {
	const maxFrameBytes, maxMessageBytes = 64 << 10, 2 * maxNameBytes
	frame = bytes.Clone(frame[:min(len(frame), maxFrameBytes, prefixSize+limits.MaxMessageBytes)])
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-prefixSize))
	f := &HeaderFrame{frameCodec: GetCodec(limits)}
	err := f.readHeaders(frame, limits)
	if err == nil {
		_ = f.message.readAll(f.protocol.Transport(), -1, maxMessageBytes, nil) // it fails for a truncated or long message
	}
	return f
}

func (f *HeaderFrame) readHeaders(frame []byte, limits Limits) (err error) {
	switch {
	case len(frame) <= transformCountOffset:
		return ErrIncomplete
	case frame[prefixSize+1] != 0xff:
		return fmt.Errorf("invalid magic number %#x", frame[prefixSize:prefixSize+2])
	case frame[transformCountOffset-1] == byte(thrift.THeaderProtocolCompact):
		f.Format = Compact
	case frame[transformCountOffset-1] != byte(thrift.THeaderProtocolBinary):
		return fmt.Errorf("protocol id %d is neither binary nor compact", frame[transformCountOffset-1])
	}
	if frame[transformCountOffset] > maxTransforms {
		return fmt.Errorf("transform count %d exceeds the limit of %d", frame[transformCountOffset], maxTransforms)
	}
	// The extra byte lets ReadCompressed detect that zlib's output exceeds the limit.
	config := &thrift.TConfiguration{MaxMessageSize: math.MaxInt32, MaxFrameSize: int32(min(limits.MaxMessageBytes, math.MaxInt32-1) + 1)}
	f.protocol = thrift.NewTHeaderProtocolConf(f.frameCodec.Open(Binary, frame).Transport(), config)
	err = f.protocol.ReadFrame(context.Background())
	if err != nil {
		return err
	}
	if n := len(f.protocol.GetReadHeaders()); n > maxHeaders {
		return fmt.Errorf("header count %d exceeds the limit of %d", n, maxHeaders)
	}
	return nil
}

// Message returns the call.
func (f *HeaderFrame) Message() []byte { return f.message.Bytes() }

// Header returns a header of the call.
func (f *HeaderFrame) Header(name string) (value string, ok bool) {
	value, ok = f.protocol.GetReadHeaders()[name]
	return value, ok
}

// AddToContext returns a child of ctx for which thrift.GetHeader and thrift.GetResponseHelper work.
func (f *HeaderFrame) AddToContext(ctx context.Context) context.Context {
	ctx = thrift.AddReadTHeaderToContext(ctx, f.protocol.GetReadHeaders())
	return thrift.SetResponseHelper(ctx, thrift.TResponseHelper{THeaderResponseHelper: thrift.NewTHeaderResponseHelper(f.protocol)})
}

// SetHeader sets a header of the reply.
func (f *HeaderFrame) SetHeader(name, value string) { f.protocol.SetWriteHeader(name, value) }

// WrapReply returns the frame that carries reply.
func (f *HeaderFrame) WrapReply(reply []byte) ([]byte, error) {
	f.protocol.SetTConfiguration(unlimitedConfig)
	f.frameCodec.startOutput(thrift.REPLY)
	_, _ = f.protocol.Transport().Write(reply) // a write to memory cannot fail
	err := f.protocol.Flush(context.Background())
	return f.frameCodec.Output(), err
}

// Release invalidates the slices that Message and WrapReply returned. It does nothing if f is nil.
func (f *HeaderFrame) Release() {
	if f != nil {
		f.frameCodec.Release()
		f.message.Release()
	}
}
