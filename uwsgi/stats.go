package uwsgi

import (
	"math"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/reqtrack"
	"github.com/baton/baton/internal/servercore"
)

// Stats describe a server at one moment. The counters are monotonic.
type Stats struct {
	Conns    int // open now
	InFlight int // requests whose handlers are running

	Accepted uint64 // connections
	// Requests counts the requests that have ended, with any outcome.
	Requests uint64
	// ByClass counts them by the first digit of their status, with 5 for any above.
	ByClass  [6]uint64
	Left     uint64 // requests whose client disconnected, which are in no class
	Shed     uint64 // requests rejected at MaxInFlight
	TimedOut uint64 // requests that exceeded RequestTimeout
	Panics   uint64
	BytesOut uint64 // of response bodies
	// Latency is the time in the handler, for the requests that reached it.
	Latency Histogram

	Dispatcher dispatcher.Stats
}

// Stats returns the current statistics, for both protocols together.
func (s *Server) Stats() Stats {
	return Stats(servercore.GetStats[Histogram](s.initCore()))
}

// A Histogram counts durations in buckets from 16 µs to a minute, each twice as wide
// as the one before.
type Histogram struct {
	Counts [24]uint64
	// Seconds is their sum, which can exceed the range of time.Duration.
	Seconds float64
}

// Bound returns the longest duration that Counts[i] counts. The last has no limit.
func (h *Histogram) Bound(i int) time.Duration {
	if i == len(h.Counts)-1 {
		return math.MaxInt64
	}
	return reqtrack.FirstBound << i
}

// Count returns the number of durations.
func (h *Histogram) Count() (n uint64) {
	for _, count := range h.Counts {
		n += count
	}
	return n
}

// Quantile returns the bound of the first bucket that includes the fraction share, from 0
// to 1, of the durations. It returns 0 if the histogram is empty.
func (h *Histogram) Quantile(share float64) time.Duration {
	targetCount, cumulativeCount := max(math.Ceil(share*float64(h.Count())), 1), uint64(0)
	for i, count := range h.Counts {
		cumulativeCount += count
		if float64(cumulativeCount) >= targetCount {
			return h.Bound(i)
		}
	}
	return 0
}
