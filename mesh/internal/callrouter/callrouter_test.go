package callrouter

import (
	"slices"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/internal/balance"
	"github.com/baton/baton/mesh/internal/locktest"
	"github.com/baton/baton/mesh/zmtp"
)

// A blockingTransport records the messages for worker, and blocks each request to it until latch opens.
type blockingTransport struct {
	worker      *zmtp.Peer
	latch       *testbed.Latch
	sendStarted chan struct{}
	sent        chan string
	lastOtherID balance.CallID // of the last call to any other worker
}

func (b *blockingTransport) SendRequest(worker *zmtp.Peer, id balance.CallID, call Call[string], _ time.Duration) error {
	if worker != b.worker {
		b.lastOtherID = id
		return nil
	}
	b.sendStarted <- struct{}{}
	b.latch.Wait()
	b.sent <- call.Caller
	return nil
}

func (b *blockingTransport) SendCancel(*zmtp.Peer, balance.CallID) { b.sent <- "cancel" }
func (b *blockingTransport) SendError(_ Call[string], cause error) { b.sent <- cause.Error() }

func TestCancelMatchingWaitsForRequeue(t *testing.T) {
	oldWorker := new(zmtp.Peer)
	for name, test := range map[string]struct {
		unassigned bool
		requeue    func(*Router[string], *blockingTransport)
		expected   []string
	}{
		"AddWorker":  {true, func(r *Router[string], b *blockingTransport) { r.AddWorker(b.worker) }, []string{"first", "second", "cancel"}},
		"RequeueAll": {false, func(r *Router[string], _ *blockingTransport) { r.RequeueAll(oldWorker) }, []string{"first", "second", "cancel"}},
		"Requeue":    {false, func(r *Router[string], b *blockingTransport) { r.Requeue(oldWorker, b.lastOtherID) }, []string{"second", "cancel"}},
	} {
		t.Run(name, func(t *testing.T) {
			transport := &blockingTransport{worker: new(zmtp.Peer), latch: testbed.NewLatch(t), sendStarted: make(chan struct{}, 2), sent: make(chan string, 8)}
			router := New(transport, time.Hour, nil)
			defer router.Close()
			if !test.unassigned {
				router.AddWorker(oldWorker)
			}
			router.Dispatch(Call[string]{Caller: "first"}, time.Hour)
			router.Dispatch(Call[string]{Caller: "second"}, time.Hour)
			if !test.unassigned {
				router.AddWorker(transport.worker)
			}
			go test.requeue(router, transport)
			testbed.Receive(t, transport.sendStarted, "the start of the requeue")
			cancelledCount := make(chan int, 1)
			go func() {
				cancelledCount <- router.CancelMatching(func(c Call[string]) bool { return c.Caller == "second" })
			}()
			locktest.WaitUntilBlocked(t, "CancelMatching")
			transport.latch.Open()
			if count := testbed.Receive(t, cancelledCount, "the result of CancelMatching"); count != 1 {
				t.Fatalf("CancelMatching cancelled %d calls; expected 1", count)
			}
			var got []string
			for range test.expected {
				got = append(got, testbed.Receive(t, transport.sent, "the worker's next message"))
			}
			if !slices.Equal(got, test.expected) {
				t.Errorf("the worker was sent %q; expected %q", got, test.expected)
			}
		})
	}
}
