package thriftsrv_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/thriftsrv"
	"github.com/baton/baton/thriftsrv/internal/sample"
)

const (
	smallWireBytes    = 64 << 10
	maxAllocatedBytes = 64 << 20
)

var zlibEncodings = []encoding{{binary, zlib}, {compact, zlib}}

// A wideRow has the size of a generated struct with 125 string fields.
type wideRow struct {
	sample.Node
	_ [2000]byte
}

// wideRows is the arguments or the result of the method store_rows, and reads as generated code does.
type wideRows struct {
	Rows []*wideRow `thrift:"rows,1"`
}

func (w *wideRows) Write(ctx context.Context, p thrift.TProtocol) error {
	return newStructWithField(1, thrift.LIST, repeatInList(thrift.STRUCT, len(w.Rows), new(sample.Node))).Write(ctx, p)
}

func (w *wideRows) Read(ctx context.Context, p thrift.TProtocol) error {
	_, structErr := p.ReadStructBegin(ctx)
	_, _, _, fieldErr := p.ReadFieldBegin(ctx)
	_, count, listErr := p.ReadListBegin(ctx)
	err := errors.Join(structErr, fieldErr, listErr)
	if err != nil {
		return err
	}
	w.Rows = make([]*wideRow, count)
	for i := range w.Rows {
		w.Rows[i] = new(wideRow)
		err = w.Rows[i].Read(ctx, p)
		if err != nil {
			return err
		}
	}
	return nil
}

type rowStore struct{}

func (rowStore) StoreRows(context.Context, []*wideRow) error { return nil }

// A rowProcessor adds store_rows to the sample, and holds its handler as a generated processor does.
type rowProcessor struct {
	thrift.TProcessor
	handler any
}

func newRowProcessor() thrift.TProcessor {
	p := &rowProcessor{sample.NewProcessor(nil), rowStore{}}
	p.AddToProcessorMap("store_rows", thrift.WrappedTProcessorFunction{
		Wrapped: func(ctx context.Context, _ int32, in, _ thrift.TProtocol) (bool, thrift.TException) {
			return false, thrift.WrapTException(new(wideRows).Read(ctx, in))
		},
	})
	return thrift.WrapProcessor(p, newConcurrencyLimiter(true))
}

func repeatInList(elementType thrift.TType, count int, element writer) writer {
	return writerFunc(func(ctx context.Context, p thrift.TProtocol) error {
		err := p.WriteListBegin(ctx, elementType, count)
		for i := 0; i < count && err == nil; i++ {
			err = element.Write(ctx, p)
		}
		return errors.Join(err, p.WriteListEnd(ctx))
	})
}

// newExpandingValues returns Values that compress to under 64 KiB, and take over 64 MiB to decode.
func newExpandingValues(p protocol) map[string]writer {
	emptyString := writerFunc(func(ctx context.Context, p thrift.TProtocol) error { return p.WriteString(ctx, "") })
	oneEntryMap := writerFunc(func(ctx context.Context, p thrift.TProtocol) error {
		return errors.Join(p.WriteMapBegin(ctx, thrift.STRING, thrift.BOOL, 1), p.WriteString(ctx, ""), p.WriteBool(ctx, true), p.WriteMapEnd(ctx))
	})
	values := map[string]writer{
		"structs": newStructWithField(303, thrift.LIST, repeatInList(thrift.STRUCT, 5_000_000, new(sample.Node))),
		"string":  &sample.Value{Text: strings.Repeat("x", 31<<20)},
		"maps": newStructWithField(300, thrift.MAP, writerFunc(func(ctx context.Context, p thrift.TProtocol) error {
			return errors.Join(p.WriteMapBegin(ctx, thrift.I32, thrift.LIST, 1), p.WriteI32(ctx, 1),
				repeatInList(thrift.MAP, 400_000, oneEntryMap).Write(ctx, p), p.WriteMapEnd(ctx))
		})),
	}
	if p == compact { // in the binary protocol these are too large to decompress, as the string is
		values["set"] = newStructWithField(11, thrift.SET, repeatInList(thrift.STRING, 5_000_000, emptyString))
		values["integers"] = &sample.Value{Numbers: make([]int64, 8_000_000)}
		values["map entries"] = newStructWithField(300, thrift.MAP, writerFunc(func(ctx context.Context, p thrift.TProtocol) error {
			const count = 2_000_000
			err := p.WriteMapBegin(ctx, thrift.I32, thrift.LIST, count)
			_, writeErr := p.Transport().Write(bytes.Repeat([]byte{0, thrift.COMPACT_MAP}, count)) // key 0, empty list
			return errors.Join(err, writeErr)
		}))
	}
	return values
}

