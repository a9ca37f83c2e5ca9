package zmtp_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/zmtp"
)

func TestReconnectBacksOffExponentially(t *testing.T) {
	testbed.CheckLeaks(t)
	attempts := make(chan time.Time, 100)
	addr := testbed.StartStubServer(t, "unix", func(testbed.Conn) { attempts <- time.Now() })
	testbed.RequireNoError(t, newSocket(t, zmtp.Push, zmtp.Options{}).Connect("ipc://"+addr.String()))
	last := testbed.Receive(t, attempts, "an attempt")
	for delay := 10 * time.Millisecond; delay < 200*time.Millisecond; delay *= 2 {
		now := testbed.Receive(t, attempts, "an attempt")
		if now.Sub(last) < delay*3/4 {
			t.Errorf("a delay was %v, expected about %v", now.Sub(last), delay)
		}
		last = now
	}
}

func TestConnectBeforeBind(t *testing.T) {
	testbed.CheckLeaks(t)
	var log testbed.Log
	push, endpoint := newSocket(t, zmtp.Push, zmtp.Options{MaxReconnectDelay: time.Millisecond, Logger: log.Logger()}), newEndpoint(t, "ipc")
	testbed.RequireNoError(t, push.Connect(endpoint))
	log.WaitForText(t, "cannot connect")
	pull := newSocket(t, zmtp.Pull, zmtp.Options{})
	bindSocket(t, pull, endpoint)
	sendFrames(t, push, "hello")
	assertFrames(t, receiveFrames(t, pull), "hello")
	testbed.RequireNoError(t, pull.Close())
	_, err := os.Stat(strings.TrimPrefix(endpoint, "ipc://"))
	assertErrorIs(t, err, os.ErrNotExist)
}

func TestBindWildcardSelectsEveryInterface(t *testing.T) {
	testbed.CheckLeaks(t)
	bound := bindSocket(t, newSocket(t, zmtp.Pull, zmtp.Options{}), "tcp://*:*")
	if !strings.HasPrefix(bound, "tcp://[::]:") && !strings.HasPrefix(bound, "tcp://0.0.0.0:") {
		t.Errorf("it bound %s", bound)
	}
}

func TestCallbacksAreOrderedAndIsolatedPerPeer(t *testing.T) {
	testbed.CheckLeaks(t)
	var log testbed.Log
	events, latch := make(chan string, 20), testbed.NewLatch(t)
	s := newSocket(t, zmtp.Pull, zmtp.Options{
		Logger:     log.Logger(),
		OnPeerUp:   func(*zmtp.Peer) { events <- "up" },
		OnPeerDown: func(_ *zmtp.Peer, err error) { events <- fmt.Sprint("down: ", err) },
		Handler: func(_ *zmtp.Peer, m zmtp.Message) {
			events <- string(m[0])
			switch string(m[0]) {
			case "block":
				latch.Wait()
			case "panic":
				panic("injected")
			}
		},
	})
	expect := func(expected ...string) {
		t.Helper()
		for _, event := range expected {
			assertFrames(t, []string{testbed.Receive(t, events, event)}, event)
		}
	}
	blocked := connectRawPeer(t, s, zmtp.Pull, zmtp.Push, 1)
	testbed.Send(t, blocked, encodeFrame(0, "block")+encodeFrame(0, "later"))
	expect("up", "block")
	testbed.Send(t, connectRawPeer(t, s, zmtp.Pull, zmtp.Push, 1), encodeFrame(0, "panic"))
	expect("up", "panic", "down: a callback panicked")
	log.WaitForText(t, "injected")
	testbed.RequireNoError(t, blocked.Close())
	latch.Open()
	expect("later", "down: <nil>")
}

func TestRouterRejectsDuplicateIdentityUntilDisconnect(t *testing.T) {
	testbed.CheckLeaks(t)
	var log testbed.Log
	router, opts := newSocket(t, zmtp.Router, zmtp.Options{Logger: log.Logger()}), zmtp.Options{Identity: "twin"}
	first, second := newSocket(t, zmtp.Dealer, opts), newSocket(t, zmtp.Dealer, opts)
	testbed.RequireNoError(t, second.Connect(connectSockets(t, router, first)))
	log.WaitForText(t, "another peer has the identity")
	sendFrames(t, router, "twin", "one")
	assertFrames(t, receiveFrames(t, first), "one")
	testbed.RequireNoError(t, first.Close())
	testbed.WaitUntil(t, "the second has the identity", func() bool {
		_ = router.Send(t.Context(), []byte("twin"), nil)
		return second.Stats().Received > 0
	})
	assertErrorIs(t, router.Send(t.Context(), []byte("nobody"), nil), zmtp.ErrNoPeer)
}
