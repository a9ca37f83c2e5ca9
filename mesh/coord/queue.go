package coord

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/mesh/coord/internal/backend"
)

// MaxBatch is the maximum number of messages that one call sends or receives. It keeps each atomic operation
// short, because the store serves no other request during one.
const MaxBatch = 1000

// A Message is an element of a queue.
type Message struct {
	// Messages with the same Session are handled one at a time, in the order in which they were sent. Messages
	// with an empty Session are unordered.
	Session string
	// ID is optional. A message is ignored if the queue accepted one with the same ID within
	// [QueueOptions.DedupWindow], so it is safe to send again after an error.
	ID   string
	Body []byte
}

// QueueOptions configure one instance's use of a [Queue]. Zero selects the default,
// and a negative value disables the limit.
type QueueOptions struct {
	// App is the application that owns the queue. The default is the node's own.
	App string

	// MaxDepth is the number of unacknowledged messages beyond which Send returns [ErrFull].
	// The default is 1,000,000.
	MaxDepth int
	// MaxMessageSize limits the bytes of a message that is sent. The default is 1 MiB.
	MaxMessageSize int
	// DedupWindow is how long the ID of a message is kept for de-duplication. The default is 10 minutes.
	DedupWindow time.Duration

	// ClaimTTL is how long a claim lasts without renewal. The default is 30 s, and the minimum 10 ms.
	ClaimTTL time.Duration
	// MaxAttempts is how many times a message is delivered before its session is parked.
	// The default is 10.
	MaxAttempts int
	// Workers is how many handlers a Consume runs concurrently. The default is 16.
	Workers int
	// RetryDelay is the delay after a handler's first error. It doubles with each attempt, up to 64 times
	// RetryDelay. The default is 1 s, and a negative value disables the delay.
	RetryDelay time.Duration
}

// A Queue delivers each message at least once. The messages of a session are handled
// in order, under one valid claim at a time, while different sessions run in
// parallel on all instances.
type Queue struct {
	node *Node
	key  backend.Key
	opts QueueOptions // with defaults applied
}

// Queue returns a handle on the named queue, which need not be created or closed.
// opts may be nil.
func (n *Node) Queue(name string, opts *QueueOptions) *Queue {
	o := *cmp.Or(opts, &QueueOptions{})
	o.MaxDepth = limit.ResolveCount(o.MaxDepth, 1_000_000)
	o.MaxMessageSize = limit.ResolveCount(o.MaxMessageSize, 1<<20)
	o.DedupWindow = limit.ResolveDuration(o.DedupWindow, 10*time.Minute)
	o.ClaimTTL = max(limit.ResolveDuration(o.ClaimTTL, 30*time.Second), minTTL)
	o.MaxAttempts = limit.ResolveCount(o.MaxAttempts, 10)
	o.Workers = limit.ResolveCount(o.Workers, 16)
	o.RetryDelay = max(cmp.Or(o.RetryDelay, time.Second), 0)
	return &Queue{n, backend.Key{App: cmp.Or(o.App, n.app), Kind: "queue", Name: name}, o}
}

// In the store every message has a session, whose name starts with one of these.
const (
	namedSessionPrefix     = "s"
	generatedSessionPrefix = "m" // for a message with an empty Session
)

// Send atomically adds up to [MaxBatch] messages, or returns [ErrFull] and adds none. Its own retries add no
// duplicates. After [ErrUnavailable] the messages may have been added, so to preserve a session's order, send
// them again with the same IDs before any later ones.
func (q *Queue) Send(ctx context.Context, messages ...Message) error {
	if len(messages) == 0 {
		return nil
	}
	if len(messages) > MaxBatch {
		return fmt.Errorf("coord: cannot send %d messages in one call; MaxBatch is %d", len(messages), MaxBatch)
	}
	// Retries must end before the nonce expires in the store.
	const maxRetryDuration = time.Minute
	if q.node.timeout > maxRetryDuration {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, maxRetryDuration)
		defer cancel()
	}
	batch := backend.Batch{
		Messages: make([]backend.Message, 0, len(messages)), MaxDepth: q.opts.MaxDepth,
		Nonce: rand.Text(), NonceTTL: 2 * min(q.node.timeout, maxRetryDuration), IDTTL: q.opts.DedupWindow,
	}
	ids := make(map[string]bool)
	for i, m := range messages {
		if size := len(m.Session) + len(m.ID) + len(m.Body); size > q.opts.MaxMessageSize {
			return fmt.Errorf("coord: a message of %d bytes exceeds MaxMessageSize, which is %d", size, q.opts.MaxMessageSize)
		}
		if ids[m.ID] {
			continue
		} else if m.ID != "" {
			ids[m.ID] = true
		}
		if m.Session == "" {
			m.Session = generatedSessionPrefix + batch.Nonce + strconv.Itoa(i)
		} else {
			m.Session = namedSessionPrefix + m.Session
		}
		batch.Messages = append(batch.Messages, backend.Message(m))
	}
	return q.node.call(ctx, func(ctx context.Context) error { return q.node.store.Enqueue(ctx, q.key, batch) })
}

// Depth returns the number of unacknowledged messages, claimed and parked ones included.
func (q *Queue) Depth(ctx context.Context) (depth int, err error) {
	err = q.node.call(ctx, func(ctx context.Context) (err error) {
		depth, _, err = q.node.store.Inspect(ctx, q.key, 0, 0)
		return err
	})
	return depth, err
}

// A Parked is a dead-lettered message: one that reached MaxAttempts. It blocks its session, because skipping
// it would violate the order.
type Parked struct {
	Message
	head backend.Head
}

// Parked returns the dead-lettered message of each parked session, in the order of parking. It skips offset
// messages, and returns at most maxCount, or [MaxBatch] if that is less.
func (q *Queue) Parked(ctx context.Context, offset, maxCount int) ([]Parked, error) {
	var heads []backend.Head
	err := q.node.call(ctx, func(ctx context.Context) (err error) {
		_, heads, err = q.node.store.Inspect(ctx, q.key, max(offset, 0), min(max(maxCount, 0), MaxBatch))
		return err
	})
	parked := make([]Parked, len(heads))
	for i, h := range heads {
		parked[i] = Parked{toMessage(h), h}
	}
	return parked, err
}

// Release resets a parked message's attempt count and makes it due. It returns [ErrLost] if the message was
// released or discarded after it was listed.
func (q *Queue) Release(ctx context.Context, p Parked) error { return q.unpark(ctx, backend.Resume, p) }

// Discard deletes a parked message, which unblocks its session. It returns the same errors as Release.
func (q *Queue) Discard(ctx context.Context, p Parked) error {
	return q.unpark(ctx, backend.Discard, p)
}

func (q *Queue) unpark(ctx context.Context, disposition backend.Disposition, p Parked) error {
	if q.node.ctx.Err() != nil {
		return ErrClosed
	}
	return q.applyDisposition(ctx, disposition, 0, []backend.Head{p.head}, time.Time{})
}

// toMessage returns the message of h as it was passed to Send, without the session prefix.
func toMessage(h backend.Head) Message {
	m := Message(h.Message)
	if !strings.HasPrefix(m.Session, namedSessionPrefix) {
		m.Session = ""
		return m
	}
	m.Session = m.Session[len(namedSessionPrefix):]
	return m
}
