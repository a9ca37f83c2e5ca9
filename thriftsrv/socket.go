package thriftsrv

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	stdnet "net"
	"net/http"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/membudget"
	"github.com/baton/baton/internal/reqtrack"
	"github.com/baton/baton/internal/thriftwire"
	"github.com/baton/baton/net"
)

// socketProtocol is the state that a Server's connections share.
type socketProtocol struct {
	service
	tracker *reqtrack.Tracker
	kinds   callKindCache
	memory  membudget.Budget // for partial messages, running calls and decompressed messages
}

// GetBudget implements membudget.Owner.
func (p *socketProtocol) GetBudget() *membudget.Budget { return &p.memory }

// A socketConn is the handler of one connection. Its mutable fields are used only by ServeStream, which never
// runs concurrently for one connection.
type socketConn struct {
	protocol   *socketProtocol
	remoteAddr stdnet.Addr         // cached, because getpeername fails after a reset
	scanner    *thriftwire.Scanner // nil until an unframed message arrives
	usedJSON   bool                // the last unframed message was JSON, so whitespace may follow it
	// discardBytes is the remainder of a rejected frame.
	discardBytes int32
}

// ServeStream attaches a socketConn to s when its first input arrives.
func (p *socketProtocol) ServeStream(s net.Stream) error {
	c := &socketConn{protocol: p, remoteAddr: s.RemoteAddr()}
	if err := s.Attach(c); err != nil {
		return err
	}
	return c.ServeStream(s)
}

// ServeStream handles one call, if it has arrived completely.
func (c *socketConn) ServeStream(s net.Stream) error {
	input, readErr := s.Pending()
	if c.discardBytes > 0 {
		discarded := s.Discard(int(c.discardBytes))
		c.discardBytes -= int32(discarded)
		return nil
	}
	if c.usedJSON {
		input = input[s.Discard(len(input)-len(bytes.TrimLeft(input, thriftwire.JSONWhitespace))):]
	}
	if len(input) == 0 {
		return readErr
	}
	envelope, size, err := c.findMessageEnd(input)
	switch {
	case err == nil:
		s.Discard(size)
		return c.handleCall(s, envelope, input[:size])
	case 'A' <= input[0] && input[0] <= 'Z': // the first byte of an HTTP method, and of no Thrift message
		return rejectHTTP(s)
	case !errors.Is(err, thriftwire.ErrIncomplete):
		return c.protocol.rejectRawInput(s, envelope, input, thrift.PROTOCOL_ERROR, err)
	case errors.Is(readErr, membudget.ErrExhausted):
		return c.shedPartialCall(s, envelope, input, errors.Unwrap(readErr)) // without the socket's address
	case readErr != nil:
		return fmt.Errorf("thriftsrv: the connection ended %d bytes into a call", len(input))
	default:
		return nil
	}
}

// findMessageEnd returns the envelope and the size of the first message in input, or ErrIncomplete.
func (c *socketConn) findMessageEnd(input []byte) (envelope thriftwire.Envelope, size int, err error) {
	envelope, err = thriftwire.DetectEnvelope(input)
	switch {
	case err != nil:
	case envelope.Framing != thriftwire.Unframed:
		size, err = thriftwire.ParseFrameSize(input, c.protocol.limits)
	default:
		if c.scanner == nil {
			c.scanner = new(thriftwire.Scanner)
		}
		size, err = c.scanner.Scan(envelope.Format, input, c.protocol.limits)
		if err == nil {
			c.scanner.Reset()
			c.usedJSON = envelope.Format == thriftwire.JSON
		}
	}
	return envelope, size, err
}

// handleCall runs the complete call in input, and writes its reply. An error closes the connection.
func (c *socketConn) handleCall(s net.Stream, envelope thriftwire.Envelope, input []byte) error {
	p, call := c.protocol, &socketCall{socketConn: c, stream: s, outcome: reqtrack.Outcome{StartTime: clock.Now()}}
	call.outcome.ShardIndex = p.tracker.SelectShard(s)
	call.ctx.Init(p.tracker, nil, call)
	call.methodContext.Context, call.methodContext.socket = &call.ctx, call
	state := p.newCallState(envelope, len(input))
	defer state.release()
	defer call.finishCall(&state)
	message, err := state.extractMessage(&call.methodContext, input)
	header := &call.methodContext.messageHeader
	switch {
	case s.IsWriteClosed() && p.getCallKind(*header) == kindTwoWay:
		// The client reads EOF. The call has not run, so a retry is safe.
		call.outcome.Status = http.StatusServiceUnavailable
		return nil
	case errors.Is(err, membudget.ErrExhausted):
		call.outcome.Status, call.outcome.Shed = http.StatusServiceUnavailable, true
		return p.shedCall(&call.methodContext, s, &state, *header, err)
	case err != nil:
	case !call.tryAdmit():
		call.outcome.Status = http.StatusServiceUnavailable
		state.encodeException(*header, thrift.INTERNAL_ERROR, errOverloaded.Error())
	case p.tracker.HasTimeout():
		call.startDeadline(envelope, input)
		defer call.deadline.Stop() // in case the method calls runtime.Goexit
		call.deadline.Run(func() { err = call.processAndRecordKind(&state, message) })
	default:
		err = call.processAndRecordKind(&state, message)
	}
	switch {
	case !call.deadline.Stop():
		call.outcome.Status = http.StatusGatewayTimeout
		return nil
	case errors.Is(err, thrift.ErrAbandonRequest):
		return io.EOF
	case err != nil:
		state.rejected = true
		if call.isOneway() {
			// The client would not notice a close, and the calls pipelined after this one would be lost.
			p.logWarning(&call.methodContext, "thriftsrv: call rejected", header.Name, err)
			return nil
		}
		return state.rejectCall(s, *header, thrift.PROTOCOL_ERROR, err)
	case len(state.codec.Output()) == 0, state.failed && call.isOneway(), header.Type == thrift.ONEWAY:
		return nil // the client would read any reply as the reply to its next call
	case s.IsWriteClosed():
		return nil // a failed write would close the connection, and lose the oneways pipelined after this call
	}
	reply, err := state.frameReply(call.methodContext.getReplyHeaders())
	if err != nil {
		return err
	}
	call.outcome.Bytes = int64(len(reply))
	return s.WriteLater(reply)
}

