package dispatcher

import (
	"slices"
	"testing"
	"testing/synctest"
)

// The scheduler's model treats a wake-up as one transition. This test covers the two goroutines
// that carry it out: after each wake-up, the waker must have resumed and the promoted worker must
// have run, each exactly once.
func TestWakeViaGlobalQueueResumesBothWorkersOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// hasLeader stays set, so the promoted worker parks after its task and needs no poller.
		l := &loop{scheduler: scheduler{maxWorkers: 1, hasLeader: true}, done: make(chan struct{})}
		waker := &worker{loop: l, wakeup: make(chan struct{}, 1)}

		// The first round starts a worker, and the others unpark it. A plain wake-up in between
		// must not resume the waker of the previous round.
		for round, viaGlobalQueue := range []bool{true, true, false, true} {
			runCount, resumed := 0, false
			l.mu.Lock()
			l.enqueueSystemFunc(func() { runCount++ })
			promoted := l.promoteFollower(l.scheduler.requestWakeup())
			l.mu.Unlock()
			go func() {
				if viaGlobalQueue {
					waker.wakeViaGlobalQueue(promoted)
				} else {
					promoted.wake()
				}
				resumed = true
			}()
			synctest.Wait()

			switch {
			case !resumed:
				t.Fatalf("round %d: the waker is still blocked", round)
			case len(waker.wakeup) != 0:
				t.Fatalf("round %d: the waker received an extra wake-up", round)
			case runCount != 1 || l.scheduler.wakeupPending:
				t.Fatalf("round %d: the task ran %d times and wakeupPending is %t; expected 1 and false", round, runCount, l.scheduler.wakeupPending)
			case !slices.Equal(l.followers.stack, []*worker{promoted}):
				t.Fatalf("round %d: the followers' stack has %d entries; expected only the promoted worker", round, len(l.followers.stack))
			}
		}

		l.mu.Lock()
		l.followers.reapWorkers(l, 1)
		l.notifyWaiters()
		l.mu.Unlock()
		<-l.done
	})
}
