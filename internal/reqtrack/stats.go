package reqtrack

import (
	"math"
	"math/bits"
	"sync"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/baton/baton/dispatcher"
)

const (
	// FirstBound is the upper bound of the first bucket. It is a power of two in microseconds, so that the last is about a minute.
	FirstBound  = 16 * time.Microsecond
	bucketCount = 24
	classCount  = 6
)

// A Histogram has the fields of uwsgi.Histogram.
type Histogram = struct {
	Counts  [bucketCount]uint64
	Seconds float64
}

// Stats converts to uwsgi.Stats, which documents the fields.
type Stats[H ~Histogram] struct {
	Conns, InFlight                        int
	Accepted, Requests                     uint64
	ByClass                                [classCount]uint64
	Left, Shed, TimedOut, Panics, BytesOut uint64
	Latency                                H
	Dispatcher                             dispatcher.Stats
}

// A statsShard counts the requests of one loop. One lock costs less than an atomic write to each counter.
type statsShard struct {
	mu                        sync.Mutex // guards the other fields
	bytes                     uint64
	nanoseconds               float64 // 50,000 streams would fill 64 bits in four days
	classes                   [classCount]uint64
	buckets                   [bucketCount]uint64
	shed, panics, disconnects uint64

	_ cpu.CacheLinePad
}

func (h *statsShard) addOutcome(o *Outcome) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if o.Admitted {
		h.buckets[getBucketIndex(o.duration)]++
		h.nanoseconds += float64(o.duration)
	}
	h.bytes += uint64(o.Bytes)
	if o.Status == StatusClientClosedRequest {
		h.disconnects++
	} else {
		h.classes[min(o.Status/100, classCount-1)]++
	}
	if o.Panicked {
		h.panics++
	}
	if o.Shed {
		h.shed++
	}
}

func getBucketIndex(duration time.Duration) int {
	return min(bits.Len64(uint64(max(duration-1, 0)/FirstBound)), bucketCount-1)
}

// Snapshot returns t's request statistics.
func Snapshot[H ~Histogram](t *Tracker) (s Stats[H]) {
	var latency Histogram
	for index := range t.shards {
		h := &t.shards[index]
		h.mu.Lock()
		s.BytesOut += h.bytes
		s.Left += h.disconnects
		s.Shed += h.shed
		s.Panics += h.panics
		latency.Seconds += h.nanoseconds / 1e9
		addCounts(latency.Counts[:], h.buckets[:])
		addCounts(s.ByClass[:], h.classes[:])
		h.mu.Unlock()
	}
	s.InFlight, s.TimedOut, s.Latency = int(min(t.inFlight.CountAcquired(), math.MaxInt32)), t.timedOut.Load(), H(latency)
	s.Requests = s.Left
	for _, count := range s.ByClass {
		s.Requests += count
	}
	return s
}

func addCounts(sums, counts []uint64) {
	for i, count := range counts {
		sums[i] += count
	}
}
