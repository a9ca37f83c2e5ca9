package poller

import (
	"sync"
	"time"

	"github.com/baton/baton/internal/clock"
)

const (
	// tickInterval is sysmon's own polling period under load.
	tickInterval = 10 * time.Millisecond
	// idleToBusyRatio is the ticking time that each unit of event-handling time adds. At this ratio
	// the ticks cost about as much CPU time as they save.
	idleToBusyRatio = 64
	// maxTickDuration is how long the ticks may continue after the last event.
	maxTickDuration = 250 * time.Millisecond
)

// A sysmonTicker bounds how long the Go runtime's sysmon thread sleeps, so that sysmon can preempt
// a CPU-bound handler without being woken for each burst of events.
//
// While the process is idle, sysmon sleeps until the next runtime timer or until a non-raw system
// call wakes it. Once woken, it polls every 20 µs for several milliseconds, which adds about 20%
// CPU time to a burst and more to a single request. So while there is traffic, sysmonTicker keeps a
// timer of tickInterval armed, and epoll_wait can be a raw call. After a park with no timer armed,
// the first epoll_wait is non-raw.
//
// It is only an optimization: the poller is correct if needsSysmonWake always returns true.
type sysmonTicker struct {
	mu           sync.Mutex     // guards the other fields; handleTick runs on its own goroutine
	timers       [2]*time.Timer // timers[0] is the current one
	tickArmed    bool           // timers[0] is armed
	busySince    clock.Instant  // when Wait last returned
	tickDeadline clock.Instant  // no tick expires later than this
}

func (s *sysmonTicker) open() {
	for i := range s.timers {
		s.timers[i] = time.AfterFunc(time.Hour, s.handleTick)
		s.timers[i].Stop()
	}
}

func (s *sysmonTicker) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tickDeadline = 0
	s.timers[0].Stop()
}

// needsSysmonWake reports whether the next epoll_wait must be non-raw, because no tick is armed.
func (s *sysmonTicker) needsSysmonWake() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.tickArmed
}

// beginWait extends tickDeadline in proportion to the time since the last Wait returned, and arms a
// tick if none is armed.
func (s *sysmonTicker) beginWait(now clock.Instant) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.busySince != 0 {
		budget := min(now.Sub(s.busySince), maxTickDuration) * idleToBusyRatio
		s.tickDeadline = min(max(s.tickDeadline, now).Add(budget), now.Add(maxTickDuration))
	}
	if !s.tickArmed {
		s.tickArmed = s.armTick(now)
	}
}

// endWait rearms the tick if the goroutine parked, because it may have resumed on another P. A
// thread that goes idle may see only its own P's timers. If the earliest timer is on another P,
// another thread wakes it only to shorten its sleep.
func (s *sysmonTicker) endWait(now clock.Instant, parked bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.busySince = now
	if parked && s.tickArmed {
		s.armTick(now)
	}
}

func (s *sysmonTicker) handleTick() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tickArmed = s.armTick(clock.Now())
}

// armTick arms one more tick if that expires by tickDeadline, and reports whether it did. It
// alternates between two timers, because a timer that was just stopped stays on its old P.
func (s *sysmonTicker) armTick(now clock.Instant) bool {
	if s.tickDeadline.Sub(now) < tickInterval {
		return false
	}
	s.timers[0].Stop()
	s.timers[0], s.timers[1] = s.timers[1], s.timers[0]
	s.timers[0].Reset(tickInterval)
	return true
}
