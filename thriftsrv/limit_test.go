package thriftsrv_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/thriftsrv"
	"github.com/baton/baton/thriftsrv/internal/sample"
)

const (
	defaultMaxSize  = 32 << 20
	defaultMaxDepth = 256
	smallMaxSize    = 20_000
)

var smallLimitConfig = serverConfig{options: thriftsrv.Options{MaxMessageSize: smallMaxSize}}

// newRandomText returns n letters with a low compression ratio.
func newRandomText(n int) string {
	text := make([]byte, n)
	for i := range text {
		text[i] = 'a' + rand.N[byte](26)
	}
	return string(text)
}

func TestMaxMessageSize(t *testing.T) {
	forEachCombination(t, []deployment{tcpDeployment, tlsDeployment, nginxDeployments[0], listenerDeployment, netHTTPDeployment}, smallLimitConfig, func(t *testing.T, e *endpoint, enc encoding) {
		text := newRandomText(smallMaxSize - 100)
		expectRun(t, e.connect(t, enc), text, text)
		e.expectFatalRejection(t, enc, enc.encodeRun(t, newRandomText(smallMaxSize)), http.StatusRequestEntityTooLarge, "MaxMessageSize")
		// The client must receive the rejection although part of the call is unread.
		e.expectFatalRejection(t, enc, enc.encodeRun(t, newRandomText(5*smallMaxSize)), http.StatusRequestEntityTooLarge, "MaxMessageSize")
	})
}

func TestMaxMessageSizeIsExact(t *testing.T) {
	forEachDeployment(t, directDeployments, func(t *testing.T, dep deployment) {
		e := dep.startServer(t, smallLimitConfig)
		text := newRandomText(smallMaxSize - len(defaultEncoding.encodeRun(t, "")))
		expectRun(t, e.connect(t, defaultEncoding), text, text)
		e.expectFatalRejection(t, defaultEncoding, defaultEncoding.encodeRun(t, text+"x"), http.StatusRequestEntityTooLarge, "MaxMessageSize")
	})
}

func TestMaxMessageSizeLimitsChunkedBody(t *testing.T) {
	forEachDeployment(t, []deployment{listenerDeployment, netHTTPDeployment}, func(t *testing.T, dep deployment) {
		e := dep.startServer(t, smallLimitConfig)
		for size, status := range map[int]int{smallMaxSize - 100: http.StatusOK, smallMaxSize: http.StatusRequestEntityTooLarge} {
			unsized := io.MultiReader(bytes.NewReader(defaultEncoding.encodeRun(t, newRandomText(size))))
			e.post(t, unsized).expectStatus(t, status, "")
		}
	})
}

func TestDefaultMaxMessageSize(t *testing.T) {
	testbed.CheckLeaks(t)
	e := unixDeployment.startServer(t, serverConfig{})
	call := defaultEncoding.addEnvelope(t, binary.encodeMessage(t, "run", thrift.CALL, newStructWithField(1, thrift.STRING,
		writerFunc(func(ctx context.Context, p thrift.TProtocol) error { return p.WriteI32(ctx, defaultMaxSize) }))))
	e.expectFatalRejection(t, defaultEncoding, call, 0, "MaxMessageSize")
	text := strings.Repeat("x", defaultMaxSize-100)
	expectRun(t, e.connect(t, defaultEncoding), text, text)
}

func TestMaxMessageSizeLimitsZlibOutput(t *testing.T) {
	enc := encoding{compact, zlib}
	compressedCall := enc.encodeRun(t, strings.Repeat("x", 8<<20))
	if len(compressedCall) >= smallMaxSize {
		t.Fatalf("the call has %d bytes, and would be rejected without decompression", len(compressedCall))
	}
	forEachDeployment(t, directDeployments, func(t *testing.T, dep deployment) {
		e := dep.startServer(t, smallLimitConfig)
		expectSmallAllocation(t, "the call", func() {
			e.expectFatalRejection(t, enc, compressedCall, http.StatusRequestEntityTooLarge, "MaxMessageSize")
		})
	})
}

// newNestedValue returns a Value that gives a message the nesting depth depth.
func newNestedValue(depth int) *sample.Value {
	return &sample.Value{Chain: newNodeChain(depth - 2)} // the arguments and the Value count too
}

func TestMaxDepth(t *testing.T) {
	for name, limit := range map[string]struct{ set, expected int }{"default": {0, defaultMaxDepth}, "lowered": {6, 6}, "raised": {1000, 1000}} {
		t.Run(name, func(t *testing.T) {
			config := serverConfig{options: thriftsrv.Options{MaxDepth: limit.set}}
			forEachCombination(t, []deployment{tcpDeployment, uwsgiDeployment}, config, func(t *testing.T, e *endpoint, enc encoding) {
				expectEcho(t, e.connect(t, enc), newNestedValue(limit.expected))
				call := enc.protocol.encodeMessage(t, "echo", thrift.CALL, &sample.BaseEchoArgs{Value: newNestedValue(limit.expected + 1)})
				e.expectRejection(t, enc, enc.addEnvelope(t, call), "MaxDepth")
			})
		})
	}
}

func TestMaxDepthCountsContainers(t *testing.T) {
	forEachCombination(t, []deployment{tcpDeployment, uwsgiDeployment}, serverConfig{options: thriftsrv.Options{MaxDepth: 4}}, func(t *testing.T, e *endpoint, enc encoding) {
		expectEcho(t, e.connect(t, enc), &sample.Value{Table: map[int32][]map[string]bool{1: {}}})
		deeper := &sample.BaseEchoArgs{Value: &sample.Value{Table: map[int32][]map[string]bool{1: {{}}}}}
		e.expectRejection(t, enc, enc.addEnvelope(t, enc.protocol.encodeMessage(t, "echo", thrift.CALL, deeper)), "MaxDepth")
	})
}

// newMistypedDeepList returns a Value whose list of Nodes declares the element type DOUBLE, and has the size
// that doubles would have. Generated code ignores the declared type, and recurses. A larger one would overflow
// the stack, which ends the process.
func newMistypedDeepList(p protocol) writer {
	const count = 400
	bytesPerLevel := 4
	if p == compact {
		bytesPerLevel = 2
	}
	return writerFunc(func(ctx context.Context, out thrift.TProtocol) error {
		err := errors.Join(out.WriteStructBegin(ctx, ""),
			out.WriteFieldBegin(ctx, "", thrift.BOOL, 1), out.WriteBool(ctx, true), out.WriteFieldEnd(ctx),
			out.WriteFieldBegin(ctx, "", thrift.LIST, 303), out.WriteListBegin(ctx, thrift.DOUBLE, count),
			newNodeChain(1+7*count/bytesPerLevel).Write(ctx, out))
		for range count - 1 {
			err = errors.Join(err, new(sample.Node).Write(ctx, out))
		}
		return errors.Join(err, out.WriteListEnd(ctx), out.WriteFieldEnd(ctx), out.WriteFieldStop(ctx), out.WriteStructEnd(ctx))
	})
}

func TestMaxDepthAppliesDespiteFalseElementType(t *testing.T) {
	forEachCombination(t, []deployment{tcpDeployment, uwsgiDeployment}, serverConfig{}, func(t *testing.T, e *endpoint, enc encoding) {
		e.expectNoEcho(t, enc, enc.addEnvelope(t, enc.protocol.encodeMessage(t, "echo", thrift.CALL, newStructWithField(1, thrift.STRUCT, newMistypedDeepList(enc.protocol)))))
	})
}
