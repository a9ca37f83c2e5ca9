package poller

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton/internal/clock"
)

func TestSysmonTickerTicksInProportionToBusyTime(t *testing.T) {
	for busy, expected := range map[time.Duration]int{20 * time.Microsecond: 0, time.Millisecond: 6, 1000 * time.Hour: 25} {
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(time.Until(clock.Instant(1).Time()) + time.Hour) // the bubble's clock starts before ours
			var s sysmonTicker
			s.open()
			s.endWait(clock.Now(), true)
			time.Sleep(busy)
			s.beginWait(clock.Now())
			tickCount := 0
			for ; !s.needsSysmonWake(); tickCount++ {
				time.Sleep(tickInterval)
				synctest.Wait()
			}
			if tickCount != expected {
				t.Errorf("%v of work is followed by %d ticks; expected %d", busy, tickCount, expected)
			}
		})
	}
}
