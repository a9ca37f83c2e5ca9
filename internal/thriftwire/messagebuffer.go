package thriftwire

import (
	"errors"
	"io"

	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/membudget"
)

// A MessageBuffer holds one message, and reserves its size from Limits.Memory until Release. After a failed
// read it holds the start of the message.
type MessageBuffer struct {
	buffer *buffer.Buffer
	reader membudget.Reader // a field, so that it needs no allocation of its own
}

// ReadBody reads source until EOF. length, which may be negative, is only a hint, because middleware that
// decodes a body may leave the Content-Length of the encoded one.
func (m *MessageBuffer) ReadBody(source io.Reader, length int64, limits Limits) error {
	if length <= int64(limits.MaxMessageBytes) {
		err := limits.Memory.CheckAvailable(length)
		if err != nil {
			return err
		}
	}
	err := m.readAll(source, length, int64(limits.MaxMessageBytes), limits.Memory)
	if errors.Is(err, buffer.ErrLimit) {
		return limits.newTooLargeError()
	}
	return err
}

// ReadCompressed reads the output of a decompressor whose input has wireBytes.
func (m *MessageBuffer) ReadCompressed(source io.Reader, wireBytes int, limits Limits) error {
	maxBytes := min(int64(limits.MaxMessageBytes), max(limits.getAllocationLimit(wireBytes)/inflateDivisor, int64(wireBytes)))
	err := m.readAll(source, -1, maxBytes, limits.Memory)
	switch {
	case !errors.Is(err, buffer.ErrLimit):
		return err
	case maxBytes < int64(limits.MaxMessageBytes):
		return limits.newExpansionError(wireBytes)
	default:
		return limits.newTooLargeError()
	}
}

func (m *MessageBuffer) readAll(source io.Reader, length, maxBytes int64, budget *membudget.Budget) (err error) {
	m.reader.Source, m.reader.Budget = source, budget
	m.buffer, err = m.buffer.ReadAll(&m.reader, length, maxBytes)
	return err
}

// Bytes returns the bytes that were read.
func (m *MessageBuffer) Bytes() []byte { return m.buffer.Bytes() }

// Release frees the buffer and its reservation.
func (m *MessageBuffer) Release() {
	m.buffer.Release()
	m.reader.Release()
	m.buffer = nil
}
