package dispatcher

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/baton/baton/internal/clock"
)

// A recordingTimer appends itself to fired when it expires.
type recordingTimer struct {
	index            timerIndex
	deadline         clock.Instant
	reportedDeadline clock.Instant // the argument of handleExpiry
	fired            *[]*recordingTimer
}

func (r *recordingTimer) handleExpiry(_ *loop, deadline clock.Instant) {
	r.reportedDeadline, *r.fired = deadline, append(*r.fired, r)
}

func TestTimerHeapMatchesSortedSlice(t *testing.T) {
	compareDeadlines := func(a, b *recordingTimer) int { return cmp.Compare(a.deadline, b.deadline) }
	// Timers with equal deadlines may fire in any order.
	hasExpectedDeadline := func(got, expected *recordingTimer) bool {
		return got.deadline == expected.deadline && got.reportedDeadline == expected.deadline
	}
	// The sizes give heaps of one to four levels.
	for seed, size := range []int{1, 2, heapArity + 2, 100, 2000} {
		random := rand.New(rand.NewPCG(uint64(seed), 1))
		var l loop
		var sorted, fired []*recordingTimer
		timers, now := make([]recordingTimer, size), clock.Instant(1)
		for step := range 10_000 {
			timer := &timers[random.IntN(size)]
			index := slices.Index(sorted, timer)
			if timer.index.isScheduled() != (index >= 0) {
				t.Fatalf("seed %d, step %d: isScheduled is %t", seed, step, timer.index.isScheduled())
			}
			if index >= 0 {
				sorted = slices.Delete(sorted, index, index+1)
			}
			if random.IntN(4) == 0 {
				l.cancelTimer(&timer.index)
			} else {
				timer.deadline, timer.fired = now+clock.Instant(random.IntN(500)), &fired
				l.scheduleTimer(&timer.index, timer, timer.deadline)
				index, _ = slices.BinarySearchFunc(sorted, timer, compareDeadlines)
				sorted = slices.Insert(sorted, index, timer)
			}
			if random.IntN(100) == 0 {
				now, fired = now+clock.Instant(random.IntN(40)), nil
				l.runExpiredTimers(now)
				expiredCount, _ := slices.BinarySearchFunc(sorted, &recordingTimer{deadline: now + 1}, compareDeadlines)
				if !slices.EqualFunc(fired, sorted[:expiredCount], hasExpectedDeadline) {
					t.Fatalf("seed %d, step %d: %d timers fired; expected %d, in deadline order", seed, step, len(fired), expiredCount)
				}
				sorted = sorted[expiredCount:]
			}
			next := clock.Never
			if len(sorted) > 0 {
				next = sorted[0].deadline
			}
			if l.timers.nextDeadline() != next || len(l.timers.deadlines) != len(sorted) {
				t.Fatalf("seed %d, step %d: %d timers with next deadline %d; expected %d with %d",
					seed, step, len(l.timers.deadlines), l.timers.nextDeadline(), len(sorted), next)
			}
		}
	}
}
