package uwsgi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/valyala/bytebufferpool"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/internal/listen"
	"github.com/baton/baton/internal/roundtrip"
	"github.com/baton/baton/internal/spool"
	"github.com/baton/baton/internal/uwsgiwire"
	"github.com/baton/baton/net"
)

// A Transport is an http.RoundTripper that sends requests over uwsgi as nginx would, with a
// new connection for each request. Only Addr must be set. For each limit, zero selects the
// default and a negative value disables the limit. Do not change the fields after the first
// request. Its methods are safe for concurrent use.
type Transport struct {
	// Network and Addr are the server's address. By default Network is "unix" if Addr
	// contains a slash, and otherwise "tcp".
	Network, Addr string
	// Vars are sent with each request, after the standard variables, and replace those with the same key.
	Vars map[string]string
	// Dispatcher watches the connections. If nil, the transport creates one, and closes it
	// one second after its last connection.
	Dispatcher *dispatcher.Dispatcher

	// DialTimeout limits the total time of the name lookup and the connect. The default is 30 s.
	DialTimeout time.Duration
	// ResponseTimeout limits the wait for the response header after the request is sent,
	// and for a blocked write to make progress. The default is 2 minutes.
	ResponseTimeout time.Duration
	// MaxSpoolSize limits a request body of unknown length, in bytes. uwsgi sends the length
	// before the body, so such a body is spooled to a temporary file. The default is 1 GiB.
	MaxSpoolSize int64

	dialerOnce sync.Once // configures dialer
	dialer     net.Dialer
}

// packetPool has the buffers for serialized request packets.
var packetPool bytebufferpool.Pool

func (t *Transport) getRoundTripConfig() roundtrip.TransportConfig {
	return roundtrip.TransportConfig{ErrorPrefix: "uwsgi", ResponseTimeout: limit.ResolveDuration(t.ResponseTimeout, roundtrip.DefaultResponseTimeout)}
}

func (t *Transport) dial(ctx context.Context) (net.Stream, error) {
	if t.Addr == "" {
		return net.Stream{}, errors.New("uwsgi: Transport.Addr is empty")
	}
	t.dialerOnce.Do(func() { t.dialer.Dispatcher, t.dialer.Timeout = t.Dispatcher, t.DialTimeout })
	return t.dialer.DialContext(ctx, cmp.Or(t.Network, listen.InferNetwork(t.Addr)), t.Addr)
}

// Ping checks that the server is alive, as `uwsgi --ping` does.
func (t *Transport) Ping(ctx context.Context) error {
	stream, err := t.dial(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	config := t.getRoundTripConfig()
	ctx, cancel := context.WithTimeoutCause(ctx, config.ResponseTimeout, config.NewTimeoutError())
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()

	var header []byte
	_, err = stream.Write(uwsgiwire.AppendHeader(nil, uwsgiwire.Ping))
	if err == nil {
		header, err = stream.Peek(uwsgiwire.HeaderSize)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return fmt.Errorf("uwsgi: ping: %w", err)
	case uwsgiwire.Modifier(header[0]) != uwsgiwire.Ping:
		return fmt.Errorf("uwsgi: ping: the response starts with %q, expected modifier1 %d", header, uwsgiwire.Ping)
	default:
		return nil
	}
}

// RoundTrip implements http.RoundTripper. The request and response bodies are streamed. Read
// the response body to EOF, or close it. RoundTrip rejects a header with "_" in its name,
// which the server could not distinguish from "-", and a request with trailers, which uwsgi
// cannot carry.
func (t *Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	packet := packetPool.Get()
	defer packetPool.Put(packet)
	prepared := roundtrip.Request{Source: request, Context: request.Context(), StreamedBody: request.Body}
	defer func() {
		if prepared.StreamedBody != nil { // otherwise there is no body, or Do closes it
			_ = prepared.StreamedBody.Close() // the request already has its result
		}
	}()
	if err := t.prepare(&prepared, packet); err != nil {
		return nil, fmt.Errorf("uwsgi: %w", err)
	}
	stream, err := t.dial(request.Context())
	if err != nil {
		return nil, err
	}
	response, _, err := roundtrip.Do(roundtrip.Conn{Stream: stream}, &prepared) // a new connection is never retried
	if err == io.EOF {
		err = fmt.Errorf("uwsgi: the server closed the connection without a response: %w", err)
	}
	return response, err
}

// prepare serializes prepared.Source into packet, and sets the other fields of prepared.
func (t *Transport) prepare(prepared *roundtrip.Request, packet *bytebufferpool.ByteBuffer) error {
	request := prepared.Source
	if len(request.Trailer) > 0 {
		return fmt.Errorf("the protocol cannot carry Request.Trailer: send %q as headers", slices.Sorted(maps.Keys(request.Trailer)))
	}
	length, err := http1.BodyLength(request)
	if length == http1.NoLength && request.Method != http.MethodConnect { // a tunnel's input has no length
		prepared.StreamedBody, length, err = spoolRequestBody(request.Context(), request.Body, limit.ResolveSize(t.MaxSpoolSize, 1<<30))
	}
	if err != nil {
		return err
	}
	packet.B, err = uwsgiwire.AppendRequest(packet.B, request, length, t.Vars)
	if err != nil {
		return err
	}
	policy := roundtrip.NewPolicy(t.getRoundTripConfig(), request.Method, request.Header)
	policy.CloseConn, policy.AllowUpgrade, policy.ResetOnUploadError = true, true, true
	prepared.Policy, prepared.Header = policy, packet.B
	if length != 0 {
		prepared.SetStreamedBody(prepared.StreamedBody, http1.BodyFraming{Length: length})
	}
	return nil
}

// spoolRequestBody reads and closes a body of unknown length, and returns a copy of it and its length.
// The caller must close the copy, also after an error.
func spoolRequestBody(ctx context.Context, body io.ReadCloser, maxBytes int64) (_ io.ReadCloser, length int64, err error) {
	closeBody := sync.OnceFunc(func() { _ = body.Close() }) // a read reports any failure that matters
	defer closeBody()
	defer context.AfterFunc(ctx, closeBody)()
	s := new(spool.Spool)
	for err == nil && s.Len() <= maxBytes {
		var n int
		n, err = body.Read(s.Available())
		err = cmp.Or(context.Cause(ctx), s.Commit(n), err)
	}
	switch {
	case s.Len() > maxBytes:
		err = fmt.Errorf("%w: its length is unknown, and Transport.MaxSpoolSize is %d bytes", ErrBodyTooLarge, maxBytes)
	case err == io.EOF:
		err = nil
	}
	return s, s.Len(), err
}
