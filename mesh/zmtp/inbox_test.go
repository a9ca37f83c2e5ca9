package zmtp_test

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/zmtp"
)

func TestRecvIsRoundRobin(t *testing.T) {
	testbed.CheckLeaks(t)
	s := newSocket(t, zmtp.Pull, zmtp.Options{})
	for _, name := range []string{"a", "b", "c"} {
		c := connectRawPeer(t, s, zmtp.Pull, zmtp.Push, 1)
		testbed.Send(t, c, strings.Repeat(encodeFrame(0, name), 10))
		syncWithPing(t, c)
		syncWithPing(t, c) // the first pong may be sent before the messages reach the inbox
	}
	for range 9 {
		if a, b, c := receiveFrames(t, s)[0], receiveFrames(t, s)[0], receiveFrames(t, s)[0]; a == b || b == c || a == c {
			t.Fatalf("a round was %s, %s, %s", a, b, c)
		}
	}
}

// fillWithClosedPeers connects peers that send body to the Pull s and disconnect, until one is rejected. It
// returns the number that sent.
func fillWithClosedPeers(t *testing.T, s *zmtp.Socket, endpoint, body string) (n int) {
	t.Helper()
	for ; n*len(body) < 32<<20; n++ {
		c := dialEndpoint(t, endpoint)
		if _, err := io.ReadFull(c, make([]byte, 64)); errors.Is(err, io.EOF) {
			return n
		}
		testbed.Send(t, c, encodeGreeting(1, "NULL")+encodeReady(zmtp.Push)+encodeFrame(0, body))
		testbed.RequireNoError(t, c.CloseWrite())
		testbed.ExpectClosed(t, c)
	}
	t.Fatalf("no peer was rejected, with %+v", s.Stats())
	return n
}

func TestUnreadMessagesOfClosedPeersRejectNewConnsWithoutLoss(t *testing.T) {
	for _, side := range []string{"accepted", "dialled"} {
		t.Run(side, func(t *testing.T) {
			testbed.CheckLeaks(t)
			var log testbed.Log
			opts := zmtp.Options{MaxReconnectDelay: shortTimeout / 5, Logger: log.Logger()}
			pull, push, body := newSocket(t, zmtp.Pull, opts), newSocket(t, zmtp.Push, opts), strings.Repeat("x", 900<<10)
			endpoint := bindSocket(t, pull, newEndpoint(t, "ipc"))
			n := fillWithClosedPeers(t, pull, endpoint, body)
			log.WaitForText(t, "call Recv")
			dialler := push
			if side == "dialled" {
				dialler, endpoint = pull, bindSocket(t, push, anyPort)
			}
			testbed.RequireNoError(t, dialler.Connect(endpoint))
			testbed.WaitUntil(t, "the new connection is rejected", func() bool { return zmtp.HasConnectFailed(dialler) })
			assertErrorIs(t, push.Send(newCancelledContext(), nil), zmtp.ErrNoPeer)
			for range n {
				assertFrames(t, receiveFrames(t, pull), body)
			}
			sendFrames(t, push, "late")
			assertFrames(t, receiveFrames(t, pull), "late")
		})
	}
}

func TestInboxLimitCountsEmptyFrames(t *testing.T) {
	testbed.CheckLeaks(t)
	const n, frames = 300, 1000
	s := newSocket(t, zmtp.Pull, zmtp.Options{ReadTimeout: 10 * shortTimeout})
	c, message := connectRawPeer(t, s, zmtp.Pull, zmtp.Push, 1), strings.Repeat(encodeFrame(flagMore, ""), frames-1)+encodeFrame(0, "")
	sent := runInBackground(func() error {
		// The first message grows the read buffer.
		_, err := io.WriteString(c, encodeFrame(0, strings.Repeat("x", 300<<10))+strings.Repeat(message, n))
		return errors.Join(err, c.CloseWrite())
	})
	waitForReadTimeout(t, s)
	for receivedCount := range uint64(n + 1) {
		if waiting := s.Stats().Received - receivedCount; waiting*frames*24 > 3<<20 {
			t.Fatalf("%d messages are waiting", waiting)
		}
		receiveFrames(t, s)
	}
	testbed.RequireNoError(t, testbed.Receive(t, sent, "the sender"))
}

func TestXPubDeliversSubscriptionBeforeCancellation(t *testing.T) {
	testbed.CheckLeaks(t)
	s := newSocket(t, zmtp.XPub, zmtp.Options{})
	first, second := connectRawPeer(t, s, zmtp.XPub, zmtp.XSub, 1), connectRawPeer(t, s, zmtp.XPub, zmtp.XSub, 1)
	sendAndSync := func(c testbed.Conn, input string) {
		testbed.Send(t, c, input)
		syncWithPing(t, c)
		syncWithPing(t, c) // the first pong may be sent before the messages reach the inbox
	}
	sendAndSync(first, strings.Repeat(encodeFrame(0, "ahead"), 5)+encodeCommand("SUBSCRIBE", "a"))
	sendAndSync(second, encodeCommand("SUBSCRIBE", "a"))
	sendAndSync(first, encodeCommand("CANCEL", "a"))
	sendAndSync(second, encodeCommand("CANCEL", "a"))
	subscribed := false
	for m, err := s.Recv(newCancelledContext()); err == nil; m, err = s.Recv(newCancelledContext()) {
		if text := string(m[0]); text != "ahead" {
			if (text == "\x01a") == subscribed {
				t.Fatalf("%q arrived out of order", text)
			}
			subscribed = !subscribed
		}
	}
	if subscribed {
		t.Error("the subscription was never cancelled")
	}
}

func TestXPubHandlerGetsFirstSubscriptionAndLastCancellation(t *testing.T) {
	testbed.CheckLeaks(t)
	received := make(chan string, 4)
	s := newSocket(t, zmtp.XPub, zmtp.Options{Handler: func(_ *zmtp.Peer, m zmtp.Message) { received <- string(m[0]) }})
	peers := []testbed.Conn{connectRawPeer(t, s, zmtp.XPub, zmtp.Sub, 1), connectRawPeer(t, s, zmtp.XPub, zmtp.Sub, 1)}
	for _, name := range []string{"SUBSCRIBE", "CANCEL"} {
		for _, c := range peers {
			testbed.Send(t, c, encodeCommand(name, "a"))
			syncWithPing(t, c)
		}
	}
	assertFrames(t, []string{testbed.Receive(t, received, "the first"), testbed.Receive(t, received, "the last")}, "\x01a", "\x00a")
}
