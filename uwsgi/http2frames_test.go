package uwsgi_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

// startHTTP2Server runs s in cleartext until the test ends, and returns its address and its log.
func startHTTP2Server(t *testing.T, s *uwsgi.Server) (net.Addr, *testbed.Log) {
	t.Helper()
	log := new(testbed.Log)
	s.Logger, s.Protocols = log.Logger(), testbed.NewAllProtocols()
	return testbed.ServeHTTP(t, "tcp", s), log
}

// A frameClient sends and receives single frames. What it writes is buffered until flush or the next read.
type frameClient struct {
	*http2.Framer
	t       *testing.T
	conn    testbed.Conn
	output  bytes.Buffer
	block   bytes.Buffer
	encoder *hpack.Encoder
	lastID  uint32
}

// dialFrames opens a connection, and completes the exchange of settings.
func dialFrames(t *testing.T, addr net.Addr, settings ...http2.Setting) *frameClient {
	t.Helper()
	c := &frameClient{t: t, conn: testbed.Dial(t, addr)}
	c.Framer, c.encoder = http2.NewFramer(&c.output, c.conn), hpack.NewEncoder(&c.block)
	c.AllowIllegalWrites, c.ReadMetaHeaders = true, hpack.NewDecoder(4096, nil)
	c.output.WriteString(http2.ClientPreface)
	_ = c.WriteSettings(settings...)
	_ = c.WriteSettingsAck()
	c.synchronize()
	return c
}

func serveFrames(t *testing.T, s *uwsgi.Server, settings ...http2.Setting) *frameClient {
	t.Helper()
	addr, _ := startHTTP2Server(t, s)
	return dialFrames(t, addr, settings...)
}

func (c *frameClient) flush() {
	c.t.Helper()
	if c.output.Len() > 0 {
		testbed.Send(c.t, c.conn, c.output.Bytes())
		c.output.Reset()
	}
}

// writeFields writes a header block with the names and values in pairs.
func (c *frameClient) writeFields(streamID uint32, endsStream bool, pairs ...string) {
	c.block.Reset()
	for pair := range slices.Chunk(pairs, 2) {
		_ = c.encoder.WriteField(hpack.HeaderField{Name: pair[0], Value: pair[1]})
	}
	fragments := slices.Collect(slices.Chunk(c.block.Bytes(), 16<<10))
	_ = c.WriteHeaders(http2.HeadersFrameParam{StreamID: streamID, BlockFragment: fragments[0], EndStream: endsStream, EndHeaders: len(fragments) == 1})
	for i, fragment := range fragments[1:] {
		_ = c.WriteContinuation(streamID, i == len(fragments)-2, fragment)
	}
}

// open starts a request, which has a body if its method is POST.
func (c *frameClient) open(method, path string, pairs ...string) (streamID uint32) {
	c.lastID = (c.lastID + 1) | 1
	c.writeFields(c.lastID, method != http.MethodPost, append([]string{":method", method, ":scheme", "http", ":authority", "example.test", ":path", path}, pairs...)...)
	return c.lastID
}

// readEvent describes the next frame that is not SETTINGS or WINDOW_UPDATE, or returns "EOF".
func (c *frameClient) readEvent() string {
	c.t.Helper()
	c.flush()
	for {
		frame, err := c.ReadFrame()
		if err == io.EOF {
			return "EOF"
		}
		testbed.RequireNoError(c.t, err)
		id, suffix := frame.Header().StreamID, ""
		if frame.Header().Flags.Has(http2.FlagDataEndStream) {
			suffix = " end"
		}
		switch f := frame.(type) {
		case *http2.MetaHeadersFrame:
			return fmt.Sprintf("%d %s=%s%s", id, f.Fields[0].Name, f.Fields[0].Value, suffix)
		case *http2.DataFrame:
			return fmt.Sprintf("%d data %s%s", id, f.Data(), suffix)
		case *http2.RSTStreamFrame:
			return fmt.Sprintf("%d reset %v", id, f.ErrCode)
		case *http2.GoAwayFrame:
			return fmt.Sprintf("goaway %d %v", f.LastStreamID, f.ErrCode)
		case *http2.PingFrame:
			return fmt.Sprintf("ping %s%s", f.Data, strings.Replace(suffix, "end", "ack", 1))
		}
	}
}

// expect requires the next events. A pattern that ends in "*" is a prefix.
func (c *frameClient) expect(patterns ...string) {
	c.t.Helper()
	for _, pattern := range patterns {
		prefix, isPrefix := strings.CutSuffix(pattern, "*")
		if event := c.readEvent(); event != pattern && (!isPrefix || !strings.HasPrefix(event, prefix)) {
			c.t.Fatalf("received %.200q, expected %q", event, pattern)
		}
	}
}

// skipTo reads up to an event with prefix, and returns it.
func (c *frameClient) skipTo(prefix string) string {
	c.t.Helper()
	for {
		switch event := c.readEvent(); {
		case strings.HasPrefix(event, prefix):
			return event
		case event == "EOF":
			c.t.Fatalf("the connection ended, expected %q", prefix)
		}
	}
}

// synchronize returns when the server has handled all earlier frames, and requires that it has sent no event.
func (c *frameClient) synchronize() {
	c.t.Helper()
	_ = c.WritePing(false, [8]byte([]byte("together")))
	c.expect("ping together ack")
}

// writeBody writes size bytes, without regard to flow control.
func (c *frameClient) writeBody(streamID uint32, size int) {
	for payload := range slices.Chunk(make([]byte, size), 16<<10) {
		_ = c.WriteData(streamID, false, payload)
	}
}
