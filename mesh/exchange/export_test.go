package exchange

// SuspendLastJoin returns the newest member of topicName to the point in handleJoin where it has
// been sent OK, but is not yet in the router. resume completes the join.
func (b *Broker) SuspendLastJoin(topicName string) (resume func()) {
	b.mu.Lock()
	t := b.topics[topicName]
	newest := t.members[len(t.members)-1].peer
	t.router.RequeueAll(newest)
	return func() {
		t.router.AddWorker(newest)
		b.mu.Unlock()
	}
}
