package proxyheader

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

const (
	noAddresses = "<nil> <nil>"
	ipv4Block   = "\xc0\x00\x02\x01\xc6\x33\x64\x02\x03\xe8\x01\xbb"
	ipv4Result  = "192.0.2.1:1000 198.51.100.2:443"
)

func encodeV2(command, family byte, payload string) string {
	return string(binary.BigEndian.AppendUint16(append([]byte(v2Signature), command, family), uint16(len(payload)))) + payload
}

func padUnixPath(path string) string { return path + strings.Repeat("\x00", unixPathBytes-len(path)) }

// validHeaders maps each header to its source and destination.
var validHeaders = map[string]string{
	"PROXY TCP4 192.0.2.1 198.51.100.2 1000 443\r\n":      ipv4Result,
	"PROXY TCP6 2001:db8::1 ::ffff:192.0.2.1 0 65535\r\n": "[2001:db8::1]:0 192.0.2.1:65535",
	"PROXY UNKNOWN\r\n": noAddresses,
	"PROXY UNKNOWN " + strings.Repeat("x", 91) + "\r\n":          noAddresses,
	encodeV2(0x21, 0x11, ipv4Block):                              ipv4Result,
	encodeV2(0x21, 0x12, ipv4Block):                              ipv4Result,
	encodeV2(0x21, 0x11, ipv4Block+strings.Repeat("\x04", 1000)): ipv4Result,
	encodeV2(0x21, 0x21, strings.Repeat("\x01", 36)):             "[101:101:101:101:101:101:101:101]:257 [101:101:101:101:101:101:101:101]:257",
	encodeV2(0x21, 0x31, padUnixPath("\x00a")+padUnixPath("/b")): "@a /b",
	encodeV2(0x21, 0x00, "ignored"):                              noAddresses,
	encodeV2(0x20, 0x00, ""):                                     noAddresses,
	encodeV2(0x20, 0x11, ipv4Block):                              noAddresses,
}

// invalidHeaders maps each header to text in its error.
var invalidHeaders = map[string]string{
	"G":                                      `"G", which is not`,
	"\r\n\r\nGET":                            "not a PROXY protocol header",
	"PROXY " + strings.Repeat("x", 101):      "exceeds 107 bytes",
	"PROXY UNKNOWN\n":                        "CRLF",
	"PROXY \r\n":                             "two addresses",
	"PROXY UDP4 192.0.2.1 192.0.2.2 1 2\r\n": "two addresses",
	"PROXY TCP4 192.0.2.1 192.0.2.2 1 2 \r\n":    "two addresses",
	"PROXY TCP4 ::1 192.0.2.2 1 2\r\n":           `TCP4 address "::1"`,
	"PROXY TCP4 192.0.2.1 192.0.2.02 1 2\r\n":    `address "192.0.2.02"`,
	"PROXY TCP6 192.0.2.1 ::1 1 2\r\n":           `TCP6 address "192.0.2.1"`,
	"PROXY TCP6 fe80::1%lo ::1 1 2\r\n":          `address "fe80::1%lo"`,
	"PROXY TCP4 192.0.2.1 192.0.2.2 65536 2\r\n": `port "65536"`,
	"PROXY TCP4 192.0.2.1 192.0.2.2 1 02\r\n":    `port "02"`,
	encodeV2(0x11, 0x11, ipv4Block):              "command 0x11",
	encodeV2(0x22, 0x11, ipv4Block):              "command 0x22",
	encodeV2(0x21, 0x41, ipv4Block):              "transport 0x41",
	encodeV2(0x21, 0x13, ipv4Block):              "transport 0x13",
	encodeV2(0x21, 0x21, ipv4Block):              "length 12",
}

// parseInPieces returns the bytes consumed, and the addresses if the header is complete.
func parseInPieces(input string, pieceBytes int) (total int, addresses string, err error) {
	var p Parser
	for piece := range slices.Chunk([]byte(input), pieceBytes) {
		consumed, header, err := p.Parse(piece)
		total += consumed
		if err != nil {
			return 0, "", err
		}
		if header != nil {
			return total, fmt.Sprint(header.Source, " ", header.Destination), nil
		}
	}
	return total, "", nil
}

func TestParseConsumesExactlyTheHeader(t *testing.T) {
	for header, expected := range validHeaders {
		for pieceBytes := 1; pieceBytes < len(header)+8; pieceBytes++ {
			consumed, addresses, err := parseInPieces(header+"GET /\r\n", pieceBytes)
			if consumed != len(header) || addresses != expected || err != nil {
				t.Fatalf("%.60q in pieces of %d: %d bytes, %q, %v; expected %d bytes, %q", header, pieceBytes, consumed, addresses, err, len(header), expected)
			}
		}
	}
}

func TestParseRejectsInvalidHeaders(t *testing.T) {
	for header, expected := range invalidHeaders {
		for _, pieceBytes := range []int{1, len(header)} {
			if _, _, err := parseInPieces(header, pieceBytes); err == nil || !strings.Contains(err.Error(), expected) {
				t.Errorf("%.60q: the error is %v; expected %q in it", header, err, expected)
			}
		}
	}
}

func TestParseReturnsTheEncodedAddresses(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for i := range 1000 {
		ipBytes, name, family := 4, "TCP4", byte(0x11)
		if i%2 == 1 {
			ipBytes, name, family = 16, "TCP6", 0x21
		}
		block := make([]byte, 2*ipBytes+4+i)
		_, _ = random.Read(block)
		sourceIP, _ := netip.AddrFromSlice(block[:ipBytes])
		destinationIP, _ := netip.AddrFromSlice(block[ipBytes : 2*ipBytes])
		sourcePort, destinationPort := binary.BigEndian.Uint16(block[2*ipBytes:]), binary.BigEndian.Uint16(block[2*ipBytes+2:])
		expected := fmt.Sprint(netip.AddrPortFrom(sourceIP, sourcePort), " ", netip.AddrPortFrom(destinationIP, destinationPort))
		v1 := fmt.Sprintf("PROXY %s %s %s %d %d\r\n", name, sourceIP, destinationIP, sourcePort, destinationPort)
		for _, header := range []string{v1, encodeV2(0x21, family, string(block))} {
			if _, addresses, err := parseInPieces(header, 1+i%50); addresses != expected {
				t.Fatalf("%.80q: %q, %v; expected %q", header, addresses, err, expected)
			}
		}
	}
}

// FuzzParse checks that the result does not depend on how the input is split.
func FuzzParse(f *testing.F) {
	for _, headers := range []map[string]string{validHeaders, invalidHeaders} {
		for header := range headers {
			f.Add(header, uint8(3))
		}
	}
	f.Fuzz(func(t *testing.T, input string, pieceBytes uint8) {
		expectedBytes, expected, expectedErr := parseInPieces(input, len(input)+1)
		consumed, addresses, err := parseInPieces(input, int(pieceBytes)+1)
		if consumed != expectedBytes || consumed > len(input) || addresses != expected || (err == nil) != (expectedErr == nil) {
			t.Fatalf("in pieces: %d bytes, %q, %v; whole: %d bytes, %q, %v", consumed, addresses, err, expectedBytes, expected, expectedErr)
		}
	})
}
