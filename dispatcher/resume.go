package dispatcher

import "github.com/baton/baton/internal/clock"

// resumeReadyLeaders resumes the parked leaders that have events. A worker calls it with no lock held, at the end of a
// time slice. Busy loops can occupy every P, and the runtime would then notice those events only after up to 10 ms.
//
// It acts once in maxSliceDuration, however many loops call it.
func (d *Dispatcher) resumeReadyLeaders() {
	if len(d.loops) == 1 {
		return
	}
	now, due := clock.Now(), d.nextResume.Load()
	if int64(now) < due || !d.nextResume.CompareAndSwap(due, int64(now.Add(maxSliceDuration))) {
		return
	}
	for _, l := range d.loops {
		l.mu.Lock()
		isPolling := l.isStarted.Load() && l.scheduler.hasLeader
		l.mu.Unlock()
		if isPolling {
			_ = l.poller.ResumeIfReady() // the poller may be closed
		}
	}
}
