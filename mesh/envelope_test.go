package mesh

import (
	"maps"
	"testing"
)

func FuzzEnvelope(f *testing.F) {
	f.Add("sensor", "trace", "1", []byte("body"))
	f.Add("", "", "", []byte("\x01timetimeidididid\x00\x02\x01a\xff\xff"))
	f.Fuzz(func(t *testing.T, componentID, name, value string, body []byte) {
		var decoder envelopeDecoder
		var envelope Envelope
		_, _ = decoder.decodeEnvelope(&rawMessage{envelope: body}, new(Envelope)) // arbitrary bytes must not cause a panic
		encoder := envelopeEncoder{componentID: componentID[:min(len(componentID), maxComponentIDBytes)]}
		encoded, err := encoder.appendEnvelope(WithHeader(t.Context(), name, value), nil)
		if tooLong := len(name) > 255 || len(value) > 65535; tooLong != (err != nil) {
			t.Fatalf("a header with a name of %d bytes and a value of %d returned %v", len(name), len(value), err)
		} else if tooLong {
			return
		}
		rest, err := decoder.decodeEnvelope(&rawMessage{envelope: append(encoded, body...)}, &envelope)
		if err != nil || string(rest) != string(body) || envelope.From != encoder.componentID || envelope.ID != 1 || !maps.Equal(envelope.Headers, map[string]string{name: value}) {
			t.Fatalf("decodeEnvelope returned %+v, %q, %v", envelope, rest, err)
		}
		_, err = decoder.decodeEnvelope(&rawMessage{envelope: encoded[:1+len(body)%(len(encoded)-1)]}, &envelope)
		if err == nil {
			t.Fatal("decodeEnvelope accepted a truncated envelope")
		}
	})
}
