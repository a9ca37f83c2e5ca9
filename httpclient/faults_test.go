package httpclient_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/baton/baton/httpclient"
	"github.com/baton/baton/internal/testbed"
)

func TestTransportFramesResponseAndReusesConn(t *testing.T) {
	large := strings.Repeat("x", 70_000)
	for _, test := range []struct {
		method, response string
		status           int
		body             string
		reused           bool
	}{
		{"GET", "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\n\r\n" + okResponse, 200, "ok", true},
		{"HEAD", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n", 200, "", true},
		{"GET", "HTTP/1.1 204 OK\r\nContent-Length: 0\r\n\r\n", 204, "", true},
		{"GET", "HTTP/1.1 204 OK\r\nContent-Length: 9\r\n\r\n", 204, "", false}, // the declared body may still arrive
		{"GET", "HTTP/1.1 204 OK\r\nTransfer-Encoding: chunked\r\n\r\n", 204, "", false},
		{"GET", "HTTP/1.1 304 OK\r\nTransfer-Encoding: chunked\r\n\r\n", 304, "", true},
		{"GET", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\nA: 1\r\n\r\n", 200, "ok", true},
		{"GET", "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok", 200, "ok", false},
		{"GET", "HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok", 200, "ok", false},
		{"GET", okResponse + "HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nsurplus", 200, "ok", false},
		{"GET", "HTTP/1.1 200 OK\r\nContent-Length: 70000\r\n\r\n" + large + okResponse, 200, large, false},
		{"HEAD", okResponse, 200, "", false},
		{"CONNECT", "HTTP/1.1 403 No\r\nContent-Length: 2\r\n\r\nno", 403, "no", true},
	} {
		runForEachAPI(t, func(t *testing.T, c testClient) {
			server := startStubServer(t, func(conn testbed.Conn, r *http.Request, requestIndex int) bool {
				if r.URL.Path == "/nth" {
					return writeString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n"+strconv.Itoa(requestIndex))
				}
				return writeString(conn, test.response)
			})
			c.expectResponse(testRequest{method: test.method, url: server.url}, test.status, test.body)
			c.expectResponse(testRequest{method: "POST", url: server.url + "/nth"}, 200, map[bool]string{true: "1", false: "0"}[test.reused])
		})
	}
}

func TestTransportRejectsInvalidResponse(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		for response, expected := range map[string]string{
			"":                             "EOF",
			"HTTP/1.1 200 OK\r\n":          "unexpected EOF",
			okResponse[:len(okResponse)-1]: "unexpected EOF",
			"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n":    "unexpected EOF",
			"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n":         "invalid chunk size",
			"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 3\r\n\r\nok": "Content-Length",
			"SSH-2.0-OpenSSH\r\n": "SSH-2.0",
		} {
			server := startStubServer(t, func(conn testbed.Conn, _ *http.Request, _ int) bool { return writeString(conn, response) && false })
			if got := c.doRequest(testRequest{url: server.url}); got.err == nil || !strings.Contains(got.err.Error(), expected) || server.connectionCount.Load() != 1 {
				t.Errorf("%.60q: error = %v after %d connections, expected %q after 1", response, got.err, server.connectionCount.Load(), expected)
			}
		}
		closing := startStubServer(t, func(conn testbed.Conn, _ *http.Request, _ int) bool {
			return !writeString(conn, "HTTP/1.1 200 OK\r\n\r\nuntil the end")
		})
		c.expectResponse(testRequest{url: closing.url}, 200, "until the end")
		if got := c.doRequest(testRequest{url: "http://" + testbed.ReserveRefusingAddr(t).String()}); !errors.Is(got.err, syscall.ECONNREFUSED) {
			t.Errorf("closed port: error = %v, expected ECONNREFUSED", got.err)
		}
	})
}

