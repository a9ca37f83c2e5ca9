package thriftsrv_test

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/thriftsrv"
	"github.com/baton/baton/thriftsrv/internal/sample"
)

type writerFunc func(context.Context, thrift.TProtocol) error

func (f writerFunc) Write(ctx context.Context, p thrift.TProtocol) error { return f(ctx, p) }

// newStructWithField returns a struct with one field.
func newStructWithField(id int16, kind thrift.TType, value writer) writer {
	return writerFunc(func(ctx context.Context, p thrift.TProtocol) error {
		return errors.Join(p.WriteStructBegin(ctx, ""), p.WriteFieldBegin(ctx, "", kind, id), value.Write(ctx, p),
			p.WriteFieldEnd(ctx), p.WriteFieldStop(ctx), p.WriteStructEnd(ctx))
	})
}

// newUnreachableConfig returns a configuration that fails the test if run or fire is called.
func newUnreachableConfig(t *testing.T) serverConfig {
	return serverConfig{stub: func(_ context.Context, text string) (string, error) {
		t.Errorf("the method was run with %.60q", text)
		return "", nil
	}}
}

var invalidInputs = map[string]string{
	"text":            "hello, world",
	"a JSON object":   `{"method": "run"}`,
	"a JSON array":    `["run"]`,
	"zeros":           strings.Repeat("\x00", 64),
	"ones":            strings.Repeat("\xff", 64),
	"a wrong version": "\x80\x02\x00\x01\x00\x00\x00\x03run\x00\x00\x00\x01\x00",
	"a reply":         "\x80\x01\x00\x02\x00\x00\x00\x03run\x00\x00\x00\x01\x00",
	"bad zlib":        "\x00\x00\x00\x12\x0f\xff\x00\x00\x00\x00\x00\x01\x00\x01\x00\x01\x01\x00junk",
}

func TestHandlerRejectsInvalidInputWith400(t *testing.T) {
	forEachDeployment(t, slices.Concat(httpDeployments, nginxDeployments), func(t *testing.T, dep deployment) {
		e := dep.startServer(t, newUnreachableConfig(t))
		e.post(t, http.NoBody).expectBadRequest(t, "")
		for name, data := range invalidInputs {
			t.Run(name, func(t *testing.T) { e.post(t, strings.NewReader(data)).expectBadRequest(t, "") })
		}
	})
}

func TestServerClosesConnOnInvalidInput(t *testing.T) {
	forEachDeployment(t, socketDeployments, func(t *testing.T, dep deployment) {
		e := dep.startServer(t, newUnreachableConfig(t))
		for name, data := range invalidInputs {
			t.Run(name, func(t *testing.T) {
				c := e.dial(t)
				testbed.Send(t, c, data)
				testbed.ExpectClosed(t, c)
			})
		}
		expectEcho(t, e.connect(t, defaultEncoding), newAllTypesValue())
	})
}

func TestMalformedArgumentsAreRejected(t *testing.T) {
	const messageHeader = "\x80\x01\x00\x01\x00\x00\x00\x03run\x00\x00\x00\x01"
	forEachDeployment(t, directDeployments, func(t *testing.T, dep deployment) {
		e := dep.startServer(t, newUnreachableConfig(t))
		forEachEncoding(t, []encoding{defaultEncoding, {binary, framed}, {binary, header}}, func(t *testing.T, enc encoding) {
			e.expectRejection(t, enc, enc.addEnvelope(t, []byte(messageHeader+"\x63\x00\x01\x00")), "type")
			e.expectRejection(t, enc, enc.addEnvelope(t, []byte(messageHeader+"\x0b\x00\x01\xff\xff\xff\xff\x00")), "-1")
		})
	})
}

func TestTruncatedBodyIsRejected(t *testing.T) {
	forEachCombination(t, []deployment{listenerDeployment, netHTTPDeployment}, newUnreachableConfig(t), func(t *testing.T, e *endpoint, enc encoding) {
		call := enc.encodeRun(t, "text")
		for n := range len(call) {
			e.expectRejection(t, enc, call[:n], "")
		}
	})
}

func TestTrailingBytesAreRejected(t *testing.T) {
	forEachCombination(t, directDeployments, newUnreachableConfig(t), func(t *testing.T, e *endpoint, enc encoding) {
		message := enc.protocol.encodeMessage(t, "run", thrift.CALL, &sample.SampleRunArgs{Text: "text"})
		for _, trailing := range [][]byte{{0}, message} {
			if enc.envelope != buffered {
				e.expectRejection(t, enc, enc.addEnvelope(t, slices.Concat(message, trailing)), "follow the message")
			}
			if !e.isSocket() { // on a socket they are the next call
				e.expectRejection(t, enc, append(enc.addEnvelope(t, message), trailing...), "follow the message")
			}
		}
	})
}

