package mesh

// CountOpenSockets returns the number of p's sockets that have not finished closing.
func CountOpenSockets(p *Port) int {
	p.sockets.mu.Lock()
	defer p.sockets.mu.Unlock()
	return len(p.sockets.open)
}

// IsTimerEnqueued reports whether t has expired and its callback is in the mailbox or running.
func IsTimerEnqueued(t *Timer) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.enqueued
}
