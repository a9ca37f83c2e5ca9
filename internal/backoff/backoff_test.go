package backoff

import (
	"math"
	"testing"
	"time"
)

func TestNextDoublesWithinBounds(t *testing.T) {
	for _, test := range []struct{ previous, maxDelay, expected time.Duration }{
		{0, 100, 10}, {10, 100, 20}, {50, 100, 100}, {80, 100, 100}, {0, 5, 5}, {math.MaxInt64 - 1, math.MaxInt64, math.MaxInt64},
	} {
		if got := Next(test.previous, 10, test.maxDelay); got != test.expected {
			t.Errorf("Next(%d, 10, %d) = %d, expected %d", test.previous, test.maxDelay, got, test.expected)
		}
	}
}

func TestJitterStaysInUpperHalf(t *testing.T) {
	for range 1000 {
		if got := Jitter(10); got < 5 || got > 10 {
			t.Fatalf("Jitter(10) = %d, expected 5 to 10", got)
		}
	}
}
