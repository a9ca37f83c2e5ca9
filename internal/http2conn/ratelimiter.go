package http2conn

import (
	"time"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/http2"
)

const (
	// maxBurstCharges is how many charges a connection may have outstanding.
	maxBurstCharges = 2000
	// chargeLifetime is the time in which one charge expires.
	chargeLifetime = 5 * time.Millisecond
)

// A rateLimiter limits what costs the peer little and this endpoint more: streams that are reset before their
// response, stream errors, and changes of settings. Each is a charge. Time and completed streams remove charges,
// so a busy proxy that cancels some of its requests never reaches the limit.
type rateLimiter struct {
	chargeCount int
	updateTime  clock.Instant // up to when expired charges have been removed
}

// recordCompletion is called for a stream that has been answered.
func (r *rateLimiter) recordCompletion() { r.chargeCount = max(r.chargeCount-1, 0) }

// chargeRateLimiter first asks the endpoint to close gracefully. If the peer continues, it returns a connection error.
func (c *conn) chargeRateLimiter(batch *readBatch) *http2.Error {
	r, now := &c.rateLimiter, clock.Now()
	elapsed := now.Sub(r.updateTime).Truncate(chargeLifetime)
	r.updateTime = r.updateTime.Add(elapsed)
	r.chargeCount = int(max(int64(r.chargeCount)-int64(elapsed/chargeLifetime), 0)) + 1
	if r.chargeCount <= maxBurstCharges || r.chargeCount <= 2*maxBurstCharges && c.isClosing {
		return nil
	}
	err := http2.NewConnError(http2.CodeEnhanceYourCalm, "the peer has exceeded %d resets, stream errors and SETTINGS frames, plus %d a second",
		maxBurstCharges, int(time.Second/chargeLifetime))
	if c.isClosing {
		return err
	}
	batch.peerErrors = append(batch.peerErrors, err)
	c.endpoint.handleOverload(err)
	return nil
}
