// Package clock provides monotonic instants of 8 bytes, a third of the size of a time.Time.
package clock

import (
	"math"
	"time"
)

// An Instant is a point on the monotonic clock. The zero Instant means none.
type Instant int64

// Never is later than every other Instant.
const Never Instant = math.MaxInt64

// origin lies in the past, so that Now is never zero.
var origin = time.Now().Add(-time.Second)

// Now returns the current instant.
func Now() Instant { return Instant(time.Since(origin)) }

// At converts t. The zero time gives the zero Instant.
func At(t time.Time) Instant {
	if t.IsZero() {
		return 0
	}
	return max(Instant(t.Sub(origin)), 1)
}

// Add returns the instant d later, or Never if that overflows.
func (i Instant) Add(d time.Duration) Instant {
	if d > 0 && i > Never-Instant(d) {
		return Never
	}
	return max(i+Instant(d), 1)
}

// Sub returns the time from earlier to i.
func (i Instant) Sub(earlier Instant) time.Duration { return time.Duration(i - earlier) }

// Time converts i. Never gives the zero time.
func (i Instant) Time() time.Time {
	if i == Never {
		return time.Time{}
	}
	return origin.Add(time.Duration(i))
}
