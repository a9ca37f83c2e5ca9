package buffer

import (
	"errors"
	"io"
)

// initialReadBytes is the size of ReadAll's first read, unless the announced length is at most
// twice that.
const initialReadBytes = 16 << 10

// ErrLimit is returned by ReadAll when the source exceeds maxBytes.
var ErrLimit = errors.New("buffer: limit exceeded")

// ReadAll appends to b, which may be nil, until r ends or the length exceeds maxBytes. expected is
// the length that r has announced, or negative. The buffer grows as bytes arrive, never directly to
// a large announced length. The result replaces b, even with an error.
func (b *Buffer) ReadAll(r io.Reader, expected, maxBytes int64) (*Buffer, error) {
	for err := error(nil); ; {
		length := int64(len(b.Bytes()))
		switch {
		case max(length, expected) > maxBytes:
			return b, ErrLimit
		case err == io.EOF:
			return b, nil
		case err != nil:
			return b, err
		case b == nil || len(b.Available()) == 0:
			growth := max(3*length, initialReadBytes) - 1
			if expected >= length && expected <= 2*(length+growth) { // a last small step would copy it all again
				growth = expected - length
			}
			b = b.growExactly(int(min(growth, maxBytes-length)) + 1) // the read that finds the end needs a byte too
		}
		var n int
		n, err = r.Read(b.Available())
		b.Extend(n)
	}
}

// growExactly is Grow that does not round a size above the pools' up to a power of two.
func (b *Buffer) growExactly(n int) *Buffer {
	size := len(b.Bytes()) + n
	if size <= 1<<maxShift {
		return b.Grow(n)
	}
	grown := &Buffer{B: append(make([]byte, 0, size), b.Bytes()...)}
	b.Release()
	return grown
}
