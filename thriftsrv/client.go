package thriftsrv

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/httpclient"
	"github.com/baton/baton/internal/thriftwire"
)

// A Protocol is how a Client encodes its calls.
type Protocol uint8

// The protocols.
const (
	Binary Protocol = iota
	Compact
	JSON
)

var formats = [...]thriftwire.Format{Binary: thriftwire.Binary, Compact: thriftwire.Compact, JSON: thriftwire.JSON}

// ClientOptions configure a Client. For each limit, zero selects the default and a
// negative value disables it.
type ClientOptions struct {
	// Transport sends the requests. The default is a new httpclient.Transport. A uwsgi.Transport sends them
	// directly to a uwsgi socket.
	Transport http.RoundTripper
	// Protocol is Binary by default.
	Protocol Protocol
	// Service is the name under which a multiplexed server has registered the service.
	Service string
	// Header is sent with each call. With "Accept-Encoding: gzip", replies may be compressed.
	Header http.Header
	// MaxMessageSize limits the size of a reply. The default is 32 MiB.
	MaxMessageSize int
	// MaxDepth limits the nesting depth of a reply's structs and containers. The default is 256.
	MaxDepth int
	// MaxExpansion limits the bytes that decompressing and decoding a reply may allocate, as a multiple of
	// its size on the wire or of 64 KiB, whichever is larger. The default is 1,024.
	MaxExpansion int
}

// A Client makes Thrift calls as HTTP requests. Pass it to a generated constructor such as
// NewCalculatorClient. It is safe for concurrent use.
//
// The generated wrapper is not: each call stores its response headers there without a lock. A wrapper is
// inexpensive, so create one for each call.
type Client struct {
	url           *url.URL
	transport     http.RoundTripper
	format        thriftwire.Format
	servicePrefix string // prepended to each method name
	header        http.Header
	limits        thriftwire.Limits
	lastSeqID     atomic.Int32
}

var _ thrift.TClient = (*Client)(nil)

// NewClient returns a Client for the endpoint at an http or https URL. opts may be nil.
func NewClient(endpoint string, opts *ClientOptions) (*Client, error) {
	opts = cmp.Or(opts, &ClientOptions{})
	u, err := url.Parse(endpoint)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		// The value is omitted, because it may contain a password.
		return nil, errors.New("thriftsrv: endpoint must be an http or https URL, such as http://localhost:8080/thrift; " +
			"for a plain socket, use Apache's TSocket")
	}
	if opts.Protocol > JSON {
		return nil, fmt.Errorf("thriftsrv: ClientOptions.Protocol is %d, which is not Binary, Compact or JSON", opts.Protocol)
	}
	c := &Client{
		url: u, transport: opts.Transport, format: formats[opts.Protocol],
		header: http.Header{}, limits: thriftwire.NewLimits(opts.MaxMessageSize, opts.MaxDepth).WithExpansion(opts.MaxExpansion),
	}
	if c.transport == nil {
		c.transport = &httpclient.Transport{DisableCompression: true} // Apache's Go handler would gzip every reply
	} else {
		// A transport that decompresses a reply hides its size on the wire, which MaxExpansion needs.
		c.header.Set("Accept-Encoding", "identity")
	}
	if opts.Service != "" {
		c.servicePrefix = opts.Service + thrift.MULTIPLEXED_SEPARATOR
	}
	c.header.Set("Content-Type", contentType)
	if password, _ := u.User.Password(); u.User != nil {
		(&http.Request{Header: c.header}).SetBasicAuth(u.User.Username(), password)
	}
	for name, values := range opts.Header.Clone() {
		c.header[http.CanonicalHeaderKey(name)] = values
	}
	return c, nil
}

