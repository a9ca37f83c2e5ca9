package http1

import (
	"bytes"
	"errors"
	"fmt"
	"math"
)

// DefaultMaxHeaderBytes is the default of Limits.MaxBytes.
const DefaultMaxHeaderBytes = 64 << 10

// ErrHeaderTooLarge is wrapped by the error for a header section that exceeds its Limits.
var ErrHeaderTooLarge = errors.New("the header section is too large")

// Limits are the limits on a header section. A value that is not positive selects the default.
type Limits struct {
	// MaxBytes limits the size, start line included. The whole section is parsed from one
	// slice, so the caller's input buffer (net's MaxInput) must be at least as large.
	MaxBytes int
	// MaxValueCount is http.Server.MaxHeaderValueCount, and applies only to requests. It limits each
	// of the field lines, the declared trailer names and the trailer lines. The default is no limit.
	MaxValueCount int
}

// GetMaxBytes returns the effective value of MaxBytes.
func (l Limits) GetMaxBytes() int {
	if l.MaxBytes <= 0 {
		return DefaultMaxHeaderBytes
	}
	return min(l.MaxBytes, math.MaxInt32) // the range of a Span
}

// MayBeComplete reports whether parsing data may now give a result other than ErrIncomplete,
// which its first scannedBytes bytes gave. Without this test, a header section that arrives
// a few bytes at a time would take quadratic time to parse.
func (l Limits) MayBeComplete(data []byte, scannedBytes int) bool {
	if scannedBytes == 0 || len(data) >= l.GetMaxBytes() {
		return true
	}
	// data is shorter than scannedBytes if the stream has been closed since.
	unscanned := data[max(min(scannedBytes, len(data))-2, 0):]
	return bytes.Contains(unscanned, []byte("\n\r\n")) || bytes.Contains(unscanned, []byte("\n\n"))
}

// resolveIncomplete returns err, the result of parsing inputBytes bytes, unless it asks for input beyond MaxBytes.
func (l Limits) resolveIncomplete(err error, inputBytes int) error {
	if inputBytes >= l.GetMaxBytes() && errors.Is(err, ErrIncomplete) {
		return l.newSizeError()
	}
	return err
}

func (l Limits) newSizeError() error {
	return fmt.Errorf("%w: it exceeded %d bytes", ErrHeaderTooLarge, l.GetMaxBytes())
}

// CheckValueCount rejects a count above maxCount, if that is positive.
func CheckValueCount(count, maxCount int) error {
	if maxCount > 0 && count > maxCount {
		return fmt.Errorf("%w: its %d values exceed the MaxHeaderValueCount of %d", ErrHeaderTooLarge, count, maxCount)
	}
	return nil
}
