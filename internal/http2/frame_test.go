package http2_test

import (
	"bytes"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	xhttp2 "golang.org/x/net/http2"

	"github.com/baton/baton/internal/http2"
)

// checkAgainstFramer requires that a frame which Parse accepts has the same meaning to x/net.
func checkAgainstFramer(t *testing.T, input []byte) (isAccepted bool) {
	var f http2.Frame
	size, err := f.Parse(input, http2.DefaultMaxFrameBytes)
	if err != nil && (err.StreamID != 0 || size != 0) {
		t.Fatalf("Parse(%x) returned size %d and %v, expected a connection error and no size", input, size, err)
	}
	if size == 0 {
		return false
	}
	if prefixSize, err := new(http2.Frame).Parse(input[:size-1], http2.DefaultMaxFrameBytes); prefixSize != 0 || err != nil {
		t.Fatalf("the prefix of %x gave size %d and %v, expected an incomplete frame", input, prefixSize, err)
	}
	framer := xhttp2.NewFramer(io.Discard, bytes.NewReader(input))
	framer.AllowIllegalReads = true
	parsed, framerErr := framer.ReadFrame()
	expectedPayload := f.Payload
	switch parsed := parsed.(type) {
	case nil: // these errors need the connection's state here
		if f.Type <= http2.FrameContinuation && f.Type != http2.FrameWindowUpdate && f.Type != http2.FrameSettings && f.Type != http2.FramePushPromise {
			t.Fatalf("Parse accepted %x, and x/net returned %v", input, framerErr)
		}
		return true
	case *xhttp2.DataFrame:
		expectedPayload = parsed.Data()
	case *xhttp2.HeadersFrame:
		expectedPayload = parsed.HeaderBlockFragment()
	case *xhttp2.WindowUpdateFrame:
		if f.GetIncrement() != int(parsed.Increment) {
			t.Fatalf("the increment of %x is %d, expected %d", input, f.GetIncrement(), parsed.Increment)
		}
	case *xhttp2.GoAwayFrame:
		if id, code, data := f.GetGoAway(); id != parsed.LastStreamID || uint32(code) != uint32(parsed.ErrCode) || !bytes.Equal(data, parsed.DebugData()) {
			t.Fatalf("%x has the fields %d, %v and %q, expected %v", input, id, code, data, parsed)
		}
	}
	if h := parsed.Header(); h.StreamID != f.StreamID || int(h.Length) != f.Length || uint8(h.Type) != uint8(f.Type) || !bytes.Equal(f.Payload, expectedPayload) {
		t.Fatalf("Parse(%x) gave %+v, expected %v with the payload %x", input, f, h, expectedPayload)
	}
	return true
}

func newRandomFrame(random *rand.Rand) []byte {
	payload := make([]byte, random.IntN(14))
	for i := range payload {
		payload[i] = byte(random.IntN(3) * random.IntN(6))
	}
	return http2.AppendFrame(nil, http2.FrameType(random.IntN(12)), http2.Flags(random.Uint32()), random.Uint32N(3), payload)
}

func TestParseAgreesWithFramer(t *testing.T) {
	random, acceptedCount := rand.New(rand.NewPCG(1, 2)), 0
	const frameCount = 20_000
	for range frameCount {
		if checkAgainstFramer(t, newRandomFrame(random)) {
			acceptedCount++
		}
	}
	if acceptedCount < frameCount/10 || acceptedCount > frameCount*9/10 {
		t.Fatalf("%d of %d frames were accepted, expected both valid and invalid ones", acceptedCount, frameCount)
	}
}

func FuzzParseFrame(f *testing.F) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 50 {
		f.Add(newRandomFrame(random))
	}
	f.Fuzz(func(t *testing.T, input []byte) { checkAgainstFramer(t, input) })
}

