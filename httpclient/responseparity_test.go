package httpclient_test

import (
	"errors"
	"io"
	"net/http"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

func TestTransportReadsAmbiguousResponseAndClosesConn(t *testing.T) {
	const chunkedHeader = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
	runForEachAPI(t, func(t *testing.T, c testClient) {
		for response, status := range map[string]int{
			"HTTP/1.1 200 OK\nContent-Length: 2\n\nok":                                                       200,
			"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nok":                            200,
			"HTTP/1.1 200 OK\r\nTransfer-Encoding : chunked\r\nContent-Length: 2\r\n\r\nok":                  200,
			"HTTP/1.1 200 OK\r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n": 200,
			"HTTP/2.0 200 OK\r\nContent-Length: 2\r\n\r\nok":                                                 200,
			"HTTP/1.1 100 Continue\n\n" + okResponse:                                                         200,
			chunkedHeader + "2  \r\nok\r\n0\r\n\r\n":                                                         200,
			chunkedHeader + "2\r\nok\r\n0\r\nA: 1\n\r\n":                                                     200,
			"HTTP/1.1 000 Zero\r\nContent-Length: 2\r\n\r\nok":                                               0,
		} {
			server := startStubServer(t, func(conn testbed.Conn, _ *http.Request, _ int) bool { return writeString(conn, response) })
			c.expectResponse(testRequest{url: server.url}, status, "ok")
			c.expectResponse(testRequest{url: server.url}, status, "ok")
			if count := server.connectionCount.Load(); count != 2 {
				t.Errorf("%q: connection count = %d, expected 2", response, count)
			}
		}
	})
}

func TestTransportReadsStatusZeroUntilEOF(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		server := startStubServer(t, func(conn testbed.Conn, _ *http.Request, _ int) bool {
			writeString(conn, "HTTP/1.1 000 Zero\r\n\r\nok")
			return false
		})
		c.expectResponse(testRequest{url: server.url}, 0, "ok")
	})
}

func TestTransportReportsTruncatedBodyOfMaximumLength(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		c.MaxBodySize = -1
		server := startStubServer(t, func(conn testbed.Conn, _ *http.Request, _ int) bool {
			writeString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 9223372036854775807\r\n\r\nok")
			return false
		})
		if got := c.doRequest(testRequest{url: server.url}); !errors.Is(got.err, io.ErrUnexpectedEOF) {
			t.Errorf("error = %v, expected io.ErrUnexpectedEOF", got.err)
		}
	})
}
