package thriftwire

import (
	"slices"
	"sync"

	"github.com/valyala/bytebufferpool"
)

const (
	// initialOutputBytes is the capacity of a new output buffer.
	initialOutputBytes = 4 << 10
	// maxPooledOutputBytes is the largest capacity of an output buffer that is reused.
	maxPooledOutputBytes = 4 << 20
)

// The output pools are separate from codecPool, so that a blocked method holds no output buffer.
var (
	// outputPool holds the buffers of initialOutputBytes.
	outputPool bytebufferpool.Pool
	// grownOutputPool holds the larger buffers. bytebufferpool discards a buffer whose capacity exceeds the
	// 95th percentile of recent lengths, so each rare large message would grow a new one.
	grownOutputPool sync.Pool
)

// getOutputBuffer returns an empty buffer. It prefers a grown one, since the message's size is not yet known.
func getOutputBuffer() *bytebufferpool.ByteBuffer {
	b, ok := grownOutputPool.Get().(*bytebufferpool.ByteBuffer)
	if !ok {
		b = outputPool.Get()
		b.B = slices.Grow(b.B, initialOutputBytes)
	}
	return b
}

// releaseOutputBuffer returns b to a pool. output is the result of appending to b.B.
func releaseOutputBuffer(b *bytebufferpool.ByteBuffer, output []byte) {
	switch {
	case cap(output) <= initialOutputBytes:
		// outputPool calibrates on the length. A shorter one would make it discard this capacity.
		b.B = output[:cap(output)]
		outputPool.Put(b)
	case cap(output) <= maxPooledOutputBytes:
		b.B = output[:0]
		grownOutputPool.Put(b)
	}
}
