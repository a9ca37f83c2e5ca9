package http2conn

import (
	"fmt"
	"os"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/http2"
	"github.com/baton/baton/internal/limit"
)

// healthPing is the payload of the PING that tests a silent connection.
const healthPing = "liveness"

// timeouts implements Config.IdleTimeout and the health check with one runtime timer.
type timeouts struct {
	timer        clock.FuncTimer
	idleSince    clock.Instant // valid while endpoint.isIdle
	lastReadTime clock.Instant // valid with Config.PingInterval
	pingTime     clock.Instant // when the last health check began; it is unanswered while this is after lastReadTime
	// hasStreamInput is set by each HEADERS and DATA frame. The endpoint may clear it.
	hasStreamInput bool
}

// enterIdle starts Config.IdleTimeout. The endpoint calls it when it starts, and whenever isIdle becomes true.
func (c *conn) enterIdle() {
	if c.config.IdleTimeout != limit.NoTimeout || c.config.PingInterval != limit.NoTimeout {
		c.timeouts.idleSince = clock.Now()
		c.armTimer(c.timeouts.idleSince)
	}
}

func (c *conn) getIdleDeadline() clock.Instant {
	if c.isClosing || !c.endpoint.isIdle() {
		return clock.Never
	}
	return c.timeouts.idleSince.Add(c.config.IdleTimeout)
}

// getPingDeadline returns when the health check must start, or if isPending is set, when it fails.
func (c *conn) getPingDeadline() (deadline clock.Instant, isPending bool) {
	if t := &c.timeouts; t.pingTime > t.lastReadTime {
		return t.pingTime.Add(c.config.PingTimeout), true
	}
	return c.endpoint.adjustPingTime(c.timeouts.lastReadTime.Add(c.config.PingInterval)), false
}

func (c *conn) armTimer(now clock.Instant) {
	deadline, isPending := c.getPingDeadline()
	if isPending {
		deadline = min(deadline, now.Add(c.config.PingInterval)) // an answer does not reset the timer
	}
	if c.err == nil {
		c.timeouts.timer.ArmBy(now, min(deadline, c.getIdleDeadline()))
	}
}

// handleTimer locks c.mu itself.
func (c *conn) handleTimer() {
	c.mu.Lock()
	defer c.unlock()
	now := clock.Now()
	c.timeouts.timer.Disarm()
	if now >= c.getIdleDeadline() {
		c.timeouts.idleSince = now
		c.endpoint.handleIdleTimeout()
	}
	switch deadline, isPending := c.getPingDeadline(); {
	case c.err != nil || now < deadline:
	case isPending:
		c.failConn(fmt.Errorf("the HTTP/2 connection is lost: a PING got no answer within %v: %w", c.config.PingTimeout, os.ErrDeadlineExceeded))
		if c.config.CountError != nil {
			go c.config.CountError("conn_close_lost_ping")
		}
	default:
		c.timeouts.pingTime = now
		c.queueControlFrame(http2.AppendFrame(c.growOutput(0), http2.FramePing, 0, 0, []byte(healthPing)))
	}
	c.armTimer(now)
}
