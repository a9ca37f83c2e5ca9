package http2conn

import (
	"slices"

	"github.com/baton/baton/net"
)

// A StreamListener is notified of a ClientStream's progress. The calls for one connection are made
// in order and without its lock, and must not block.
type StreamListener interface {
	// HandleHeaderReady is called for each header section, with Request.NotifiesHeaders.
	HandleHeaderReady()
	// HandleStreamClose is the last call. The stream no longer counts against ClientConn.GetMaxStreams.
	HandleStreamClose()
}

type streamEvent struct {
	listener StreamListener
	isClose  bool
}

// An eventQueue has the calls that became due while the connection was locked.
type eventQueue struct {
	pending, spare      []streamEvent
	hasMaxStreamsChange bool
	// hasConsumer is set from when one goroutine undertakes to deliver the events, until that finds the queue empty.
	hasConsumer bool
}

func (c *ClientConn) queueEvent(event streamEvent) {
	c.events.pending = append(c.events.pending, event)
	c.scheduleEvents()
}

// scheduleEvents needs a goroutine only outside ServeStream, such as for a cancellation.
func (c *ClientConn) scheduleEvents() {
	if !c.events.hasConsumer {
		c.events.hasConsumer = true
		go func() {
			c.mu.Lock()
			c.deliverEventsAndUnlock()
		}()
	}
}

// ServeStream implements net.Handler.
func (c *ClientConn) ServeStream(socket net.Stream) error {
	c.mu.Lock()
	isConsumer := !c.events.hasConsumer
	c.events.hasConsumer = true
	c.mu.Unlock()
	err := c.conn.ServeStream(socket)
	c.mu.Lock()
	c.restorePingCredit()
	if isConsumer {
		c.deliverEventsAndUnlock()
	} else {
		c.mu.Unlock()
	}
	return err
}

func (c *ClientConn) deliverEventsAndUnlock() {
	q := &c.events
	for len(q.pending) > 0 || q.hasMaxStreamsChange {
		events, hasMaxStreamsChange := q.pending, q.hasMaxStreamsChange
		q.pending, q.hasMaxStreamsChange = q.spare, false
		c.mu.Unlock()
		c.notifyListeners(events, hasMaxStreamsChange)
		clear(events)
		c.mu.Lock()
		q.spare = events[:0]
	}
	q.hasConsumer = false
	c.mu.Unlock()
}

// notifyListeners is called without the lock. If a trace hook panics, another goroutine delivers the remaining events.
func (c *ClientConn) notifyListeners(events []streamEvent, hasMaxStreamsChange bool) {
	hasReturned := false
	defer func() {
		if !hasReturned {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.events.pending, c.events.spare, c.events.hasConsumer = slices.Concat(events, c.events.pending), nil, false
			c.scheduleEvents()
		}
	}()
	if hasMaxStreamsChange {
		c.owner.HandleMaxStreamsChange()
	}
	for len(events) > 0 {
		event := events[0]
		events = events[1:]
		if event.isClose {
			event.listener.HandleStreamClose()
		} else {
			event.listener.HandleHeaderReady()
		}
	}
	hasReturned = true
}
