package coord

import (
	"context"
	"time"

	"github.com/baton/baton/mesh/coord/internal/backend"
)

type memoryLease struct {
	owner, data string
	token       int64
	expires     time.Duration
}

func (m *memoryStore) LimitValidity(ttl time.Duration) time.Duration { return ttl }

func (m *memoryStore) Lock(_ context.Context, lock backend.Key, request backend.LeaseRequest) (token int64, remaining time.Duration, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.now()
	if l := m.locks[lock]; l.expires > now && l.owner != request.Owner {
		return 0, l.expires - now, nil
	}
	token = m.nextToken()
	m.locks[lock] = memoryLease{request.Owner, request.Data, token, addSaturating(now, request.TTL)}
	return token, 0, nil
}

func (m *memoryStore) Extend(_ context.Context, lock backend.Key, owner string, ttl time.Duration) (held bool, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, l := m.now(), m.locks[lock]
	if l.expires <= now || l.owner != owner {
		return false, nil
	}
	l.expires = addSaturating(now, ttl)
	m.locks[lock] = l
	return true, nil
}

func (m *memoryStore) Unlock(_ context.Context, lock backend.Key, owner string) (held bool, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	l := m.locks[lock]
	if l.owner != owner {
		return false, nil
	}
	delete(m.locks, lock)
	m.publish(lock, "")
	return l.expires > m.now(), nil
}

func (m *memoryStore) GetLockData(_ context.Context, lock backend.Key) (string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if l := m.locks[lock]; l.expires > m.now() {
		return l.data, nil
	}
	return "", nil
}

func (m *memoryStore) Register(_ context.Context, group backend.Key, id string, request backend.LeaseRequest, token int64) (int64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, held := m.now(), m.groups[group][id]
	if held.expires <= now {
		held = memoryLease{}
	}
	switch {
	case held.owner == request.Owner:
		token = held.token
	case token == 0:
		token = m.nextToken()
	case token < held.token:
		return 0, nil
	}
	if m.groups[group] == nil {
		m.groups[group] = make(map[string]memoryLease)
	}
	m.groups[group][id] = memoryLease{request.Owner, request.Data, token, addSaturating(now, request.TTL)}
	if held.owner != request.Owner {
		m.publish(group, "")
	}
	return token, nil
}

func (m *memoryStore) Unregister(_ context.Context, group backend.Key, id, owner string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.groups[group][id].owner != owner {
		return nil
	}
	delete(m.groups[group], id)
	if len(m.groups[group]) == 0 {
		delete(m.groups, group)
	}
	m.publish(group, "")
	return nil
}

func (m *memoryStore) ListHolders(_ context.Context, group backend.Key) (listing backend.Listing, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.now()
	for id, l := range m.groups[group] {
		if l.expires > now {
			listing.Holders = append(listing.Holders, backend.Holder{ID: id, Data: l.data, Owner: l.owner, Remaining: l.expires - now})
		}
	}
	return listing, nil
}
