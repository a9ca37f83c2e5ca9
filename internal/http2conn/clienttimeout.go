package http2conn

import (
	"errors"
	"time"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/http2"
)

// ErrHeaderTimeout is the error of a stream whose Request.HeaderTimeout has expired.
var ErrHeaderTimeout = errors.New("the HTTP/2 response header has not arrived within its timeout")

// StartHeaderTimeout starts Request.HeaderTimeout for a request that Open has not completed.
func (s *ClientStream) StartHeaderTimeout() {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.startHeaderTimeout()
}

func (s *ClientStream) startHeaderTimeout() {
	if s.request.HeaderTimeout > 0 && s.awaitsHeader && s.err == nil {
		now := clock.Now()
		s.headerDeadline = now.Add(s.request.HeaderTimeout)
		s.client.headerTimer.ArmBy(now, s.headerDeadline)
	}
}

// expireHeaders locks c.mu itself.
func (c *ClientConn) expireHeaders() {
	c.mu.Lock()
	defer c.unlock()
	c.headerTimer.Disarm()
	now, nextDeadline := clock.Now(), clock.Never
	for _, s := range c.clientStreams {
		switch {
		case !s.awaitsHeader || s.headerDeadline == 0:
		case s.headerDeadline <= now:
			s.reset(http2.CodeCancel, ErrHeaderTimeout)
		default:
			nextDeadline = min(nextDeadline, s.headerDeadline)
		}
	}
	c.headerTimer.ArmBy(now, nextDeadline)
}

// settingsTimeout is the age from which a connection closes if it has neither a stream nor the server's settings.
const settingsTimeout = time.Second

// A settingsTimer implements settingsTimeout. The pool passes no request to a connection without settings,
// so no health check would close it, and it would count against the pool's limits until its idle timeout.
type settingsTimer struct {
	timer     *time.Timer // nil after stop
	isExpired bool
}

func (c *ClientConn) startSettingsTimeout() {
	if c.hasSettings || c.err != nil {
		return
	}
	c.settingsTimer.timer = time.AfterFunc(settingsTimeout, func() {
		c.mu.Lock()
		defer c.unlock()
		c.settingsTimer.isExpired = true
		c.closeIfUnresponsive()
	})
}

// closeIfUnresponsive is called when the timer expires, and when a stream closes.
func (c *ClientConn) closeIfUnresponsive() {
	if c.settingsTimer.isExpired && !c.hasSettings && c.isIdle() {
		c.beginClose()
	}
}

func (t *settingsTimer) stop() {
	if t.timer != nil {
		t.timer.Stop()
		t.timer = nil
	}
}
