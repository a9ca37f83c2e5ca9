package clock

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestFuncTimerFiresAtEarliestDeadlineUnlessDisarmed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, expiries := time.Now(), make(chan time.Duration, 8)
		timer := NewFuncTimer(func() { expiries <- time.Since(start) })
		const now Instant = 1
		for _, delays := range [][]time.Duration{{3 * time.Second, time.Second, 2 * time.Second}, {4 * time.Second}, {time.Minute}} {
			timer.ArmBy(now, Never)
			for _, delay := range delays {
				timer.ArmBy(now, now.Add(delay))
			}
			time.Sleep(10 * time.Second)
			timer.Disarm()
		}
		time.Sleep(time.Hour)
		var got []time.Duration
		for len(expiries) > 0 {
			got = append(got, <-expiries)
		}
		if expected := []time.Duration{time.Second, 14 * time.Second}; !slices.Equal(got, expected) {
			t.Errorf("the timer fired after %v, expected %v", got, expected)
		}
	})
}
