package thriftsrv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"strings"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/membudget"
	"github.com/baton/baton/internal/reqtrack"
	"github.com/baton/baton/internal/thriftwire"
	"github.com/baton/baton/internal/throttle"
)

// A service runs calls on a processor. Handler and Server both use it.
type service struct {
	processor thrift.TProcessor
	limits    thriftwire.Limits
	schema    *thriftwire.Schema
	logger    *slog.Logger
	warnings  throttle.Log
}

func (s *service) configure(p thrift.TProcessor, opts Options, memory *membudget.Budget) {
	s.processor, s.logger = p, cmp.Or(opts.Logger, slog.Default())
	s.limits = thriftwire.NewLimits(opts.MaxMessageSize, opts.MaxDepth).WithExpansion(opts.MaxExpansion)
	s.limits.Memory, s.schema = memory, thriftwire.NewProcessorSchema(p)
}

func (s *service) logWarning(ctx context.Context, message, method string, cause error) {
	s.warnings.Warn(reqtrack.NewRequestLogger(ctx, s.logger), message, slog.String("method", method), slog.String("error", fmt.Sprintf("%.1000s", cause)))
}

// A callState holds the decoder of one call and the buffer of its reply, until release.
type callState struct {
	*service
	thriftwire.Envelope
	codec *thriftwire.Codec
	frame *thriftwire.HeaderFrame // nil unless the call uses THeader
	// wireBytes is the size of the call before any decompression.
	wireBytes int

	panicked bool // the processor panicked or called runtime.Goexit
	failed   bool // the call ended with an error that the IDL does not declare
	rejected bool // the call was invalid, and its method did not run
}

func (s *service) newCallState(e thriftwire.Envelope, wireBytes int) callState {
	return callState{service: s, Envelope: e, codec: thriftwire.GetCodec(s.limits), wireBytes: wireBytes}
}

func (state *callState) release() {
	state.codec.Release()
	state.frame.Release()
}

var errNoResult = errors.New("the processor wrote no reply")

// extractMessage returns the message inside the envelope in input, and sets ctx.messageHeader.
func (state *callState) extractMessage(ctx *callContext, input []byte) (message []byte, err error) {
	message = state.Payload(input)
	if state.Framing == thriftwire.THeader {
		state.frame, err = thriftwire.OpenHeaderFrame(input, state.limits)
		state.Format, message = state.frame.Format, state.frame.Message()
	}
	// Middleware may call ctx.Done before the processor has read the message header.
	ctx.messageHeader = state.codec.PeekMessageHeader(state.Format, message)
	if state.frame != nil && err == nil {
		ctx.frame, ctx.Context = state.frame, state.frame.AddToContext(ctx.Context)
	}
	return message, err
}

// processCall runs the call in message. If it returns nil, the reply is encoded, and is empty for a oneway. An
// error means that the call was rejected or abandoned.
func (state *callState) processCall(ctx *callContext, message []byte) error {
	ok, err := state.runProcessor(ctx, state.codec.LimitAllocations(state.codec.OpenCall(state.Format, message), state.schema, ctx.messageHeader.Name, state.wireBytes))
	state.failed = !ok || state.codec.OutputType() == thrift.EXCEPTION || state.codec.OutputType() == 0 && err != nil
	switch written := len(state.codec.Output()) > 0; {
	case ok:
		if err != nil && state.failed { // a declared exception is not logged
			state.logWarning(ctx, "thriftsrv: method failed", ctx.messageHeader.Name, err)
		}
		return nil
	case state.panicked:
		state.encodeException(ctx.messageHeader, thrift.INTERNAL_ERROR, "Internal error processing "+ctx.messageHeader.Name)
		return nil
	case errors.Is(err, thrift.ErrAbandonRequest):
		return thrift.ErrAbandonRequest
	case state.codec.OutputType() == thrift.REPLY:
		// Generated code has left a partially encoded result in the output.
		state.logWarning(ctx, "thriftsrv: cannot write a result", ctx.messageHeader.Name, cmp.Or(err, errNoResult))
		state.encodeException(ctx.messageHeader, thrift.INTERNAL_ERROR, fmt.Sprintf("Cannot write the result of %s: %v", ctx.messageHeader.Name, err))
		return nil
	case written:
		state.rejected = true
		state.logWarning(ctx, "thriftsrv: call rejected", ctx.messageHeader.Name, cmp.Or(err, errNoResult))
		return nil
	default:
		return cmp.Or(err, errNoResult)
	}
}

func (state *callState) runProcessor(ctx *callContext, p thrift.TProtocol) (ok bool, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			reqtrack.NewRequestLogger(ctx, state.logger).Error("thriftsrv: method panicked",
				"method", ctx.messageHeader.Name, "panic", cause, "stack", string(debug.Stack()))
		}
	}()
	state.panicked = true // remains true after a panic or runtime.Goexit
	ok, err = state.processor.Process(ctx, p, p)
	state.panicked = false
	return ok, err
}

// encodeException replaces the output with an application exception.
func (state *callState) encodeException(header thriftwire.MessageHeader, exceptionType int32, text string) {
	ctx, p := context.Background(), state.codec.Open(state.Format, nil)
	// The reply to a multiplexed call has the method name without the service prefix.
	name := header.Name[strings.Index(header.Name, thrift.MULTIPLEXED_SEPARATOR)+1:]
	// Writing to memory cannot fail.
	_ = errors.Join(p.WriteMessageBegin(ctx, name, thrift.EXCEPTION, header.SeqID),
		thrift.NewTApplicationException(exceptionType, text).Write(ctx, p), p.WriteMessageEnd(ctx), p.Flush(ctx))
}

// frameReply returns the output in the call's envelope. Only THeader carries headers.
func (state *callState) frameReply(headers []headerField) ([]byte, error) {
	switch message := state.codec.Output(); {
	case len(message) == 0 || state.Framing == thriftwire.Unframed:
		return message, nil
	case state.Framing == thriftwire.Framed:
		return state.codec.FramedOutput(), nil
	default:
		for _, h := range headers {
			state.frame.SetHeader(h.name, h.value)
		}
		return state.frame.WrapReply(message)
	}
}
