package mesh

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"sync/atomic"
	"time"
)

// A Message is a decoded value and its metadata. A handler may retain it.
type Message[T any] struct {
	Value T
	Envelope
}

// An Envelope is the metadata of a message. On a direct route it is empty.
type Envelope struct {
	Time time.Time // when the message was sent, by the sender's clock
	// From is the sender's component ID. Through an exchange it is the authenticated username, which cannot be forged.
	From string
	// ID increases with each message from one port.
	ID      uint64
	Headers map[string]string
}

type headersKey struct{}

// WithHeader returns a context with which Publish and Call add a header to the envelope.
// A direct route has no envelope, and so carries no headers.
func WithHeader(ctx context.Context, name, value string) context.Context {
	headers := map[string]string{}
	maps.Copy(headers, getHeaders(ctx))
	headers[name] = value
	return context.WithValue(ctx, headersKey{}, headers)
}

func getHeaders(ctx context.Context) map[string]string {
	headers, _ := ctx.Value(headersKey{}).(map[string]string)
	return headers
}

// docs/mesh.md describes the envelope's wire format.
const (
	envelopeVersion = 1
	// envelopePrefixBytes is the size of the version, the time and the message ID.
	envelopePrefixBytes = 1 + 8 + 8

	maxComponentIDBytes = math.MaxUint8
	maxHeaderCount      = math.MaxUint8
	maxHeaderNameBytes  = math.MaxUint8
	maxHeaderValueBytes = math.MaxUint16
)

var errMalformedEnvelope = errors.New("the envelope is truncated, or its version is not 1")

// An envelopeEncoder encodes the envelopes that one port sends.
type envelopeEncoder struct {
	componentID   string
	lastMessageID atomic.Uint64
}

// init starts the message IDs at the current time, so that they still increase after a restart.
func (e *envelopeEncoder) init(componentID string) {
	e.componentID = componentID
	e.lastMessageID.Store(uint64(time.Now().UnixNano()))
}

// appendEnvelope appends an envelope with the next message ID and the headers of ctx to dst.
func (e *envelopeEncoder) appendEnvelope(ctx context.Context, dst []byte) ([]byte, error) {
	headers := getHeaders(ctx)
	if len(headers) > maxHeaderCount {
		return nil, fmt.Errorf("the message has %d headers, and the limit is %d", len(headers), maxHeaderCount)
	}
	dst = append(dst, envelopeVersion)
	dst = binary.BigEndian.AppendUint64(dst, uint64(time.Now().UnixMicro()))
	dst = binary.BigEndian.AppendUint64(dst, e.lastMessageID.Add(1))
	dst = append(append(dst, byte(len(e.componentID))), e.componentID...)
	dst = append(dst, byte(len(headers)))
	for name, value := range headers {
		if len(name) > maxHeaderNameBytes || len(value) > maxHeaderValueBytes {
			return nil, fmt.Errorf("the header %.40q has a name of %d bytes and a value of %d, and the limits are %d and %d",
				name, len(name), len(value), maxHeaderNameBytes, maxHeaderValueBytes)
		}
		dst = append(append(dst, byte(len(name))), name...)
		dst = append(binary.BigEndian.AppendUint16(dst, uint16(len(value))), value...)
	}
	return dst, nil
}

// A rawMessage is a received message before it is decoded. Its slices are valid only until
// the function that receives it returns.
type rawMessage struct {
	envelope, body []byte
	sender         []byte // the username that an exchange has authenticated; nil on other routes
	// bodyFollowsEnvelope means that envelope holds the body too, and that body is unused.
	bodyFollowsEnvelope bool
}

func (m *rawMessage) sizeBytes() int { return len(m.envelope) + len(m.body) }

// An envelopeDecoder decodes the envelopes that one port receives.
type envelopeDecoder struct {
	lastSender atomic.Pointer[string] // saves an allocation when consecutive messages have the same sender
}

// decodeEnvelope fills in envelope from raw, and returns the bytes of raw.envelope that follow the envelope.
func (d *envelopeDecoder) decodeEnvelope(raw *rawMessage, envelope *Envelope) (rest []byte, err error) {
	sender, r := raw.sender, fieldReader{remaining: raw.envelope}
	if len(raw.envelope) > 0 {
		prefix, componentID, headerCount := r.readBytes(envelopePrefixBytes), r.readLengthPrefixed(1), r.readBytes(1)
		if r.truncated || prefix[0] != envelopeVersion {
			return nil, errMalformedEnvelope
		}
		envelope.Time = time.UnixMicro(int64(binary.BigEndian.Uint64(prefix[1:])))
		envelope.ID = binary.BigEndian.Uint64(prefix[9:])
		if sender == nil {
			sender = componentID
		}
		if headerCount[0] > 0 {
			envelope.Headers = map[string]string{}
		}
		for range headerCount[0] {
			name := r.readLengthPrefixed(1)
			envelope.Headers[string(name)] = string(r.readLengthPrefixed(2))
		}
	}
	if r.truncated {
		return nil, errMalformedEnvelope
	}
	if len(sender) > 0 {
		envelope.From = d.internSender(sender)
	}
	return r.remaining, nil
}

func (d *envelopeDecoder) internSender(sender []byte) string {
	last := d.lastSender.Load()
	if last == nil || *last != string(sender) {
		last = new(string(sender))
		d.lastSender.Store(last)
	}
	return *last
}

// A fieldReader reads consecutive fields. After one is truncated, every read returns nil.
type fieldReader struct {
	remaining []byte
	truncated bool
}

func (r *fieldReader) readBytes(n int) (field []byte) {
	r.truncated = r.truncated || n > len(r.remaining)
	if !r.truncated {
		field, r.remaining = r.remaining[:n], r.remaining[n:]
	}
	return field
}

// readLengthPrefixed reads a big-endian length of lengthBytes bytes, and then a field of that length.
func (r *fieldReader) readLengthPrefixed(lengthBytes int) []byte {
	length := 0
	for _, b := range r.readBytes(lengthBytes) {
		length = length<<8 | int(b)
	}
	return r.readBytes(length)
}
