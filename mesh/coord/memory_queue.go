package coord

import (
	"bytes"
	"container/heap"
	"context"
	"slices"
	"time"

	"github.com/baton/baton/mesh/coord/internal/backend"
)

type memoryQueue struct {
	depth          int
	sessions       map[string]*memorySession
	due            sessionHeap      // the sessions that are not parked
	parked         []*memorySession // in the order of parking
	expiryByID     map[string]time.Duration
	sweepThreshold int // the size of expiryByID above which expired IDs are removed
}

type memorySession struct {
	name      string
	messages  []backend.Message
	attempts  int
	token     int64 // of the claim; zero if there is none, and negated while parked
	due       time.Duration
	heapIndex int // in memoryQueue.due
}

func (s *memorySession) head() backend.Head {
	h := backend.Head{Message: s.messages[0], Token: max(s.token, -s.token), Attempt: s.attempts}
	h.Body = append([]byte{}, h.Body...)
	return h
}

// A sessionHeap is a min-heap of sessions, ordered by due time and then by name.
type sessionHeap []*memorySession

func (h sessionHeap) Len() int { return len(h) }

func (h sessionHeap) Less(i, j int) bool {
	return h[i].due < h[j].due || h[i].due == h[j].due && h[i].name < h[j].name
}

func (h sessionHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex, h[j].heapIndex = i, j
}

func (h *sessionHeap) Push(x any) {
	s := x.(*memorySession)
	s.heapIndex, *h = len(*h), append(*h, s)
}

func (h *sessionHeap) Pop() any {
	last := len(*h) - 1
	s := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return s
}

// scheduleSession sets the due time of s, and notifies consumers if s is now the earliest session.
func (m *memoryStore) scheduleSession(queue backend.Key, s *memorySession, due time.Duration) {
	q := m.queues[queue]
	s.due = due
	heap.Push(&q.due, s)
	if s.heapIndex == 0 {
		m.publish(queue, "")
	}
}

func (m *memoryStore) Enqueue(_ context.Context, queue backend.Key, batch backend.Batch) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, q := m.now(), m.queues[queue]
	if q == nil {
		q = &memoryQueue{sessions: make(map[string]*memorySession), expiryByID: make(map[string]time.Duration)}
	}
	// Batch.Nonce is ignored: it detects retries after a lost reply, which cannot occur in memory.
	newMessages := slices.DeleteFunc(slices.Clone(batch.Messages), func(message backend.Message) bool { return q.expiryByID[message.ID] > now })
	if len(newMessages) == 0 {
		return nil
	}
	if len(newMessages) > batch.MaxDepth-q.depth {
		return ErrFull
	}
	m.queues[queue] = q
	q.depth += len(newMessages)
	if len(q.expiryByID) > q.sweepThreshold {
		q.removeExpiredIDs(now)
	}
	for _, message := range newMessages {
		if message.ID != "" {
			q.expiryByID[message.ID] = addSaturating(now, batch.IDTTL)
		}
		s := q.sessions[message.Session]
		if s == nil {
			s = &memorySession{name: message.Session}
			q.sessions[s.name] = s
			m.scheduleSession(queue, s, now)
		}
		message.Body = bytes.Clone(message.Body)
		s.messages = append(s.messages, message)
	}
	return nil
}

func (q *memoryQueue) removeExpiredIDs(now time.Duration) {
	for id, expires := range q.expiryByID {
		if expires <= now {
			delete(q.expiryByID, id)
		}
	}
	q.sweepThreshold = 2 * len(q.expiryByID)
}

func (m *memoryStore) Claim(_ context.Context, queue backend.Key, maxCount int, ttl time.Duration) (heads []backend.Head, nextDue time.Duration, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, q := m.now(), m.queues[queue]
	if q == nil || len(q.due) == 0 {
		return nil, -1, nil
	}
	if q.due[0].due > now {
		return nil, q.due[0].due - now, nil
	}
	for token := m.nextToken(); len(heads) < maxCount && q.due[0].due <= now; heap.Fix(&q.due, 0) {
		s := q.due[0]
		s.token, s.due = token, addSaturating(now, ttl)
		s.attempts++
		heads = append(heads, s.head())
	}
	return heads, 0, nil
}

func (m *memoryStore) Settle(_ context.Context, queue backend.Key, disposition backend.Disposition, delay time.Duration, heads []backend.Head) (staleCount int, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, q := m.now(), m.queues[queue]
	if q == nil {
		return len(heads), nil
	}
	for _, h := range heads {
		s := q.sessions[h.Session]
		switch parked := disposition == backend.Resume || disposition == backend.Discard; {
		case s == nil || h.Token <= 0:
			staleCount++
			continue
		case parked && s.token == -h.Token:
			i := slices.Index(q.parked, s)
			q.parked = slices.Delete(q.parked, i, i+1)
		case !parked && s.token == h.Token:
			heap.Remove(&q.due, s.heapIndex)
		default:
			staleCount++
			continue
		}
		if q.applyDisposition(s, disposition) {
			m.scheduleSession(queue, s, addSaturating(now, delay))
		}
	}
	if q.depth == 0 && len(q.expiryByID) == 0 {
		delete(m.queues, queue)
	}
	return staleCount, nil
}

// applyDisposition updates s, and reports whether it must be scheduled again.
func (q *memoryQueue) applyDisposition(s *memorySession, disposition backend.Disposition) bool {
	switch disposition {
	case backend.Ack, backend.Discard:
		q.depth--
		s.messages[0], s.messages = backend.Message{}, s.messages[1:]
		if len(s.messages) == 0 {
			delete(q.sessions, s.name)
			return false
		}
		s.token, s.attempts = 0, 0
	case backend.Resume:
		s.token, s.attempts = 0, 0
	case backend.Retry:
		s.token = 0
	case backend.Return:
		s.token, s.attempts = 0, s.attempts-1
	case backend.Park:
		s.token = -s.token
		q.parked = append(q.parked, s)
		return false
	case backend.Renew:
	}
	return true
}

func (m *memoryStore) Inspect(_ context.Context, queue backend.Key, offset, maxCount int) (depth int, parked []backend.Head, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	q := m.queues[queue]
	if q == nil {
		return 0, nil, nil
	}
	for i := offset; i < len(q.parked) && len(parked) < maxCount; i++ {
		parked = append(parked, q.parked[i].head())
	}
	return q.depth, parked, nil
}
