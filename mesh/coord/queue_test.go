package coord_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/coord/internal/assert"
)

// newQueueClient returns a handle for a new instance.
func newQueueClient(t *testing.T, store coord.Store, opts coord.QueueOptions) (*coord.Queue, *faultyStore) {
	n, faults := joinWithFaults(t, store, "")
	return n.Queue("q", &opts), faults
}

func TestSendRejectsOversizedMessageAndBatch(t *testing.T) {
	q, _ := newQueueClient(t, coord.NewMemory(), coord.QueueOptions{MaxMessageSize: 4})
	err := q.Send(t.Context(), coord.Message{}, coord.Message{Session: "s", Body: []byte("body")})
	assert.Equal(t, strings.Contains(fmt.Sprint(err), "MaxMessageSize"), true)
	err = q.Send(t.Context(), make([]coord.Message, coord.MaxBatch+1)...)
	assert.Equal(t, strings.Contains(fmt.Sprint(err), "MaxBatch is"), true)
	assert.Equal(t, assert.Must(q.Depth(t.Context())), 0)
}

func TestSendAcceptsSameIDAfterDedupWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, _ := newQueueClient(t, coord.NewMemory(), coord.QueueOptions{DedupWindow: time.Minute})
		for _, depth := range []int{1, 1, 2} {
			testbed.RequireNoError(t, q.Send(t.Context(), coord.Message{ID: "x"}))
			assert.Equal(t, assert.Must(q.Depth(t.Context())), depth)
			time.Sleep(40 * time.Second)
		}
	})
}

func TestConsumeDoublesRetryDelayUntilSessionIsParked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, _ := newQueueClient(t, coord.NewMemory(), coord.QueueOptions{})
		testbed.RequireNoError(t, q.Send(t.Context(), coord.Message{}))
		var delays []time.Duration
		last := time.Now()
		err := q.Consume(cancelAfter(t, time.Hour), func(context.Context, *coord.Delivery) error {
			delays, last = append(delays, time.Since(last).Round(time.Millisecond)), time.Now()
			return errors.New("handler failure")
		})
		assert.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, fmt.Sprint(delays), "[0s 1s 2s 4s 8s 16s 32s 1m4s 1m4s 1m4s]")
		assert.Equal(t, len(assert.Must(q.Parked(t.Context(), 0, 9))), 1)
	})
}

func TestConsumeRenewsClaimUntilDisconnected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, handling := coord.NewMemory(), make(chan context.Context, 1)
		q, faults := newQueueClient(t, store, coord.QueueOptions{ClaimTTL: ttl})
		other, _ := newQueueClient(t, store, coord.QueueOptions{})
		testbed.RequireNoError(t, q.Send(t.Context(), coord.Message{}))
		go func() {
			_ = q.Consume(t.Context(), func(ctx context.Context, _ *coord.Delivery) error { handling <- ctx; <-ctx.Done(); return nil })
		}()
		handler := testbed.Receive(t, handling, "the handler")
		_, err := other.Receive(cancelAfter(t, 10*ttl), 1)
		assert.ErrorIs(t, err, context.Canceled)
		faults.disconnected.Store(true)
		assert.Equal(t, assert.Must(other.Receive(t.Context(), 1))[0].Attempt, 2)
		assert.ErrorIs(t, context.Cause(handler), coord.ErrLost)
	})
}

func TestCancelledConsumeRequeuesClaimedMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, _ := newQueueClient(t, coord.NewMemory(), coord.QueueOptions{Workers: 3})
		testbed.RequireNoError(t, q.Send(t.Context(), make([]coord.Message, 5)...))
		var started atomic.Int64
		_ = q.Consume(cancelAfter(t, time.Minute), func(ctx context.Context, _ *coord.Delivery) error {
			started.Add(1)
			<-ctx.Done()
			return ctx.Err()
		})
		assert.Equal(t, started.Load(), 3)
		for range 5 {
			assert.Equal(t, assert.Must(q.Poll(t.Context(), 1))[0].Attempt, 1)
		}
	})
}

func TestCancelledPollReturnsImmediatelyAndReleasesClaim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := coord.NewMemory()
		q, faults := newQueueClient(t, store, coord.QueueOptions{})
		other, _ := newQueueClient(t, store, coord.QueueOptions{})
		testbed.RequireNoError(t, q.Send(t.Context(), coord.Message{}))
		faults.latency.Store(int64(time.Second))
		start := time.Now()
		_, err := q.Poll(cancelAfter(t, time.Millisecond), 1)
		assert.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, time.Since(start), time.Millisecond)
		assert.Equal(t, assert.Must(other.Receive(t.Context(), 1))[0].Attempt, 1)
		assert.Equal(t, time.Since(start), time.Second)
	})
}

func TestReceiveParksMessageAfterMaxAttemptsExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, _ := newQueueClient(t, coord.NewMemory(), coord.QueueOptions{MaxAttempts: 2})
		testbed.RequireNoError(t, q.Send(t.Context(), coord.Message{Session: "s"}))
		assert.Must(q.Receive(t.Context(), 1))
		assert.Must(q.Receive(t.Context(), 1))
		_, err := q.Receive(cancelAfter(t, time.Hour), 1)
		assert.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, assert.Must(q.Parked(t.Context(), 0, 9))[0].Session, "s")
	})
}
