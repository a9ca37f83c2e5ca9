package buffer

import (
	"bytes"
	"testing"
)

func TestGetReturnsCapacityBelowTwiceSize(t *testing.T) {
	for _, size := range []int{0, 1, 512, 513, 4096, 100_000, 1 << maxShift, 1<<maxShift + 1} {
		for range 2 { // the second comes from the pool
			b := Get(size)
			if available := len(b.Available()); len(b.B) != 0 || available < size || available >= 2*max(size, 512) {
				t.Fatalf("Get(%d) has %d bytes and %d available", size, len(b.B), available)
			}
			b.Extend(size)
			b.Release()
		}
	}
}

func TestGrowPreservesContents(t *testing.T) {
	var b *Buffer
	for i := range 5000 {
		b = b.Grow(1)
		b.Available()[0] = byte(i)
		b.Extend(1)
	}
	for i, c := range b.Bytes() {
		if c != byte(i) {
			t.Fatalf("byte %d is %d", i, c)
		}
	}
}

func TestReadAllAllocatesLargeAnnouncedLengthExactly(t *testing.T) {
	const size = 8 << 20
	b, err := (*Buffer)(nil).ReadAll(bytes.NewReader(make([]byte, size)), size, size)
	if err != nil || len(b.B) != size || cap(b.B) != size+1 {
		t.Fatalf("got length %d, capacity %d and error %v; expected %d, one more and nil", len(b.B), cap(b.B), err, size)
	}
}
