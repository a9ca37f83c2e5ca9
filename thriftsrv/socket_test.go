package thriftsrv_test

import (
	"bytes"
	"context"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/thriftsrv"
	"github.com/baton/baton/thriftsrv/internal/sample"
)

type halfCloser interface{ CloseWrite() error }

func TestServerReadsFirstCallSplitAtEveryOffset(t *testing.T) {
	forEachCombination(t, []deployment{unixDeployment}, serverConfig{}, func(t *testing.T, e *endpoint, enc encoding) {
		call, control := enc.encodeRun(t, "text"), e.connect(t, defaultEncoding)
		for offset := 1; offset < len(call); offset++ {
			c := e.connect(t, enc)
			testbed.Send(t, c.conn, call[:offset])
			expectAlive(t, control) // gives the server time to read the first part separately
			testbed.Send(t, c.conn, call[offset:])
			expectResult(t, c.protocol, "text")
			testbed.RequireNoError(t, c.conn.Close())
		}
	})
}

func TestServerReadsLaterCallSplitAtEveryOffset(t *testing.T) {
	value := newAllTypesValue()
	forEachDeployment(t, []deployment{tcpDeployment, tlsDeployment}, func(t *testing.T, dep deployment) {
		e := dep.startServer(t, serverConfig{})
		// A frame's payload is not parsed until it is complete, so one encoding for each framing suffices.
		forEachEncoding(t, slices.Concat(bufferedEncodings, []encoding{{compact, framed}, {compact, header}}), func(t *testing.T, enc encoding) {
			first := enc.encodeRun(t, "first")
			second := enc.addEnvelope(t, enc.protocol.encodeMessage(t, "echo", thrift.CALL, &sample.BaseEchoArgs{Value: value}))
			c := e.connect(t, enc)
			for offset := 1; offset < len(second); offset++ {
				// The first reply shows that the server has read up to offset.
				testbed.Send(t, c.conn, slices.Concat(first, second[:offset]))
				expectResult(t, c.protocol, "first")
				testbed.Send(t, c.conn, second[offset:])
				var result sample.BaseEchoResult
				if err := new(thrift.TStandardClient).Recv(t.Context(), c.protocol, 1, "echo", &result); err != nil || !result.Success.Equals(value) {
					t.Fatalf("split at %d, echo returned %v, %v", offset, result.Success, err)
				}
			}
		})
	})
}

func TestServerRepliesToPipelinedCallsInOrder(t *testing.T) {
	const rounds = 10
	forEachCombination(t, socketDeployments, serverConfig{}, func(t *testing.T, e *endpoint, enc encoding) {
		var calls []byte
		for i := range rounds {
			calls = slices.Concat(calls, enc.encodeFire(t, onewayMessageTypes[i%2], strconv.Itoa(i)), enc.encodeRun(t, "fired"))
		}
		in := e.sendRaw(t, enc, calls)
		for i := range rounds {
			expectResult(t, in, strconv.Itoa(i))
		}
	})
}

func TestServerRunsOnewaysReceivedBeforeEOF(t *testing.T) {
	const count = 500
	forEachDeployment(t, socketDeployments, func(t *testing.T, dep deployment) {
		var runCount atomic.Int32
		c := dep.startServer(t, newQueryConfig(func(context.Context, string) string { runCount.Add(1); return "" })).connect(t, defaultEncoding)
		for range count {
			testbed.RequireNoError(t, c.Fire(t.Context(), "text"))
		}
		testbed.RequireNoError(t, c.conn.(halfCloser).CloseWrite())
		testbed.ExpectEOF(t, c.conn)
		testbed.WaitUntil(t, "all have run", func() bool { return runCount.Load() == count })
	})
}

func TestServerSendsCompleteReplyAfterHalfClose(t *testing.T) {
	large := strings.Repeat("x", 8<<20)
	forEachDeployment(t, socketDeployments, func(t *testing.T, dep deployment) {
		c := dep.startServer(t, newQueryConfig(func(context.Context, string) string { return large })).connect(t, defaultEncoding)
		testbed.Send(t, c.conn, defaultEncoding.encodeRun(t, ""))
		testbed.RequireNoError(t, c.conn.(halfCloser).CloseWrite())
		expectResult(t, c.protocol, large)
		testbed.ExpectEOF(t, c.conn)
	})
}

func TestBlockedMethodDelaysNoOtherConnection(t *testing.T) {
	testbed.RunForEachGOMAXPROCS(t, func(t *testing.T) {
		forEachDeployment(t, directDeployments, func(t *testing.T, dep deployment) {
			blocker := newBlockingStub(t)
			e := dep.startServer(t, serverConfig{stub: blocker.handleCall})
			var results []<-chan error
			for range 16 {
				result, _ := e.startBlockedCall(t)
				results = append(results, result)
				blocker.waitForCall(t)
			}
			expectAlive(t, e.connect(t, defaultEncoding))
			blocker.Open()
			for _, result := range results {
				testbed.RequireNoError(t, testbed.Receive(t, result, "a blocked call"))
			}
		})
	})
}

func TestIdleConnectionsHoldNoGoroutine(t *testing.T) {
	const clients = 96
	forEachDeployment(t, socketDeployments, func(t *testing.T, dep deployment) {
		e := dep.startServer(t, serverConfig{})
		before := runtime.NumGoroutine()
		for i := range clients {
			// After its reply, each is idle or has half a call waiting.
			enc := allEncodings[i/2%len(allEncodings)]
			call := enc.encodeRun(t, "text")
			expectResult(t, e.sendRaw(t, enc, slices.Concat(call, call[:i%2*len(call)/2])), "text")
		}
		testbed.WaitUntil(t, "the goroutine count drops", func() bool { return runtime.NumGoroutine() < before+clients/4 })
	})
}