// shedPartialCall rejects an incomplete call whose buffer would exceed MaxMemory. The connection can stay open
// only if the call is framed, because only then is its end known.
func (c *socketConn) shedPartialCall(s net.Stream, envelope thriftwire.Envelope, input []byte, cause error) error {
	p := c.protocol
	state := p.newCallState(envelope, len(input))
	defer state.release()
	header := state.peekMessageHeader(input)
	outcome := reqtrack.Outcome{StartTime: clock.Now(), Status: http.StatusServiceUnavailable, Shed: true}
	if p.tracker.End(&outcome) {
		p.tracker.Log(&outcome, reqtrack.LogFields{Method: header.Name, Remote: c.remoteAddr.String()})
	}
	if envelope.Framing == thriftwire.Unframed {
		return state.rejectCall(s, header, thrift.INTERNAL_ERROR, cause)
	}
	c.discardBytes = int32(int(binary.BigEndian.Uint32(input)) - len(envelope.Payload(input)))
	s.Discard(len(input))
	return p.shedCall(p.tracker.BaseContext(), s, &state, header, cause)
}

// shedCall rejects a call whose end is known. It returns nil if the connection can stay open.
func (p *socketProtocol) shedCall(ctx context.Context, s net.Stream, state *callState, header thriftwire.MessageHeader, cause error) error {
	kind := p.getCallKind(header)
	if kind == kindUnknown {
		// The client of a oneway would read the exception as the reply to its next call.
		return state.rejectCall(s, header, thrift.INTERNAL_ERROR, cause)
	}
	p.logWarning(ctx, "thriftsrv: call rejected", header.Name, cause)
	if kind != kindOneway {
		state.sendException(s, header, thrift.INTERNAL_ERROR, cause)
	}
	return nil
}

// rejectRawInput is rejectCall for input that has no callState, and may be incomplete.
func (p *socketProtocol) rejectRawInput(s net.Stream, envelope thriftwire.Envelope, input []byte, exceptionType int32, cause error) error {
	state := p.newCallState(envelope, len(input))
	defer state.release()
	return state.rejectCall(s, state.peekMessageHeader(input), exceptionType, cause)
}

// peekMessageHeader returns the header of the call in input, which may be incomplete, or the zero value.
func (state *callState) peekMessageHeader(input []byte) thriftwire.MessageHeader {
	message := state.Payload(input)
	if state.Framing == thriftwire.THeader {
		state.frame = thriftwire.OpenHeaderFramePrefix(input, state.limits)
		state.Format, message = state.frame.Format, state.frame.Message()
	}
	return state.codec.PeekMessageHeader(state.Format, message)
}

// rejectCall sends cause as an exception, if the message header could be decoded. It returns the error that
// closes the connection.
func (state *callState) rejectCall(s net.Stream, header thriftwire.MessageHeader, exceptionType int32, cause error) error {
	state.sendException(s, header, exceptionType, cause)
	// Not %w: a cause that wraps io.EOF would not be logged.
	return fmt.Errorf("thriftsrv: call rejected: %.1000s", cause)
}

func (state *callState) sendException(s net.Stream, header thriftwire.MessageHeader, exceptionType int32, cause error) {
	if header.Type != thrift.CALL || s.IsWriteClosed() {
		return
	}
	state.encodeException(header, exceptionType, cause.Error())
	reply, err := state.frameReply(nil)
	if err == nil {
		_ = s.WriteLater(reply) // fails if the client has disconnected
	}
}

var errHTTPRequest = errors.New("thriftsrv: this socket serves Thrift, not HTTP: connect with Apache's TSocket, or serve thriftsrv.NewHandler")

func rejectHTTP(s net.Stream) error {
	const format = "HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s\n"
	_, _ = fmt.Fprintf(s, format, len(errHTTPRequest.Error())+1, errHTTPRequest) // fails if the client has disconnected
	return errHTTPRequest
}
