package mesh

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/baton/baton/internal/clock"
)

// Beat sends a heartbeat at each interval, through the mailbox, so that the heartbeats
// stop if the component is blocked. It requires Options.Node. opts may be nil.
func (c *Component) Beat(interval time.Duration, opts *PortOptions) (*Port, error) {
	return c.openPort(url.QueryEscape(c.ID()), opts, func(p *Port) error {
		if interval <= 0 {
			return fmt.Errorf("the heartbeat interval is %v, and must be positive", interval)
		}
		publish, err := openNamedPublisher(p, roleHeartbeat)
		if err != nil {
			return err
		}
		timer := c.Every(interval, func(ctx context.Context) { _ = publish(ctx, "", nil) }) // it fails once the port is closed
		p.addCleanup(func() { timer.Stop() })
		return nil
	})
}

// A Watcher configures the monitoring of another component's heartbeat. Both callbacks run
// through the mailbox, receive the time since the previous heartbeat, and may be nil.
type Watcher struct {
	// Interval is the interval that the other component passed to Beat.
	Interval time.Duration
	// Grace is how late a heartbeat may be. The default is half of Interval.
	Grace time.Duration
	// Received is called for each heartbeat. Before the first, since is measured from the call to Watch.
	Received func(ctx context.Context, since time.Duration)
	// Missed is called at each interval while a heartbeat is overdue.
	Missed func(ctx context.Context, since time.Duration)
}

// Watch monitors the heartbeat of the component with the given id, which may start later,
// or restart on another host. It requires Options.Node. opts may be nil.
func (c *Component) Watch(id string, w Watcher, opts *PortOptions) (*Port, error) {
	return c.openPort(url.QueryEscape(id), opts, func(p *Port) error {
		if w.Interval <= 0 {
			return fmt.Errorf("Watcher.Interval is %v, and must be positive", w.Interval)
		}
		m := &heartbeatMonitor{Watcher: w, port: p, timeout: w.Interval + max(cmp.Or(w.Grace, w.Interval/2), 0)}
		m.lastArrival.Store(int64(clock.Now()))
		m.timer = &Timer{component: c, callback: m.checkTimeout}
		m.timer.Reset(m.timeout)
		p.addCleanup(func() { m.timer.Stop() })
		openNamedSubscriber(p, roleHeartbeat, m.recordHeartbeat)
		return nil
	})
}

// A heartbeatMonitor records heartbeats when they arrive, outside the mailbox, so that a busy
// watcher does not report them as missed.
type heartbeatMonitor struct {
	Watcher
	port        *Port
	timeout     time.Duration // Interval plus Grace
	timer       *Timer
	lastArrival atomic.Int64 // a clock.Instant
}

func (m *heartbeatMonitor) recordHeartbeat(rawMessage) {
	now := clock.Now()
	previous := clock.Instant(m.lastArrival.Swap(int64(now)))
	if m.Received == nil {
		return
	}
	_ = m.port.component.Post(func(ctx context.Context) { // a full mailbox drops only this notification
		if !m.port.isClosed() {
			m.Received(ctx, now.Sub(previous))
		}
	})
}

func (m *heartbeatMonitor) checkTimeout(ctx context.Context) {
	elapsed := clock.Now().Sub(clock.Instant(m.lastArrival.Load()))
	switch {
	case m.port.isClosed():
	case elapsed < m.timeout:
		m.timer.Reset(m.timeout - elapsed)
	default:
		m.timer.Reset(m.Interval)
		if m.Missed != nil {
			m.Missed(ctx, elapsed)
		}
	}
}
