package servers

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"

	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/internal/uwsgiwire"
)

// A responseRecorder is a minimal http.ResponseWriter.
type responseRecorder struct {
	header http.Header
	body   []byte
}

// Header implements http.ResponseWriter.
func (r *responseRecorder) Header() http.Header { return r.header }

// WriteHeader ignores the status, since validating the body also detects an error response.
func (r *responseRecorder) WriteHeader(int) {}

func (r *responseRecorder) Write(p []byte) (int, error) {
	r.body = append(r.body, p...)
	return len(p), nil
}

// Reset prepares r for another response.
func (r *responseRecorder) Reset() {
	clear(r.header)
	r.body = r.body[:0]
}

// A stdUWSGIConn holds the buffers of one connection of newStdUWSGIAdapter.
type stdUWSGIConn struct {
	input    *bufio.Reader
	response responseRecorder
	output   []byte
}

// newStdUWSGIAdapter serves h over uwsgi with a goroutine for each connection. It pools its buffers, sets no
// deadline and does not detect disconnects, all of which favours this baseline.
func newStdUWSGIAdapter(h http.Handler) child.ServeFunc {
	conns := sync.Pool{New: func() any {
		return &stdUWSGIConn{input: bufio.NewReaderSize(nil, 16<<10), response: responseRecorder{header: http.Header{}}}
	}}
	return func(network, addr string) error {
		return runAcceptLoop(network, addr, func(conn net.Conn) {
			c := conns.Get().(*stdUWSGIConn)
			defer conns.Put(c)
			c.input.Reset(conn)
			c.response.Reset()
			if r, err := c.readRequest(); err == nil {
				h.ServeHTTP(&c.response, r)
				c.output = AppendUWSGIResponse(c.output[:0], c.response.header.Get("Content-Type"), c.response.body)
				_, _ = conn.Write(c.output)
			}
		})
	}
}

// AppendUWSGIResponse appends a response with status 200 to dst.
func AppendUWSGIResponse(dst []byte, contentType string, body []byte) []byte {
	dst = append(append(append(dst, "HTTP/1.1 200 OK\r\nContent-Type: "...), contentType...), "\r\nContent-Length: "...)
	return append(append(strconv.AppendInt(dst, int64(len(body)), 10), "\r\n\r\n"...), body...)
}

func (c *stdUWSGIConn) readRequest() (*http.Request, error) {
	for {
		if _, err := c.input.Peek(c.input.Buffered() + 1); err != nil {
			return nil, err
		}
		input, _ := c.input.Peek(c.input.Buffered())
		p, err := uwsgiwire.Decode(input)
		if errors.Is(err, uwsgiwire.ErrIncomplete) {
			continue
		}
		r := &http.Request{URL: new(url.URL), Header: http.Header{}, ContentLength: p.ContentLength}
		for key, value := range uwsgiwire.All(string(input[uwsgiwire.HeaderSize:max(p.Size, uwsgiwire.HeaderSize)])) {
			switch name, isHeader := strings.CutPrefix(key, uwsgiwire.HeaderPrefix); {
			case isHeader:
				r.Header.Add(strings.ReplaceAll(name, "_", "-"), value)
			case key == "REQUEST_METHOD":
				r.Method = value
			case key == "QUERY_STRING":
				r.URL.RawQuery = value
			case key == "PATH_INFO":
				r.URL.Path = value
			}
		}
		_, _ = c.input.Discard(p.Size)
		r.Body = io.NopCloser(io.LimitReader(c.input, p.ContentLength))
		return r, err
	}
}
