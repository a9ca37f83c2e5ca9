// Package backoff computes the delays between attempts.
package backoff

import (
	"math/rand/v2"
	"time"
)

// Next returns twice the previous delay, within minDelay and maxDelay. previous is zero before the first retry.
func Next(previous, minDelay, maxDelay time.Duration) time.Duration {
	if previous > maxDelay/2 {
		return maxDelay
	}
	return min(max(2*previous, minDelay), maxDelay)
}

// Jitter returns a random duration from delay/2 to delay, so that clients do not retry at the same time.
func Jitter(delay time.Duration) time.Duration { return delay - rand.N(delay/2+1) }
