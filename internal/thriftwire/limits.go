package thriftwire

import (
	"context"
	"errors"
	"fmt"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/internal/membudget"
)

const (
	// maxNameBytes limits a method name, including its service prefix.
	maxNameBytes = 1024
	// maxInputDepth applies even if MaxDepth is disabled, because a stack overflow ends the process.
	maxInputDepth = 100_000
	// maxOutputDepth stops the encoding of a cyclic value before it overflows the stack.
	maxOutputDepth = 1000
)

var (
	// ErrIncomplete reports that the input ends before the message does.
	ErrIncomplete = newProtocolError(thrift.INVALID_DATA, "the message is truncated")
	// ErrTooLarge reports that a message exceeds Limits.MaxMessageBytes.
	ErrTooLarge = errors.New("the message exceeds MaxMessageSize")
)

func newProtocolError(kind int, format string, args ...any) error {
	return thrift.NewTProtocolExceptionWithType(kind, fmt.Errorf(format, args...))
}

// Limits bound a message that is read.
type Limits struct {
	MaxMessageBytes int
	MaxDepth        int // of structs and containers
	// MaxExpansion is the number of bytes that decoding may allocate for each byte on the wire, or zero for no
	// limit.
	MaxExpansion int
	// Memory is the budget that each MessageBuffer reserves from, or nil for no limit.
	Memory *membudget.Budget
}

// NewLimits resolves the settings MaxMessageSize and MaxDepth: zero selects the default, and a negative value
// disables the limit.
func NewLimits(size, depth int) Limits {
	return Limits{
		MaxMessageBytes: min(limit.ResolveCount(size, 32<<20), int(thrift.THeaderMaxFrameSize)),
		MaxDepth:        min(limit.ResolveCount(depth, 256), maxInputDepth),
	}
}

// newTooLargeError wraps ErrTooLarge with the limit's value.
func (l Limits) newTooLargeError() error {
	return fmt.Errorf("%w, which is %d bytes", ErrTooLarge, l.MaxMessageBytes)
}

// CheckSize returns an error that wraps ErrTooLarge if n exceeds MaxMessageBytes.
func (l Limits) CheckSize(n int64) error {
	if n > int64(l.MaxMessageBytes) {
		return l.newTooLargeError()
	}
	return nil
}

func (l Limits) newDepthError() error {
	return newProtocolError(thrift.DEPTH_LIMIT, "the message is nested deeper than MaxDepth, which is %d", l.MaxDepth)
}

func newUnknownTypeError(code byte) error {
	return newProtocolError(thrift.INVALID_DATA, "unknown type %d", code)
}

func newNegativeCountError(n int) error {
	return newProtocolError(thrift.NEGATIVE_SIZE, "a container has the negative size %d", n)
}

func newTrailingBytesError(n int) error {
	return newProtocolError(thrift.INVALID_DATA, "%d bytes follow the message; send one message at a time", n)
}

// readBytes consumes n bytes, or returns nil if fewer remain. n must be positive.
func (s *codecState) readBytes(n int) []byte {
	unread := s.in[s.pos:]
	if len(unread) < n {
		return nil
	}
	s.pos += n
	return unread[:n]
}

// readDeclaredBytes is readBytes for a size that comes from the input, and so is validated.
func (s *codecState) readDeclaredBytes(size int32) ([]byte, error) {
	unread := s.in[s.pos:]
	switch {
	case size < 0:
		return nil, newProtocolError(thrift.NEGATIVE_SIZE, "a string has the negative size %d", size)
	case int(size) > len(unread):
		s.requiredBytes = int(size)
		return nil, ErrIncomplete
	}
	s.pos += int(size)
	return unread[:size], nil
}

func checkNameLength(size int) error {
	if size > maxNameBytes {
		return newProtocolError(thrift.SIZE_LIMIT, "the method name of %d bytes exceeds the limit of %d", size, maxNameBytes)
	}
	return nil
}

func (s *codecState) readMethodName(size int32) (string, error) {
	if err := checkNameLength(int(size)); err != nil {
		return "", err
	}
	name, err := s.readDeclaredBytes(size)
	if string(name) != s.lastName {
		s.lastName = string(name)
	}
	return s.lastName, err
}

func (s *codecState) validateHeader(h MessageHeader) (string, thrift.TMessageType, int32, error) {
	if h.Type < thrift.CALL || h.Type > thrift.ONEWAY {
		return "", 0, 0, newProtocolError(thrift.INVALID_DATA, "unknown message type %d", h.Type)
	}
	if s.callsOnly && h.Type != thrift.CALL && h.Type != thrift.ONEWAY {
		return "", 0, 0, newProtocolError(thrift.INVALID_DATA, "the message is a reply (type %d), not a call", h.Type)
	}
	return h.Name, h.Type, h.SeqID, nil
}

func (s *codecState) incrementDepth() error {
	s.depth++
	if s.depth > s.limits.MaxDepth {
		return s.limits.newDepthError()
	}
	return nil
}

// leaveStruct decrements the depth. Generated code ignores an error from ReadMessageEnd, so trailing bytes are
// rejected at the end of the outermost struct.
func (s *codecState) leaveStruct() error {
	s.depth--
	if s.depth == 0 && s.pos < len(s.in) {
		return newTrailingBytesError(len(s.in) - s.pos)
	}
	return nil
}

func (s *codecState) incrementOutputDepth() error {
	s.depth++
	if s.depth > maxOutputDepth && s.depth > s.limits.MaxDepth {
		return newProtocolError(thrift.DEPTH_LIMIT, "the value's nesting depth exceeds %d; it may be cyclic", s.depth-1)
	}
	return nil
}

// enterContainer validates count before generated code allocates for it, and increments the depth. count
// elements of minElementBytes must fit in remainingBytes. Also, all containers together may declare at most
// one element for each input byte, so that nested containers cannot count the same bytes repeatedly.
func (s *codecState) enterContainer(count, minElementBytes, remainingBytes int) (int, error) {
	switch {
	case count < 0:
		return 0, newNegativeCountError(count)
	case count > s.elementBudget || int64(count)*int64(minElementBytes) > int64(remainingBytes):
		return 0, newProtocolError(thrift.SIZE_LIMIT, "a container declares %d elements, more than the message holds", count)
	}
	s.elementBudget -= count
	return count, s.incrementDepth()
}

func (s *codecState) leaveContainer() error {
	s.depth--
	return nil
}

func (s *codecState) ReadMapEnd(context.Context) error  { return s.leaveContainer() }
func (s *codecState) ReadListEnd(context.Context) error { return s.leaveContainer() }
func (s *codecState) ReadSetEnd(context.Context) error  { return s.leaveContainer() }
