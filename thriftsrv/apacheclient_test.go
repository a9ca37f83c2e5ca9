package thriftsrv_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/thriftsrv/internal/sample"
)

// contextWithTimeout returns a context that prevents a failing test from hanging.
func contextWithTimeout(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testbed.DefaultTimeout)
	t.Cleanup(cancel)
	return ctx
}

// An apacheClient is Apache's Go client. On a socket it uses one connection.
type apacheClient struct {
	*sample.SampleClient
	protocol thrift.TProtocol
	conn     net.Conn            // nil over HTTP
	http     *thrift.THttpClient // nil on a socket
}

func (e *endpoint) connect(t *testing.T, enc encoding) apacheClient {
	t.Helper()
	var c apacheClient
	if e.isSocket() {
		c.conn = e.dial(t)
		c.protocol = enc.newProtocol(thrift.NewTSocketFromConnConf(c.conn, &thrift.TConfiguration{SocketTimeout: testbed.DefaultTimeout}))
	} else {
		transport, err := thrift.NewTHttpClientWithOptions(e.url, thrift.THttpClientOptions{Client: e.client})
		testbed.RequireNoError(t, err)
		t.Cleanup(func() { _ = transport.Close() })
		c.http, c.protocol = transport.(*thrift.THttpClient), enc.newProtocol(transport)
	}
	c.SampleClient = sample.NewSampleClient(c.newServiceClient(""))
	return c
}

// newServiceClient returns a client that prefixes its calls with service, unless that is empty.
func (c apacheClient) newServiceClient(service string) thrift.TClient {
	if service == "" {
		return thrift.NewTStandardClient(c.protocol, c.protocol)
	}
	return thrift.NewTStandardClient(c.protocol, thrift.NewTMultiplexedProtocol(c.protocol, service))
}

// expectRun requires that run(text) returns expected.
func expectRun(t *testing.T, s sample.Sample, text, expected string) {
	t.Helper()
	if got, err := s.Run(contextWithTimeout(t), text); got != expected || err != nil {
		t.Fatalf("run(%.60q) returned %.200q, %v; expected %.200q", text, got, err, expected)
	}
}

// expectAlive requires that a call to the default implementation succeeds.
func expectAlive(t *testing.T, s sample.Sample) {
	t.Helper()
	expectRun(t, s, "alive", "alive")
}

// expectException requires an application exception of a kind, with text in its message.
func expectException(t *testing.T, err error, kind int32, text string) {
	t.Helper()
	exception, ok := errors.AsType[thrift.TApplicationException](err)
	if !ok {
		t.Fatalf("the error is %T %v; expected an application exception", err, err)
	}
	if exception.TypeId() != kind || !strings.Contains(exception.Error(), text) {
		t.Fatalf("the exception is of kind %d, %q; expected kind %d with %q", exception.TypeId(), err, kind, text)
	}
}

// expectResult reads the reply to a call that encodeRun encoded.
func expectResult(t *testing.T, in thrift.TProtocol, expected string) {
	t.Helper()
	var result sample.SampleRunResult
	err := new(thrift.TStandardClient).Recv(t.Context(), in, 1, "run", &result)
	if err != nil || result.GetSuccess() != expected {
		t.Fatalf("the result is %.60q, %v; expected %.60q", result.GetSuccess(), err, expected)
	}
}

type httpResult struct {
	status int
	header http.Header
	body   []byte
}

// post sends body over HTTP.
func (e *endpoint) post(t *testing.T, body io.Reader) httpResult {
	t.Helper()
	request, err := http.NewRequestWithContext(contextWithTimeout(t), http.MethodPost, e.url, body)
	testbed.RequireNoError(t, err)
	return e.doRequest(t, request)
}

func (e *endpoint) doRequest(t *testing.T, request *http.Request) httpResult {
	t.Helper()
	response, err := e.client.Do(request)
	testbed.RequireNoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	testbed.RequireNoError(t, err)
	return httpResult{response.StatusCode, response.Header, body}
}

// expectStatus requires status, and text in the body.
func (r httpResult) expectStatus(t *testing.T, status int, text string) {
	t.Helper()
	if r.status != status || !bytes.Contains(r.body, []byte(text)) {
		t.Fatalf("the reply is %d %.200q; expected %d with %q", r.status, r.body, status, text)
	}
}

// expectBadRequest requires a 400 whose body is longer than the status text and contains cause.
func (r httpResult) expectBadRequest(t *testing.T, cause string) {
	t.Helper()
	r.expectStatus(t, http.StatusBadRequest, cause)
	if len(r.body) <= len("400 Bad Request\n") {
		t.Fatalf("the reply %q gives no cause", r.body)
	}
}

// newDecoder returns a protocol that reads the body in encoding enc.
func (r httpResult) newDecoder(enc encoding) thrift.TProtocol {
	return enc.newProtocol(&thrift.TMemoryBuffer{Buffer: bytes.NewBuffer(r.body)})
}

// sendRaw sends data, and returns a protocol that reads the reply in encoding enc.
func (e *endpoint) sendRaw(t *testing.T, enc encoding, data []byte) thrift.TProtocol {
	t.Helper()
	if e.isSocket() {
		c := e.connect(t, enc)
		testbed.Send(t, c.conn, data)
		return c.protocol
	}
	got := e.post(t, bytes.NewReader(data))
	got.expectStatus(t, http.StatusOK, "")
	return got.newDecoder(enc)
}

// expectProtocolError reads a reply, which must be an exception that contains cause.
func expectProtocolError(t *testing.T, in thrift.TProtocol, cause string) {
	t.Helper()
	_, kind, _, err := in.ReadMessageBegin(t.Context())
	if err != nil || kind != thrift.EXCEPTION {
		t.Fatalf("the reply is of kind %d, %v; expected an exception", kind, err)
	}
	exception := thrift.NewTApplicationException(0, "")
	testbed.RequireNoError(t, exception.Read(t.Context(), in))
	testbed.RequireNoError(t, in.ReadMessageEnd(t.Context()))
	expectException(t, exception, thrift.PROTOCOL_ERROR, cause)
}

// expectFatalRejection sends data, which must be rejected for cause: with status over HTTP, and with an
// exception and a close on a socket.
func (e *endpoint) expectFatalRejection(t *testing.T, enc encoding, data []byte, status int, cause string) {
	t.Helper()
	if !e.isSocket() {
		e.post(t, bytes.NewReader(data)).expectStatus(t, status, cause)
		return
	}
	c := e.connect(t, enc)
	testbed.Send(t, c.conn, data)
	expectProtocolError(t, c.protocol, cause)
	testbed.ExpectEOF(t, c.conn)
}

// expectRejection sends data, which must be rejected for cause. Over HTTP that is a 400 before the processor
// has found the method, and an exception afterwards.
func (e *endpoint) expectRejection(t *testing.T, enc encoding, data []byte, cause string) {
	t.Helper()
	if e.isSocket() {
		expectProtocolError(t, e.sendRaw(t, enc, data), cause)
	} else if got := e.post(t, bytes.NewReader(data)); got.status == http.StatusOK {
		expectProtocolError(t, got.newDecoder(enc), cause)
	} else {
		got.expectBadRequest(t, cause)
	}
}
