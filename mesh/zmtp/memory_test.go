package zmtp_test

import (
	"runtime/debug"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/zmtp"
)

const largeMessageBytes = 8 << 20

// startLargeSenders connects peerCount peers that each write the first byteCount bytes of a large message.
func startLargeSenders(t *testing.T, s *zmtp.Socket, peerCount, byteCount int) (conns []testbed.Conn) {
	data := []byte(encodeLongHeader(0, largeMessageBytes) + strings.Repeat("x", byteCount))
	for range peerCount {
		c := connectRawPeer(t, s, zmtp.Pull, zmtp.Push, 1)
		conns = append(conns, c)
		go func() { _, _ = c.Write(data) }() // the test may close it first
	}
	return conns
}

func waitForPausedPeers(t *testing.T, s *zmtp.Socket, minCount int) {
	t.Helper()
	testbed.WaitUntil(t, "peers are paused", func() bool { return zmtp.GetMemoryStats(s).WaitingCount >= minCount })
}

func TestMaxMemoryBoundsPartialMessages(t *testing.T) {
	testbed.CheckLeaks(t)
	var log testbed.Log
	s := newSocket(t, zmtp.Pull, zmtp.Options{MaxMemory: 1 << 20, Logger: log.Logger()})
	conns := startLargeSenders(t, s, 10, largeMessageBytes-1)
	waitForPausedPeers(t, s, 9)
	log.WaitForText(t, "MaxMemory is 1048576")
	usedBytes := zmtp.GetMemoryStats(s).UsedBytes
	if usedBytes > 3*largeMessageBytes {
		t.Errorf("10 partial messages of %d bytes use %d bytes", largeMessageBytes, usedBytes)
	}
	testbed.Send(t, connectRawPeer(t, s, zmtp.Pull, zmtp.Push, 1), encodeFrame(0, "small"))
	assertFrames(t, receiveFrames(t, s), "small")

	for _, c := range conns {
		testbed.RequireNoError(t, c.Close())
	}
	waitForPeerCount(t, s, 1)
	testbed.WaitUntil(t, "the memory is released", func() bool { return zmtp.GetMemoryStats(s) == zmtp.MemoryStats{} })
}

func TestMaxMemoryBoundsUnreadMessagesAndLosesNone(t *testing.T) {
	testbed.CheckLeaks(t)
	s := newSocket(t, zmtp.Pull, zmtp.Options{MaxMemory: 1 << 20})
	startLargeSenders(t, s, 6, largeMessageBytes)
	waitForPausedPeers(t, s, 5)
	for range 6 {
		size := len(receiveFrames(t, s)[0])
		if size != largeMessageBytes {
			t.Fatalf("the message has %d bytes, expected %d", size, largeMessageBytes)
		}
	}
	testbed.WaitUntil(t, "the memory is released", func() bool { return zmtp.GetMemoryStats(s) == zmtp.MemoryStats{} })
}

func TestMaxMemoryDeliversEveryMessageToHandler(t *testing.T) {
	testbed.CheckLeaks(t)
	const peerCount, messageCount = 4, 20
	received := make(chan struct{}, peerCount*messageCount)
	pull := newSocket(t, zmtp.Pull, zmtp.Options{MaxMemory: 1 << 20, Handler: func(*zmtp.Peer, zmtp.Message) { received <- struct{}{} }})
	for i := range peerCount {
		push := newSocket(t, zmtp.Push, zmtp.Options{})
		connectSockets(t, pull, push)
		go func() {
			for range messageCount {
				_ = push.Send(t.Context(), make([]byte, (i+1)*400<<10)) // a loss fails the count below
			}
		}()
	}
	for range cap(received) {
		testbed.Receive(t, received, "a message")
	}
}

func TestDefaultMaxMemoryFollowsMemoryLimitAndLosesNoMessage(t *testing.T) {
	testbed.CheckLeaks(t)
	previousLimit := debug.SetMemoryLimit(largeMessageBytes)
	defer debug.SetMemoryLimit(previousLimit)
	s := newSocket(t, zmtp.Pull, zmtp.Options{})
	startLargeSenders(t, s, 2, largeMessageBytes)
	debug.SetMemoryLimit(previousLimit) // the socket and its endpoints have read it
	waitForPausedPeers(t, s, 1)
	receiveFrames(t, s)
	receiveFrames(t, s)
}
