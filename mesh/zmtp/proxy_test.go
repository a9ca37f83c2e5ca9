package zmtp_test

import (
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/zmtp"
)

func TestProxyForwardsUntilSocketCloses(t *testing.T) {
	for _, kinds := range [][4]zmtp.Type{
		{zmtp.Req, zmtp.Router, zmtp.Dealer, zmtp.Rep},
		{zmtp.XPub, zmtp.XSub, zmtp.XPub, zmtp.Sub},
		{zmtp.Push, zmtp.Pull, zmtp.Push, zmtp.Pull},
	} {
		t.Run(string(kinds[1]), func(t *testing.T) {
			testbed.CheckLeaks(t)
			var s [4]*zmtp.Socket
			for i, kind := range kinds {
				s[i] = newSocket(t, kind, zmtp.Options{})
			}
			source, front, back, sink := s[0], s[1], s[2], s[3]
			done := runInBackground(func() error { return zmtp.Proxy(t.Context(), front, back) })
			connectSockets(t, front, source)
			connectSockets(t, back, sink)
			if kinds[3] == zmtp.Sub {
				testbed.RequireNoError(t, sink.Subscribe("a"))
				assertFrames(t, receiveFrames(t, source), "\x01a")
			}
			sendFrames(t, source, "a", "b")
			assertFrames(t, receiveFrames(t, sink), "a", "b")
			if kinds[3] == zmtp.Rep {
				sendFrames(t, sink, "c")
				assertFrames(t, receiveFrames(t, source), "c")
			}
			_ = back.Close()
			assertErrorIs(t, testbed.Receive(t, done, "Proxy"), zmtp.ErrClosed)
		})
	}
}

func TestProxyCancelsUpstreamAfterLastSubscriber(t *testing.T) {
	for name, verbose := range map[string]bool{"plain": false, "verbose": true} {
		t.Run(name, func(t *testing.T) {
			testbed.CheckLeaks(t)
			source, front, back := newSocket(t, zmtp.XPub, zmtp.Options{}), newSocket(t, zmtp.XSub, zmtp.Options{}), newSocket(t, zmtp.XPub, zmtp.Options{Verbose: verbose})
			runInBackground(func() error { return zmtp.Proxy(t.Context(), front, back) })
			connectSockets(t, source, front)
			cancelling, disconnecting := connectRawPeer(t, back, zmtp.XPub, zmtp.Sub, 1), connectRawPeer(t, back, zmtp.XPub, zmtp.Sub, 1)
			testbed.Send(t, disconnecting, encodeCommand("SUBSCRIBE", "a"))
			assertFrames(t, receiveFrames(t, source), "\x01a")
			testbed.Send(t, cancelling, encodeCommand("SUBSCRIBE", "a")+encodeCommand("CANCEL", "a")+encodeCommand("SUBSCRIBE", "b"))
			assertFrames(t, receiveFrames(t, source), "\x01b")
			testbed.RequireNoError(t, disconnecting.Close())
			assertFrames(t, receiveFrames(t, source), "\x00a")
		})
	}
}
