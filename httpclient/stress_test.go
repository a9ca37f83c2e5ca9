package httpclient_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
)

// A faultyServer responds with the request's path and body, in a random framing, and closes
// connections at random offsets.
type faultyServer struct {
	mu            sync.Mutex
	receiveCounts map[string]int // by path; guarded by mu

	// A request for /barrier increments barrierCount, and gets its response when barrier opens.
	barrierCount atomic.Int32
	barrier      *testbed.Latch
}

func (s *faultyServer) serveConn(conn net.Conn) {
	for input := bufio.NewReader(conn); ; {
		request, err := http.ReadRequest(input)
		if err != nil {
			return
		}
		path := request.URL.Path
		if path == "/barrier" {
			s.barrierCount.Add(1)
			s.barrier.Wait()
			writeString(conn, okResponse)
			continue
		}
		s.mu.Lock()
		s.receiveCounts[path]++
		s.mu.Unlock()
		if rand.N(20) == 0 {
			return
		}
		body, err := io.ReadAll(request.Body)
		if err != nil {
			return
		}
		response := formatRandomResponse(path, path+string(body))
		offset := rand.N(len(response))
		if !writeString(conn, response[:offset]) || rand.N(20) == 0 || !writeString(conn, response[offset:]) || rand.N(10) == 0 {
			return
		}
	}
}

func formatRandomResponse(nonce, body string) string {
	header := "HTTP/1.1 200 OK\r\nX-Nonce: " + nonce + "\r\n"
	if rand.N(4) == 0 {
		header = "HTTP/1.1 103 Early Hints\r\n\r\n" + header
	}
	if rand.N(2) == 0 {
		return fmt.Sprintf("%sTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", header, len(body), body)
	}
	return fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s", header, len(body), body)
}

// sendRandomRequest sends a request for the unique path nonce through a random API, possibly
// with a short timeout. It reports whether the request succeeded.
func sendRandomRequest(c testClient, baseURL, nonce string) bool {
	request := testRequest{method: http.MethodGet, url: baseURL + nonce}
	if strings.HasPrefix(nonce, "/POST") {
		request.method, request.body = http.MethodPost, strings.Repeat(nonce, []int{0, 1, 1000, 6000}[rand.N(4)])
	}
	timeout := testbed.DefaultTimeout
	if rand.N(4) == 0 {
		timeout = rand.N(5 * time.Millisecond)
	}
	ctx, cancel := context.WithTimeout(c.t.Context(), timeout)
	defer cancel()
	if request.body == "" && rand.N(8) == 0 {
		return closeBodyUnread(ctx, c, request)
	}
	got := []requestFunc{roundTrip, sendAndWait}[rand.N(2)](ctx, c.Transport, request)
	if got.err == nil && (got.nonce != nonce || got.body != nonce+request.body) {
		c.t.Errorf("%s: received the response for %q, with %d body bytes", nonce, got.nonce, len(got.body))
	}
	if timeout == testbed.DefaultTimeout && ctx.Err() != nil {
		c.t.Errorf("%s: no result within %v: %v", nonce, timeout, got.err)
	}
	return got.err == nil
}

// closeBodyUnread sends spec with RoundTrip, and leaves the response body to the background drain.
func closeBodyUnread(ctx context.Context, c testClient, spec testRequest) (succeeded bool) {
	request, _ := http.NewRequestWithContext(ctx, spec.method, spec.url, nil)
	response, err := c.RoundTrip(request)
	if err != nil {
		return false
	}
	if nonce := response.Header.Get("X-Nonce"); nonce != request.URL.Path {
		c.t.Errorf("%s: received the response for %q", request.URL.Path, nonce)
	}
	return response.Body.Close() == nil
}

func TestTransportSharesConnsBetweenAPIsUnderRandomFaults(t *testing.T) {
	const maxConns, clientCount, requestsPerClient = 4, 12, 50
	cert := testbed.NewCertificate(t)
	for _, scheme := range []string{"http", "https"} {
		t.Run(scheme, func(t *testing.T) {
			c := testClient{Transport: newTransport(t), t: t}
			c.MaxConnsPerHost, c.MaxIdleConnsPerHost, c.IdleTimeout, c.TLSConfig = maxConns, 2, time.Millisecond, cert.Client
			server := &faultyServer{receiveCounts: make(map[string]int), barrier: testbed.NewLatch(t)}
			baseURL := scheme + "://" + testbed.StartStubServer(t, "tcp", func(conn testbed.Conn) {
				if scheme == "https" {
					server.serveConn(tls.Server(conn, cert.Server))
				} else {
					server.serveConn(conn)
				}
			}).String()

			var clients sync.WaitGroup
			var successCount atomic.Int32
			for clientIndex := range clientCount {
				clients.Go(func() {
					for requestIndex := range requestsPerClient {
						method := []string{http.MethodGet, http.MethodPost}[rand.N(2)]
						if sendRandomRequest(c, baseURL, fmt.Sprintf("/%s/%d/%d", method, clientIndex, requestIndex)) {
							successCount.Add(1)
						}
						if rand.N(50) == 0 {
							c.CloseIdleConnections()
						}
					}
				})
			}
			clients.Wait()
			if n := successCount.Load(); n < clientCount*requestsPerClient/4 {
				t.Errorf("success count = %d, expected at least a quarter of %d", n, clientCount*requestsPerClient)
			}

			c.CloseIdleConnections()
			var results []<-chan testResult
			for range maxConns {
				results = append(results, startSend(t.Context(), c.Transport, testRequest{url: baseURL + "/barrier"}))
			}
			testbed.WaitUntil(t, "all MaxConnsPerHost connections are in use", func() bool { return server.barrierCount.Load() == maxConns })
			server.barrier.Open()
			for _, result := range results {
				testbed.RequireNoError(t, testbed.Receive(t, result, "a result").err)
			}

			server.mu.Lock()
			defer server.mu.Unlock()
			for path, count := range server.receiveCounts {
				if count > 2 || count > 1 && strings.HasPrefix(path, "/POST") {
					t.Errorf("the server received %s %d times", path, count)
				}
			}
		})
	}
}
