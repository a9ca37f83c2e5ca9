package thriftwire

import (
	"context"
	"math"

	"github.com/apache/thrift/lib/go/thrift"
)

// unlimitedConfig disables Apache's limits, since Limits apply.
var unlimitedConfig = &thrift.TConfiguration{MaxMessageSize: math.MaxInt32, MaxFrameSize: math.MaxInt32}

// jsonProtocol is Apache's JSON protocol, with Limits enforced.
type jsonProtocol struct {
	*thrift.TJSONProtocol
	state      *codecState
	headerOnly bool // only the message header is read, so the input may be incomplete
}

func newJSONProtocol(s *codecState) *jsonProtocol {
	p := &jsonProtocol{TJSONProtocol: thrift.NewTJSONProtocol(jsonTransport{(*transport)(s)}), state: s}
	p.SetTConfiguration(unlimitedConfig)
	return p
}

func (p *jsonProtocol) WriteMessageBegin(ctx context.Context, name string, kind thrift.TMessageType, seqID int32) error {
	p.state.startOutput(kind)
	return p.TJSONProtocol.WriteMessageBegin(ctx, name, kind, seqID)
}

func (p *jsonProtocol) WriteStructBegin(ctx context.Context, name string) error {
	if err := p.state.incrementOutputDepth(); err != nil {
		return err
	}
	return p.TJSONProtocol.WriteStructBegin(ctx, name)
}

func (p *jsonProtocol) WriteStructEnd(ctx context.Context) error {
	p.state.depth--
	return p.TJSONProtocol.WriteStructEnd(ctx)
}

func (p *jsonProtocol) ReadMessageBegin(ctx context.Context) (string, thrift.TMessageType, int32, error) {
	var err error
	if !p.headerOnly {
		err = checkJSON(p.state.in)
	}
	if err != nil {
		return "", 0, 0, err
	}
	var h MessageHeader
	h.Name, h.Type, h.SeqID, err = p.TJSONProtocol.ReadMessageBegin(ctx)
	if err == nil {
		err = checkNameLength(len(h.Name))
	}
	if err != nil {
		return "", 0, 0, err
	}
	return p.state.validateHeader(h)
}

func (p *jsonProtocol) ReadStructBegin(ctx context.Context) (string, error) {
	if err := p.state.incrementDepth(); err != nil {
		return "", err
	}
	return p.TJSONProtocol.ReadStructBegin(ctx)
}

func (p *jsonProtocol) ReadMapBegin(ctx context.Context) (key, value thrift.TType, count int, err error) {
	key, value, count, err = p.TJSONProtocol.ReadMapBegin(ctx)
	if err == nil {
		count, err = p.state.enterContainer(count, 1, len(p.state.in))
	}
	return key, value, count, err
}

func (p *jsonProtocol) ReadListBegin(ctx context.Context) (element thrift.TType, count int, err error) {
	element, count, err = p.TJSONProtocol.ReadListBegin(ctx)
	if err == nil {
		count, err = p.state.enterContainer(count, 1, len(p.state.in))
	}
	return element, count, err
}

func (p *jsonProtocol) ReadSetBegin(ctx context.Context) (thrift.TType, int, error) {
	return p.ReadListBegin(ctx)
}

func (p *jsonProtocol) ReadStructEnd(ctx context.Context) error {
	err := p.TJSONProtocol.ReadStructEnd(ctx)
	p.state.depth--
	if p.state.depth == 0 && err == nil {
		err = p.TJSONProtocol.ReadMessageEnd(ctx) // generated code checks the error here, but not from ReadMessageEnd
	}
	return truncateError(err)
}

func (p *jsonProtocol) ReadMessageEnd(context.Context) error { return nil }

func (p *jsonProtocol) ReadFieldEnd(ctx context.Context) error {
	return truncateError(p.TJSONProtocol.ReadFieldEnd(ctx))
}

// truncateError shortens err, which may quote the remainder of the message.
func truncateError(err error) error {
	if err == nil {
		return nil
	}
	return newProtocolError(thrift.INVALID_DATA, "%.200s", err)
}

func (p *jsonProtocol) ReadMapEnd(ctx context.Context) error {
	p.state.depth--
	return truncateError(p.TJSONProtocol.ReadMapEnd(ctx))
}

func (p *jsonProtocol) ReadListEnd(ctx context.Context) error {
	p.state.depth--
	return truncateError(p.TJSONProtocol.ReadListEnd(ctx))
}

func (p *jsonProtocol) ReadSetEnd(ctx context.Context) error { return p.ReadListEnd(ctx) }

func (p *jsonProtocol) Skip(ctx context.Context, t thrift.TType) error { return skipValue(ctx, p, t) }
