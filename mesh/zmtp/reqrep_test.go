package zmtp_test

import (
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/zmtp"
)

func TestRepReplyPreservesEnvelope(t *testing.T) {
	testbed.CheckLeaks(t)
	rep, dealer := newSocket(t, zmtp.Rep, zmtp.Options{MaxMessageSize: 100}), newSocket(t, zmtp.Dealer, zmtp.Options{})
	connectSockets(t, rep, dealer)
	sendFrames(t, dealer, "no envelope")
	sendFrames(t, dealer, "hop 1", "hop 2", "", "question")
	assertFrames(t, receiveFrames(t, rep), "question")
	if rep.Send(t.Context(), make([]byte, 101)) == nil {
		t.Fatal("an oversized reply was sent")
	}
	sendFrames(t, rep, "")
	assertFrames(t, receiveFrames(t, dealer), "hop 1", "hop 2", "", "")
}

func TestReqDiscardsReplyToAbandonedRequest(t *testing.T) {
	for name, arrived := range map[string]bool{"late": false, "unread": true} {
		t.Run(name, func(t *testing.T) {
			testbed.CheckLeaks(t)
			router, req := newSocket(t, zmtp.Router, zmtp.Options{}), newSocket(t, zmtp.Req, zmtp.Options{})
			connectSockets(t, router, req)
			sendFrames(t, req, "first")
			first := receiveFrames(t, router)
			if arrived {
				sendFrames(t, router, first...)
				testbed.WaitUntil(t, "the reply has arrived", func() bool { return req.Stats().Received == 1 })
			}
			sendFrames(t, req, "second")
			if !arrived {
				_ = router.Send(t.Context(), []byte(first[0]), nil, []byte("first"))
			}
			sendFrames(t, router, receiveFrames(t, router)...)
			assertFrames(t, receiveFrames(t, req), "second")
		})
	}
}

func TestReqRecvFailsAfterDisconnect(t *testing.T) {
	testbed.CheckLeaks(t)
	req, ctx := newSocket(t, zmtp.Req, zmtp.Options{}), contextWithTimeout(t)
	c := connectRawPeer(t, req, zmtp.Req, zmtp.Rep, 1)
	sendFrames(t, req, "question")
	done := runInBackground(func() error { _, err := req.Recv(ctx); return err })
	testbed.RequireNoError(t, c.Close())
	assertErrorIs(t, testbed.Receive(t, done, "Recv"), zmtp.ErrNoPeer)
}
