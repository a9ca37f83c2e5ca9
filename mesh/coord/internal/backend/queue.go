package backend

import (
	"context"
	"time"
)

// Queues store messages by session. A queue publishes a notification when a session becomes due earlier than
// all others. No call accepts or returns more than 1,000 messages.
type Queues interface {
	// Enqueue adds every message of batch that is not a duplicate, or fails with [ErrFull] and adds none.
	Enqueue(ctx context.Context, queue Key, batch Batch) error
	// Claim claims the oldest message of up to maxCount sessions, ordered by due time and then by name, counts
	// an attempt, and makes them due again after ttl. If it claims none, nextDue is the time until one is due,
	// or negative if none is scheduled.
	Claim(ctx context.Context, queue Key, maxCount int, ttl time.Duration) (heads []Head, nextDue time.Duration, err error)
	// Settle applies disposition to heads of different sessions, of which it reads Session and Token. It
	// returns how many it skipped because their token was stale.
	Settle(ctx context.Context, queue Key, disposition Disposition, delay time.Duration, heads []Head) (staleCount int, err error)
	// Inspect returns the number of messages, and the heads of up to maxCount parked sessions, in the order of
	// parking, starting at offset.
	Inspect(ctx context.Context, queue Key, offset, maxCount int) (depth int, parked []Head, err error)
}

// A Message equals coord.Message, but always has a Session.
type Message struct {
	Session, ID string
	Body        []byte
}

// A Batch is the set of messages that a [Store] adds to a queue atomically.
type Batch struct {
	Messages []Message // no two have the same ID, unless it is empty
	MaxDepth int
	// A batch is a duplicate for NonceTTL after one with its Nonce was added, and a
	// message for IDTTL after one with its ID was.
	Nonce           string
	NonceTTL, IDTTL time.Duration
}

// A Head is the oldest message of a session in a [Store].
type Head struct {
	Message
	Token   int64
	Attempt int
}

// A Disposition is the action that a [Store] applies to a [Head].
type Disposition string

// The state of a session's head is in its token: zero while unclaimed, positive while claimed, and negated
// while parked.
//
//	unclaimed -> claimed    Claim
//	claimed   -> claimed    Renew; or Claim, with a new token, after the claim has expired
//	claimed   -> unclaimed  Retry, Return; Ack, with the next message as the head
//	claimed   -> parked     Park
//	parked    -> unclaimed  Resume; Discard, with the next message as the head
const (
	Ack     Disposition = "ack"     // remove it; the session's next message is due
	Renew   Disposition = "renew"   // extend the claim to delay from now
	Retry   Disposition = "retry"   // end the claim; it is due after the delay
	Return  Disposition = "return"  // as retry, and the attempt does not count
	Park    Disposition = "park"    // end the claim; it is never due
	Resume  Disposition = "resume"  // it is due, and its attempt count is reset
	Discard Disposition = "discard" // as ack
)
