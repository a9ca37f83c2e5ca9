package uwsgiwire

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func encodePacket(t testing.TB, modifier Modifier, vars ...string) []byte {
	t.Helper()
	p := AppendHeader(nil, modifier)
	for pair := range slices.Chunk(vars, 2) {
		p = AppendVar(p, pair[0], pair[1])
	}
	if err := SetBlockSize(p); err != nil {
		t.Fatal(err)
	}
	return p
}

func TestAppendVarWireFormat(t *testing.T) {
	if got, expected := string(encodePacket(t, MountedRequest, "K", "vv", "E", "")), "\x1e\x0c\x00\x00\x01\x00K\x02\x00vv\x01\x00E\x00\x00"; got != expected {
		t.Fatalf("encoded %q, expected %q", got, expected)
	}
}

func TestDecodeRandomPacketsAndTheirPrefixes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	randomText := func() string {
		b := make([]byte, random.IntN(1<<random.IntN(10)))
		for i := range b {
			b[i] = byte(random.Uint32())
		}
		return string(b)
	}
	for range 200 {
		length := random.Int64N(1e18)
		vars := []string{"CONTENT_LENGTH", "invalid", "CONTENT_LENGTH", strconv.FormatInt(length, 10)}
		for range 2 * random.IntN(10) {
			vars = append(vars, randomText())
		}
		packet := encodePacket(t, Request, vars...)
		for prefixLength := range len(packet) {
			if _, err := Decode(packet[:prefixLength]); !errors.Is(err, ErrIncomplete) {
				t.Fatalf("prefix of %d of %d bytes: error = %v, expected ErrIncomplete", prefixLength, len(packet), err)
			}
		}
		p, err := Decode(append(packet, randomText()...))
		if expected := (Packet{Size: len(packet), ContentLength: length}); err != nil || p != expected {
			t.Fatalf("decoded %+v, %v, expected %+v", p, err, expected)
		}
		var got []string
		for key, value := range All(string(packet[HeaderSize:])) {
			got = append(got, key, value)
		}
		if !slices.Equal(got, vars) {
			t.Fatalf("variables are %q, expected %q", got, vars)
		}
	}
}

func TestEndEnforcesMaxBlock(t *testing.T) {
	value := strings.Repeat("x", MaxBlockBytes-5)
	if p, err := Decode(encodePacket(t, Request, "K", value)); err != nil || p.Size != HeaderSize+MaxBlockBytes {
		t.Fatalf("decoded %+v, %v", p, err)
	}
	if SetBlockSize(AppendVar(AppendHeader(nil, Request), "K", value+"x")) == nil {
		t.Fatal("End accepted a block of MaxBlock+1 bytes")
	}
}

func getInvalidPackets(t testing.TB) map[string]string {
	t.Helper()
	encodeLength := func(text string) string { return string(encodePacket(t, Request, "CONTENT_LENGTH", text)) }
	return map[string]string{
		"G":                                    "expects uwsgi, not HTTP",
		"\x16\x03\x01":                         "not TLS",
		"\x11\x00\x00\x00":                     "not 17",
		"\x00\x01\x00\x00\x00":                 "at byte 4 extends beyond",
		"\x00\x03\x00\x00\x01\x00K":            "at byte 4 extends beyond",
		"\x00\x05\x00\x00\x01\x00K\x01\x00v":   "at byte 4 extends beyond",
		"\x00\x05\x00\x00\x00\x00\x00\x00\x00": "at byte 8 extends beyond",
		encodeLength("-1"):                     "CONTENT_LENGTH",
		encodeLength("+1"):                     "CONTENT_LENGTH",
		encodeLength("1 "):                     "CONTENT_LENGTH",
		encodeLength("18446744073709551617"):   "CONTENT_LENGTH",
	}
}

func TestDecodeErrorsNameTheirCause(t *testing.T) {
	for input, expected := range getInvalidPackets(t) {
		if _, err := Decode([]byte(input)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q: error = %v, expected %q", input, err, expected)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for input := range getInvalidPackets(f) {
		f.Add([]byte(input))
	}
	f.Add(encodePacket(f, Ping))
	f.Add(append(encodePacket(f, Request, "REQUEST_METHOD", "HEAD", "CONTENT_LENGTH", "4", "", ""), "body"...))
	f.Fuzz(func(t *testing.T, data []byte) {
		p, err := Decode(data)
		if err != nil {
			return
		}
		// An accepted packet must re-encode to the same bytes, and give the same Packet.
		reencoded, expected := AppendHeader(nil, p.Modifier), Packet{Modifier: p.Modifier, Size: p.Size}
		for key, value := range All(data[HeaderSize:p.Size]) {
			reencoded = AppendVar(reencoded, key, value)
			switch string(key) {
			case "CONTENT_LENGTH":
				expected.ContentLength, _ = strconv.ParseInt(string(value), 10, 64)
			case "REQUEST_METHOD":
				expected.IsHead = string(value) == "HEAD"
			}
		}
		if err := SetBlockSize(reencoded); err != nil || p != expected || !bytes.Equal(reencoded[HeaderSize:], data[HeaderSize:p.Size]) {
			t.Fatalf("decoded %+v, expected %+v, and re-encoded %q, %v", p, expected, reencoded, err)
		}
	})
}
