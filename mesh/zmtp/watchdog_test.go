package zmtp_test

import (
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/zmtp"
)

func TestHeartbeatAppliesOnlyToZMTP31(t *testing.T) {
	testbed.CheckLeaks(t)
	var log testbed.Log
	s := newSocket(t, zmtp.Pull, zmtp.Options{HeartbeatInterval: shortTimeout / 5, HeartbeatTimeout: 6 * shortTimeout, Logger: log.Logger()})
	old, current := connectRawPeer(t, s, zmtp.Pull, zmtp.Push, 0), connectRawPeer(t, s, zmtp.Pull, zmtp.Push, 1)
	testbed.Expect(t, current, encodeCommand("PING", "\x00\x00"))
	testbed.ExpectClosed(t, current)
	log.WaitForText(t, "too little input")
	syncWithPing(t, old)
}

func TestPingTTLExpiryDropsSender(t *testing.T) {
	testbed.CheckLeaks(t)
	c := connectRawPeer(t, newSocket(t, zmtp.Pull, zmtp.Options{}), zmtp.Pull, zmtp.Push, 1)
	testbed.Send(t, c, encodeCommand("PING", "\x00\x01"+"0123456789abcdef and more"))
	testbed.Expect(t, c, encodeCommand("PONG", "0123456789abcdef"))
	testbed.ExpectClosed(t, c)
}

func TestPausedPeerDoesNotTimeOut(t *testing.T) {
	testbed.CheckLeaks(t)
	s := newSocket(t, zmtp.Pull, zmtp.Options{HighWater: 1, HeartbeatInterval: shortTimeout / 5, HeartbeatTimeout: 4 * shortTimeout})
	c := dialEndpoint(t, bindSocket(t, s, anyPort))
	testbed.Send(t, c, encodeGreeting(1, "NULL")+encodeReady(zmtp.Push)+encodeFrame(0, "unread"))
	// These pings take twice the timeout.
	testbed.Expect(t, c, encodeGreeting(1, "NULL")+encodeReady(zmtp.Pull)+strings.Repeat(encodeCommand("PING", "\x00\x00"), 40))
	assertFrames(t, receiveFrames(t, s), "unread")
}

// waitForReadTimeout starts a message on a new connection to s, and returns once ReadTimeout has closed it.
func waitForReadTimeout(t *testing.T, s *zmtp.Socket) {
	t.Helper()
	c := dialEndpoint(t, bindSocket(t, s, newEndpoint(t, "ipc")))
	testbed.Send(t, c, encodeGreeting(1, "NULL")+encodeReady(zmtp.Push)+encodeFrame(flagMore, "stalled"))
	testbed.ExpectClosed(t, c)
}

func TestReadTimeoutDropsStalledPeerButNotIdlePeer(t *testing.T) {
	testbed.CheckLeaks(t)
	var log testbed.Log
	s := newSocket(t, zmtp.Pull, zmtp.Options{ReadTimeout: shortTimeout, Logger: log.Logger()})
	idle := connectRawPeer(t, s, zmtp.Pull, zmtp.Push, 1)
	waitForReadTimeout(t, s)
	log.WaitForText(t, "ReadTimeout")
	syncWithPing(t, idle)
}

func TestReadTimeoutDropsDialledPeer(t *testing.T) {
	testbed.CheckLeaks(t)
	l := testbed.Listen(t, "tcp")
	testbed.RequireNoError(t, newSocket(t, zmtp.Pull, zmtp.Options{ReadTimeout: shortTimeout}).Connect("tcp://"+l.Addr().String()))
	c := testbed.Accept(t, l)
	testbed.Send(t, c, encodeGreeting(0, "NULL")+encodeReady(zmtp.Push)+encodeLongHeader(0, 1<<20)+"start")
	testbed.ExpectClosed(t, c)
}

