package mesh_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh"
)

func TestMailboxIsOrderedBoundedAndDrained(t *testing.T) {
	testbed.CheckLeaks(t)
	c := must(mesh.New(&mesh.Options{MaxMailbox: 4, Logger: discardLogger}))
	var order []int
	testbed.RequireNoError(t, c.Post(func(context.Context) { panic("later callbacks must still run") }))
	for i := range 3 {
		testbed.RequireNoError(t, c.Post(func(context.Context) { c.Stop(); order = append(order, i) }))
	}
	assertErrorIs(t, c.Post(func(context.Context) {}), mesh.ErrFull)
	testbed.RequireNoError(t, c.Run(t.Context()))
	if !slices.Equal(order, []int{0, 1, 2}) {
		t.Fatalf("the callbacks ran in the order %v; expected [0 1 2]", order)
	}
	assertErrorIs(t, c.Post(func(context.Context) {}), mesh.ErrClosed)
}

func TestStopBeforeRunDropsCallbacks(t *testing.T) {
	testbed.CheckLeaks(t)
	c := must(mesh.New(nil))
	testbed.RequireNoError(t, c.Post(func(context.Context) { t.Error("the callback ran") }))
	c.Stop()
	testbed.RequireNoError(t, c.Run(t.Context()))
}

func TestMaxMailboxBytesRejectsCall(t *testing.T) {
	_, prefix := startExchange(t, ephemeralAddress)
	limited, latch, rawOpts := startComponent(t, mesh.Options{MaxMailboxBytes: 1000}), testbed.NewLatch(t), &mesh.PortOptions{Codec: mesh.Raw{}}
	echo := func(_ context.Context, m mesh.Message[[]byte]) ([]byte, error) { return m.Value, nil }
	must(limited.NewPair(prefix+"t", echo, rawOpts))
	other, results := must(startComponent(t, mesh.Options{}).NewPair(prefix+"t", echo, rawOpts)), make(chan error, 2)
	testbed.RequireNoError(t, limited.Post(func(context.Context) { latch.Wait() }))
	for range 2 {
		go func() { _, err := other.Call(t.Context(), make([]byte, 1000)); results <- err }()
	}
	assertErrorIs(t, <-results, mesh.ErrBusy)
	latch.Open()
	testbed.RequireNoError(t, <-results)
}

func TestWorkersRunCallbacksConcurrently(t *testing.T) {
	c, done := startComponent(t, mesh.Options{Workers: 3}), make(chan bool, 3)
	var barrier sync.WaitGroup
	barrier.Add(3)
	for range 3 {
		testbed.RequireNoError(t, c.Post(func(context.Context) { barrier.Done(); barrier.Wait(); done <- true }))
	}
	testbed.Receive(t, done, "three concurrent callbacks")
}

func TestMailboxLogsStallBeforeRun(t *testing.T) {
	t.Parallel()
	var log testbed.Log
	c := must(mesh.New(&mesh.Options{Logger: log.Logger()}))
	defer c.Close()
	startCall(t, must(c.NewClient[int, int](must(c.Serve(ephemeralAddress, doubleValue, nil)).Addr(), nil)))
	log.WaitForText(t, "Run has not been called")
}

func TestMailboxLogsStallWhenAllWorkersBlock(t *testing.T) {
	t.Parallel()
	var log testbed.Log
	c, latch := startComponent(t, mesh.Options{Logger: log.Logger()}), testbed.NewLatch(t)
	for range 2 {
		testbed.RequireNoError(t, c.Post(func(context.Context) { latch.Wait() }))
	}
	log.WaitForText(t, "raise Options.Workers")
}

func TestDrainTimeoutCancelsCallbackContext(t *testing.T) {
	c, cancelled := startComponent(t, mesh.Options{DrainTimeout: shortTimeout}), make(chan bool, 1)
	testbed.RequireNoError(t, c.Post(func(ctx context.Context) { <-ctx.Done(); cancelled <- true }))
	assertErrorContains(t, c.Close(), "DrainTimeout")
	testbed.Receive(t, cancelled, "the cancellation of the callback's context")
}

func TestTimerNeverFiresEarlyAndStopPreventsQueuedCallback(t *testing.T) {
	testbed.CheckLeaks(t)
	c, ticks, startTime := startComponent(t, mesh.Options{}), make(chan time.Duration, 10_000), time.Now()
	timer := c.Every(5*time.Millisecond, func(context.Context) { ticks <- time.Since(startTime) })
	for i := range 3 {
		if elapsed := testbed.Receive(t, ticks, "a tick"); elapsed < time.Duration(i+1)*5*time.Millisecond {
			t.Fatalf("tick %d fired early, after %v", i, elapsed)
		}
	}
	latch := testbed.NewLatch(t)
	defer latch.Open()
	testbed.RequireNoError(t, c.Post(func(context.Context) { latch.Wait() }))
	queuedTimer := c.AfterFunc(0, func(context.Context) { t.Error("a stopped timer ran") })
	testbed.WaitUntil(t, "the timer's callback is in the mailbox", func() bool { return mesh.IsTimerEnqueued(queuedTimer) })
	if !queuedTimer.Stop() || !timer.Stop() {
		t.Fatal("Stop returned false; expected it to prevent a call")
	}
}

func TestStoppedComponentRejectsPortsAndTimers(t *testing.T) {
	c := startComponent(t, mesh.Options{})
	testbed.RequireNoError(t, c.Close())
	if c.AfterFunc(time.Hour, func(context.Context) {}).Stop() {
		t.Error("AfterFunc armed a timer on a stopped component")
	}
	_, err := c.Serve(ephemeralAddress, doubleValue, nil)
	assertErrorIs(t, err, mesh.ErrClosed)
}

func TestNewPublisherRejectsInvalidAddress(t *testing.T) {
	c := startComponent(t, mesh.Options{})
	for address, cause := range map[string]string{
		"127.0.0.1:1": "must start with", "": "must start with", "name": "Options.Node", "exchange://127.0.0.1/topic": "must have the form",
		"exchange://127.0.0.1:1/a#b": "must have the form", "exchange://ann:secret@127.0.0.1:1/topic": `"exchange://...@127.0.0.1:1/topic": credentials go in`,
	} {
		_, err := c.NewPublisher[int](address, nil)
		assertErrorContains(t, err, cause)
	}
}
