package thriftsrv_test

import (
	"context"
	"slices"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/thriftsrv/internal/sample"
)

// An encoding is a protocol and an envelope, as Apache's library implements them. testdata/client.py uses the
// same names.
type encoding struct {
	protocol protocol
	envelope envelope
}

type (
	protocol string
	envelope string
)

const (
	binary    protocol = "binary"
	oldBinary protocol = "old"
	compact   protocol = "compact"
	json      protocol = "json"

	buffered envelope = "buffered"
	framed   envelope = "framed"
	header   envelope = "header"
	zlib     envelope = "zlib" // THeader, compressed
)

var (
	bufferedEncodings = []encoding{{binary, buffered}, {oldBinary, buffered}, {compact, buffered}, {json, buffered}}
	framedEncodings   = []encoding{{binary, framed}, {oldBinary, framed}, {compact, framed}, {json, framed}}
	headerEncodings   = []encoding{{binary, header}, {compact, header}, {binary, zlib}, {compact, zlib}}
	allEncodings      = slices.Concat(bufferedEncodings, framedEncodings, headerEncodings)

	// defaultEncoding is for tests that do not depend on the encoding.
	defaultEncoding = encoding{binary, buffered}
)

func (enc encoding) String() string { return string(enc.protocol) + "+" + string(enc.envelope) }

func (enc encoding) hasHeaders() bool { return enc.envelope == header || enc.envelope == zlib }

func forEachEncoding(t *testing.T, encodings []encoding, test func(t *testing.T, enc encoding)) {
	t.Helper()
	for _, enc := range encodings {
		t.Run(enc.String(), func(t *testing.T) { test(t, enc) })
	}
}

func (p protocol) newProtocol(transport thrift.TTransport) thrift.TProtocol {
	switch p {
	case compact:
		return thrift.NewTCompactProtocolConf(transport, nil)
	case json:
		return thrift.NewTJSONProtocol(transport)
	default:
		strict := p == binary
		return thrift.NewTBinaryProtocolConf(transport, &thrift.TConfiguration{TBinaryStrictRead: &strict, TBinaryStrictWrite: &strict})
	}
}

func (enc encoding) newProtocol(transport thrift.TTransport) thrift.TProtocol {
	switch enc.envelope {
	case buffered:
		return enc.protocol.newProtocol(thrift.NewTBufferedTransport(transport, 4096))
	case framed:
		return enc.protocol.newProtocol(thrift.NewTFramedTransportConf(transport, nil))
	default:
		config := new(thrift.TConfiguration)
		if enc.protocol == compact {
			config.THeaderProtocolID = new(thrift.THeaderProtocolCompact)
		}
		if enc.envelope == zlib {
			config.THeaderTransforms = []thrift.THeaderTransformID{thrift.TransformZlib}
		}
		return thrift.NewTHeaderProtocolConf(transport, config)
	}
}

// A writer is a message's arguments or result, which need not be well formed.
type writer interface {
	Write(context.Context, thrift.TProtocol) error
}

// encodeMessage returns a message with no envelope. Its sequence number is that of a client's first call.
func (p protocol) encodeMessage(t *testing.T, method string, kind thrift.TMessageType, body writer) []byte {
	t.Helper()
	ctx, buffer := t.Context(), thrift.NewTMemoryBuffer()
	out := p.newProtocol(buffer)
	testbed.RequireNoError(t, out.WriteMessageBegin(ctx, method, kind, 1))
	testbed.RequireNoError(t, body.Write(ctx, out))
	testbed.RequireNoError(t, out.WriteMessageEnd(ctx))
	testbed.RequireNoError(t, out.Flush(ctx))
	return buffer.Bytes()
}

// addEnvelope wraps message in the encoding's envelope.
func (enc encoding) addEnvelope(t *testing.T, message []byte) []byte {
	t.Helper()
	buffer := thrift.NewTMemoryBuffer()
	transport := enc.newProtocol(buffer).Transport()
	testbed.Send(t, transport, message)
	testbed.RequireNoError(t, transport.Flush(t.Context()))
	return buffer.Bytes()
}

// encodeRun returns the bytes of a call to the method run.
func (enc encoding) encodeRun(t *testing.T, text string) []byte {
	t.Helper()
	return enc.addEnvelope(t, enc.protocol.encodeMessage(t, "run", thrift.CALL, &sample.SampleRunArgs{Text: text}))
}

// encodeFire returns a call to the oneway method, with the message type kind.
func (enc encoding) encodeFire(t *testing.T, kind thrift.TMessageType, text string) []byte {
	t.Helper()
	return enc.addEnvelope(t, enc.protocol.encodeMessage(t, "fire", kind, &sample.SampleFireArgs{Text: text}))
}

// onewayMessageTypes are the types that clients send for a oneway: Apache's Go client sends CALL.
var onewayMessageTypes = []thrift.TMessageType{thrift.ONEWAY, thrift.CALL}