// expectBoundedAllocation requires that the process allocates at most 64 MiB while f handles a message of under 64 KiB.
func expectBoundedAllocation(t *testing.T, wireBytes int, f func()) {
	t.Helper()
	if wireBytes >= smallWireBytes {
		t.Fatalf("the message has %d bytes on the wire, expected under %d", wireBytes, smallWireBytes)
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	allocatedBytes := after.TotalAlloc - before.TotalAlloc
	t.Logf("%d bytes on the wire allocated %.1f MiB", wireBytes, float64(allocatedBytes)/(1<<20))
	if allocatedBytes > maxAllocatedBytes {
		t.Errorf("expected at most %d MiB", maxAllocatedBytes>>20)
	}
}

// expectExpansionError sends call, whose response must name MaxExpansion.
func (e *endpoint) expectExpansionError(t *testing.T, enc encoding, call []byte) {
	t.Helper()
	expectBoundedAllocation(t, len(call), func() {
		const cause = "MaxExpansion is 1024"
		if e.isSocket() {
			expectProtocolError(t, e.sendRaw(t, enc, call), cause)
			return
		}
		response := e.post(t, bytes.NewReader(call))
		if response.status == http.StatusOK {
			expectProtocolError(t, response.newDecoder(enc), cause)
		} else {
			response.expectStatus(t, http.StatusRequestEntityTooLarge, cause)
		}
	})
}

func TestMaxExpansionBoundsCompressedCall(t *testing.T) {
	testbed.SkipUnderRace(t)
	forEachEncoding(t, zlibEncodings, func(t *testing.T, enc encoding) {
		for name, value := range newExpandingValues(enc.protocol) {
			call := enc.addEnvelope(t, enc.protocol.encodeMessage(t, "echo", thrift.CALL, newStructWithField(1, thrift.STRUCT, value)))
			t.Run(name, func(t *testing.T) {
				forEachDeployment(t, []deployment{tcpDeployment, uwsgiDeployment, netHTTPDeployment}, func(t *testing.T, dep deployment) {
					dep.startServer(t, serverConfig{}).expectExpansionError(t, enc, call)
				})
			})
		}
	})
}

func TestMaxExpansionBoundsWideStructs(t *testing.T) {
	forEachCombination(t, []deployment{tcpDeployment, uwsgiDeployment, netHTTPDeployment}, serverConfig{processor: newRowProcessor()}, func(t *testing.T, e *endpoint, enc encoding) {
		rows := &wideRows{Rows: make([]*wideRow, 60_000)}
		if enc.protocol == json {
			return // three bytes for each struct keep this one under the limit
		}
		e.expectExpansionError(t, enc, enc.addEnvelope(t, enc.protocol.encodeMessage(t, "store_rows", thrift.CALL, rows)))
	})
}

func TestMaxExpansionBoundsLargeCallByMaxMessageSize(t *testing.T) {
	testbed.CheckLeaks(t)
	e := tcpDeployment.startServer(t, serverConfig{processor: newRowProcessor(), options: thriftsrv.Options{MaxMessageSize: 1 << 20}})
	enc := encoding{json, framed}
	call := enc.addEnvelope(t, json.encodeMessage(t, "store_rows", thrift.CALL, &wideRows{Rows: make([]*wideRow, 60_000)}))
	expectProtocolError(t, e.sendRaw(t, enc, call), "may take 67108864 bytes to decode; MaxExpansion is 1024 and MaxMessageSize is 1048576")
}

// newCompressibleValue returns small structs, integers and text, of which one element in a few hundred differs.
func newCompressibleValue(count int) *sample.Value {
	random, value := rand.New(rand.NewPCG(1, 2)), new(sample.Value)
	var text strings.Builder
	for range count {
		number, depth := int64(7), 1
		if random.IntN(60) == 0 {
			number, depth = random.Int64N(1000), 2
		}
		value.Numbers, value.Forest = append(value.Numbers, number), append(value.Forest, newNodeChain(depth))
		text.WriteString("status=" + strconv.FormatInt(number, 10) + " ")
	}
	value.Text = text.String()
	return value
}

// The size of one method's large struct must not count against another method's small structs.
func TestMaxExpansionAllowsOrdinaryCompressibleData(t *testing.T) {
	forEachEncoding(t, zlibEncodings, func(t *testing.T, enc encoding) {
		value := newCompressibleValue(200_000)
		message := enc.protocol.encodeMessage(t, "echo", thrift.CALL, &sample.BaseEchoArgs{Value: value})
		call := enc.addEnvelope(t, message)
		t.Logf("%d bytes compress to %d", len(message), len(call))
		if len(message) < 50*len(call) {
			t.Fatal("expected a ratio of at least 50")
		}
		forEachDeployment(t, []deployment{tcpDeployment, uwsgiDeployment}, func(t *testing.T, dep deployment) {
			var result sample.BaseEchoResult
			in := dep.startServer(t, serverConfig{processor: newRowProcessor()}).sendRaw(t, enc, call)
			testbed.RequireNoError(t, new(thrift.TStandardClient).Recv(t.Context(), in, 1, "echo", &result))
			if !result.Success.Equals(value) {
				t.Error("the result differs from the argument")
			}
		})
	})
}

func TestMaxExpansionCanBeRaisedOrDisabled(t *testing.T) {
	text := strings.Repeat("x", 9<<20)
	for _, setting := range []int{2048, -1} {
		forEachDeployment(t, []deployment{tcpDeployment, uwsgiDeployment}, func(t *testing.T, dep deployment) {
			e := dep.startServer(t, serverConfig{options: thriftsrv.Options{MaxExpansion: setting}})
			expectRun(t, e.connect(t, encoding{compact, zlib}), text, text)
		})
	}
}

func TestHandlerRejectsStackedZlibTransforms(t *testing.T) {
	buffer := thrift.NewTMemoryBuffer()
	transport := thrift.NewTHeaderTransportConf(buffer, &thrift.TConfiguration{
		THeaderTransforms: []thrift.THeaderTransformID{thrift.TransformZlib, thrift.TransformZlib},
	})
	testbed.Send(t, transport, defaultEncoding.encodeRun(t, "text"))
	testbed.RequireNoError(t, transport.Flush(t.Context()))
	uwsgiDeployment.startServer(t, newUnreachableConfig(t)).post(t, buffer).expectBadRequest(t, "transform count 2 exceeds the limit of 1")
}

func compressWithGzip(t *testing.T, data []byte) []byte {
	t.Helper()
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	testbed.Send(t, w, data)
	testbed.RequireNoError(t, w.Close())
	return compressed.Bytes()
}

func TestMaxExpansionUsesLengthBeforeMiddlewareDecompression(t *testing.T) {
	compressed := compressWithGzip(t, binary.encodeMessage(t, "store_rows", thrift.CALL, &wideRows{Rows: make([]*wideRow, 200_000)}))
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(compressed))
	body, err := gzip.NewReader(r.Body)
	testbed.RequireNoError(t, err)
	r.Body = body
	handler := thriftsrv.NewHandler(newRowProcessor(), &thriftsrv.Options{Logger: new(testbed.Log).Logger()})
	expectBoundedAllocation(t, len(compressed), func() { handler.ServeHTTP(w, r) })
	httpResult{w.Code, w.Header(), w.Body.Bytes()}.expectStatus(t, http.StatusRequestEntityTooLarge, "MaxExpansion")
}

