package zmtp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
)

// A Message is one or more frames.
type Message [][]byte

// Clone returns a copy that shares no memory with m.
func (m Message) Clone() Message {
	if len(m) == 1 {
		return Message{bytes.Clone(m[0])}
	}
	joined, clone := bytes.Join(m, nil), make(Message, len(m))
	for i, frame := range m {
		clone[i], joined = joined[:len(frame):len(frame)], joined[len(frame):]
	}
	return clone
}

func (m Message) size() (n int) {
	for _, frame := range m {
		n += len(frame)
	}
	return n
}

const (
	flagMore    = 1 << 0
	flagLong    = 1 << 1
	flagCommand = 1 << 2

	maxHeaderBytes = 9
	// maxCommandBytes far exceeds the size of any metadata or subscription.
	maxCommandBytes = 64 << 10
)

var errIncomplete = errors.New("the input is incomplete")

func appendHeader(dst []byte, flags byte, size int) []byte {
	if size <= math.MaxUint8 {
		return append(dst, flags, byte(size))
	}
	return binary.BigEndian.AppendUint64(append(dst, flags|flagLong), uint64(size))
}

func getMoreFlag(m Message, i int) byte {
	if i < len(m)-1 {
		return flagMore
	}
	return 0
}

func appendMessage(dst []byte, m Message) []byte {
	for i, frame := range m {
		dst = append(appendHeader(dst, getMoreFlag(m, i), len(frame)), frame...)
	}
	return dst
}

// encodeCommand returns a complete command frame.
func encodeCommand(name string, data []byte) []byte {
	return append(appendShortString(appendHeader(nil, flagCommand, 1+len(name)+len(data)), name), data...)
}

func appendShortString(dst []byte, text string) []byte {
	return append(append(dst, byte(len(text))), text...)
}

// cutShortString splits off a string with a one-byte length prefix.
func cutShortString(data []byte) (text, rest []byte, ok bool) {
	if len(data) == 0 || len(data) <= int(data[0]) {
		return nil, nil, false
	}
	return data[1 : 1+int(data[0])], data[1+int(data[0]):], true
}

// A decoder parses the first unit of its input: a command, or a message and any commands between its frames.
// message and commands alias the input, and are valid until the next call.
type decoder struct {
	maxFrames int
	message   Message
	commands  [][]byte
}

func (d *decoder) decode(input []byte, maxSize int) (consumed int, err error) {
	d.message, d.commands = d.message[:0], d.commands[:0]
	for remainingBytes := maxSize; ; {
		rest := input[consumed:]
		if len(rest) < 2 {
			return 0, errIncomplete
		}
		flags, headerBytes, size := rest[0], 2, uint64(rest[1])
		isCommand := flags&flagCommand != 0
		// libzmq 4.3.4 omits flagLong from a subscription of 246 to 255 bytes. No valid command is empty.
		if flags&flagLong != 0 || isCommand && size == 0 {
			headerBytes = maxHeaderBytes
			if len(rest) < headerBytes {
				return 0, errIncomplete
			}
			size = binary.BigEndian.Uint64(rest[1:])
		}
		switch {
		case flags > flagCommand|flagLong || flags == flagCommand|flagMore:
			return 0, fmt.Errorf("invalid frame flags %#x", flags)
		case isCommand && size > maxCommandBytes:
			return 0, fmt.Errorf("a command of %d bytes exceeds the limit of %d", size, maxCommandBytes)
		case size > uint64(remainingBytes) && (!isCommand || consumed > 0):
			return 0, fmt.Errorf("a message exceeds this peer's MaxMessageSize, which is %d bytes", maxSize)
		case len(d.message)+len(d.commands) == d.maxFrames:
			return 0, fmt.Errorf("a message's frame count exceeds MaxFrames, which is %d", d.maxFrames)
		case size > uint64(len(rest)-headerBytes):
			return 0, errIncomplete
		}
		end := headerBytes + int(size)
		consumed, remainingBytes = consumed+end, remainingBytes-int(size)
		if isCommand {
			d.commands = append(d.commands, rest[headerBytes:end:end])
		} else {
			d.message = append(d.message, rest[headerBytes:end:end])
		}
		if flags&flagMore == 0 && (!isCommand || len(d.message) == 0) {
			return consumed, nil
		}
	}
}

// releaseInput clears the references to the input.
func (d *decoder) releaseInput() {
	clear(d.message[:cap(d.message)])
	clear(d.commands[:cap(d.commands)])
}