func TestServerDoesNotPreallocateDeclaredSize(t *testing.T) {
	// Each declares a size slightly below defaultMaxSize.
	prefixes := []string{
		"\x01\xff\xff\x00\x80\x01\x00\x01",
		"\x01\xff\xff\x00\x0f\xff\x00\x00",
		"\x80\x01\x00\x01\x00\x00\x00\x03run\x00\x00\x00\x01\x0b\x00\x01\x01\xff\xff\x00",
		"\x82\x21\x01\x03run\x18\x80\xfe\xff\x0f",
	}
	clients := testbed.ClampToBacklog(1000)
	forEachDeployment(t, []deployment{tcpDeployment, unixDeployment}, func(t *testing.T, dep deployment) {
		e := dep.startServer(t, serverConfig{})
		before := testbed.MeasureHeap()
		for i := range clients {
			testbed.Send(t, e.dial(t), prefixes[i%len(prefixes)])
		}
		expectAlive(t, e.connect(t, defaultEncoding))
		// The clients' ends count too.
		if bytesPerConn := (testbed.MeasureHeap() - before) / int64(clients); bytesPerConn > 8<<10 {
			t.Fatalf("a connection costs %d bytes", bytesPerConn)
		}
		if log := e.log.String(); log != "" {
			t.Fatalf("the connections should all be waiting, but the log has:\n%.500s", log)
		}
	})
}

const shortTimeout = 30 * time.Millisecond

func TestIdleTimeoutClosesOnlyIdleConns(t *testing.T) {
	forEachDeployment(t, socketDeployments, func(t *testing.T, dep deployment) {
		blocker := newBlockingStub(t)
		e := dep.startServer(t, serverConfig{stub: blocker.handleCall, configure: func(s *thriftsrv.Server) { s.IdleTimeout = 10 * shortTimeout }})
		busy := e.connect(t, defaultEncoding)
		testbed.Send(t, busy.conn, defaultEncoding.encodeRun(t, "block"))
		blocker.waitForCall(t)
		idle := e.connect(t, defaultEncoding)
		expectAlive(t, idle)
		testbed.ExpectEOF(t, idle.conn)
		blocker.Open()
		expectResult(t, busy.protocol, "block")
	})
}

func TestMessageTimeoutClosesSlowClient(t *testing.T) {
	forEachDeployment(t, []deployment{tcpDeployment, unixDeployment}, func(t *testing.T, dep deployment) {
		e := dep.startServer(t, serverConfig{configure: func(s *thriftsrv.Server) { s.MessageTimeout = shortTimeout }})
		idle := e.connect(t, defaultEncoding)
		expectAlive(t, idle)
		c, call := e.dial(t), defaultEncoding.encodeRun(t, newRandomText(smallMaxSize))
		testbed.WaitUntil(t, "the slow client is disconnected", func() bool {
			_, err := c.Write(call[:1])
			call = call[1:]
			return err != nil
		})
		expectAlive(t, idle)
	})
}

func TestWriteTimeoutClosesNonReadingClient(t *testing.T) {
	large := strings.Repeat("x", 16<<20)
	forEachDeployment(t, socketDeployments, func(t *testing.T, dep deployment) {
		config := newQueryConfig(func(_ context.Context, text string) string {
			return map[string]string{"large": large, "alive": "alive"}[text]
		})
		config.configure = func(s *thriftsrv.Server) { s.WriteTimeout, s.MaxConns = shortTimeout, 1 }
		e := dep.startServer(t, config)
		e.sendRaw(t, defaultEncoding, defaultEncoding.encodeRun(t, "large"))
		expectAlive(t, e.connect(t, defaultEncoding)) // needs the only connection slot
	})
}

func TestMaxConnsDelaysFurtherConns(t *testing.T) {
	forEachDeployment(t, []deployment{tcpDeployment, unixDeployment}, func(t *testing.T, dep deployment) {
		var calls atomic.Int32
		config := newQueryConfig(func(context.Context, string) string { return strconv.Itoa(int(calls.Add(1))) })
		config.configure = func(s *thriftsrv.Server) { s.MaxConns = 1 }
		e := dep.startServer(t, config)
		first := e.connect(t, defaultEncoding)
		expectRun(t, first, "", "1")
		second := e.sendRaw(t, defaultEncoding, defaultEncoding.encodeRun(t, ""))
		for i := 2; i < 100; i++ {
			expectRun(t, first, "", strconv.Itoa(i))
		}
		testbed.RequireNoError(t, first.conn.Close())
		expectResult(t, second, "100")
	})
}

func TestServerRejectsHTTPRequestWith400(t *testing.T) {
	forEachDeployment(t, []deployment{tcpDeployment, tlsDeployment}, func(t *testing.T, dep deployment) {
		e := dep.startServer(t, newUnreachableConfig(t))
		httpEndpoint := deployment{server: httpListener, tls: dep.tls}.newEndpoint(t, e.addr)
		for _, body := range [][]byte{nil, defaultEncoding.encodeRun(t, newRandomText(smallMaxSize))} {
			httpEndpoint.post(t, bytes.NewReader(body)).expectBadRequest(t, "serves Thrift, not HTTP")
		}
		e.log.WaitForText(t, "serves Thrift, not HTTP")
	})
}

func TestTLSServerRejectsPlaintextClient(t *testing.T) {
	testbed.CheckLeaks(t)
	e := tlsDeployment.startServer(t, newUnreachableConfig(t))
	c := testbed.Dial(t, e.addr)
	testbed.Send(t, c, defaultEncoding.encodeRun(t, "text"))
	testbed.ExpectClosed(t, c)
}
