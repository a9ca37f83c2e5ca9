package membudget

import (
	"errors"
	"math"
	"runtime/debug"
	"strings"
	"testing"
)

func TestConfigureResolvesLimit(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	for _, test := range []struct{ memoryLimit, setting, expected int64 }{
		{math.MaxInt64, 0, 512 << 20},
		{1 << 30, 0, 256 << 20},
		{1 << 30, 1 << 20, 1 << 20},
		{1 << 30, -1, math.MaxInt64},
	} {
		debug.SetMemoryLimit(test.memoryLimit)
		var budget Budget
		budget.Configure("Server.MaxMemory", test.setting)
		if budget.limitBytes != test.expected {
			t.Errorf("GOMEMLIMIT %d, setting %d: limit %d, expected %d", test.memoryLimit, test.setting, budget.limitBytes, test.expected)
		}
	}
}

func TestResizeRejectsOnlyLargeAllocationsPastLimit(t *testing.T) {
	var budget Budget
	budget.Configure("Server.MaxMemory", 1<<20)
	if err := errors.Join(budget.Resize(0, 512<<10), budget.Resize(512<<10, 1<<20)); err != nil {
		t.Fatal(err)
	}
	for _, err := range []error{budget.Resize(ExemptBytes, ExemptBytes+1), budget.CheckAvailable(ExemptBytes + 1)} {
		if !errors.Is(err, ErrExhausted) || !strings.Contains(err.Error(), "Server.MaxMemory is 1048576") {
			t.Errorf("large allocation: got %v, expected ErrExhausted with the field's name", err)
		}
	}
	if err := errors.Join(budget.Resize(0, ExemptBytes), budget.CheckAvailable(ExemptBytes)); err != nil {
		t.Errorf("small allocation: %v", err)
	}
	budget.Release(1 << 20)
	if reserved := budget.ReservedBytes(); reserved != 0 {
		t.Errorf("%d bytes are reserved after Release, expected 0", reserved)
	}
}
