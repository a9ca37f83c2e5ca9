package clock

import "testing"

func TestLazyTimerResetsOnlyForEarlierDeadline(t *testing.T) {
	var timer LazyTimer
	for i, step := range []struct {
		now, deadline Instant
		expected      bool
	}{{1, Never, false}, {1, 20, true}, {2, 30, false}, {3, 20, false}, {4, 10, true}, {10, 30, true}} {
		timer.DisarmIfExpired(step.now)
		if got := timer.ArmBy(step.deadline); got != step.expected {
			t.Errorf("step %d: ArmBy(%d) = %t, expected %t", i, step.deadline, got, step.expected)
		}
	}
}
