package coord

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/baton/baton/mesh/coord/internal/backend"
)

// NewMemory returns a store for one process, which several nodes may share. It
// need not be closed.
func NewMemory() Store {
	return backend.NewHandle(&memoryStore{
		start: time.Now(), values: make(map[backend.Key]string),
		locks: make(map[backend.Key]memoryLease), groups: make(map[backend.Key]map[string]memoryLease),
		subscribers: make(map[backend.Key]map[*func(string)]struct{}), queues: make(map[backend.Key]*memoryQueue),
	})
}

// A memoryStore implements [backend.Store]. Its times are durations since start.
type memoryStore struct {
	start time.Time

	mu          sync.Mutex // guards the fields below
	lastNow     time.Duration
	lastToken   int64
	values      map[backend.Key]string
	locks       map[backend.Key]memoryLease
	groups      map[backend.Key]map[string]memoryLease
	subscribers map[backend.Key]map[*func(string)]struct{}
	queues      map[backend.Key]*memoryQueue
}

// now is strictly increasing, so that a coarse clock does not change the order of sessions. The caller must
// hold m.mu.
func (m *memoryStore) now() time.Duration {
	m.lastNow = max(m.lastNow+1, time.Since(m.start))
	return m.lastNow
}

// nextToken follows the wall clock, so that tokens also increase across restarts. The caller must hold m.mu.
func (m *memoryStore) nextToken() int64 {
	m.lastToken = max(m.lastToken+1, time.Now().UnixMicro())
	return m.lastToken
}

func (m *memoryStore) Get(_ context.Context, key backend.Key) ([]byte, bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if value, found := m.values[key]; found {
		return []byte(value), true, nil
	}
	return nil, false, nil
}

func (m *memoryStore) Put(_ context.Context, key backend.Key, value []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.values[key] = string(value)
	return nil
}

func (m *memoryStore) Delete(_ context.Context, key backend.Key) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.values, key)
	return nil
}

func (m *memoryStore) Add(_ context.Context, key backend.Key, delta int64) (int64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	old, _ := strconv.ParseInt(m.values[key], 10, 64) // zero if there is none
	sum := old + delta
	if (sum > old) != (delta > 0) {
		return 0, fmt.Errorf("coord: adding %d to counter %q would overflow its value %d", delta, key.Name, old)
	}
	m.values[key] = strconv.FormatInt(sum, 10)
	return sum, nil
}

// addSaturating returns now+d, or d if the sum overflows.
func addSaturating(now, d time.Duration) time.Duration { return max(now+d, d) }

func (m *memoryStore) Publish(_ context.Context, channel backend.Key, message []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.publish(channel, string(message))
	return nil
}

func (m *memoryStore) publish(key backend.Key, message string) {
	for onMessage := range m.subscribers[key] {
		(*onMessage)(message)
	}
}

func (m *memoryStore) Subscribe(key backend.Key, onReady func(), onMessage func(string)) (cancel func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.subscribers[key] == nil {
		m.subscribers[key] = make(map[*func(string)]struct{})
	}
	m.subscribers[key][&onMessage] = struct{}{}
	onReady()
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.subscribers[key], &onMessage)
		if len(m.subscribers[key]) == 0 {
			delete(m.subscribers, key)
		}
	}
}
