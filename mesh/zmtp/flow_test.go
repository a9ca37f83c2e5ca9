package zmtp_test

import (
	"bytes"
	"encoding/binary"
	"sync"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/zmtp"
)

func TestConcurrentSendsPreserveOrderForAllSizes(t *testing.T) {
	sizes := []int{0, 1, 255, 256, 3, 16<<10 - 9, 16 << 10, 7, 64 << 10, 5 << 20, 0, 100}
	for _, scheme := range []string{"tcp", "ipc", "tls"} {
		t.Run(scheme, func(t *testing.T) {
			testbed.CheckLeaks(t)
			const senders, messageCount = 3, 300
			cert, ctx := testbed.NewCertificate(t), t.Context()
			pull, push := newSocket(t, zmtp.Pull, zmtp.Options{TLSConfig: cert.Server}), newSocket(t, zmtp.Push, zmtp.Options{TLSConfig: cert.Client})
			testbed.RequireNoError(t, push.Connect(bindSocket(t, pull, newEndpoint(t, scheme))))
			data := testbed.NewPayload(1, 5<<20+messageCount)
			payload := func(i int) []byte {
				if size := sizes[i%len(sizes)]; size < 1<<20 || i < len(sizes) {
					return data[i:][:size]
				}
				return nil
			}
			var group sync.WaitGroup
			t.Cleanup(group.Wait)
			for sender := range byte(senders) {
				group.Go(func() {
					for i := range messageCount {
						if err := push.Send(ctx, []byte{sender}, payload(i)); err != nil {
							t.Error(err)
							return
						}
					}
				})
			}
			var receivedCounts [senders]int
			for range senders * messageCount {
				m, err := receiveWithTimeout(t, pull)
				testbed.RequireNoError(t, err)
				i := &receivedCounts[m[0][0]]
				if !bytes.Equal(m[1], payload(*i)) {
					t.Fatalf("message %d of sender %d is wrong, and has %d bytes", *i, m[0][0], len(m[1]))
				}
				*i++
			}
		})
	}
}

func TestConnectRejectsUntrustedCertificate(t *testing.T) {
	testbed.CheckLeaks(t)
	var log testbed.Log
	pull := newSocket(t, zmtp.Pull, zmtp.Options{TLSConfig: testbed.NewCertificate(t).Server})
	push := newSocket(t, zmtp.Push, zmtp.Options{MaxReconnectDelay: time.Millisecond, Logger: log.Logger()})
	testbed.RequireNoError(t, push.Connect(bindSocket(t, pull, newEndpoint(t, "tls"))))
	log.WaitForText(t, "certificate")
	assertErrorIs(t, push.Send(newCancelledContext(), nil), zmtp.ErrNoPeer)
}

func newNumberedMessage(i int) []byte {
	return binary.BigEndian.AppendUint32(make([]byte, 1000), uint32(i))
}

var highWaterOptions = map[string]zmtp.Options{"messages": {HighWater: 10, HighWaterBytes: -1}, "bytes": {HighWater: -1, HighWaterBytes: 10_000}}

func TestEachPublishedMessageIsDeliveredOrCountedAsDropped(t *testing.T) {
	for name, opts := range highWaterOptions {
		t.Run(name, func(t *testing.T) {
			testbed.CheckLeaks(t)
			const n = 5000
			pub, sub, ctx := newSocket(t, zmtp.XPub, opts), newSocket(t, zmtp.Sub, opts), t.Context()
			testbed.RequireNoError(t, sub.Subscribe(""))
			connectSockets(t, pub, sub)
			assertFrames(t, receiveFrames(t, pub), "\x01")
			for i := range n {
				testbed.RequireNoError(t, pub.Send(ctx, newNumberedMessage(i)))
			}
			stats := pub.Stats()
			if stats.Dropped == 0 || stats.Sent+stats.Dropped != n {
				t.Fatalf("%+v", stats)
			}
			var last []byte
			for range stats.Sent {
				m, err := receiveWithTimeout(t, sub)
				if err != nil || bytes.Compare(m[0], last) <= 0 {
					t.Fatalf("a message is missing or out of order: %v", err)
				}
				last = m[0]
			}
		})
	}
}

// fillQueue sends until s has no capacity, and returns the number of accepted messages.
func fillQueue(t *testing.T, s *zmtp.Socket) (n int) {
	t.Helper()
	for ctx := newCancelledContext(); n < 20_000; n++ {
		if err := s.Send(ctx, newNumberedMessage(n)); err != nil {
			assertErrorIs(t, err, zmtp.ErrFull)
			return n
		}
	}
	t.Fatal("the peer applied no back-pressure")
	return n
}

func expectNumbered(t *testing.T, s *zmtp.Socket, n int) {
	t.Helper()
	for i := range n {
		if m, err := receiveWithTimeout(t, s); err != nil || !bytes.Equal(m[0], newNumberedMessage(i)) {
			t.Fatalf("message %d of %d is missing or wrong: %v", i, n, err)
		}
	}
}

func TestPushBlocksAtHighWaterWithoutLoss(t *testing.T) {
	for name, opts := range highWaterOptions {
		t.Run(name, func(t *testing.T) {
			testbed.CheckLeaks(t)
			push, pull, ctx := newSocket(t, zmtp.Push, opts), newSocket(t, zmtp.Pull, opts), t.Context()
			connectSockets(t, push, pull)
			n := fillQueue(t, push)
			done := runInBackground(func() (err error) {
				for i := n; i < n+2000 && err == nil; i++ {
					err = push.Send(ctx, newNumberedMessage(i))
				}
				return err
			})
			expectNumbered(t, pull, n+2000)
			testbed.RequireNoError(t, testbed.Receive(t, done, "the sender"))
		})
	}
}

func TestSendIsRoundRobinUntilDisconnect(t *testing.T) {
	testbed.CheckLeaks(t)
	push := newSocket(t, zmtp.Push, zmtp.Options{})
	pulls := []*zmtp.Socket{newSocket(t, zmtp.Pull, zmtp.Options{}), newSocket(t, zmtp.Pull, zmtp.Options{}), newSocket(t, zmtp.Pull, zmtp.Options{})}
	first := connectSockets(t, pulls[0], push)
	connectSockets(t, pulls[1], push)
	connectSockets(t, push, pulls[2])
	for range 3 {
		sendFrames(t, push, "before")
	}
	testbed.RequireNoError(t, push.Disconnect(first))
	for range 4 {
		sendFrames(t, push, "after")
	}
	assertFrames(t, receiveFrames(t, pulls[0]), "before")
	waitForPeerCount(t, pulls[0], 0)
	for _, pull := range pulls[1:] {
		assertFrames(t, append(append(receiveFrames(t, pull), receiveFrames(t, pull)...), receiveFrames(t, pull)...), "before", "after", "after")
	}
	if push.Disconnect(first) == nil {
		t.Error("the endpoint is still connected")
	}
}
