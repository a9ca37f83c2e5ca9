package suites

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/http2"
	"github.com/baton/baton/internal/testbed"
)

const (
	// validStreamCount is the number of concurrent valid requests on the HTTP/2 connection.
	validStreamCount = 16
	// maxFaultyStreamCount is the most streams that a faulty HTTP/2 client opens on one connection.
	maxFaultyStreamCount = 12
	// cancelInterval keeps the valid client's resets below the server's rate limit.
	cancelInterval = 20 * time.Millisecond
)

// startHTTP2Clients starts the valid and the faulty HTTP/2 clients. The valid ones use net/http, which shares no
// code with the server. They share one connection, which must last for the whole run, and which the caller closes.
func (soak *soakTest) startHTTP2Clients(run *soakRun) (*http.ClientConn, error) {
	addr := protocols[1].addr(soak.server)
	transport := &http.Transport{
		Protocols: testbed.NewHTTP2Protocols(),
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, addr.Network(), addr.String())
		},
	}
	conn, err := transport.NewClientConn(run.requestCtx, "http", "localhost:80")
	if err != nil {
		return nil, err
	}
	run.repeat(validStreamCount, "a valid request over HTTP/2", func() error {
		soak.http2Count.Add(1)
		return soak.sendValidRequest(run.requestCtx, conn, []string{digestPath, echoPath}[rand.IntN(2)])
	})
	run.repeat(1, "a cancelled request over HTTP/2", func() error { return soak.cancelRequest(run.requestCtx, conn) })
	soak.startFaultyClients(run, addr, encodeHTTP2Faults)
	return conn, nil
}

// cancelRequest resets a stream on the connection that the valid requests share.
func (soak *soakTest) cancelRequest(ctx context.Context, transport http.RoundTripper) error {
	defer soak.faultCount.Add(1)
	ctx, cancel := context.WithTimeout(ctx, cancelInterval)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost/wait", nil)
	if err != nil {
		return err
	}
	response, err := transport.RoundTrip(request)
	switch {
	case err == nil:
		return errors.Join(fmt.Errorf("got status %d, expected no response", response.StatusCode), response.Body.Close())
	case errors.Is(err, context.DeadlineExceeded):
		return nil
	default:
		return err
	}
}

// encodeHTTP2Faults returns all that one faulty client sends. It never replenishes its receive windows, which
// may be closed from the start. Each of its requests is complete, abandoned in its body or reset.
func encodeHTTP2Faults() []byte {
	settings := http2.GetDefaultSettings()
	settings.InitialWindowSize = []uint32{0, 1, http2.DefaultWindowBytes, http2.MaxWindowBytes}[rand.IntN(4)]
	output := settings.AppendFrame([]byte(http2.Preface))
	output = http2.AppendFrame(output, http2.FrameSettings, http2.FlagAck, 0, nil)
	if rand.IntN(4) == 0 { // the socket fills before the connection's window does
		output = http2.AppendWindowUpdate(output, 0, http2.MaxWindowBytes-http2.DefaultWindowBytes)
	}
	var encoder http2.Encoder
	encoder.Init(http2.DefaultHeaderTableSize)
	for index := range 1 + rand.IntN(maxFaultyStreamCount) {
		output = appendFaultyStream(output, &encoder, uint32(2*index+1))
	}
	if rand.IntN(10) == 0 {
		output = http2.AppendGoAway(output, 0, http2.CodeNoError, "")
	}
	return output
}

func appendFaultyStream(output []byte, encoder *http2.Encoder, streamID uint32) []byte {
	fields := []http2.Field{
		{Name: ":method", Value: http.MethodPost}, {Name: ":scheme", Value: "http"}, {Name: ":authority", Value: "localhost"},
		{Name: ":path", Value: selectFaultTarget()}, {Name: "nonce", Value: strconv.Itoa(rand.Int())},
	}
	body := make([]byte, rand.IntN(1<<rand.IntN(16)))
	contentLength := []int64{http1.NoLength, int64(len(body)), int64(len(body)), rand.Int64N(1 << 16)}[rand.IntN(4)]
	output = encoder.AppendBlock(output, streamID, 0, fields, contentLength, http2.DefaultMaxFrameBytes)
	for chunk := range slices.Chunk(body, http2.DefaultMaxFrameBytes) {
		output = http2.AppendFrame(output, http2.FrameData, 0, streamID, chunk)
	}
	if rand.IntN(3) > 0 {
		output = http2.AppendFrame(output, http2.FrameData, http2.FlagEndStream, streamID, nil)
	}
	if rand.IntN(3) == 0 {
		output = http2.AppendReset(output, streamID, http2.CodeCancel)
	}
	return output
}
