package httpclient_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
)

func newExpectRequest(url string) testRequest {
	return testRequest{method: "PUT", url: url, body: "payload", header: http.Header{"Expect": {"100-Continue"}}}
}

func TestExpectContinueSendsBodyAfterApproval(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		addr, connectionCount := startNetHTTPServer(t, "tcp", nil, echoRequest)
		c.ExpectContinueTimeout = time.Hour
		c.expectResponse(newExpectRequest("http://"+addr.String()), 200, "PUT "+addr.String()+" / payload")
		c.expectResponse(testRequest{method: "HEAD", url: "http://" + addr.String()}, 200, "")
		if n := connectionCount.Load(); n != 1 {
			t.Errorf("connection count = %d, expected 1", n)
		}
	})
}

func TestExpectContinueSendsBodyAfterTimeout(t *testing.T) {
	for _, timeout := range []time.Duration{-1, 0, 5 * time.Millisecond} {
		runForEachAPI(t, func(t *testing.T, c testClient) {
			server := startStubServer(t, func(conn testbed.Conn, r *http.Request, _ int) bool {
				body, _ := io.ReadAll(r.Body)
				return string(body) == "payload" && writeString(conn, okResponse)
			})
			c.ExpectContinueTimeout = timeout
			c.expectResponse(newExpectRequest(server.url), 200, "ok")
		})
	}
}

func TestExpectContinueOmitsBodyAfterRejection(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		bodies := make(chan []byte, 1)
		server := startStubServer(t, func(conn testbed.Conn, r *http.Request, _ int) bool {
			writeString(conn, "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 403 No\r\nConnection: close\r\nContent-Length: 2\r\n\r\nno")
			body, _ := io.ReadAll(r.Body)
			bodies <- body
			return false
		})
		c.ExpectContinueTimeout = time.Hour
		c.expectResponse(newExpectRequest(server.url), 403, "no")
		if body := testbed.Receive(t, bodies, "the client to close"); len(body) > 0 {
			t.Errorf("the server received the body %q, expected none", body)
		}
	})
}

func TestExpectContinueSendsBodyAfterFinalResponseThatKeepsConn(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		c.ExpectContinueTimeout = time.Hour
		// The second prevents reuse, but its server does not close the connection either.
		for _, responsePrefix := range []string{okResponse[:len(okResponse)-1], "HTTP/1.1 200 OK\nContent-Length: 2\n\no"} {
			server := startStubServer(t, func(conn testbed.Conn, r *http.Request, _ int) bool {
				writeString(conn, responsePrefix)
				body, _ := io.ReadAll(r.Body)
				return string(body) == "payload" && writeString(conn, "k")
			})
			c.expectResponse(newExpectRequest(server.url), 200, "ok")
		}
	})
}

func TestExpectContinueWaitEndsWithContext(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		c.ExpectContinueTimeout = time.Hour
		ctx, cancel := context.WithCancel(t.Context())
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{Wait100Continue: cancel})
		err := c.execute(ctx, c.Transport, newExpectRequest("http://"+testbed.Listen(t, "tcp").Addr().String())).err
		if !errors.Is(err, context.Canceled) {
			t.Errorf("error = %v, expected context.Canceled", err)
		}
	})
}
