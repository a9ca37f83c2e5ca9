package http2

import (
	"encoding/binary"
	"fmt"
	"math"
)

// Preface is what a client sends before its first frame.
const Preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

// These are fixed by RFC 9113.
const (
	FrameHeaderBytes       = 9
	DefaultMaxFrameBytes   = 16 << 10
	MaxFrameBytes          = 1<<24 - 1
	DefaultWindowBytes     = 1<<16 - 1
	MaxWindowBytes         = math.MaxInt32
	DefaultHeaderTableSize = 4096
	MaxStreamID            = math.MaxInt32

	priorityBytes = 5
	settingBytes  = 6
)

// A FrameType is the type of a frame. A receiver ignores one that is not listed.
type FrameType uint8

// The types of RFC 9113, section 6.
const (
	FrameData FrameType = iota
	FrameHeaders
	FramePriority
	FrameReset
	FrameSettings
	FramePushPromise
	FramePing
	FrameGoAway
	FrameWindowUpdate
	FrameContinuation
)

var frameNames = [...]string{"DATA", "HEADERS", "PRIORITY", "RST_STREAM", "SETTINGS", "PUSH_PROMISE", "PING", "GOAWAY", "WINDOW_UPDATE", "CONTINUATION"}

func (t FrameType) String() string {
	if int(t) < len(frameNames) {
		return frameNames[t]
	}
	return fmt.Sprintf("type 0x%x", uint8(t))
}

// Flags are the flags of a frame. Their meaning depends on its type.
type Flags uint8

// The flags of RFC 9113, section 6.
const (
	FlagEndStream  Flags = 0x1
	FlagAck        Flags = 0x1
	FlagEndHeaders Flags = 0x4
	FlagPadded     Flags = 0x8
	FlagPriority   Flags = 0x20
)

// A Frame is a parsed frame.
type Frame struct {
	Type     FrameType
	Flags    Flags
	StreamID uint32
	Length   int    // of the payload as it was sent, which is what flow control counts
	Payload  []byte // without padding and priority; part of the input
}

// Has reports whether f has flag.
func (f *Frame) Has(flag Flags) bool { return f.Flags&flag != 0 }

// Parse parses the frame at the start of input, and returns its size. That is zero if the frame is incomplete.
// It checks all that needs no connection state, and any error is a connection error.
func (f *Frame) Parse(input []byte, maxPayloadBytes int) (size int, err *Error) {
	if len(input) < FrameHeaderBytes {
		return 0, nil
	}
	f.Length, f.Type, f.Flags = int(binary.BigEndian.Uint32(input)>>8), FrameType(input[3]), Flags(input[4])
	f.StreamID, size = readUint31(input[5:]), FrameHeaderBytes+f.Length
	switch {
	case f.Length > maxPayloadBytes:
		return 0, NewConnError(CodeFrameSize, "a %v frame has %d bytes, and SETTINGS_MAX_FRAME_SIZE is %d", f.Type, f.Length, maxPayloadBytes)
	case len(input) < size:
		return 0, nil
	}
	f.Payload = input[FrameHeaderBytes:size:size]
	hasValidID, hasValidLength := f.StreamID != 0, true
	switch f.Type {
	case FrameData, FrameHeaders:
		err = f.stripPrefixAndPadding()
	case FramePriority:
		hasValidLength = f.Length == priorityBytes
		if hasValidLength {
			err = f.stripPriority()
		}
	case FrameReset:
		hasValidLength = f.Length == 4
	case FrameSettings:
		hasValidID, hasValidLength = !hasValidID, f.Length%settingBytes == 0 && (f.Length == 0 || !f.Has(FlagAck))
	case FramePing:
		hasValidID, hasValidLength = !hasValidID, f.Length == 8
	case FrameGoAway:
		hasValidID, hasValidLength = !hasValidID, f.Length >= 8
	case FrameWindowUpdate:
		hasValidID, hasValidLength = true, f.Length == 4
	case FramePushPromise, FrameContinuation:
	default:
		hasValidID = true
	}
	switch {
	case !hasValidID:
		return 0, NewConnError(CodeProtocol, "a %v frame has the invalid stream ID %d", f.Type, f.StreamID)
	case !hasValidLength:
		return 0, f.newLengthError()
	case err != nil:
		return 0, err
	}
	return size, nil
}