func TestTransportRejectsInvalidRequestBeforeDialing(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		server := startStubServer(t, func(testbed.Conn, *http.Request, int) bool { return false })
		for expected, request := range map[string]testRequest{
			"control character":           {url: server.url, header: http.Header{"A": {"1\r\nB: 2"}}},
			"invalid header field name":   {url: server.url, header: http.Header{"A: 1\r\nB": {"2"}}},
			"invalid method":              {url: server.url, method: "GET / HTTP/1.1\r\nA:"},
			"unsupported protocol scheme": {url: "ftp" + server.url[4:]},
			"no Host":                     {url: "http:///x"},
		} {
			if got := c.doRequest(request); got.err == nil || !strings.Contains(got.err.Error(), expected) {
				t.Errorf("error = %v, expected it to contain %q", got.err, expected)
			}
		}
		if n := server.connectionCount.Load(); n != 0 {
			t.Errorf("connection count = %d, expected 0", n)
		}
	})
}

func TestTransportRetriesOnlyReplayableRequests(t *testing.T) {
	const stale = "HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
	key := http.Header{"Idempotency-Key": {"1"}}
	for _, test := range []struct {
		request     testRequest
		finalOutput string // what the server writes after the second request, before it closes
		retried     bool
	}{
		{testRequest{}, "", true},
		{testRequest{}, stale, true},
		{testRequest{}, "HTTP/1.1 2", false},
		{testRequest{method: "POST", body: "x"}, "", false},
		{testRequest{method: "POST", body: "x"}, stale, false},
		{testRequest{method: "POST", body: "x", header: key}, "", true},
		{testRequest{method: "POST", body: strings.Repeat("x", 1<<20), header: key}, "", true},
	} {
		runForEachAPI(t, func(t *testing.T, c testClient) {
			var requests atomic.Int32
			server := startStubServer(t, func(conn testbed.Conn, r *http.Request, requestIndex int) bool {
				body, _ := io.ReadAll(r.Body)
				requests.Add(1)
				if requestIndex == 1 {
					return writeString(conn, test.finalOutput) && false
				}
				return (r.URL.Path == "/first" || string(body) == test.request.body) && writeString(conn, okResponse)
			})
			c.expectResponse(testRequest{url: server.url + "/first"}, 200, "ok")
			test.request.url = server.url
			if got := c.doRequest(test.request); (got.body == "ok") != test.retried || (requests.Load() == 3) != test.retried {
				t.Fatalf("%s after %q: result = %+v, request count = %d", test.request.method, test.finalOutput, got, requests.Load())
			}
		})
	}
}

func TestTransportReplaysRequestAtMostOnce(t *testing.T) {
	const idleConnCount = 5
	runForEachAPI(t, func(t *testing.T, c testClient) {
		var failingRequestCount atomic.Int32
		var arrived sync.WaitGroup
		arrived.Add(idleConnCount)
		server := startStubServer(t, func(conn testbed.Conn, r *http.Request, requestIndex int) bool {
			switch r.URL.Path {
			case "/fill":
				arrived.Done()
				arrived.Wait()
			case "/fail":
				failingRequestCount.Add(1)
				return false
			case "/new-conn-only": // simulates a firewall that has dropped every idle connection
				return requestIndex == 0 && writeString(conn, okResponse)
			}
			return writeString(conn, okResponse)
		})
		var results []<-chan testResult
		for range idleConnCount {
			results = append(results, startSend(t.Context(), c.Transport, testRequest{url: server.url + "/fill"}))
		}
		for _, result := range results {
			testbed.RequireNoError(t, testbed.Receive(t, result, "a result").err)
		}
		if got := c.doRequest(testRequest{url: server.url + "/fail"}); got.err == nil || failingRequestCount.Load() != 2 {
			t.Fatalf("result = %+v after %d requests, expected an error after 2", got, failingRequestCount.Load())
		}
		c.expectResponse(testRequest{url: server.url + "/new-conn-only"}, 200, "ok")
	})
}

