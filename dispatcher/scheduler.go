package dispatcher

const (
	// maxRunsPerSlice is the number of tasks that start before a worker yields. Workers
	// that always find a task would otherwise starve the poller and the program's other
	// goroutines. Counted in requests, it is close to the runtime's own fairness interval.
	maxRunsPerSlice = 192
	// systemTaskBatchSize is the number of system tasks that may accumulate while user
	// tasks are runnable.
	systemTaskBatchSize = 16
)

// An action is what a worker does next. A worker is in the state of its latest action,
// or is waking. Only the worker itself calls nextAction, under loop.mu.
//
//	waking  -> any action  acknowledgeWakeup, then nextAction
//	running -> any action  the task returned: nextAction
//	polling -> any action  the poll returned: the leader clears hasLeader, then nextAction
//	parked  -> waking      another goroutine set wakeupPending, and popped this follower
//	(new)   -> waking      the same, but there was no follower
//	parked  -> (exited)    the leader reaped it, or the poller is closed
//	running -> (exited)    the task panicked or called runtime.Goexit
type action uint8

const (
	actionRunUserTask     action = iota // running: the first user task
	actionRunSystemTask                 // running: the first system task
	actionPollBlocking                  // polling, as the leader: no task is runnable
	actionPollNonblocking               // polling, as the leader: a task is runnable, but a poll is overdue
	actionPark                          // parked, as a follower
)

// A scheduler chooses each worker's next action. It is the whole promotion protocol, as
// a state machine without goroutines, so that a test can explore every interleaving.
//
// loop.mu guards every field. Whenever that lock is free:
//
//   - there is a leader, or a wake-up is pending;
//   - if a task is runnable, a wake-up is pending or the leader's poll is non-blocking;
//   - there is at most one leader, and at most one pending wake-up.
//
// A method that returns needsWakeup has set wakeupPending. Its caller must promote
// exactly one worker (see loop.promoteFollower), which then calls acknowledgeWakeup.
//
//	flag           set by                      cleared by
//	hasLeader      nextAction, for a poll      that leader, at the end of loop.lead
//	wakeupPending  requestWakeup               the promoted worker, in acknowledgeWakeup
//	mustYield      nextAction, at a slice end  the promoted worker, in acknowledgeWakeup
type scheduler struct {
	queuedUserTasks   int
	queuedSystemTasks int
	runningUserTasks  int
	maxWorkers        int // the limit on runningUserTasks
	sliceRunCount     int // tasks started in the current time slice
	systemTaskBudget  int // system tasks that may start before the next user task
	userTaskBudget    int // user tasks that start before the next system task

	hasLeader     bool // a worker owns the poller
	wakeupPending bool // a promoted worker has not yet called acknowledgeWakeup
	mustYield     bool // that worker must yield to other goroutines, and then poll
}

func (s *scheduler) canRunUserTask() bool {
	return s.queuedUserTasks > 0 && s.runningUserTasks < s.maxWorkers
}

func (s *scheduler) hasRunnableTask() bool { return s.queuedSystemTasks > 0 || s.canRunUserTask() }

// startSystemBatch gives system tasks priority over the next user task: those that are
// queued, one that the running user task may add, and one follow-up for each of these.
// The bound keeps system tasks that queue system tasks from starving the user tasks.
func (s *scheduler) startSystemBatch() { s.systemTaskBudget = 2 * (s.queuedSystemTasks + 1) }

// startUserBatch gives taskCount user tasks that were just queued together priority over the system tasks, so that
// they run while their input is in the CPU's cache. As many earlier ones may precede them. The next wake-up ends that.
func (s *scheduler) startUserBatch(taskCount int) {
	s.userTaskBudget = min(s.queuedUserTasks, 2*taskCount)
}

// requestWakeup reports whether the caller must promote a worker: no wake-up is pending,
// and either there is no leader or a task is runnable. If so, it sets wakeupPending.
func (s *scheduler) requestWakeup() (needsWakeup bool) {
	if s.wakeupPending || s.hasLeader && !s.hasRunnableTask() {
		return false
	}
	s.wakeupPending = true
	return true
}

// acknowledgeWakeup is a promoted worker's first transition. The worker must call
// nextAction before it releases loop.mu.
func (s *scheduler) acknowledgeWakeup() {
	s.wakeupPending, s.mustYield, s.userTaskBudget = false, false, 0
	if s.queuedSystemTasks > 0 {
		s.startSystemBatch() // the worker that queued them may have blocked since
	}
	if !s.hasRunnableTask() {
		s.sliceRunCount = 0
	}
}

// nextAction returns the action of a worker that has none. With pollOverdue, a
// non-blocking poll has priority over the queues.
func (s *scheduler) nextAction(pollOverdue bool) (next action, needsWakeup bool) {
	switch hasTask := s.hasRunnableTask(); {
	case !hasTask && s.hasLeader:
		s.systemTaskBudget = 0
		return actionPark, false
	case !hasTask:
		s.systemTaskBudget, s.hasLeader = 0, true
		return actionPollBlocking, false
	case pollOverdue && !s.hasLeader:
		s.hasLeader = true
		return actionPollNonblocking, false
	case s.sliceRunCount >= maxRunsPerSlice:
		s.sliceRunCount, s.mustYield = 0, true
		return actionPark, s.requestWakeup()
	case s.queuedSystemTasks > 0 && (s.systemTaskBudget > 0 && s.userTaskBudget == 0 || !s.canRunUserTask()):
		s.queuedSystemTasks--
		s.systemTaskBudget = max(s.systemTaskBudget-1, 0)
		s.sliceRunCount++
		return actionRunSystemTask, s.requestWakeup()
	default:
		s.queuedUserTasks--
		s.runningUserTasks++
		s.sliceRunCount++
		s.systemTaskBudget, s.userTaskBudget = 0, max(s.userTaskBudget-1, 0)
		if s.queuedSystemTasks+1 >= systemTaskBatchSize {
			s.startSystemBatch()
		}
		return actionRunUserTask, s.requestWakeup()
	}
}