func TestClientMaxExpansionBoundsReply(t *testing.T) {
	for contentEncoding, rowCount := range map[string]int{"identity": 60_000, "gzip": 1_000_000} {
		t.Run(contentEncoding, func(t *testing.T) {
			body := compact.encodeMessage(t, "load_rows", thrift.REPLY, &wideRows{Rows: make([]*wideRow, rowCount)})
			if contentEncoding == "gzip" {
				body = compressWithGzip(t, body)
			}
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body)
				w.Header().Set("Content-Encoding", contentEncoding)
				_, _ = w.Write(body)
			}))
			defer server.Close()
			client, err := thriftsrv.NewClient(server.URL, &thriftsrv.ClientOptions{Protocol: thriftsrv.Compact, Transport: server.Client().Transport})
			testbed.RequireNoError(t, err)
			expectBoundedAllocation(t, len(body), func() { _, err = client.Call(contextWithTimeout(t), "load_rows", new(sample.Node), new(wideRows)) })
			if !strings.Contains(fmt.Sprint(err), "MaxExpansion is 1024") {
				t.Errorf("got %v, expected an error that names MaxExpansion", err)
			}
		})
	}
}

func TestClientDecodesGzipReplyOfApacheHandler(t *testing.T) {
	factory := thrift.NewTBinaryProtocolFactoryConf(nil)
	server := httptest.NewServer(http.HandlerFunc(thrift.NewThriftHandlerFunc(sample.NewProcessor(nil), factory, factory)))
	defer server.Close()
	client, err := thriftsrv.NewClient(server.URL, &thriftsrv.ClientOptions{Header: http.Header{"Accept-Encoding": {"gzip"}}})
	testbed.RequireNoError(t, err)
	defer client.CloseIdleConnections()
	generated := sample.NewSampleClient(client)
	testbed.RequireNoError(t, generated.Fire(contextWithTimeout(t), "oneway"))
	expectEcho(t, generated, newAllTypesValue())
}
