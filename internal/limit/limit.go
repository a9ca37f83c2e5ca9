// Package limit holds the rule that all of Baton's settings follow: zero
// selects a safe default, and a negative value disables the limit.
package limit

import (
	"math"
	"runtime"
	"time"
)

// NoTimeout is a disabled timeout.
const NoTimeout time.Duration = math.MaxInt64

// DefaultMaxWorkers is a dispatcher's default limit on user tasks. Servers derive their default
// limit on requests from it.
const DefaultMaxWorkers = 100_000

// DefaultMaxInput is the default of net's MaxInput, in bytes.
const DefaultMaxInput = 4 << 20

// ProcsPerLoop is the number of Ps that share one of a dispatcher's loops by default.
const ProcsPerLoop = 4

// GetDefaultLoopCount returns the number of loops of a dispatcher with default options.
func GetDefaultLoopCount() int { return max(runtime.GOMAXPROCS(0)/ProcsPerLoop, 1) }

// ResolveDuration returns fallback if setting is zero, NoTimeout if it is negative, and otherwise setting.
func ResolveDuration(setting, fallback time.Duration) time.Duration {
	return resolve(setting, fallback, NoTimeout)
}

// ResolveCount is ResolveDuration for a count. A disabled limit is math.MaxInt.
func ResolveCount(setting, fallback int) int { return resolve(setting, fallback, math.MaxInt) }

// ResolveSize is ResolveDuration for a size. A disabled limit is math.MaxInt64.
func ResolveSize(setting, fallback int64) int64 { return resolve(setting, fallback, math.MaxInt64) }

func resolve[T ~int | ~int64](setting, fallback, unlimited T) T {
	switch {
	case setting == 0:
		return fallback
	case setting < 0:
		return unlimited
	default:
		return setting
	}
}