// Call implements thrift.TClient. ctx bounds the call, and supplies the headers that thrift.SetWriteHeaderList
// names. meta has the response headers, except the standard ones that every HTTP server sends. A failure to
// receive a reply is a thrift.TTransportException.
func (c *Client) Call(ctx context.Context, method string, args, result thrift.TStruct) (meta thrift.ResponseMeta, err error) {
	codec, seqID := thriftwire.GetCodec(c.limits), c.lastSeqID.Add(1)
	defer codec.Release()
	kind := thrift.CALL
	if result == nil {
		kind = thrift.ONEWAY
	}
	p := codec.Open(c.format, nil)
	err = cmp.Or(p.WriteMessageBegin(ctx, c.servicePrefix+method, kind, seqID), args.Write(ctx, p), p.WriteMessageEnd(ctx), p.Flush(ctx))
	if err != nil {
		return meta, err
	}
	// A transport may continue to read the body after RoundTrip has returned.
	call := &clientCall{message: bytes.Clone(codec.Output())}
	defer call.reply.Release()
	header, err := c.postCall(ctx, call)
	if err != nil {
		return meta, thrift.NewTTransportExceptionFromError(fmt.Errorf("thriftsrv: calling %s: %w", method, err))
	}
	meta.Headers = extractCustomHeaders(header)
	reply := call.reply.Bytes()
	if result == nil && len(reply) == 0 {
		return meta, nil
	}
	if _, err := thriftwire.DetectEnvelope(reply); err != nil {
		return meta, thrift.NewTTransportExceptionFromError(fmt.Errorf("thriftsrv: the reply to %s: %w", method, err))
	}
	if result == nil { // a reply to a oneway is an exception, such as for an unknown method
		result = thrift.NewTApplicationException(thrift.UNKNOWN_APPLICATION_EXCEPTION, "")
	}
	var apache thrift.TStandardClient
	openReply := func() thrift.TProtocol {
		return codec.LimitAllocations(codec.Open(c.format, reply), thriftwire.GetResultSchema(result), method, call.replyWireBytes)
	}
	err = apache.Recv(ctx, openReply(), seqID, method, result)
	if e, ok := errors.AsType[thrift.TApplicationException](err); ok && e.TypeId() == thrift.WRONG_METHOD_NAME && c.servicePrefix != "" {
		// A server that is not multiplexed reports an unknown method under the prefixed name.
		err = apache.Recv(ctx, openReply(), seqID, c.servicePrefix+method, result)
	}
	return meta, err
}

// CloseIdleConnections closes the connections that the transport keeps for reuse.
func (c *Client) CloseIdleConnections() {
	(&http.Client{Transport: c.transport}).CloseIdleConnections()
}

// maxErrorBodyBytes limits how much of an error response's body is quoted in the error.
const maxErrorBodyBytes = 300

// A clientCall is the message of a call, and the buffer for its reply.
type clientCall struct {
	message        []byte
	body           bytes.Reader // of message
	reply          thriftwire.MessageBuffer
	replyWireBytes int // before decompression
}

func (c *Client) postCall(ctx context.Context, call *clientCall) (http.Header, error) {
	getBody := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(call.message)), nil }
	request := http.Request{
		Method: http.MethodPost, URL: c.url, Host: c.header.Get("Host"), Header: c.buildHeader(ctx),
		ContentLength: int64(len(call.message)), GetBody: getBody,
	}
	call.body.Reset(call.message)
	request.Body = io.NopCloser(&call.body)
	response, err := c.transport.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBodyBytes)) // the status is reported even if the read fails
		return nil, fmt.Errorf("status %d: %q", response.StatusCode, bytes.TrimSpace(text))
	}
	err = call.reply.ReadBody(response.Body, response.ContentLength, c.limits)
	call.replyWireBytes = len(call.reply.Bytes())
	if err == nil && call.replyWireBytes > 0 && response.Header.Get("Content-Encoding") == "gzip" {
		err = call.decompressReply(c.limits)
	}
	return response.Header, err
}

func (c *clientCall) decompressReply(limits thriftwire.Limits) error {
	compressed := c.reply
	defer compressed.Release()
	c.reply = thriftwire.MessageBuffer{}
	reader, err := gzip.NewReader(bytes.NewReader(compressed.Bytes()))
	if err != nil {
		return err
	}
	return c.reply.ReadCompressed(reader, c.replyWireBytes, limits)
}

// buildHeader returns c.header, or a copy with the headers that ctx adds.
func (c *Client) buildHeader(ctx context.Context) http.Header {
	names := thrift.GetWriteHeaderList(ctx)
	if len(names) == 0 {
		return c.header
	}
	header := c.header.Clone()
	for _, name := range names {
		if value, ok := thrift.GetHeader(ctx, name); ok {
			header.Set(name, value)
		}
	}
	return header
}

// extractCustomHeaders returns header without the standard fields, or nil if none remain.
func extractCustomHeaders(header http.Header) (custom thrift.THeaderMap) {
	for name, values := range header {
		switch name {
		case "Connection", "Content-Encoding", "Content-Length", "Content-Type", "Date", "Keep-Alive", "Server":
		default:
			if custom == nil {
				custom = make(thrift.THeaderMap)
			}
			custom[name] = strings.Join(values, ", ")
		}
	}
	return custom
}
