// Package buffer pools byte buffers by size class, so that an idle connection holds
// none and a busy one holds about what it needs.
package buffer

import (
	"math/bits"
	"sync"
)

const (
	minShift = 9  // 512 bytes
	maxShift = 22 // 4 MiB; larger buffers are left to the collector
)

// pools[i] holds buffers whose capacity is 1<<(minShift+i).
var pools [maxShift - minShift + 1]sync.Pool

// A Buffer is pooled memory. Its owner may change the length of B, and must
// use Grow to change its capacity.
type Buffer struct{ B []byte }

// Get returns an empty buffer with a capacity of at least size bytes.
func Get(size int) *Buffer {
	shift := max(bits.Len(uint(max(size, 1)-1)), minShift)
	if shift <= maxShift {
		if b, ok := pools[shift-minShift].Get().(*Buffer); ok {
			return b
		}
	}
	return &Buffer{B: make([]byte, 0, 1<<shift)}
}

// Release returns b to its pool. It does nothing if b is nil.
func (b *Buffer) Release() {
	if b == nil {
		return
	}
	if shift := bits.Len(uint(cap(b.B) - 1)); shift <= maxShift {
		b.B = b.B[:0]
		pools[shift-minShift].Put(b)
	}
}

// Grow returns a buffer with the contents of b, which may be nil, and capacity for
// n more bytes. If that is another buffer, b is released.
func (b *Buffer) Grow(n int) *Buffer {
	if b == nil {
		return Get(n)
	}
	if cap(b.B)-len(b.B) >= n {
		return b
	}
	grown := Get(len(b.B) + n)
	grown.B = append(grown.B, b.B...)
	b.Release()
	return grown
}

// Bytes returns the contents of b, which may be nil.
func (b *Buffer) Bytes() []byte {
	if b == nil {
		return nil
	}
	return b.B
}

// Available returns the unused capacity of b.
func (b *Buffer) Available() []byte { return b.B[len(b.B):cap(b.B)] }

// Extend appends the n bytes that were written into Available.
func (b *Buffer) Extend(n int) { b.B = b.B[:len(b.B)+n] }

// SetBytes returns a buffer that holds p, which was made by appending to b.B.
func (b *Buffer) SetBytes(p []byte) *Buffer {
	if cap(p) != cap(b.B) {
		b.Release()
		b = Get(len(p))
		p = append(b.B, p...)
	}
	b.B = p
	return b
}

// maxRetainedBytes is the largest capacity that ResetOrRelease retains.
const maxRetainedBytes = 4 << 10

// ResetOrRelease is for an owner that is itself pooled. It returns b emptied if that is
// small, which saves a Put and a Get, and otherwise releases it and returns nil.
func (b *Buffer) ResetOrRelease() *Buffer {
	if b == nil || cap(b.B) > maxRetainedBytes {
		b.Release()
		return nil
	}
	b.B = b.B[:0]
	return b
}
