package zmtp_test

import (
	"io"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/zmtp"
)

func TestDroppedExcludesDeliveredMessages(t *testing.T) {
	testbed.CheckLeaks(t)
	s := newSocket(t, zmtp.Push, zmtp.Options{HighWaterBytes: 2 << 20})
	c := connectRawPeer(t, s, zmtp.Push, zmtp.Pull, 1)
	// While the first write is blocked, the other messages are coalesced with the second, into a write that
	// exceeds any socket buffer.
	large := strings.Repeat("x", 1<<20)
	sendFrames(t, s, large)
	sendFrames(t, s, large)
	n := uint64(fillQueue(t, s))
	testbed.Expect(t, c, encodeFrame(0, large)+encodeFrame(0, large))
	_ = s.Close() // LingerTimeout expires
	rest, _ := io.ReadAll(c)
	arrived := uint64(len(rest) / len(encodeFrame(0, string(newNumberedMessage(0)))))
	if dropped := s.Stats().Dropped; dropped == 0 || arrived+dropped > n {
		t.Errorf("of %d messages, %d arrived and %d were dropped", n, arrived, dropped)
	}
}

func TestDroppedExcludesClosingSubscriber(t *testing.T) {
	testbed.CheckLeaks(t)
	connected := make(chan *zmtp.Peer, 1)
	s := newSocket(t, zmtp.Pub, zmtp.Options{LingerTimeout: testbed.DefaultTimeout, OnPeerUp: func(p *zmtp.Peer) { connected <- p }})
	c := connectRawPeer(t, s, zmtp.Pub, zmtp.Sub, 1)
	testbed.Send(t, c, encodeCommand("SUBSCRIBE", ""))
	syncWithPing(t, c)
	sendFrames(t, s, "before")
	testbed.Receive(t, connected, "the peer").Close()
	sendFrames(t, s, "after")
	if s.Stats().Dropped != 0 {
		t.Errorf("%+v", s.Stats())
	}
}

func TestSendRemovesPausedPeerAfterDisconnect(t *testing.T) {
	testbed.CheckLeaks(t)
	s := newSocket(t, zmtp.Dealer, zmtp.Options{HighWater: 1})
	c := connectRawPeer(t, s, zmtp.Dealer, zmtp.Dealer, 1)
	testbed.Send(t, c, encodeFrame(0, "unread"))
	testbed.WaitUntil(t, "the message has arrived", func() bool { return s.Stats().Received == 1 })
	testbed.RequireNoError(t, c.Close())
	_ = s.Send(newCancelledContext(), nil) // the write detects the disconnect, unless a read already has
	waitForPeerCount(t, s, 0)
	if stats := s.Stats(); stats.Dropped > stats.Sent {
		t.Errorf("%+v", stats)
	}
	assertFrames(t, receiveFrames(t, s), "unread")
}

func TestHighWaterDropIsLoggedOncePerPeer(t *testing.T) {
	var log testbed.Log
	pub := newSocket(t, zmtp.Pub, zmtp.Options{HighWaterBytes: 1, Logger: log.Logger()})
	c := connectRawPeer(t, pub, zmtp.Pub, zmtp.Sub, 1)
	testbed.Send(t, c, encodeCommand("SUBSCRIBE", ""))
	syncWithPing(t, c)
	for pub.Stats().Dropped < 3 {
		sendFrames(t, pub, strings.Repeat("x", 1<<20))
	}
	log.WaitForText(t, "dropping messages")
	if n := strings.Count(log.String(), "dropping messages"); n != 1 {
		t.Fatalf("it was logged %d times", n)
	}
}

func TestDroppedCountsMessageAbortedDuringItsWrite(t *testing.T) {
	testbed.CheckLeaks(t)
	// The stream takes milliseconds to copy what the kernel does not accept, and the abort comes meanwhile.
	message := make([]byte, 32<<20)
	for range 5 {
		s := newSocket(t, zmtp.Dealer, zmtp.Options{})
		c := connectRawPeer(t, s, zmtp.Dealer, zmtp.Dealer, 1)
		sent := runInBackground(func() error { return s.Send(t.Context(), message) })
		testbed.Expect(t, c, encodeLongHeader(0, uint64(len(message))))
		testbed.Send(t, c, "\xff\x00\x00\x00\x00\x00\x00\x00\x00") // invalid flags
		waitForPeerCount(t, s, 0)
		testbed.RequireNoError(t, testbed.Receive(t, sent, "Send"))
		dropped := s.Stats().Dropped
		if dropped != 1 {
			t.Fatalf("Dropped is %d, expected 1", dropped)
		}
		testbed.RequireNoError(t, c.Close())
	}
}
