package http2

import "fmt"

// An ErrorCode is the code of a RST_STREAM or GOAWAY frame.
type ErrorCode uint32

// The codes of RFC 9113, section 7.
const (
	CodeNoError ErrorCode = iota
	CodeProtocol
	CodeInternal
	CodeFlowControl
	CodeSettingsTimeout
	CodeStreamClosed
	CodeFrameSize
	CodeRefusedStream
	CodeCancel
	CodeCompression
	CodeConnect
	CodeEnhanceYourCalm
	CodeInadequateSecurity
	CodeHTTP11Required
)

var codeNames = [...]string{
	"NO_ERROR", "PROTOCOL_ERROR", "INTERNAL_ERROR", "FLOW_CONTROL_ERROR", "SETTINGS_TIMEOUT", "STREAM_CLOSED", "FRAME_SIZE_ERROR",
	"REFUSED_STREAM", "CANCEL", "COMPRESSION_ERROR", "CONNECT_ERROR", "ENHANCE_YOUR_CALM", "INADEQUATE_SECURITY", "HTTP_1_1_REQUIRED",
}

func (c ErrorCode) String() string {
	if c < ErrorCode(len(codeNames)) {
		return codeNames[c]
	}
	return fmt.Sprintf("unknown error code 0x%x", uint32(c))
}

// An Error is a stream error, or with a StreamID of zero a connection error.
type Error struct {
	StreamID uint32
	Code     ErrorCode
	Reason   string // empty if the peer sent the error
	// IsTruncation marks a body that is shorter than its content-length.
	IsTruncation bool
}

// NewConnError returns a connection error with a formatted reason.
func NewConnError(code ErrorCode, format string, args ...any) *Error {
	return NewStreamError(0, code, format, args...)
}

// NewStreamError returns a stream error with a formatted reason.
func NewStreamError(streamID uint32, code ErrorCode, format string, args ...any) *Error {
	return &Error{StreamID: streamID, Code: code, Reason: fmt.Sprintf(format, args...)}
}

// Error has net/http's format, from which connect-go extracts the code.
func (e *Error) Error() string {
	reason := e.Reason
	if reason == "" {
		reason = "received from peer"
	}
	if e.StreamID == 0 {
		return fmt.Sprintf("connection error: %v; %s", e.Code, reason)
	}
	return fmt.Sprintf("stream error: stream ID %d; %v; %s", e.StreamID, e.Code, reason)
}
