package httpclient_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/baton/baton/httpclient"
	"github.com/baton/baton/internal/testbed"
)

// This file has the HTTP/2 servers of the tests.

// An http2Server is net/http's server, with all protocols.
type http2Server struct {
	*httptest.Server
	connectionCount, closeCount atomic.Int32
}

// newHTTP2Server returns a server that has not started.
func newHTTP2Server(t testing.TB, handler http.HandlerFunc) *http2Server {
	server := &http2Server{Server: httptest.NewUnstartedServer(handler)}
	server.Config.Protocols, server.Config.HTTP2 = testbed.NewAllProtocols(), new(http.HTTP2Config)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			server.connectionCount.Add(1)
		case http.StateClosed:
			server.closeCount.Add(1)
		default:
		}
	}
	t.Cleanup(server.Close)
	return server
}

// startTLS starts s with these ALPN protocols, and makes transport trust it.
func (s *http2Server) startTLS(t testing.TB, transport *httpclient.Transport, protocols ...string) *http2Server {
	certificate := testbed.NewCertificate(t)
	s.TLS, transport.TLSConfig = certificate.Server.Clone(), certificate.Client.Clone()
	s.TLS.NextProtos = protocols
	setOwnDispatcher(t, transport)
	s.StartTLS()
	return s
}

// setOwnDispatcher saves the second for which a private dispatcher outlives a connection that closes asynchronously.
func setOwnDispatcher(t testing.TB, transport *httpclient.Transport) {
	transport.Dispatcher = testbed.NewDispatcher(t, nil)
}

func (s *http2Server) expectConnectionCount(t *testing.T, expected int32) {
	t.Helper()
	if count := s.connectionCount.Load(); count != expected {
		t.Errorf("the server accepted %d connections, expected %d", count, expected)
	}
}

func startHTTP2Server(t testing.TB, transport *httpclient.Transport, handler http.HandlerFunc) *http2Server {
	return newHTTP2Server(t, handler).startTLS(t, transport, "h2", "http/1.1")
}

func writeProto(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Proto) }

// runForEachHTTP2API is runForEachAPI with one GOMAXPROCS.
func runForEachHTTP2API(t *testing.T, test func(t *testing.T, c testClient)) {
	t.Helper()
	for name, f := range map[string]requestFunc{"RoundTrip": roundTrip, "Send": sendAndWait} {
		t.Run(name, func(t *testing.T) { test(t, testClient{newTransport(t), t, f}) })
	}
}

func (c testClient) startRequest(ctx context.Context, spec testRequest) <-chan testResult {
	results := make(chan testResult, 1)
	go func() { results <- c.execute(ctx, c.Transport, spec) }()
	return results
}

// A frameServer is a cleartext server whose frames the test reads and writes on its own goroutine.
type frameServer struct {
	t        *testing.T
	listener net.Listener
	url      string
}

func startFrameServer(t *testing.T, transport *httpclient.Transport) *frameServer {
	transport.Protocols = testbed.NewHTTP2Protocols()
	setOwnDispatcher(t, transport)
	listener := testbed.Listen(t, "tcp")
	t.Cleanup(func() { _ = listener.Close() })
	return &frameServer{t, listener, "http://" + listener.Addr().String()}
}

type frameConn struct {
	*http2.Framer
	t        *testing.T
	socket   net.Conn
	settings map[http2.SettingID]uint32 // the client's
}

// acceptConn accepts a connection, and exchanges settings.
func (s *frameServer) acceptConn(settings ...http2.Setting) *frameConn {
	s.t.Helper()
	socket := testbed.Accept(s.t, s.listener)
	testbed.Expect(s.t, socket, http2.ClientPreface)
	c := &frameConn{http2.NewFramer(socket, socket), s.t, socket, make(map[http2.SettingID]uint32)}
	c.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	c.requireNoError(readFrameOfType[*http2.SettingsFrame](c).ForeachSetting(func(setting http2.Setting) error {
		c.settings[setting.ID] = setting.Val
		return nil
	}))
	c.requireNoError(c.WriteSettings(settings...))
	c.requireNoError(c.WriteSettingsAck())
	return c
}

func (c *frameConn) requireNoError(err error) {
	c.t.Helper()
	testbed.RequireNoError(c.t, err)
}

// readFrameOfType skips frames of other types.
func readFrameOfType[F http2.Frame](c *frameConn) F {
	c.t.Helper()
	for {
		frame, err := c.ReadFrame()
		c.requireNoError(err)
		if typed, ok := frame.(F); ok {
			return typed
		}
	}
}

func (c *frameConn) readRequestID() uint32 {
	c.t.Helper()
	return readFrameOfType[*http2.MetaHeadersFrame](c).StreamID
}

func (c *frameConn) readBody() (body string) {
	c.t.Helper()
	for {
		frame := readFrameOfType[*http2.DataFrame](c)
		body += string(frame.Data())
		if frame.StreamEnded() {
			return body
		}
	}
}

// writeHeader takes names and values in turn.
func (c *frameConn) writeHeader(id uint32, endsStream bool, fields ...string) {
	c.t.Helper()
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for field := range slices.Chunk(fields, 2) {
		c.requireNoError(encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1], Sensitive: true}))
	}
	c.requireNoError(c.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: block.Bytes(), EndStream: endsStream, EndHeaders: true}))
}

func (c *frameConn) writeResponse(id uint32, body string) {
	c.t.Helper()
	c.writeHeader(id, false, ":status", "200")
	c.requireNoError(c.WriteData(id, true, []byte(body)))
}

func (c *frameConn) expectCancel(id uint32) {
	c.t.Helper()
	if reset := readFrameOfType[*http2.RSTStreamFrame](c); reset.StreamID != id || reset.ErrCode != http2.ErrCodeCancel {
		c.t.Fatalf("got RST_STREAM %v on stream %d, expected CANCEL on stream %d", reset.ErrCode, reset.StreamID, id)
	}
}

// expectNoPing reads frames for duration.
func (c *frameConn) expectNoPing(duration time.Duration) {
	c.t.Helper()
	timer := time.AfterFunc(duration, func() { _ = http2.NewFramer(c.socket, nil).WritePing(false, [8]byte{}) })
	defer timer.Stop()
	if !readFrameOfType[*http2.PingFrame](c).IsAck() {
		c.t.Fatal("the client sent a PING, expected none")
	}
}

func expectBody(t *testing.T, results <-chan testResult, expected string) {
	t.Helper()
	if got := testbed.Receive(t, results, "the response"); got.err != nil || got.body != expected {
		t.Fatalf("got body %.80q and error %v, expected %.80q", got.body, got.err, expected)
	}
}
