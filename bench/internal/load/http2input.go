package load

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/http2"
)

// http2Input is the receiving state of an http2Client.
type http2Input struct {
	pending      []byte // an incomplete frame or header block
	hasSettings  bool
	unackedBytes int // received on the connection since the last WINDOW_UPDATE
	decoder      http2.Decoder
	header       http2.Header
}

func newProtocolError(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrUnexpectedResponse, fmt.Errorf(format, args...))
}

// consume processes the next input, which is nil at EOF. An error ends the connection.
func (c *http2Client) consume(input []byte) error {
	if input == nil {
		return io.ErrUnexpectedEOF
	}
	// Copy only enough to complete the pending frame, and parse the rest in place.
	for len(c.pending) > 0 && len(input) > 0 {
		pendingBytes, addedBytes := len(c.pending), min(len(input), http2.FrameHeaderBytes+http2.DefaultMaxFrameBytes)
		c.pending = append(c.pending, input[:addedBytes]...)
		size, err := c.consumeFrame(c.pending)
		if err != nil {
			return err
		}
		if size > 0 {
			c.pending, addedBytes = c.pending[:0], size-pendingBytes
		}
		input = input[addedBytes:]
	}
	for len(input) > 0 {
		size, err := c.consumeFrame(input)
		if size == 0 || err != nil {
			c.pending = append(c.pending, input...)
			return err
		}
		input = input[size:]
	}
	return nil
}

// consumeFrame handles the frame or header block at the start of input. size is zero if that is incomplete.
func (c *http2Client) consumeFrame(input []byte) (size int, err error) {
	var f http2.Frame
	size, parseErr := f.Parse(input, http2.DefaultMaxFrameBytes)
	switch {
	case !c.hasSettings && len(input) >= http2.FrameHeaderBytes && f.Type != http2.FrameSettings:
		return 0, newProtocolError("the server's first bytes are %q, not an HTTP/2 SETTINGS frame", input[:http2.FrameHeaderBytes])
	case parseErr != nil:
		return 0, newProtocolError("%w", parseErr)
	case size == 0:
		return 0, nil
	case f.Type != http2.FrameHeaders:
		return size, c.handleFrame(&f)
	}
	continuationBytes, isComplete, parseErr := c.decoder.DecodeBlock(&c.header, &f, input[size:], http2.DefaultMaxFrameBytes)
	if parseErr != nil {
		return 0, newProtocolError("%w", parseErr)
	}
	if !isComplete {
		return 0, nil
	}
	if s := c.streams[f.StreamID]; s != nil {
		c.handleHeader(s, f.Has(http2.FlagEndStream))
	}
	return size + continuationBytes, nil
}

func (c *http2Client) handleFrame(f *http2.Frame) error {
	s := c.streams[f.StreamID] // nil for the connection, and for a stream that has ended
	switch f.Type {
	case http2.FrameData:
		c.acknowledgeData(0, &c.unackedBytes, f.Length, connReceiveWindow)
		if s != nil {
			c.handleData(s, f)
		}
	case http2.FrameWindowUpdate:
		if f.StreamID == 0 {
			c.sendWindow += f.GetIncrement()
		} else if s != nil {
			s.sendWindow += f.GetIncrement()
		}
	case http2.FrameReset:
		if s != nil {
			c.finishStream(s, fmt.Errorf("the server reset the stream with %v", f.GetResetCode()))
		}
	case http2.FrameSettings:
		if !f.Has(http2.FlagAck) {
			return c.applySettings(f.Payload)
		}
	case http2.FramePing:
		if !f.Has(http2.FlagAck) {
			c.output = http2.AppendFrame(c.output, http2.FramePing, http2.FlagAck, 0, f.Payload)
		}
	case http2.FrameGoAway:
		return c.handleGoAway(f.GetGoAway())
	case http2.FramePushPromise, http2.FrameContinuation:
		return newProtocolError("a %v frame on stream %d is not allowed", f.Type, f.StreamID)
	default:
	}
	return nil
}

func (c *http2Client) applySettings(payload []byte) error {
	previousWindow := int(c.settings.InitialWindowSize)
	minTableSize, err := c.settings.Update(payload)
	if err != nil {
		return newProtocolError("%w", err)
	}
	for _, s := range c.streams {
		s.sendWindow += int(c.settings.InitialWindowSize) - previousWindow
	}
	c.encoder.SetMaxDynamicTableSizeLimit(minTableSize)
	c.hasSettings, c.isBlockReusable = true, false
	c.output = http2.AppendFrame(c.output, http2.FrameSettings, http2.FlagAck, 0, nil)
	return nil
}

func (c *http2Client) handleGoAway(lastStreamID uint32, code http2.ErrorCode, debugData []byte) error {
	if code != http2.CodeNoError {
		return fmt.Errorf("the server sent GOAWAY with %v and %.100q", code, debugData)
	}
	c.isDraining = true
	for _, s := range c.streams {
		if s.id > lastStreamID {
			c.removeStream(s)
			c.queueRequest(s.times)
		}
	}
	return nil
}

func (c *http2Client) handleData(s *http2Stream, f *http2.Frame) {
	if s.status < http.StatusOK {
		c.cancelStream(s, newProtocolError("DATA precedes the response header"))
		return
	}
	s.body.consume(&c.exchange.Expected, f.Payload)
	if f.Has(http2.FlagEndStream) {
		c.finishResponse(s, nil)
	} else {
		c.acknowledgeData(s.id, &s.unackedBytes, f.Length, streamReceiveWindow)
	}
}

func (c *http2Client) acknowledgeData(streamID uint32, unackedBytes *int, size, window int) {
	*unackedBytes += size
	if *unackedBytes >= window/2 {
		c.output = http2.AppendWindowUpdate(c.output, streamID, *unackedBytes)
		*unackedBytes = 0
	}
}

// handleHeader applies c.header, which is an interim response, the final response or the trailers.
func (c *http2Client) handleHeader(s *http2Stream, endsStream bool) {
	var err error
	switch {
	case s.status < http.StatusOK:
		s.status, err = c.header.CheckResponse()
		s.contentLength = c.header.ContentLength
	case endsStream:
		err = c.header.CheckTrailer()
	default:
		err = fmt.Errorf("the trailers of stream %d lack END_STREAM", s.id)
	}
	switch {
	case err != nil:
		c.cancelStream(s, newProtocolError("%w", err))
	case endsStream:
		c.finishResponse(s, c.header.Fields)
	}
}

func (c *http2Client) finishResponse(s *http2Stream, trailers []http2.Field) {
	err := errors.Join(c.exchange.Expected.checkResponse(s.status, &s.body), c.checkContentLength(s), c.checkTrailers(trailers))
	if len(s.unsentBody) > 0 {
		c.cancelStream(s, err)
	} else {
		c.finishStream(s, err)
	}
}

func (c *http2Client) checkContentLength(s *http2Stream) error {
	if s.contentLength == http1.NoLength || s.contentLength == int64(s.body.size) || c.exchange.Expected.IsHead || s.status == http.StatusNotModified {
		return nil
	}
	return newProtocolError("content-length is %d, but the body has %d bytes", s.contentLength, s.body.size)
}

func (c *http2Client) checkTrailers(trailers []http2.Field) error {
	name, value := c.exchange.ExpectedTrailer[0], c.exchange.ExpectedTrailer[1]
	if name == "" || slices.ContainsFunc(trailers, func(f http2.Field) bool { return f.Name == name && f.Value == value }) {
		return nil
	}
	return newProtocolError("the trailers %v lack %s: %s", trailers, name, value)
}
