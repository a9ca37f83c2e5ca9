//go:build !race

package dispatcher

import (
	"strings"
	"testing"
)

// schedulerOps are the scheduler's transitions. A test replaces one to inject a bug.
type schedulerOps struct {
	requestWakeup     func(*scheduler) bool
	acknowledgeWakeup func(*scheduler)
	nextAction        func(*scheduler, bool) (action, bool)
}

func newSchedulerOps() schedulerOps {
	return schedulerOps{(*scheduler).requestWakeup, (*scheduler).acknowledgeWakeup, (*scheduler).nextAction}
}

// A schedulerModel counts the workers in each state, since they are interchangeable.
type schedulerModel struct {
	scheduler                       scheduler
	waking                          int // promoted, before acknowledgeWakeup
	blockingPolls, nonblockingPolls int // in the poller
	inUserTask, inSystemTask        int
	blocked                         int // in a user task that never returns
	posts, events, followUps        int // tasks that have not been created yet
	readyEvents                     int // events that no poll has returned yet
}

func (m schedulerOps) applyNextAction(w schedulerModel, pollOverdue bool) schedulerModel {
	next, needsWakeup := m.nextAction(&w.scheduler, pollOverdue)
	if needsWakeup {
		w.waking++
	}
	switch next {
	case actionRunUserTask:
		w.inUserTask++
	case actionRunSystemTask:
		w.inSystemTask++
	case actionPollBlocking:
		w.blockingPolls++
	case actionPollNonblocking:
		w.nonblockingPolls++
	case actionPark:
	}
	return w
}

func (m schedulerOps) transitions(w schedulerModel, yield func(string, schedulerModel)) {
	addTransition := func(enabled bool, name string, apply func(n *schedulerModel)) {
		if enabled {
			n := w
			apply(&n)
			yield(name, n)
		}
	}
	finishPoll := func(n *schedulerModel) {
		n.scheduler.queuedUserTasks, n.readyEvents, n.scheduler.hasLeader = n.scheduler.queuedUserTasks+n.readyEvents, 0, false
		*n = m.applyNextAction(*n, false)
	}
	finishUserTask := func(n *schedulerModel) { n.inUserTask--; n.scheduler.runningUserTasks-- }
	requestWakeup := func(n *schedulerModel) {
		if m.requestWakeup(&n.scheduler) {
			n.waking++
		}
	}
	addTransition(w.posts > 0, "post", func(n *schedulerModel) { n.posts--; n.scheduler.queuedUserTasks++; requestWakeup(n) })
	addTransition(w.posts > 1, "post a batch", func(n *schedulerModel) {
		n.posts, n.scheduler.queuedUserTasks = n.posts-2, n.scheduler.queuedUserTasks+2
		n.scheduler.startUserBatch(2)
		requestWakeup(n)
	})
	addTransition(w.events > 0, "event", func(n *schedulerModel) { n.events--; n.readyEvents++ })
	addTransition(w.blockingPolls > 0 && w.readyEvents > 0, "blocking poll returns", func(n *schedulerModel) { n.blockingPolls--; finishPoll(n) })
	addTransition(w.nonblockingPolls > 0, "non-blocking poll returns", func(n *schedulerModel) { n.nonblockingPolls--; finishPoll(n) })
	for _, pollOverdue := range []bool{false, true} {
		addTransition(w.waking > 0, "acknowledge wake-up", func(n *schedulerModel) {
			n.waking--
			m.acknowledgeWakeup(&n.scheduler)
			*n = m.applyNextAction(*n, pollOverdue)
		})
	}
	addTransition(w.inUserTask > 0, "user task returns", func(n *schedulerModel) { finishUserTask(n); *n = m.applyNextAction(*n, false) })
	addTransition(w.inUserTask > 0 && w.followUps > 0, "user task queues a system task", func(n *schedulerModel) {
		finishUserTask(n)
		n.followUps--
		n.scheduler.queuedSystemTasks++
		*n = m.applyNextAction(*n, false)
	})
	addTransition(w.inUserTask > 0, "user task blocks", func(n *schedulerModel) { n.inUserTask--; n.blocked++ })
	addTransition(w.inUserTask > 0, "user task panics", func(n *schedulerModel) { finishUserTask(n); requestWakeup(n) })
	addTransition(w.inSystemTask > 0, "system task returns", func(n *schedulerModel) { n.inSystemTask--; *n = m.applyNextAction(*n, false) })
	addTransition(w.inSystemTask > 0, "system task blocks", func(n *schedulerModel) { n.inSystemTask-- })
}

