package httpclient

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/valyala/bytebufferpool"

	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/roundtrip"
)

// maxInlineBodyBytes is the largest in-memory body that the calling goroutine writes together with
// the header. It fits in the send buffer of an idle socket, so the write does not block.
const maxInlineBodyBytes = 32 << 10

// headerPool has the buffers for serialized request headers. It is separate from the default pool, so
// that its buffer size adapts to headers alone.
var headerPool bytebufferpool.Pool

// A preparedRequest is a request of RoundTrip, serialized once for all of its attempts.
type preparedRequest struct {
	roundtrip.Request
	route        route
	requestsGzip bool // the transport added Accept-Encoding, and so decodes the response

	headerBuffer *bytebufferpool.ByteBuffer // backs Header
	bodyBuffer   *buffer.Buffer             // backs InlineBody; may be nil
}

// prepare validates and serializes request. The caller must set p.Context first, and call p.release, also after an error.
func (p *preparedRequest) prepare(t *Transport, request *http.Request) (err error) {
	// Until an attempt takes the body, release closes it.
	p.Source, p.StreamedBody, p.headerBuffer = request, request.Body, headerPool.Get()
	head := http1.RequestHead{Method: request.Method, URL: request.URL, Host: request.Host, Header: request.Header}
	head.BodyFraming, err = http1.SelectFraming(request, p.isBodyEmpty)
	if err != nil {
		return fmt.Errorf("httpclient: %w", err)
	}
	p.route, err = t.resolveRoute(&head, func() *http.Request { return request })
	if err != nil {
		return err
	}
	p.Policy = t.newPolicy(p.Context, &head)
	p.Policy.ResetOnUploadError = head.IsTunnel() // only a reset marks an unframed body as truncated
	p.requestsGzip = !t.DisableCompression && head.Method != http.MethodHead && !http1.HasValue(head.Header, "Accept-Encoding") && !http1.HasValue(head.Header, "Range")
	err = p.serializeHeader(t, &head)
	if err != nil || head.Length == 0 {
		return err
	}
	// GetBody implies a body in memory, so reading it does not block.
	isInMemory := request.GetBody != nil && !head.IsTunnel()
	if isInMemory && !head.Chunked && !p.Policy.ExpectsContinue && head.Length <= maxInlineBodyBytes {
		return p.readInlineBody(int(head.Length))
	}
	p.SetStreamedBody(p.StreamedBody, head.BodyFraming)
	p.DeferHeader = isInMemory
	p.Policy.Replayable = p.Policy.Replayable && request.GetBody != nil
	return nil
}

// isBodyEmpty reports whether a body of unknown length can be omitted.
func (p *preparedRequest) isBodyEmpty() (empty bool) {
	if usuallyHasNoBody(p.Source.Method) {
		p.StreamedBody, empty = probeBody(p.Context, p.StreamedBody)
	}
	return empty
}

// serializeHeader sets p.Header. That includes the last chunk of an empty chunked body.
func (p *preparedRequest) serializeHeader(t *Transport, head *http1.RequestHead) error {
	header, err := t.appendHead(p.headerBuffer.B, head, p.route)
	if err != nil {
		return err
	}
	if p.requestsGzip {
		header = append(header, "Accept-Encoding: gzip\r\n"...)
	}
	// A server that rejects a CONNECT must not parse the tunnel's bytes as requests.
	if (p.Source.Close || head.IsTunnel()) && !p.Policy.CloseConn {
		header, p.Policy.CloseConn = append(header, "Connection: close\r\n"...), true
	}
	header = t.applyDisableKeepAlives(header, head.Header, &p.Policy)
	trailer := p.Source.Trailer
	if len(trailer) > 0 {
		header = http1.AppendField(header, "Trailer", strings.Join(slices.Sorted(maps.Keys(trailer)), ","))
	}
	header = append(header, '\r', '\n')
	if head.Chunked && head.Length == 0 {
		header, _ = http1.AppendLastChunk(header, trailer) // SelectFraming has validated trailer
	}
	p.headerBuffer.B, p.Header = header, header
	setFieldReporter(&p.Policy, header, head.Header, p.Source.Close)
	return nil
}

// readInlineBody reads the body, which must have exactly length bytes, into p.InlineBody.
func (p *preparedRequest) readInlineBody(length int) error {
	p.bodyBuffer = buffer.Get(length + 1)
	data := p.bodyBuffer.Available()[:length+1]
	n, err := io.ReadFull(p.StreamedBody, data)
	if err != nil && err != io.EOF && err != io.ErrUnexpectedEOF {
		return err
	}
	if n != length {
		return fmt.Errorf("httpclient: the length of the request body differs from its ContentLength of %d", length)
	}
	p.InlineBody = data[:length]
	return nil
}

// rewindBody replaces a streamed body that a failed attempt has consumed.
func (p *preparedRequest) rewindBody() error {
	if p.Policy.WriteMode == roundtrip.WriteInline || p.StreamedBody != nil {
		return nil
	}
	body, err := p.Source.GetBody()
	if err != nil {
		return err
	}
	p.SetStreamedBody(body, p.Framing)
	return nil
}

// release frees p's buffers, and closes the request body unless an attempt has taken it.
func (p *preparedRequest) release() {
	headerPool.Put(p.headerBuffer)
	p.bodyBuffer.Release()
	if p.StreamedBody != nil {
		_ = p.StreamedBody.Close() // the request already has its result
	}
}