func TestTransportDoesNotReuseConnAfterProtocolSwitch(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		server := startStubServer(t, func(conn testbed.Conn, r *http.Request, requestIndex int) bool {
			switch {
			case r.Method == http.MethodConnect:
				return writeString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
			case r.URL.Path == "/unsolicited":
				return writeString(conn, "HTTP/1.1 101 Switching Protocols\r\n\r\n")
			}
			return requestIndex == 0 && writeString(conn, okResponse)
		})
		c.expectResponse(testRequest{url: server.url + "/unsolicited"}, 101, "")
		c.expectResponse(testRequest{method: "POST", url: server.url}, 200, "ok")
		c.CloseIdleConnections()
		testbed.RequireNoError(t, sendAndWait(t.Context(), c.Transport, testRequest{method: "CONNECT", url: server.url}).err)
		c.expectResponse(testRequest{method: "POST", url: server.url}, 200, "ok")
	})
}

func TestRoundTripReturnsTunnelAsConnectResponseBody(t *testing.T) {
	transport := newTransport(t)
	server := startStubServer(t, func(conn testbed.Conn, _ *http.Request, _ int) bool {
		writeString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
		ping, _ := io.ReadAll(io.LimitReader(conn, int64(len("ping"))))
		return writeString(conn, string(ping)) && false
	})
	request, _ := http.NewRequest(http.MethodConnect, server.url, nil)
	response, err := transport.RoundTrip(request)
	testbed.RequireNoError(t, err)
	defer response.Body.Close()
	tunnel, ok := response.Body.(io.ReadWriter)
	if !ok {
		t.Fatalf("the body is a %T", response.Body)
	}
	testbed.Send(t, tunnel, "ping")
	testbed.Expect(t, tunnel, "ping")
}

func TestTransportClosesIdleConnOnEOFOrInput(t *testing.T) {
	for _, finalOutput := range []string{"", "HTTP/1.1 408 Request Timeout\r\n\r\n", okResponse} {
		runForEachAPI(t, func(t *testing.T, c testClient) {
			idle, dropped := make(chan struct{}), make(chan struct{})
			server := startStubServer(t, func(conn testbed.Conn, r *http.Request, _ int) bool {
				writeString(conn, okResponse)
				if r.Method == http.MethodGet {
					<-idle
					writeString(conn, finalOutput)
					if finalOutput == "" {
						_ = conn.CloseWrite()
					}
					_, _ = io.Copy(io.Discard, conn)
					close(dropped)
				}
				return true
			})
			c.expectResponse(testRequest{url: server.url}, 200, "ok")
			close(idle)
			testbed.Receive(t, dropped, "the client to close")
			c.expectResponse(testRequest{method: "POST", url: server.url}, 200, "ok")
		})
	}
}

func TestTransportCancelAtEveryOffsetDoesNotMixResponses(t *testing.T) {
	formatResponse := func(nonce string) string {
		return fmt.Sprintf("HTTP/1.1 200 OK\r\nX-Nonce: %s\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%[1]s\r\n0\r\n\r\n", nonce, len(nonce))
	}
	runForEachAPI(t, func(t *testing.T, c testClient) {
		cancels := make(chan context.CancelFunc, 1)
		server := startStubServer(t, func(conn testbed.Conn, r *http.Request, _ int) bool {
			text := formatResponse(r.URL.Path)
			if offset, err := strconv.Atoi(r.URL.RawQuery); err == nil {
				writeString(conn, text[:offset])
				(<-cancels)()
				text = text[offset:]
			}
			return writeString(conn, text)
		})
		for offset := range len(formatResponse("/a00")) + 1 {
			ctx, cancel := context.WithCancel(t.Context())
			cancels <- cancel
			nonce := fmt.Sprintf("/a%02d", offset)
			got := c.execute(ctx, c.Transport, testRequest{url: fmt.Sprint(server.url, nonce, "?", offset)})
			if !errors.Is(got.err, context.Canceled) && got != (testResult{200, nonce, nonce, nil}) {
				t.Fatalf("cancelled at %d: %+v", offset, got)
			}
			<-ctx.Done()
			if got := c.doRequest(testRequest{method: "POST", url: server.url + "/b"}); got != (testResult{200, "/b", "/b", nil}) {
				t.Fatalf("after cancelling at %d: %+v", offset, got)
			}
		}
	})
}