func TestReadTimeoutRestartsOnProgress(t *testing.T) {
	testbed.CheckLeaks(t)
	const segmentCount, segmentBytes = 60, 16 << 10
	s := newSocket(t, zmtp.Pull, zmtp.Options{ReadTimeout: 6 * shortTimeout, HeartbeatInterval: shortTimeout / 5, HeartbeatTimeout: -1})
	c := dialEndpoint(t, bindSocket(t, s, anyPort))
	testbed.Send(t, c, encodeGreeting(1, "NULL")+encodeReady(zmtp.Push)+encodeLongHeader(0, segmentCount*segmentBytes))
	testbed.Expect(t, c, encodeGreeting(1, "NULL")+encodeReady(zmtp.Pull))
	for range segmentCount { // the pings set the pace, and take twice the timeout
		testbed.Expect(t, c, encodeCommand("PING", "\x00\x00"))
		testbed.Send(t, c, strings.Repeat("x", segmentBytes))
	}
	assertFrames(t, receiveFrames(t, s), strings.Repeat("x", segmentCount*segmentBytes))
}

func TestReadTimeoutDropsPeerBelowMinProgress(t *testing.T) {
	testbed.CheckLeaks(t)
	var log testbed.Log
	// The client responds to each ping with one byte. So each ping sets a deadline before ReadTimeout's, and
	// the byte cancels it.
	s := newSocket(t, zmtp.Pull, zmtp.Options{ReadTimeout: 10 * shortTimeout, HeartbeatInterval: shortTimeout / 5, HeartbeatTimeout: 8 * shortTimeout, Logger: log.Logger()})
	c := dialEndpoint(t, bindSocket(t, s, anyPort))
	testbed.Send(t, c, encodeGreeting(1, "NULL")+encodeReady(zmtp.Push)+encodeLongHeader(0, 1<<20))
	for pings := make([]byte, 512); ; {
		if _, err := c.Read(pings); err != nil {
			break
		}
		_, _ = c.Write([]byte("x")) // a failure shows in the next read
	}
	if !strings.Contains(log.String(), "too little input") {
		t.Fatal("the peer was not dropped")
	}
}

func TestReadTimeoutIsSuspendedWhilePaused(t *testing.T) {
	testbed.CheckLeaks(t)
	s := newSocket(t, zmtp.Pull, zmtp.Options{HighWater: 1, ReadTimeout: shortTimeout})
	c := connectRawPeer(t, s, zmtp.Pull, zmtp.Push, 1)
	testbed.Send(t, c, encodeFrame(0, "unread")+encodeFrame(flagMore, "stalled"))
	waitForReadTimeout(t, s)
	waitForReadTimeout(t, s)
	waitForPeerCount(t, s, 1)
	assertFrames(t, receiveFrames(t, s), "unread")
	testbed.ExpectClosed(t, c)
}

func TestInputCancelsPingTTL(t *testing.T) {
	testbed.CheckLeaks(t)
	s := newSocket(t, zmtp.Pull, zmtp.Options{ReadTimeout: 6 * shortTimeout})
	c := connectRawPeer(t, s, zmtp.Pull, zmtp.Push, 1)
	testbed.Send(t, c, encodeCommand("PING", "\x00\x01")+encodeFrame(0, "alive"))
	testbed.Expect(t, c, encodeCommand("PONG", ""))
	waitForReadTimeout(t, s)
	syncWithPing(t, c)
}

func TestHeartbeatTimeoutStartsAtPing(t *testing.T) {
	testbed.CheckLeaks(t)
	c := dialEndpoint(t, bindSocket(t, newSocket(t, zmtp.Pull, zmtp.Options{HeartbeatInterval: 2 * shortTimeout, HeartbeatTimeout: shortTimeout}), anyPort))
	testbed.Send(t, c, encodeGreeting(1, "NULL")+encodeReady(zmtp.Push))
	testbed.Expect(t, c, encodeGreeting(1, "NULL")+encodeReady(zmtp.Pull)+encodeCommand("PING", "\x00\x00"))
	testbed.ExpectClosed(t, c)
}
