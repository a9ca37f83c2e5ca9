package uwsgi_test

import (
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

func countReceivedSegments(t *testing.T, conn net.Conn) (count uint32) {
	t.Helper()
	raw, err := conn.(*net.TCPConn).SyscallConn()
	testbed.RequireNoError(t, err)
	testbed.RequireNoError(t, raw.Control(func(fd uintptr) {
		info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
		testbed.RequireNoError(t, err)
		count = info.Data_segs_in
	}))
	return count
}

func TestBurstOfFlushesSharesPackets(t *testing.T) {
	testbed.SkipUnderRace(t) // the flushes would be too far apart
	const flushCount = 40
	addr := serveHTTP(t, "tcp", &uwsgi.Server{Protocols: testbed.NewAllProtocols(), Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, _ *uwsgi.Request) {
		for range flushCount {
			_, _ = w.WriteString("event")
			_ = w.Flush()
		}
	})})
	for name, protocols := range map[string]*http.Protocols{"HTTP/1.1": nil, "HTTP/2": testbed.NewHTTP2Protocols()} {
		testbed.WaitUntil(t, name+" flushes that share packets", func() bool {
			var conn net.Conn
			transport := &http.Transport{Protocols: protocols}
			defer transport.CloseIdleConnections()
			ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { conn = info.Conn }})
			request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr.String(), nil)
			testbed.RequireNoError(t, err)
			response, err := transport.RoundTrip(request)
			testbed.RequireNoError(t, err)
			defer response.Body.Close()
			if body, err := io.ReadAll(response.Body); err != nil || string(body) != strings.Repeat("event", flushCount) {
				t.Fatalf("the body is %q, with error %v", body, err)
			}
			return countReceivedSegments(t, conn) < flushCount/2
		})
	}
}