func TestTransportMatchesResponsesUnderConcurrentCancellation(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		addr, _ := startNetHTTPServer(t, "tcp", nil, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			_, _ = w.Write(body)
		})
		c.MaxConnsPerHost, c.MaxIdleConnsPerHost = 4, 2
		var clients sync.WaitGroup
		for id := range 16 {
			clients.Go(func() {
				for round := range 60 {
					timeout, nonce := testbed.DefaultTimeout, string(testbed.NewPayload(id<<8|round, 8+round%3*20_000))
					if id%2 == 0 {
						timeout = time.Duration(round*id) * 3 * time.Microsecond
					}
					ctx, cancel := context.WithTimeout(t.Context(), timeout)
					got := c.execute(ctx, c.Transport, testRequest{method: "POST", url: "http://" + addr.String(), body: nonce})
					cancel()
					if got.err == nil && got.body != nonce || got.err != nil && (id%2 != 0 || !errors.Is(got.err, context.DeadlineExceeded)) {
						t.Errorf("client %d, round %d: %d bytes, %v", id, round, len(got.body), got.err)
					}
				}
			})
		}
		clients.Wait()
	})
}

func TestTransportReturnsEarlyErrorResponseDuringBlockedUpload(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		server := startStubServer(t, func(conn testbed.Conn, r *http.Request, _ int) bool {
			if r.Method == http.MethodGet {
				return writeString(conn, okResponse)
			}
			writeString(conn, "HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno")
			<-t.Context().Done()
			return false
		})
		c.expectResponse(testRequest{method: "POST", url: server.url, body: strings.Repeat("x", 32<<20)}, 413, "no")
		c.expectResponse(testRequest{url: server.url}, 200, "ok")
	})
}

func TestTransportAppliesResponseAndDialTimeouts(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		c.ResponseTimeout = 30 * time.Millisecond
		unresponsiveAddr := testbed.Listen(t, "tcp").Addr().String()
		for _, request := range []testRequest{{url: "http://" + unresponsiveAddr}, {method: "POST", url: "http://" + unresponsiveAddr, body: strings.Repeat("x", 32<<20)}} {
			if got := c.doRequest(request); !errors.Is(got.err, os.ErrDeadlineExceeded) || !os.IsTimeout(got.err) {
				t.Errorf("no response: error = %v, expected a timeout", got.err)
			}
		}
		c.Transport = &httpclient.Transport{DialTimeout: 30 * time.Millisecond}
		defer c.CloseIdleConnections()
		if got := c.doRequest(testRequest{url: "https://" + unresponsiveAddr}); !errors.Is(got.err, context.DeadlineExceeded) {
			t.Errorf("no TLS handshake: error = %v, expected context.DeadlineExceeded", got.err)
		}
	})
}

type closeCountingBody struct {
	io.Reader
	closeCount atomic.Int32
}

func (b *closeCountingBody) Close() error { b.closeCount.Add(1); return nil }

func TestRoundTripReportsBodyErrorAndClosesBodyOnce(t *testing.T) {
	transport := newTransport(t)
	server := startStubServer(t, func(conn testbed.Conn, r *http.Request, _ int) bool {
		_, err := io.ReadAll(r.Body)
		return err == nil && writeString(conn, okResponse)
	})
	for _, test := range []struct {
		url      string
		body     io.Reader
		length   int64
		expected string
	}{
		{server.url, iotest.ErrReader(errors.New("injected read error")), -1, "injected read error"},
		{server.url, strings.NewReader("abc"), 9, "has 3 bytes"},
		{server.url, strings.NewReader("abc"), 2, "longer than"},
		{"ftp://x", strings.NewReader("abc"), 3, "scheme"},
	} {
		body := &closeCountingBody{Reader: test.body}
		request, _ := http.NewRequest(http.MethodPost, test.url, body)
		request.ContentLength = test.length
		if _, err := transport.RoundTrip(request); err == nil || !strings.Contains(err.Error(), test.expected) || body.closeCount.Load() != 1 {
			t.Errorf("error = %v, close count = %d; expected %q and 1", err, body.closeCount.Load(), test.expected)
		}
	}
}

