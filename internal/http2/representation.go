package http2

import "encoding/binary"

// The first byte of a representation in a header block has its kind, and the start of an integer (RFC 7541, section 6).
//
//	1xxxxxxx  a field of a table
//	01xxxxxx  a literal that is added to the table
//	001xxxxx  a table size update
//	000?xxxx  any other literal
func isIndexed(first byte) bool         { return first >= 0x80 }
func changesTable(first byte) bool      { return first >= 0x20 && first < 0x80 }
func isTableSizeUpdate(first byte) bool { return first >= 0x20 && first < 0x40 }

// measureRepresentation returns the size of the first representation in block, without
// decoding it. If that is malformed it returns all of block, which hpack then rejects.
func measureRepresentation(block []byte) int {
	first, rest, stringCount := block[0], block, 0
	var value uint64
	switch {
	case isIndexed(first):
		_, rest = skipInteger(rest, 7)
	case isTableSizeUpdate(first):
		_, rest = skipInteger(rest, 5)
	case changesTable(first):
		value, rest = skipInteger(rest, 6)
		stringCount = 1
	default:
		value, rest = skipInteger(rest, 4)
		stringCount = 1
	}
	if stringCount > 0 && value == 0 { // the name is a string too
		stringCount++
	}
	for range stringCount {
		value, rest = skipInteger(rest, 7)
		rest = rest[min(value, uint64(len(rest))):]
	}
	return len(block) - len(rest)
}

// skipInteger reads an integer that starts in the low prefixBits of p[0]. rest is empty if that is malformed.
func skipInteger(p []byte, prefixBits int) (value uint64, rest []byte) {
	if len(p) == 0 {
		return 0, nil
	}
	prefixMax := uint64(1)<<prefixBits - 1
	value = uint64(p[0]) & prefixMax
	if value < prefixMax {
		return value, p[1:]
	}
	value, size := binary.Uvarint(p[1:])
	if size <= 0 || value > MaxWindowBytes {
		return 0, nil
	}
	return prefixMax + value, p[1+size:]
}
