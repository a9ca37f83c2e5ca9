package httpclient

import (
	"errors"

	"github.com/baton/baton/internal/http1"
)

const (
	defaultMaxBodyBytes = 32 << 20
	// maxGrowthFactor limits a response buffer to this multiple of the bytes received, so that a
	// large Content-Length alone does not allocate memory.
	maxGrowthFactor = 32
)

// receiveResponse consumes the part of the response that has arrived, without blocking. It runs in c's stream handler.
func (r *asyncRequest) receiveResponse(c *conn) {
	attempt := &r.attempt
	input, inputErr := c.stream.Pending()
	consumed, err := r.parseResponse(input)
	c.stream.Discard(consumed)
	if errors.Is(err, http1.ErrIncomplete) && inputErr == nil && attempt.Body.Remaining() > 0 {
		inputErr = r.readBodyUnbuffered(c)
		if attempt.Body.Done() {
			err, attempt.KeepAlive = nil, attempt.KeepAlive && c.probeIdle()
		}
	}
	if errors.Is(err, http1.ErrIncomplete) {
		if inputErr == nil {
			return
		}
		err = attempt.EndInput(inputErr)
	}
	attempt.KeepAlive = attempt.KeepAlive && consumed == len(input) && inputErr == nil
	c.request.Store(nil)
	if errors.Is(err, ErrBodyTooLarge) {
		attempt.Cancel(err) // so that it is reported without a prefix
	}
	r.endRead(err)
}

// parseResponse copies the response from input. It returns http1.ErrIncomplete until the response is complete.
func (r *asyncRequest) parseResponse(input []byte) (consumed int, err error) {
	response, body := &r.response, &r.attempt.Body
	if !r.attempt.HasHeader() {
		var header []byte
		consumed, header, err = r.attempt.ParseHeader(&response.parser, input)
		if err != nil {
			return consumed, err
		}
		r.stopHeaderTimer()
		response.growBuffer(len(input), int64(len(header))+max(body.Remaining(), 0))
		response.appendData(header)
	}
	maxBodyBytes := r.transport.getMaxBodyBytes()
	if body.Remaining() > maxBodyBytes {
		return consumed, ErrBodyTooLarge
	}
	n, err := body.Skip(input[consumed:], response.appendData)
	switch {
	case err != nil:
	case int64(len(response.buffer.B)-response.parser.Size) > maxBodyBytes:
		err = ErrBodyTooLarge
	case !body.Done():
		err = http1.ErrIncomplete
	}
	return consumed + n, err
}

// readBodyUnbuffered reads a fixed-length body from the socket directly into the response, which
// saves a copy. It returns when the body is complete or the read would block.
func (r *asyncRequest) readBodyUnbuffered(c *conn) error {
	response, body := &r.response, &r.attempt.Body
	for !body.Done() {
		if len(response.buffer.Available()) == 0 {
			response.growBuffer(1, body.Remaining())
		}
		available := response.buffer.Available()
		n, err := c.stream.TryRead(available[:min(int64(len(available)), body.Remaining())])
		if n == 0 {
			return err
		}
		response.buffer.Extend(n)
		body.Advance(n)
	}
	return nil
}

// populateResponse sets the exported fields of the complete response.
func (r *asyncRequest) populateResponse() *Response {
	response := &r.response
	data, headerBytes := response.buffer.B, response.parser.Size
	response.StatusCode, response.head, response.Body = response.parser.Status, data[:headerBytes], data[headerBytes:]
	r.attempt.Body.MergeTrailers(&response.Trailer)
	return response
}

// growBuffer reserves capacity for expectedBytes more bytes, of which receivedBytes have arrived,
// within maxGrowthFactor.
func (r *Response) growBuffer(receivedBytes int, expectedBytes int64) {
	r.buffer = r.buffer.Grow(int(min(expectedBytes, int64(maxGrowthFactor*(len(r.buffer.Bytes())+receivedBytes)))))
}

func (r *Response) appendData(p []byte) {
	if len(r.buffer.Available()) < len(p) {
		r.growBuffer(len(p), int64(len(r.buffer.B)+len(p)))
	}
	r.buffer.B = append(r.buffer.B, p...)
}

func (r *Response) reset() {
	r.buffer, r.head, r.Body, r.Trailer = r.buffer.ResetOrRelease(), nil, nil, nil
}
