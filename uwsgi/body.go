package uwsgi

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync/atomic"

	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/membudget"
)

// ErrBodyTooLarge reports that a body exceeds Server.MaxBodySize or Server.MaxSpoolSize.
var ErrBodyTooLarge = errors.New("uwsgi: request body too large")

// A requestBody is the protocol-independent part of a request's body: its size limits, the memory
// budget of Request.Body, and the status that a failed read implies.
type requestBody struct {
	owner  *requestState
	length int64 // or noLength
	// fullyBuffered is set if the whole body arrived with the header section. It is then
	// read in place, without the protocol.
	fullyBuffered bool

	// The reader and the goroutine that writes the response share these.
	responseWritten atomic.Bool  // the handler has written to the response
	readAfterWrite  atomic.Bool  // it has then read the body
	errorStatus     atomic.Int32 // the default response status after a failed read, or zero

	// These belong to the reader.
	unread       []byte         // the rest of a fully buffered body
	fullBody     *buffer.Buffer // the result of readAll for any other body
	budgetReader membudget.Reader
}

// initBuffered sets up a body that is complete in data, which must stay valid until reset.
func (b *requestBody) initBuffered(data []byte) {
	b.length, b.fullyBuffered, b.unread = int64(len(data)), true, data
}

// initStreamed sets up a body that is read through protocol.readBody. length may be noLength.
func (b *requestBody) initStreamed(length int64) { b.length, b.fullyBuffered = length, false }

// takeBuffered consumes and returns the unread part of a fully buffered body.
func (b *requestBody) takeBuffered() []byte {
	unread := b.unread
	b.unread = nil
	return unread
}

func (b *requestBody) reset() {
	if !b.fullyBuffered || b.hasFailed() {
		b.releaseFullBody()
		*b = requestBody{owner: b.owner}
	}
	b.unread = nil
}

func (b *requestBody) hasFailed() bool { return b.errorStatus.Load() != 0 }

func (b *requestBody) Read(p []byte) (int, error) {
	if b.owner.deadline.Exceeded() {
		return 0, errTimedOut
	}
	if b.length > b.owner.config.maxStreamSize {
		return 0, b.rejectTooLarge()
	}
	if b.fullyBuffered {
		if len(b.unread) == 0 {
			return 0, io.EOF
		}
		n := copy(p, b.unread)
		b.unread = b.unread[n:]
		return n, nil
	}
	if b.responseWritten.Load() {
		b.readAfterWrite.Store(true)
	}
	return b.owner.protocol.readBody(p)
}

// recordError sets errorStatus to match err, which a read failed with.
func (b *requestBody) recordError(err error) {
	status := http.StatusBadRequest
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		status = http.StatusRequestTimeout
	case errors.Is(err, ErrBodyTooLarge):
		status = http.StatusRequestEntityTooLarge
	case errors.Is(err, membudget.ErrExhausted):
		status = http.StatusServiceUnavailable
	}
	b.errorStatus.Store(int32(status))
}

func (b *requestBody) readAll() (_ []byte, err error) {
	if b.owner.deadline.Exceeded() {
		return nil, errTimedOut
	}
	maxBytes, budget := b.owner.config.maxBodySize, &b.owner.config.memory
	switch {
	case b.length > maxBytes:
		return nil, b.rejectTooLarge()
	case b.fullyBuffered:
		return b.unread, nil
	case b.fullBody == nil:
		b.budgetReader = membudget.Reader{Source: b, Budget: budget}
		err = budget.CheckAvailable(b.length)
	}
	if err == nil {
		b.fullBody, err = b.fullBody.ReadAll(&b.budgetReader, b.length, maxBytes)
	}
	switch {
	case err == nil:
		return b.fullBody.Bytes(), nil
	case errors.Is(err, buffer.ErrLimit):
		err = b.rejectTooLarge()
	case errors.Is(err, membudget.ErrExhausted):
		err = b.rejectForMemory(err)
	}
	return nil, err
}

// rejectForMemory drops what was read, so that other requests can complete.
func (b *requestBody) rejectForMemory(cause error) error {
	b.releaseFullBody()
	b.owner.logWarning("uwsgi: request body rejected", cause)
	return b.owner.protocol.failBody(cause)
}

func (b *requestBody) releaseFullBody() {
	b.fullBody.Release()
	b.budgetReader.Release()
	b.fullBody = nil
}

func (b *requestBody) rejectTooLarge() error {
	b.errorStatus.Store(http.StatusRequestEntityTooLarge)
	return fmt.Errorf("%w: Server.MaxBodySize is %d bytes", ErrBodyTooLarge, b.owner.config.maxBodySize)
}