func readUint31(p []byte) uint32 { return binary.BigEndian.Uint32(p) & math.MaxInt32 }

func (f *Frame) newLengthError() *Error {
	return NewConnError(CodeFrameSize, "a %v frame with flags 0x%x has the invalid length %d", f.Type, f.Flags, f.Length)
}

func (f *Frame) stripPrefixAndPadding() *Error {
	paddingBytes := 0
	if f.Has(FlagPadded) {
		if len(f.Payload) == 0 {
			return f.newLengthError()
		}
		paddingBytes, f.Payload = int(f.Payload[0]), f.Payload[1:]
	}
	if f.Type == FrameHeaders && f.Has(FlagPriority) {
		if err := f.stripPriority(); err != nil {
			return err
		}
	}
	if paddingBytes > len(f.Payload) {
		return NewConnError(CodeProtocol, "a %v frame of %d bytes has %d bytes of padding", f.Type, f.Length, paddingBytes)
	}
	f.Payload = f.Payload[:len(f.Payload)-paddingBytes]
	return nil
}

// stripPriority removes RFC 7540's priority fields, which RFC 9113 has deprecated.
func (f *Frame) stripPriority() *Error {
	switch {
	case len(f.Payload) < priorityBytes:
		return f.newLengthError()
	case readUint31(f.Payload) == f.StreamID:
		return NewConnError(CodeProtocol, "stream %d depends on itself", f.StreamID)
	}
	f.Payload = f.Payload[priorityBytes:]
	return nil
}

// GetIncrement returns the increment of a WINDOW_UPDATE frame.
func (f *Frame) GetIncrement() int { return int(readUint31(f.Payload)) }

// GetResetCode returns the code of a RST_STREAM frame.
func (f *Frame) GetResetCode() ErrorCode { return ErrorCode(binary.BigEndian.Uint32(f.Payload)) }

// GetGoAway returns the fields of a GOAWAY frame.
func (f *Frame) GetGoAway() (lastStreamID uint32, code ErrorCode, debugData []byte) {
	return readUint31(f.Payload), ErrorCode(binary.BigEndian.Uint32(f.Payload[4:])), f.Payload[8:]
}

// AppendFrameHeader appends the part of a frame that precedes its length bytes of payload.
func AppendFrameHeader(dst []byte, t FrameType, flags Flags, streamID uint32, length int) []byte {
	return append(dst, byte(length>>16), byte(length>>8), byte(length), byte(t), byte(flags),
		byte(streamID>>24), byte(streamID>>16), byte(streamID>>8), byte(streamID))
}

// AppendFrame appends a frame.
func AppendFrame(dst []byte, t FrameType, flags Flags, streamID uint32, payload []byte) []byte {
	return append(AppendFrameHeader(dst, t, flags, streamID, len(payload)), payload...)
}

// AppendReset appends a RST_STREAM frame.
func AppendReset(dst []byte, streamID uint32, code ErrorCode) []byte {
	return binary.BigEndian.AppendUint32(AppendFrameHeader(dst, FrameReset, 0, streamID, 4), uint32(code))
}

// AppendWindowUpdate appends a WINDOW_UPDATE frame.
func AppendWindowUpdate(dst []byte, streamID uint32, increment int) []byte {
	return binary.BigEndian.AppendUint32(AppendFrameHeader(dst, FrameWindowUpdate, 0, streamID, 4), uint32(increment))
}

// AppendGoAway appends a GOAWAY frame.
func AppendGoAway(dst []byte, lastStreamID uint32, code ErrorCode, debugData string) []byte {
	dst = binary.BigEndian.AppendUint32(AppendFrameHeader(dst, FrameGoAway, 0, 0, 8+len(debugData)), lastStreamID)
	return append(binary.BigEndian.AppendUint32(dst, uint32(code)), debugData...)
}
