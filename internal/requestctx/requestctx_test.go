package requestctx

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/reqtrack"
	"github.com/baton/baton/internal/testbed"
)

// A blockingDeadline blocks the context's timer, which makes the second call of At.
type blockingDeadline struct {
	at                 clock.Instant
	callCount          atomic.Int32
	timerFired, resume *testbed.Latch
}

func (d *blockingDeadline) At() clock.Instant {
	if d.callCount.Add(1) == 2 {
		d.timerFired.Open()
		d.resume.Wait()
	}
	return d.at
}

func TestDisconnectAfterDeadlineReportsDeadlineExceeded(t *testing.T) {
	deadline := &blockingDeadline{at: clock.Now().Add(50 * time.Millisecond), timerFired: testbed.NewLatch(t), resume: testbed.NewLatch(t)}
	ctx, disconnect := withRevocableDeadline(context.Background(), deadline)
	select {
	case <-deadline.timerFired.C:
	case <-ctx.Done(): // there is no timer if the deadline had already passed
	}
	disconnect()
	testbed.Receive(t, ctx.Done(), "the context to end")
	if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		t.Fatalf("the context ended with %v", ctx.Err())
	}
}

type countingNotifier struct{ callCount int }

func (n *countingNotifier) OnDisconnect(func()) error {
	n.callCount++
	return nil
}

func TestContextDoesNotUseNotifierAfterEnd(t *testing.T) {
	var tracker reqtrack.Tracker
	tracker.Configure(reqtrack.Settings{})
	for watchesBeforeEnd, expectedCalls := range map[bool]int{false: 0, true: 2} {
		var (
			ctx      Context
			notifier countingNotifier
		)
		ctx.Init(&tracker, nil, &notifier)
		if watchesBeforeEnd {
			testbed.RequireNoError(t, ctx.Err())
		}
		ctx.End()
		err := ctx.Err()
		ctx.End()
		if !errors.Is(err, context.Canceled) || notifier.callCount != expectedCalls {
			t.Errorf("Err is %v after %d calls of OnDisconnect, expected context.Canceled after %d", err, notifier.callCount, expectedCalls)
		}
	}
}
