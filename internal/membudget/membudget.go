// Package membudget bounds the sum of the request bodies and messages that one
// server holds in memory.
package membudget

import (
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"sync/atomic"

	"github.com/baton/baton/internal/limit"
)

const (
	// ExemptBytes is the size up to which an allocation is not counted, so that small requests are served
	// when the budget is exhausted. The kernel buffers as much for each connection anyway.
	ExemptBytes = 128 << 10

	// defaultLimitBytes applies when GOMEMLIMIT is not set.
	defaultLimitBytes = 512 << 20
	// memoryLimitDivisor leaves most of GOMEMLIMIT for what handlers decode from the input, and for garbage.
	memoryLimitDivisor = 4
)

// ErrExhausted is wrapped by the error of a reservation that exceeds the budget.
var ErrExhausted = errors.New("the server's memory for requests is exhausted")

// A Budget counts reserved bytes against a limit. It is safe for concurrent use after Configure.
type Budget struct {
	fieldName     string
	limitBytes    int64
	reservedBytes atomic.Int64
}

// An Owner is a stream handler with a Budget, against which its net.Server also counts the input buffers.
type Owner interface {
	GetBudget() *Budget
}

// Configure sets the limit from the setting that errors call fieldName. Zero selects a quarter of
// GOMEMLIMIT, or 512 MiB if that is not set. A negative setting disables the limit.
func (b *Budget) Configure(fieldName string, setting int64) {
	defaultBytes := int64(defaultLimitBytes)
	if memoryLimit := debug.SetMemoryLimit(-1); memoryLimit != math.MaxInt64 {
		defaultBytes = memoryLimit / memoryLimitDivisor
	}
	b.fieldName, b.limitBytes = fieldName, limit.ResolveSize(setting, defaultBytes)
}

// Resize changes the size of one allocation from oldBytes to newBytes. Both are zero for an allocation
// that does not exist. Shrinking never fails. After an error the allocation still counts as oldBytes.
// A nil Budget has no limit.
func (b *Budget) Resize(oldBytes, newBytes int64) error {
	delta := getCountedBytes(newBytes) - getCountedBytes(oldBytes)
	if delta == 0 || b == nil {
		return nil
	}
	for {
		reserved := b.reservedBytes.Load()
		if delta > b.limitBytes-reserved {
			return b.newExhaustedError(newBytes, reserved)
		}
		if b.reservedBytes.CompareAndSwap(reserved, reserved+delta) {
			return nil
		}
	}
}

// Release ends an allocation of size bytes.
func (b *Budget) Release(size int64) { _ = b.Resize(size, 0) } // shrinking never fails

// CheckAvailable returns the error that a new allocation of size bytes would get now. It reserves
// nothing, because an announced size may never arrive.
func (b *Budget) CheckAvailable(size int64) error {
	if getCountedBytes(size) == 0 || b == nil {
		return nil
	}
	if reserved := b.reservedBytes.Load(); size > b.limitBytes-reserved {
		return b.newExhaustedError(size, reserved)
	}
	return nil
}

// IsHalfFree reports whether at most half of the budget is reserved. An allocation that only gains speed requires it.
func (b *Budget) IsHalfFree() bool { return b == nil || b.reservedBytes.Load() <= b.limitBytes/2 }

// ReservedBytes returns the sum of the counted allocations.
func (b *Budget) ReservedBytes() int64 { return b.reservedBytes.Load() }

func (b *Budget) newExhaustedError(size, reserved int64) error {
	return fmt.Errorf("%w: %d bytes are needed, %d are in use, and %s is %d", ErrExhausted, size, reserved, b.fieldName, b.limitBytes)
}

func getCountedBytes(size int64) int64 {
	if size <= ExemptBytes {
		return 0
	}
	return size
}