func TestResponseBodyCloseUnblocksRead(t *testing.T) {
	transport := newTransport(t)
	server := startStubServer(t, func(conn testbed.Conn, _ *http.Request, _ int) bool {
		return writeString(conn, okResponse[:len(okResponse)-1])
	})
	response, err := (&http.Client{Transport: transport}).Get(server.url)
	testbed.RequireNoError(t, err)
	testbed.Expect(t, response.Body, "o")
	readErrors := make(chan error, 1)
	go func() {
		_, err := io.ReadAll(response.Body)
		readErrors <- err
	}()
	stacks := make([]byte, 1<<20)
	testbed.WaitUntil(t, "the goroutine is in Stream.Read", func() bool {
		return bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("net.Stream.Read("))
	})
	testbed.RequireNoError(t, response.Body.Close())
	if testbed.Receive(t, readErrors, "Read to return") == nil {
		t.Fatal("reading a truncated body succeeded, expected an error")
	}
}

func TestSendRejectsBodyAboveMaxBodySize(t *testing.T) {
	transport := newTransport(t)
	transport.MaxBodySize = 1
	for _, response := range []string{"HTTP/1.1 200 OK\r\nContent-Length: 999999999999\r\n\r\n", "HTTP/1.1 200 OK\r\n\r\nab"} {
		server := startStubServer(t, func(conn testbed.Conn, _ *http.Request, _ int) bool { return writeString(conn, response) })
		if got := (testClient{transport, t, sendAndWait}).doRequest(testRequest{url: server.url}); !errors.Is(got.err, httpclient.ErrBodyTooLarge) {
			t.Errorf("%q: error = %v, expected ErrBodyTooLarge", response, got.err)
		}
	}
}

func TestRoundTripDoesNotReuseConnWithUnsolicitedInput(t *testing.T) {
	transport := newTransport(t)
	transport.Dispatcher = newDispatcher(t, 0)
	latch, inputWritten := testbed.NewLatch(t), make(chan struct{})
	server := startStubServer(t, func(conn testbed.Conn, r *http.Request, _ int) bool {
		writeString(conn, okResponse)
		if r.URL.Path == "/unread" {
			latch.Wait()
			writeString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nWRONG")
			close(inputWritten)
		}
		return true
	})
	c := testClient{transport, t, roundTrip}
	c.expectResponse(testRequest{url: server.url}, 200, "ok")
	response, err := (&http.Client{Transport: transport}).Get(server.url + "/unread")
	testbed.RequireNoError(t, err)
	latch.Open()
	testbed.Receive(t, inputWritten, "the unsolicited input")
	// Send's response is a later event of the same poller, so the event for that input has been consumed.
	otherServer := startStubServer(t, func(conn testbed.Conn, _ *http.Request, _ int) bool { return writeString(conn, okResponse) })
	testClient{transport, t, sendAndWait}.expectResponse(testRequest{url: otherServer.url}, 200, "ok")
	testbed.Expect(t, response.Body, "ok")
	c.expectResponse(testRequest{method: "POST", url: server.url}, 200, "ok")
}

func TestResponseBodyReadReturnsDataBelowLowWaterMark(t *testing.T) {
	transport, payloads := newTransport(t), make(chan string)
	server := startStubServer(t, func(conn testbed.Conn, _ *http.Request, _ int) bool {
		writeString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 9000000\r\n\r\n")
		for text := range payloads {
			time.Sleep(3 * time.Millisecond) // the behaviour under test: a pause that exceeds the 1 ms timeout of Stream.Gather
			writeString(conn, text)
		}
		return false
	})
	defer close(payloads)
	response, err := (&http.Client{Transport: transport, Timeout: testbed.DefaultTimeout}).Get(server.url)
	testbed.RequireNoError(t, err)
	defer response.Body.Close()
	for _, size := range []int{30_000, 1, 40_000, 5, 1 << 20, 1} {
		payload := string(testbed.NewPayload(size, size))
		payloads <- payload
		testbed.Expect(t, response.Body, payload)
	}
}
