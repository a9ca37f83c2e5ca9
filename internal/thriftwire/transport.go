package thriftwire

import (
	"bytes"
	"context"
	"io"
)

// A transport exposes a Codec's input and output to Apache's protocols and to middleware.
type transport codecState

// IsOpen may be called by the connectivity check of an earlier call, on which the result has no effect.
func (t *transport) IsOpen() bool {
	disconnected := t.disconnected.Load()
	return disconnected == nil || !disconnected.Load()
}

func (*transport) Open() error                 { return nil }
func (*transport) Close() error                { return nil }
func (*transport) Flush(context.Context) error { return nil }
func (t *transport) RemainingBytes() uint64    { return uint64(len(t.in) - t.pos) }

func (t *transport) Read(p []byte) (int, error) {
	if t.pos == len(t.in) {
		return 0, io.EOF
	}
	n := copy(p, t.in[t.pos:])
	t.pos += n
	return n, nil
}

func (t *transport) Write(p []byte) (int, error) {
	t.out = append(t.out, p...)
	return len(p), nil
}

func (t *transport) ReadByte() (byte, error) { return (*codecState)(t).readByte() }

func (t *transport) WriteByte(b byte) error {
	t.out = append(t.out, b)
	return nil
}

func (t *transport) WriteString(s string) (int, error) {
	t.out = append(t.out, s...)
	return len(s), nil
}

// A jsonTransport ends a partial read after a comma or a colon, because Apache's JSON reader fails on a NaN or
// an Infinity that spans two reads.
type jsonTransport struct{ *transport }

func (t jsonTransport) Read(p []byte) (int, error) {
	if unread := t.in[t.pos:]; len(unread) > len(p) {
		if index := bytes.LastIndexAny(unread[:len(p)], ",:"); index >= 0 {
			p = p[:index+1]
		}
	}
	return t.transport.Read(p)
}
