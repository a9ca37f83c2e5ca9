package httpclient

import (
	"context"
	"iter"
	"net/http"
	"net/url"
	"slices"

	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/roundtrip"
)

// A Request is the input of Send.
type Request struct {
	Method string // GET if empty
	URL    *url.URL
	Host   string // URL.Host if empty
	Header http.Header
	// Body must not be modified until the response handler is called. The other
	// fields may be modified as soon as Send returns.
	Body []byte
}

// A Response is a complete response. It, and the slices that it contains and returns,
// are valid only until its handler returns. Copy any data that is needed afterwards.
type Response struct {
	StatusCode int
	Body       []byte      // without chunk framing; a Content-Encoding is not decoded
	Trailer    http.Header // nil unless trailers followed the body

	parser http1.ResponseParser
	head   []byte
	buffer *buffer.Buffer // contains head, followed by Body
}

// Header returns the first value of the header called name, ignoring case, or nil.
func (r *Response) Header(name string) []byte {
	value, _ := r.parser.Lookup(r.head, name)
	return slices.Clip(value)
}

// Headers yields the header fields as they were received, in order.
func (r *Response) Headers() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for _, f := range r.parser.Fields {
			if !yield(slices.Clip(http1.SliceSpan(r.head, f.Name)), slices.Clip(http1.SliceSpan(r.head, f.Value))) {
				return
			}
		}
	}
}

// A ResponseHandler receives the result of Send: either a response or an error. It
// runs on a worker, and may block.
type ResponseHandler interface {
	HandleResponse(r *Response, err error)
}

// ResponseHandlerFunc adapts a function to ResponseHandler.
type ResponseHandlerFunc func(r *Response, err error)

// HandleResponse calls f.
func (f ResponseHandlerFunc) HandleResponse(r *Response, err error) { f(r, err) }

// Send starts sending r, and returns immediately. It later calls h exactly once, never
// from within Send. It uses no goroutine while it connects or waits; a TLS or proxy
// handshake occupies a worker. In the steady state it allocates nothing, unless ctx
// can be cancelled or Proxy is set.
//
// h needs a worker. Code on the same dispatcher that must wait for the result
// should use RoundTrip, which needs none.
//
// Send does not follow redirects, store cookies or decode gzip. It retries under the
// same conditions as RoundTrip. The httptrace hooks of ctx must not block.
func (t *Transport) Send(ctx context.Context, r *Request, h ResponseHandler) {
	request := newAsyncRequest(ctx, t, h)
	if err := request.prepare(r); err != nil {
		request.deliverResult(convertPrepareError(err, r.Header, nil))
		return
	}
	request.start()
}

// prepare validates and serializes source.
func (r *asyncRequest) prepare(source *Request) (err error) {
	head := http1.RequestHead{Method: source.Method, URL: source.URL, Host: source.Host, Header: source.Header, Length: int64(len(source.Body))}
	r.route, err = r.transport.resolveRoute(&head, func() *http.Request {
		return (&http.Request{Method: source.Method, URL: source.URL, Host: source.Host, Header: source.Header}).WithContext(r.ctx)
	})
	if err != nil {
		return err
	}
	header, err := r.transport.appendHead(r.header.B[:0], &head, r.route)
	if err != nil {
		return err
	}
	r.policy = r.transport.newPolicy(r.ctx, &head)
	header = appendCredentials(header, source.Header, "Authorization", source.URL.User)
	header = r.transport.applyDisableKeepAlives(header, source.Header, &r.policy)
	header = append(header, '\r', '\n')
	r.header.B, r.body = header, source.Body
	setFieldReporter(&r.policy, header, source.Header, false)
	if len(r.body) > maxInlineBodyBytes || r.policy.ExpectsContinue {
		r.policy.WriteMode = roundtrip.WriteKnownLength
	}
	return nil
}
