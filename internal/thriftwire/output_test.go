package thriftwire

import (
	"runtime"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/testbed"
)

// calibrationCount exceeds the number of calls after which bytebufferpool calibrates.
const calibrationCount = 50_000

// encodeReply encodes a message of about size bytes, in small writes. It returns the capacity of the output.
func encodeReply(size int) int {
	c := GetCodec(testLimits)
	defer c.Release()
	p := c.Open(Binary, nil)
	_ = p.WriteMessageBegin(ctx, "m", thrift.REPLY, 1) // a write to memory cannot fail
	for len(c.Output()) < size {
		_ = p.WriteString(ctx, "a string of thirty-two bytes....")
	}
	return cap(c.Output())
}

// clearPools empties every sync.Pool, which takes two collections.
func clearPools() {
	runtime.GC()
	runtime.GC()
}

func TestOutputDoesNotAllocateInSteadyState(t *testing.T) {
	testbed.SkipUnderRace(t)
	for name, sizes := range map[string]struct{ common, rare int }{
		"small":                  {40, 40},
		"large":                  {5000, 5000},
		"small with rare medium": {40, 3000},
		"small with rare large":  {40, 300_000},
		"large with rare larger": {5000, 300_000},
	} {
		t.Run(name, func(t *testing.T) {
			clearPools()
			for range calibrationCount {
				encodeReply(sizes.common)
			}
			allocationCount := testing.AllocsPerRun(20, func() {
				for range 99 {
					encodeReply(sizes.common)
				}
				encodeReply(sizes.rare)
			})
			if allocationCount != 0 {
				t.Errorf("100 replies made %v allocations, expected 0", allocationCount)
			}
		})
	}
}

func TestReleaseDiscardsOversizedOutput(t *testing.T) {
	encodeReply(maxPooledOutputBytes + 1)
	if capacity := encodeReply(40); capacity > maxPooledOutputBytes {
		t.Errorf("the next output has capacity %d, expected at most %d", capacity, maxPooledOutputBytes)
	}
}
