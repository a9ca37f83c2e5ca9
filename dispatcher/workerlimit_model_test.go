//go:build !race

package dispatcher

import (
	"strings"
	"testing"
)

// A permitModel is two loops that share a semaphore. A poll that blocks forever stands for each leader, so only a
// promotion starts a task.
type permitModel struct {
	loops       [2]permitLoopModel
	freePermits int
	waiters     string // the semaphore's queue of loop indices
}

type permitLoopModel struct {
	scheduler      scheduler
	awaitsPermit   bool
	permitInFlight bool // receivePermit is pending
	posts          int  // tasks that have not been created yet
}

// permitBugs selects the bugs to inject.
type permitBugs struct{ keepsUnneededPermit, acquiresOnlyOnEnqueue bool }

// acquirePermits, releasePermit and addAwaitedPermit follow the methods of loop.
func (b permitBugs) acquirePermits(m *permitModel, index int) {
	for m.loops[index].scheduler.hasUnneededPermit() && !b.keepsUnneededPermit {
		b.releasePermit(m, index)
	}
	for l := &m.loops[index]; !l.awaitsPermit && l.scheduler.countMissingPermits() > 0; {
		l.awaitsPermit = m.freePermits == 0
		if l.awaitsPermit {
			m.waiters += string(rune(index))
		} else {
			m.freePermits--
			l.scheduler.maxWorkers++
		}
	}
}

func (b permitBugs) releasePermit(m *permitModel, index int) {
	m.loops[index].scheduler.maxWorkers--
	if m.waiters == "" {
		m.freePermits++
		return
	}
	waiter := int(m.waiters[0])
	m.waiters = m.waiters[1:]
	if waiter == index {
		b.addAwaitedPermit(m, index)
	} else {
		m.loops[waiter].permitInFlight = true
	}
}

func (b permitBugs) addAwaitedPermit(m *permitModel, index int) {
	l := &m.loops[index]
	l.awaitsPermit = false
	l.scheduler.maxWorkers++
}

func (b permitBugs) transitions(start permitModel, yield func(string, permitModel)) {
	for index, l := range start.loops {
		addTransition := func(enabled bool, name string, apply func(m *permitModel, s *scheduler)) {
			if m := start; enabled {
				apply(&m, &m.loops[index].scheduler)
				yield(name, m)
			}
		}
		applyNextAction := func(m *permitModel, s *scheduler) {
			if !b.acquiresOnlyOnEnqueue {
				b.acquirePermits(m, index)
			}
			s.nextAction(false)
			s.sliceRunCount = 0
		}
		finishTask := func(m *permitModel, s *scheduler) {
			s.runningUserTasks--
			b.releasePermit(m, index)
		}
		addTransition(l.posts > 0, "post", func(m *permitModel, s *scheduler) {
			m.loops[index].posts--
			s.queuedUserTasks++
			b.acquirePermits(m, index)
			s.requestWakeup()
		})
		addTransition(l.scheduler.wakeupPending, "acknowledge wake-up", func(m *permitModel, s *scheduler) {
			s.acknowledgeWakeup()
			applyNextAction(m, s)
		})
		addTransition(l.scheduler.runningUserTasks > 0, "task returns", func(m *permitModel, s *scheduler) {
			finishTask(m, s)
			applyNextAction(m, s)
		})
		addTransition(l.scheduler.runningUserTasks > 0, "task panics", func(m *permitModel, s *scheduler) {
			finishTask(m, s)
			b.acquirePermits(m, index)
			s.requestWakeup()
		})
		addTransition(l.scheduler.runningUserTasks > 0, "batch moves the queue to the system queue", func(m *permitModel, s *scheduler) {
			s.queuedUserTasks = 0
			finishTask(m, s)
			applyNextAction(m, s)
		})
		addTransition(l.permitInFlight, "receive permit", func(m *permitModel, s *scheduler) {
			m.loops[index].permitInFlight = false
			b.addAwaitedPermit(m, index)
			b.acquirePermits(m, index)
			s.requestWakeup()
		})
	}
}

func (b permitBugs) explore(maxWorkers int) (violation string) {
	idle := permitLoopModel{scheduler: scheduler{hasLeader: true}, posts: 5}
	_, violation = model[permitModel]{
		start:       permitModel{loops: [2]permitLoopModel{idle, idle}, freePermits: maxWorkers},
		transitions: b.transitions,
		checkInvariants: func(m permitModel) string {
			running, queued, isWaking := 0, 0, false
			for _, l := range m.loops {
				running, queued = running+l.scheduler.runningUserTasks, queued+l.scheduler.queuedUserTasks
				isWaking = isWaking || l.scheduler.wakeupPending || l.permitInFlight
			}
			switch {
			case running > maxWorkers:
				return "worker limit exceeded"
			case queued > 0 && running < maxWorkers && !isWaking:
				return "task stranded below the worker limit"
			}
			return ""
		},
		checkFinalState: func(m permitModel) string {
			if m.freePermits != maxWorkers {
				return "permit lost"
			}
			return ""
		},
	}.explore()
	return violation
}

func TestPermitModelHoldsInvariants(t *testing.T) {
	for _, maxWorkers := range []int{1, 2, 3, 100} {
		if violation := (permitBugs{}).explore(maxWorkers); violation != "" {
			t.Errorf("maxWorkers %d: %s", maxWorkers, violation)
		}
	}
}

func TestPermitModelDetectsMutations(t *testing.T) {
	for _, bugs := range []permitBugs{{keepsUnneededPermit: true}, {acquiresOnlyOnEnqueue: true}} {
		if violation := bugs.explore(3); !strings.HasPrefix(violation, "task stranded") {
			t.Errorf("with %+v the model reported %q", bugs, violation)
		}
	}
}
