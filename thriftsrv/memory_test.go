package thriftsrv_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/membudget"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/thriftsrv"
	"github.com/baton/baton/thriftsrv/internal/sample"
)

const (
	maxMemoryBytes = 1 << 20
	// largeCallBytes needs a buffer of all of maxMemoryBytes.
	largeCallBytes = 900 << 10
	memoryCause    = "MaxMemory is 1048576"
)

var memoryOptions = thriftsrv.Options{MaxMemory: maxMemoryBytes}

func (e *endpoint) waitForReservedBytes(t *testing.T, expected int64) {
	t.Helper()
	testbed.WaitUntil(t, "the reserved bytes are as expected", func() bool {
		if socket, ok := e.server.(*thriftsrv.Server); ok {
			return socket.ReservedBytes() == expected
		}
		return e.handler.ReservedBytes() == expected
	})
}

func TestMaxMemoryRejectsLargeCallsWhileOneRuns(t *testing.T) {
	large, exempt := newRandomText(200<<10), newRandomText(membudget.ExemptBytes-100)
	forEachDeployment(t, directDeployments, func(t *testing.T, dep deployment) {
		blocker := newBlockingStub(t)
		e := dep.startServer(t, serverConfig{options: memoryOptions, stub: func(ctx context.Context, text string) (string, error) {
			if len(text) == largeCallBytes {
				text = "block"
			}
			return blocker.handleCall(ctx, text)
		}})
		blockedClient, ctx, returned := e.connect(t, defaultEncoding), contextWithTimeout(t), make(chan error, 1)
		go func() {
			_, err := blockedClient.Run(ctx, newRandomText(largeCallBytes))
			returned <- err
		}()
		blocker.waitForCall(t)
		e.waitForReservedBytes(t, maxMemoryBytes)
		forEachEncoding(t, allEncodings, func(t *testing.T, enc encoding) {
			c := e.connect(t, enc)
			// With zlib the second is small on the wire.
			for _, text := range []string{large, strings.Repeat("x", len(large))} {
				if !dep.isSocket() {
					e.post(t, bytes.NewReader(enc.encodeRun(t, text))).expectStatus(t, http.StatusServiceUnavailable, "Options."+memoryCause)
					continue
				}
				_, err := c.Run(contextWithTimeout(t), text)
				expectException(t, err, thrift.INTERNAL_ERROR, "Server."+memoryCause)
				if enc.envelope == buffered {
					testbed.ExpectEOF(t, c.conn)
					c = e.connect(t, enc)
				} else {
					testbed.RequireNoError(t, c.Fire(contextWithTimeout(t), text)) // it must get no reply
				}
			}
			expectRun(t, c, exempt, exempt)
		})
		blocker.Open()
		testbed.RequireNoError(t, testbed.Receive(t, returned, "the blocked call"))
		e.waitForReservedBytes(t, 0)
		for _, enc := range allEncodings {
			expectRun(t, e.connect(t, enc), large, large)
			e.waitForReservedBytes(t, 0)
		}
	})
}

func TestMaxMemoryCountsPartialCallUntilDisconnect(t *testing.T) {
	forEachDeployment(t, []deployment{tcpDeployment, unixDeployment, tlsDeployment, listenerDeployment, netHTTPDeployment}, func(t *testing.T, dep deployment) {
		e := dep.startServer(t, serverConfig{options: memoryOptions})
		conn := e.dial(t)
		if !dep.isSocket() {
			testbed.Send(t, conn, "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000000\r\n\r\n")
		}
		testbed.Send(t, conn, defaultEncoding.encodeRun(t, newRandomText(largeCallBytes))[:largeCallBytes])
		e.waitForReservedBytes(t, maxMemoryBytes)
		testbed.RequireNoError(t, conn.Close())
		e.waitForReservedBytes(t, 0)
	})
}

func TestMaxMemoryIsReleasedAfterFailedCalls(t *testing.T) {
	padding := strings.Repeat(" ", 200<<10)
	stub := func(_ context.Context, text string) (string, error) {
		switch strings.TrimSpace(text) {
		case "panic":
			panic("injected")
		case "exit":
			runtime.Goexit()
		}
		return "", thrift.ErrAbandonRequest
	}
	forEachDeployment(t, []deployment{tcpDeployment, uwsgiDeployment, netHTTPDeployment}, func(t *testing.T, dep deployment) {
		e := dep.startServer(t, serverConfig{stub: stub, options: thriftsrv.Options{MaxMessageSize: 300 << 10}})
		for _, enc := range []encoding{defaultEncoding, {compact, zlib}} {
			for _, text := range []string{"panic", "exit", "abandon", padding} {
				_, err := e.connect(t, enc).Run(contextWithTimeout(t), text+padding)
				if err == nil {
					t.Fatalf("run(%.10q) succeeded", text)
				}
				e.waitForReservedBytes(t, 0)
			}
		}
	})
}

func TestHandlerMaxMemoryCountsBodyOfUnknownLength(t *testing.T) {
	handler := thriftsrv.NewHandler(sample.NewProcessor(nil), &thriftsrv.Options{MaxMemory: 1, Logger: new(testbed.Log).Logger()})
	for size, expected := range map[int]int{membudget.ExemptBytes - 100: http.StatusOK, 200 << 10: http.StatusServiceUnavailable} {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", io.MultiReader(bytes.NewReader(defaultEncoding.encodeRun(t, newRandomText(size))))))
		if w.Code != expected {
			t.Errorf("%d bytes got status %d, expected %d", size, w.Code, expected)
		}
	}
}