func TestParseNamesCauseOfInvalidFrame(t *testing.T) {
	for expected, input := range map[string][]byte{
		"FRAME_SIZE_ERROR; a DATA frame has 16385 bytes":          http2.AppendFrameHeader(nil, http2.FrameData, 0, 1, 16385),
		"PROTOCOL_ERROR; a DATA frame has the invalid stream ID":  http2.AppendFrame(nil, http2.FrameData, 0, 0, nil),
		"PROTOCOL_ERROR; a PING frame has the invalid stream ID":  http2.AppendFrame(nil, http2.FramePing, 0, 1, make([]byte, 8)),
		"PROTOCOL_ERROR; a DATA frame of 2 bytes has 2 bytes of":  http2.AppendFrame(nil, http2.FrameData, http2.FlagPadded, 1, []byte{2, 0}),
		"PROTOCOL_ERROR; stream 1 depends on itself":              http2.AppendFrame(nil, http2.FramePriority, 0, 1, []byte{0, 0, 0, 1, 0}),
		"FRAME_SIZE_ERROR; a SETTINGS frame with flags 0x1":       http2.AppendFrame(nil, http2.FrameSettings, http2.FlagAck, 0, make([]byte, 6)),
		"FRAME_SIZE_ERROR; a HEADERS frame with flags 0x20":       http2.AppendFrame(nil, http2.FrameHeaders, http2.FlagPriority, 1, make([]byte, 4)),
		"FRAME_SIZE_ERROR; a WINDOW_UPDATE frame with flags 0x0 ": http2.AppendFrame(nil, http2.FrameWindowUpdate, 0, 1, make([]byte, 3)),
	} {
		if _, err := new(http2.Frame).Parse(input, http2.DefaultMaxFrameBytes); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("Parse(%x) returned %v, expected an error with %q", input, err, expected)
		}
	}
}

func TestSettingsRoundTrip(t *testing.T) {
	sent, received := http2.Settings{HeaderTableSize: 7, MaxConcurrentStreams: 3, InitialWindowSize: 4, MaxFrameSize: 1 << 20, MaxHeaderListSize: 6}, http2.GetDefaultSettings()
	zeroTableSize := []byte{0, 1, 0, 0, 0, 0}
	minTableSize, err := received.Update(append(zeroTableSize, sent.AppendFrame(nil)[http2.FrameHeaderBytes:]...))
	if err != nil || received != sent || minTableSize != 0 {
		t.Fatalf("Update gave %+v, a minimum table size of %d and %v; expected %+v and 0", received, minTableSize, err, sent)
	}
}

func TestParserResultDoesNotDependOnReadSizes(t *testing.T) {
	random := rand.New(rand.NewPCG(11, 12))
	var input, expected []byte
	for i := range 500 {
		payload, streamID := bytes.Repeat([]byte{'a' + byte(i%26)}, random.IntN(40)), 1+random.Uint32N(3)
		switch expected = append(expected, payload...); random.IntN(3) {
		case 0:
			input = http2.AppendFrame(input, http2.FrameData, http2.FlagEndStream, streamID, payload)
		case 1:
			input = http2.AppendFrame(input, http2.FrameData, http2.FlagEndStream|http2.FlagPadded, streamID, append(append([]byte{2}, payload...), 0, 0))
		default:
			input = http2.AppendFrame(input, http2.FrameHeaders, http2.FlagEndStream, streamID, payload)
		}
		expected = append(expected, byte(streamID))
	}
	var parser http2.Parser
	var received []byte
	for start, end := 0, 0; start < len(input); {
		var f http2.Frame
		size, err := parser.Parse(&f, input[start:end], http2.DefaultMaxFrameBytes)
		switch start += size; {
		case err != nil:
			t.Fatal(err)
		case size == 0:
			end = min(end+random.IntN(30), len(input))
		case f.Has(http2.FlagEndStream):
			received = append(append(received, f.Payload...), byte(f.StreamID))
		default:
			received = append(received, f.Payload...)
		}
	}
	if !bytes.Equal(received, expected) {
		t.Fatalf("received %.200q, expected %.200q", received, expected)
	}
}