// declaredCount elements fit in the default MaxMessageSize, so only a check against the received bytes rejects
// them.
const declaredCount = 3_000_000

// oversizedDeclarations are Values of a few bytes that would each allocate tens of megabytes.
var oversizedDeclarations = map[string]writer{
	"list": newStructWithField(10, thrift.LIST, writerFunc(func(ctx context.Context, p thrift.TProtocol) error {
		return errors.Join(p.WriteListBegin(ctx, thrift.I64, declaredCount), p.WriteListEnd(ctx))
	})),
	"set": newStructWithField(11, thrift.SET, writerFunc(func(ctx context.Context, p thrift.TProtocol) error {
		return errors.Join(p.WriteSetBegin(ctx, thrift.STRING, declaredCount), p.WriteSetEnd(ctx))
	})),
	"map": newStructWithField(300, thrift.MAP, writerFunc(func(ctx context.Context, p thrift.TProtocol) error {
		return errors.Join(p.WriteMapBegin(ctx, thrift.I32, thrift.LIST, declaredCount), p.WriteMapEnd(ctx))
	})),
	"binary": newStructWithField(8, thrift.STRING, writerFunc(func(ctx context.Context, p thrift.TProtocol) error {
		return p.WriteI32(ctx, 4*declaredCount)
	})),
	// Generated code ignores the type of elements. To any other reader, these eight bytes are a double.
	"list with a false type": newStructWithField(300, thrift.MAP, writerFunc(func(ctx context.Context, p thrift.TProtocol) error {
		return errors.Join(p.WriteMapBegin(ctx, thrift.I32, thrift.DOUBLE, 1), p.WriteI32(ctx, 1),
			p.WriteListBegin(ctx, thrift.MAP, declaredCount), p.WriteByte(ctx, 0), p.WriteByte(ctx, 0), p.WriteByte(ctx, 0),
			p.WriteListEnd(ctx), p.WriteMapEnd(ctx))
	})),
}

// expectSmallAllocation requires that the process allocates at most 4 MiB during f, which covers a zlib
// writer.
func expectSmallAllocation(t *testing.T, what string, f func()) {
	t.Helper()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	if n := after.TotalAlloc - before.TotalAlloc; n > 4<<20 {
		t.Errorf("%s allocated %d bytes", what, n)
	}
}

// expectNoEcho sends call and no further input. It accepts any response except a result.
func (e *endpoint) expectNoEcho(t *testing.T, enc encoding, call []byte) {
	t.Helper()
	var in thrift.TProtocol
	if e.isSocket() {
		c := e.connect(t, enc)
		testbed.Send(t, c.conn, call)
		testbed.RequireNoError(t, c.conn.(halfCloser).CloseWrite())
		defer testbed.ExpectClosed(t, c.conn)
		in = c.protocol
	} else {
		got := e.post(t, bytes.NewReader(call))
		if got.status != http.StatusOK || len(got.body) == 0 {
			got.expectBadRequest(t, "")
			return
		}
		in = got.newDecoder(enc)
	}
	if _, kind, _, _ := in.ReadMessageBegin(t.Context()); kind == thrift.REPLY {
		t.Error("the call got a result")
	}
}

func TestDeclaredSizeIsNotAllocated(t *testing.T) {
	forEachCombination(t, []deployment{unixDeployment, uwsgiDeployment, netHTTPDeployment}, serverConfig{}, func(t *testing.T, e *endpoint, enc encoding) {
		for name, declaration := range oversizedDeclarations {
			call := enc.addEnvelope(t, enc.protocol.encodeMessage(t, "echo", thrift.CALL, newStructWithField(1, thrift.STRUCT, declaration)))
			expectSmallAllocation(t, name, func() { e.expectNoEcho(t, enc, call) })
		}
	})
}

func TestHandlerTruncatesJSONSyntaxError(t *testing.T) {
	h := thriftsrv.NewHandler(sample.NewProcessor(nil), &thriftsrv.Options{Logger: new(testbed.Log).Logger()})
	junk := strings.Repeat("x", 1<<20)
	for _, call := range []string{`[1,"run",1,1,{"1":{"str":"a"` + junk + `}}]`, `[1,"run",1,1,{"1":{"str":"a"}},` + junk + `]`} {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(call)))
		if !strings.HasPrefix(w.Body.String(), `[1,"run",3,`) || w.Body.Len() > 1000 {
			t.Errorf("%.40s got %d bytes: %.100s", call, w.Body.Len(), w.Body)
		}
	}
}
