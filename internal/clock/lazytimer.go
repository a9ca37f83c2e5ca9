package clock

// A LazyTimer decides when a timer must be reset, for deadlines that usually move later or are cancelled.
// The timer is only ever moved earlier: one early expiry, after which its owner checks the real deadline,
// costs less than a reset for each message. The zero value is not armed.
type LazyTimer struct{ expiry Instant }

// ArmBy records that the timer must fire no later than deadline, and reports whether the caller must reset it to deadline.
func (t *LazyTimer) ArmBy(deadline Instant) (mustReset bool) {
	if deadline == Never || t.expiry != 0 && t.expiry <= deadline {
		return false
	}
	t.expiry = deadline
	return true
}

// Disarm records that the timer has fired or was stopped.
func (t *LazyTimer) Disarm() { t.expiry = 0 }

// DisarmIfExpired is Disarm for an owner that is not told why it runs.
func (t *LazyTimer) DisarmIfExpired(now Instant) {
	if t.expiry <= now {
		t.Disarm()
	}
}
