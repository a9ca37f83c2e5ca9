package load

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/testbed"
)

func startHTTPServer(t *testing.T, useTLS bool, h http.HandlerFunc) Target {
	t.Helper()
	return startTestServer(t, httptest.NewUnstartedServer(h), useTLS)
}

func startTestServer(t *testing.T, server *httptest.Server, useTLS bool) Target {
	t.Helper()
	t.Cleanup(server.Close)
	target := Target{Addr: server.Listener.Addr(), Request: []byte("GET / HTTP/1.1\r\nHost: x\r\n\r\n"), NewValidator: HTTPExpectation{Body: []byte("valid")}.NewValidator}
	if !useTLS {
		server.Start()
		return target
	}
	server.StartTLS()
	target.TLS = server.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	target.TLS.ServerName = "127.0.0.1"
	return target
}

// With one connection, a generator that measured latency from the actual send time would hide the stall.
func TestOpenLoopLatencyIncludesServerStall(t *testing.T) {
	const stall = 100 * time.Millisecond
	var once sync.Once
	target := startHTTPServer(t, false, func(w http.ResponseWriter, _ *http.Request) {
		once.Do(func() { time.Sleep(stall) }) // the stall is the behaviour under test
		_, _ = io.WriteString(w, "valid")
	})
	result, err := Workload{InFlight: 1, Rate: 1000, Duration: 500 * time.Millisecond}.Run(t.Context(), target)
	testbed.RequireNoError(t, errors.Join(err, result.Err()))
	if p99 := result.Percentile(0.99); result.Valid != 500 || p99 < stall*9/10 {
		t.Fatalf("Valid = %d, p99 = %v; expected 500 and at least %v", result.Valid, p99, stall*9/10)
	}
}

func TestRunCountsUnexpectedAndFailedSeparately(t *testing.T) {
	for _, useTLS := range []bool{false, true} {
		var requestCount atomic.Int64
		target := startHTTPServer(t, useTLS, func(w http.ResponseWriter, _ *http.Request) {
			switch requestCount.Add(1) % 5 {
			case 0:
				http.Error(w, "valid", http.StatusBadGateway)
			case 1:
				_, _ = io.WriteString(w, "other")
			case 2:
				panic(http.ErrAbortHandler)
			default:
				_, _ = io.WriteString(w, "va")
				w.(http.Flusher).Flush()
				_, _ = io.WriteString(w, "lid")
			}
		})
		r, err := Workload{InFlight: 3, Rate: 1000, Duration: 50 * time.Millisecond}.Run(t.Context(), target)
		if err != nil || r.Valid != 20 || r.Unexpected != 20 || r.Failed != 10 {
			t.Errorf("TLS %t: Run = %+v, %v; expected 20 valid, 20 unexpected and 10 failed", useTLS, r, err)
		}
	}
}

func TestRunTimesOutUnresponsiveServer(t *testing.T) {
	latch := testbed.NewLatch(t)
	target := startHTTPServer(t, false, func(http.ResponseWriter, *http.Request) { latch.Wait() })
	r, err := Workload{InFlight: 2, Rate: 1000, Duration: 20 * time.Millisecond, Timeout: 30 * time.Millisecond}.Run(t.Context(), target)
	if err != nil || r.Valid != 0 || r.Failed == 0 || r.Failed+r.Unsent != 20 || !errors.Is(r.Err(), errRequestTimeout) {
		t.Fatalf("Run = %+v, %v; expected 20 requests that timed out or were not sent", r, err)
	}
}

// consumeBytewise passes response to validator one byte at a time, requires that it completes at the last
// byte, and returns the validation error.
func consumeBytewise(t *testing.T, validator Validator, response []byte) error {
	t.Helper()
	for i := range response {
		if complete, err := validator.Consume(response[i : i+1]); complete || err != nil {
			if i != len(response)-1 {
				t.Fatalf("response %q completed early, after %d bytes, with error %v", response, i+1, err)
			}
			return err
		}
	}
	t.Fatalf("response %q did not complete", response)
	return nil
}

func TestHTTPValidatorAcceptsFragmentedInput(t *testing.T) {
	validator := HTTPExpectation{Body: []byte("valid")}.NewValidator()
	for _, response := range []string{
		"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nvalid",
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nva\r\n3\r\nlid\r\n0\r\n\r\n",
	} {
		testbed.RequireNoError(t, consumeBytewise(t, validator, []byte(response)))
	}
}

func TestHTTPValidatorChecksEachPipelinedResponse(t *testing.T) {
	const header = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n"
	const valid, invalid = header + "valid", header + "other"
	expectation := HTTPExpectation{Body: []byte("valid"), PipelineDepth: 3}
	validator := expectation.NewValidator()
	for range 2 {
		testbed.RequireNoError(t, consumeBytewise(t, validator, []byte(valid+valid+valid)))
	}
	for _, input := range []string{invalid + valid + valid, valid + invalid + valid, valid + valid + invalid, valid + valid + valid + valid} {
		if _, err := expectation.NewValidator().Consume([]byte(input)); !errors.Is(err, ErrUnexpectedResponse) {
			t.Errorf("Consume(%q) = %v; expected ErrUnexpectedResponse", input, err)
		}
	}
}

func TestRunCountsEachPipelinedRequest(t *testing.T) {
	const depth = 4
	var requestCount atomic.Int64
	target := startHTTPServer(t, false, func(w http.ResponseWriter, _ *http.Request) {
		requestCount.Add(1)
		_, _ = io.WriteString(w, "valid")
	})
	target.Request, target.PipelineDepth = bytes.Repeat(target.Request, depth), depth
	target.NewValidator = HTTPExpectation{Body: []byte("valid"), PipelineDepth: depth}.NewValidator
	r, err := Workload{InFlight: 2, Rate: 1000, Duration: 10 * time.Millisecond}.Run(t.Context(), target)
	if err != nil || r.Valid != 10*depth || requestCount.Load() != 10*depth {
		t.Errorf("Run = %+v, %v, and the server received %d requests; expected %d valid ones", r, err, requestCount.Load(), 10*depth)
	}
}

func TestThriftValidatorRejectsApplicationException(t *testing.T) {
	framed := func(tr thrift.TTransport) thrift.TTransport { return thrift.NewTFramedTransportConf(tr, nil) }
	for _, newProtocol := range []func(thrift.TTransport) thrift.TProtocol{
		func(tr thrift.TTransport) thrift.TProtocol { return thrift.NewTBinaryProtocolConf(tr, nil) },
		func(tr thrift.TTransport) thrift.TProtocol { return thrift.NewTCompactProtocolConf(framed(tr), nil) },
		func(tr thrift.TTransport) thrift.TProtocol { return thrift.NewTJSONProtocol(tr) },
		func(tr thrift.TTransport) thrift.TProtocol { return thrift.NewTHeaderProtocolConf(tr, nil) },
	} {
		for _, kind := range []thrift.TMessageType{thrift.REPLY, thrift.EXCEPTION} {
			ctx, memory := t.Context(), thrift.NewTMemoryBuffer()
			p := newProtocol(memory)
			testbed.RequireNoError(t, errors.Join(p.WriteMessageBegin(ctx, "m", kind, 1), thrift.NewTApplicationException(1, "text").Write(ctx, p),
				p.WriteMessageEnd(ctx), p.Flush(ctx)))
			if err := consumeBytewise(t, NewThriftValidator(), bytes.Clone(memory.Bytes())); errors.Is(err, ErrUnexpectedResponse) != (kind == thrift.EXCEPTION) {
				t.Errorf("message %q of type %v: error = %v", memory, kind, err)
			}
		}
	}
}
