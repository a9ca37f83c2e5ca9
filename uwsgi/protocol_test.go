package uwsgi

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

// A recordingProtocol has no connection and no optional interface, and records the response's calls.
type recordingProtocol struct {
	protocol // nil, so that a call of any other method panics
	state    requestState
	body     io.Reader
	calls    []string
}

func (p *recordingProtocol) record(format string, args ...any) {
	p.calls = append(p.calls, fmt.Sprintf(format, args...))
}

func (p *recordingProtocol) readBody(dst []byte) (int, error) { return p.body.Read(dst) }
func (p *recordingProtocol) hasDisconnected(bool) bool        { return false }
func (p *recordingProtocol) closeBody()                       { p.record("closeBody") }
func (p *recordingProtocol) abort(deliversOutput bool)        { p.record("abort %t", deliversOutput) }

func (p *recordingProtocol) writeHeader(h *responseHeader) {
	p.record("writeHeader %d %v %d", h.status, h.fields, h.contentLength)
}

func (p *recordingProtocol) writeBody(first, second []byte) error {
	p.record("writeBody %d", len(first)+len(second))
	return nil
}

func (p *recordingProtocol) finish(body []byte, _ []headerField, _ bool) error {
	p.record("finish %d", len(body))
	return nil
}

func TestServeCallsProtocolInDocumentedOrder(t *testing.T) {
	file := testbed.NewFile(t, make([]byte, minSendfileBytes))
	for name, test := range map[string]struct {
		handler  HandlerFunc
		expected []string
	}{
		"complete": {func(w *Response, r *Request) {
			w.AddHeader("A", "1")
			_, _ = io.Copy(w, r)
		}, []string{"closeBody", "writeHeader 200 [{A 1}] 4", "finish 4"}},
		"streamed": {func(w *Response, _ *Request) {
			_ = w.Flush()
			_, _ = w.WriteString("end")
		}, []string{"writeHeader 200 [{X-Accel-Buffering no}] -1", "writeBody 0", "closeBody", "finish 3"}},
		"aborted": {func(*Response, *Request) { panic(http.ErrAbortHandler) }, []string{"abort false"}},
		"no hijacker": {func(w *Response, _ *Request) {
			if _, err := w.Hijack(); errors.Is(err, http.ErrNotSupported) {
				w.SetStatus(http.StatusNotImplemented)
			}
		}, []string{"closeBody", "writeHeader 501 [] 0", "finish 0"}},
		"no fileSender": {func(w *Response, _ *Request) {
			w.AddHeader("Content-Length", "32768")
			_, _ = w.ReadFrom(file)
		}, []string{"closeBody", "writeHeader 200 [] 32768", "finish 32768"}},
	} {
		t.Run(name, func(t *testing.T) {
			server, p := &Server{Handler: test.handler}, &recordingProtocol{body: strings.NewReader("data")}
			server.initCore()
			p.state.init(p)
			p.state.begin(&server.config, 0)
			p.state.request.body.initStreamed(noLength)
			p.state.serve()
			p.state.reset()
			if !slices.Equal(p.calls, test.expected) {
				t.Fatalf("the calls are %q, expected %q", p.calls, test.expected)
			}
		})
	}
}
