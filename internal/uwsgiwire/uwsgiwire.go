// Package uwsgiwire is the wire format of a uwsgi request: a four-byte header and
// a block of variables. The body follows without framing.
//
// The header is modifier1, the size of the block, and modifier2. The block is a
// sequence of keys and values, each prefixed with its size. All sizes are 16-bit
// little-endian integers.
package uwsgiwire

import (
	"errors"
	"fmt"
	"iter"

	"github.com/baton/baton/internal/http1"
)

const (
	// HeaderSize is the number of bytes before the block.
	HeaderSize = 4
	// MaxBlockBytes is the largest block size, in bytes, that the header can encode.
	MaxBlockBytes = 1<<16 - 1
	// Pong is the response to a Ping packet.
	Pong = "\x64\x00\x00\x01"
)

// ErrIncomplete reports that the input is a valid prefix of a packet.
var ErrIncomplete = errors.New("the packet is incomplete")

// A Packet describes a header and block that Decode has validated.
type Packet struct {
	Modifier      Modifier
	Size          int   // of header and block together
	ContentLength int64 // of the body that follows
	IsHead        bool  // REQUEST_METHOD is HEAD
}

// Decode validates the packet at the start of data. It allocates only for an error.
func Decode(data []byte) (Packet, error) {
	if len(data) == 0 {
		return Packet{}, ErrIncomplete
	}
	// Check the modifier first: "GET " would declare a block of 21,573 bytes that never arrives.
	p := Packet{Modifier: Modifier(data[0])}
	if !p.Modifier.isRequest() && p.Modifier != Ping {
		return Packet{}, newModifierError(p.Modifier)
	}
	if len(data) < HeaderSize {
		return Packet{}, ErrIncomplete
	}
	p.Size = HeaderSize + (int(data[1]) | int(data[2])<<8)
	if len(data) < p.Size {
		return Packet{}, ErrIncomplete
	}
	var length []byte
	block := data[:p.Size]
	for offset := HeaderSize; offset < len(block); {
		keyEnd := findStringEnd(block, offset)
		end := findStringEnd(block, keyEnd)
		if end > len(block) {
			return Packet{}, fmt.Errorf("the variable at byte %d extends beyond the end of the block", offset)
		}
		switch string(block[offset+2 : keyEnd]) {
		case "CONTENT_LENGTH":
			length = block[keyEnd+2 : end]
		case "REQUEST_METHOD":
			p.IsHead = string(block[keyEnd+2:end]) == "HEAD"
		}
		offset = end
	}
	if len(length) > 0 {
		var ok bool
		p.ContentLength, ok = http1.ParseLength(length)
		if !ok {
			return Packet{}, fmt.Errorf("invalid CONTENT_LENGTH %.40q", length)
		}
	}
	return p, nil
}

// findStringEnd returns the index after the key or value whose size is at offset. That exceeds len(block) if the string is truncated.
func findStringEnd[T http1.ByteSeq](block T, offset int) int {
	if offset+1 >= len(block) {
		return offset + 2
	}
	return offset + 2 + (int(block[offset]) | int(block[offset+1])<<8)
}

// All yields the variables of a block in order, up to any that is truncated.
func All[T http1.ByteSeq](block T) iter.Seq2[T, T] {
	return func(yield func(key, value T) bool) {
		for offset := 0; ; {
			keyEnd := findStringEnd(block, offset)
			end := findStringEnd(block, keyEnd)
			if end > len(block) || !yield(block[offset+2:keyEnd], block[keyEnd+2:end]) {
				return
			}
			offset = end
		}
	}
}

// AppendHeader appends a packet header. End sets its size field.
func AppendHeader(dst []byte, modifier Modifier) []byte { return append(dst, byte(modifier), 0, 0, 0) }

// AppendVar appends a variable to a block. End reports a key or value that is too long.
func AppendVar[K, V http1.ByteSeq](dst []byte, key K, value V) []byte {
	dst = append(append(dst, byte(len(key)), byte(len(key)>>8)), key...)
	return append(append(dst, byte(len(value)), byte(len(value)>>8)), value...)
}

// SetBlockSize sets the size field of packet, which starts with the header that Begin appended.
func SetBlockSize(packet []byte) error {
	n := len(packet) - HeaderSize
	if n > MaxBlockBytes {
		return fmt.Errorf("the variable block of %d bytes exceeds the uwsgi limit of %d", n, MaxBlockBytes)
	}
	packet[1], packet[2] = byte(n), byte(n>>8)
	return nil
}
