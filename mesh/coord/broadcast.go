package coord

import (
	"context"
	"fmt"
	"sync"
)

// Publish sends message to the current subscribers of channel, on all instances. Each receives it at most
// once.
func (n *Node) Publish(ctx context.Context, channel string, message []byte) error {
	return n.callOnce(ctx, func(ctx context.Context) error { return n.store.Publish(ctx, n.newKey("channel", channel), message) })
}

// Subscribe calls f with each message on channel, in order, until unsubscribe is called or the node closes.
// ctx bounds only the wait for the subscription to become active. The subscription resumes after an outage;
// messages published during the outage are lost.
//
// f may retain message, and may block without delaying other subscribers; see [Options.MaxBacklog].
// unsubscribe does not wait for f, so f may call it.
func (n *Node) Subscribe(ctx context.Context, channel string, f func(message []byte)) (unsubscribe func(), err error) {
	queue, ready := &subscriberQueue{availableBytes: n.maxBacklog, nonEmpty: newNotifier()}, newNotifier()
	cancel := n.store.Subscribe(n.newKey("channel", channel), ready.notify, queue.push)
	err = n.callOnce(ctx, func(ctx context.Context) error {
		select {
		case <-ready:
			return nil
		case <-n.ctx.Done():
			return ErrClosed
		case <-ctx.Done():
			return fmt.Errorf("%w: subscribing: %w", ErrUnavailable, ctx.Err())
		}
	})
	if err != nil {
		cancel()
		return nil, err
	}
	activeCtx, stop := context.WithCancel(n.ctx)
	context.AfterFunc(activeCtx, cancel)
	go func() {
		for activeCtx.Err() == nil {
			message, ok, droppedCount := queue.pop()
			if droppedCount > 0 {
				n.log.Error("coord: dropped messages for a slow subscriber; raise MaxBacklog, or use a queue", "channel", channel, "missed", droppedCount)
			}
			if ok {
				f([]byte(message))
				continue
			}
			select {
			case <-queue.nonEmpty:
			case <-activeCtx.Done():
			}
		}
	}()
	return stop, nil
}

// A subscriberQueue holds the messages that have not yet been passed to a subscriber.
type subscriberQueue struct {
	nonEmpty notifier

	mu             sync.Mutex // guards the fields below
	messages       []string
	availableBytes int
	droppedCount   int
}

// messageOverheadBytes is added to the size of each message, so that MaxBacklog also limits empty messages.
const messageOverheadBytes = 32

func (q *subscriberQueue) push(message string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.availableBytes <= 0 {
		q.droppedCount++
		return
	}
	q.availableBytes -= len(message) + messageOverheadBytes
	q.messages = append(q.messages, message)
	q.nonEmpty.notify()
}

func (q *subscriberQueue) pop() (message string, ok bool, droppedCount int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	droppedCount, q.droppedCount = q.droppedCount, 0
	if len(q.messages) == 0 {
		q.messages = nil
		return "", false, droppedCount
	}
	message, q.messages[0] = q.messages[0], ""
	q.messages = q.messages[1:]
	q.availableBytes += len(message) + messageOverheadBytes
	return message, true, droppedCount
}