func (m schedulerOps) newModel(maxWorkers int) model[schedulerModel] {
	// The time slice ends during the exploration, so that yielding is covered too.
	start := schedulerModel{scheduler: scheduler{maxWorkers: maxWorkers, wakeupPending: true, sliceRunCount: maxRunsPerSlice - 2}, waking: 1, posts: 4, events: 4, followUps: 3}
	return model[schedulerModel]{
		start:       start,
		transitions: m.transitions,
		checkInvariants: func(w schedulerModel) string {
			switch leaders := w.blockingPolls + w.nonblockingPolls; {
			case leaders > 1:
				return "two leaders"
			case leaders+w.waking == 0:
				return "no leader and no pending wake-up"
			case w.waking > 1:
				return "two pending wake-ups"
			case w.inUserTask+w.blocked > maxWorkers:
				return "worker limit exceeded"
			case w.scheduler.hasRunnableTask() && w.waking+w.nonblockingPolls == 0:
				return "runnable task without a worker"
			}
			return ""
		},
		checkFinalState: func(w schedulerModel) string {
			if w.blockingPolls != 1 || w.readyEvents+w.scheduler.queuedSystemTasks > 0 || w.scheduler.queuedUserTasks > 0 && w.blocked < maxWorkers {
				return "unfinished tasks or events"
			}
			return ""
		},
	}
}

func TestSchedulerModelHoldsInvariants(t *testing.T) {
	for _, maxWorkers := range []int{1, 2, 100} {
		states, violation := newSchedulerOps().newModel(maxWorkers).explore()
		if violation != "" {
			t.Errorf("maxWorkers %d: %s", maxWorkers, violation)
		}
		t.Logf("maxWorkers %d: %d states", maxWorkers, states)
	}
}

func TestSchedulerModelDetectsMutations(t *testing.T) {
	skipWakeupIf := func(skip func(before scheduler) bool) func(*schedulerOps) {
		return func(m *schedulerOps) {
			m.nextAction = func(s *scheduler, pollOverdue bool) (action, bool) {
				before := *s
				next, needsWakeup := s.nextAction(pollOverdue)
				if needsWakeup && next == actionRunUserTask && skip(before) {
					s.wakeupPending = false
					return next, false
				}
				return next, needsWakeup
			}
		}
	}
	for expected, mutate := range map[string]func(*schedulerOps){
		"no leader and no pending wake-up": skipWakeupIf(func(s scheduler) bool { return s.queuedUserTasks == 1 }),
		"runnable task without a worker":   skipWakeupIf(func(s scheduler) bool { return s.hasLeader }),
		"two pending wake-ups": func(m *schedulerOps) {
			m.requestWakeup = func(s *scheduler) bool { s.wakeupPending = false; return s.requestWakeup() }
		},
	} {
		ops := newSchedulerOps()
		mutate(&ops)
		if _, violation := ops.newModel(100).explore(); !strings.HasPrefix(violation, expected) {
			t.Errorf("the model reported %q; expected %q", violation, expected)
		}
	}
}

func TestUserBatchPrecedesSystemTasksUntilWakeup(t *testing.T) {
	for expected, wakeupIndex := range map[string]int{"uuus": -1, "us": 1} {
		s := scheduler{maxWorkers: 100, queuedSystemTasks: 2 * systemTaskBatchSize, queuedUserTasks: 3}
		s.startSystemBatch()
		s.startUserBatch(3)
		order := ""
		for i := range expected {
			if i == wakeupIndex {
				s.acknowledgeWakeup()
			}
			next, _ := s.nextAction(false)
			order += map[action]string{actionRunUserTask: "u", actionRunSystemTask: "s"}[next]
		}
		if order != expected {
			t.Errorf("the order of user and system tasks is %q, expected %q", order, expected)
		}
	}
}
