package dispatcher

// A runnable is a user task or a system task: a watch, a timer, a posted function, an
// offload completion or a callBatchTask. The queue that it is in decides which kind of task it is.
type runnable interface {
	// beforeRun is called under loop.mu. If it returns false, the other methods are not called.
	beforeRun(l *loop) bool
	// run is called with no lock held. It may block, panic or call runtime.Goexit.
	run(w *worker)
	// afterRun is called under loop.mu, however run ended.
	afterRun(w *worker)
}

// A postedFunc is a function that counts in loop.postedCount until it starts.
type postedFunc func()

func (f postedFunc) beforeRun(l *loop) bool {
	l.postedCount--
	return true
}

func (f postedFunc) run(*worker)      { f() }
func (f postedFunc) afterRun(*worker) {}

// A tombstone replaces a task that was removed from the middle of its queue.
type tombstone struct{}

func (tombstone) beforeRun(*loop) bool { return false }
func (tombstone) run(*worker)          {}
func (tombstone) afterRun(*worker)     {}

// A runQueue is a FIFO ring buffer. It is bounded because a watch or a timer is in it at
// most once, and posted functions have a limit. Its owner's mutex guards it.
type runQueue struct {
	ring         []runnable // its length is a power of two
	head, size   int
	headSequence sequence // of the task at head
}

// A sequence is the number of tasks that were pushed before a given one. It may wrap around.
type sequence uint32

// maxIdleCapacity is the length of the largest ring that an empty queue retains.
const maxIdleCapacity = 1 << 14

// getSlot returns the slot that is index positions behind the head.
func (q *runQueue) getSlot(index int) *runnable { return &q.ring[(q.head+index)&(len(q.ring)-1)] }

func (q *runQueue) growIfFull() {
	if q.size == len(q.ring) {
		grown := make([]runnable, max(2*q.size, maxEvents))
		n := copy(grown, q.ring[q.head:])
		copy(grown[n:], q.ring[:q.head])
		q.ring, q.head = grown, 0
	}
}

func (q *runQueue) push(task runnable) sequence {
	q.growIfFull()
	*q.getSlot(q.size) = task
	q.size++
	return q.headSequence + sequence(q.size-1)
}

// pushFront undoes a pop.
func (q *runQueue) pushFront(task runnable) sequence {
	q.growIfFull()
	q.head = (q.head - 1) & (len(q.ring) - 1)
	q.ring[q.head] = task
	q.size++
	q.headSequence--
	return q.headSequence
}

// remove replaces task with a tombstone, which still counts in size. It reports whether
// task was queued at seq.
func (q *runQueue) remove(task runnable, seq sequence) bool {
	offset := seq - q.headSequence
	if offset >= sequence(q.size) {
		return false
	}
	slot := q.getSlot(int(offset))
	if *slot != task {
		return false
	}
	*slot = tombstone{}
	return true
}

func (q *runQueue) pop() runnable {
	task := q.ring[q.head]
	q.ring[q.head] = nil
	q.head = (q.head + 1) & (len(q.ring) - 1)
	q.size--
	q.headSequence++
	if q.size == 0 {
		q.head = 0 // reuse the slots that are in the CPU cache
		if len(q.ring) > maxIdleCapacity {
			q.ring = nil
		}
	}
	return task
}
