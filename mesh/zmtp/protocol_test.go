package zmtp_test

import (
	"context"
	"errors"
	"io"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/zmtp"
)

func TestHandshakeSendsFullGreetingAndIgnoresUnknownFields(t *testing.T) {
	testbed.CheckLeaks(t)
	s := newSocket(t, zmtp.Router, zmtp.Options{})
	c, unusual := dialEndpoint(t, bindSocket(t, s, anyPort)), []byte(encodeGreeting(1, "NULL"))
	unusual[8], unusual[32] = 1, 1 // the padding, and as-server
	testbed.Send(t, c, unusual[:10])
	testbed.Expect(t, c, encodeGreeting(1, "NULL"))
	testbed.Send(t, c, string(unusual[10:])+encodeCommand("READY", encodeProperty("sOCKET-tYPE", "DEALER")+encodeProperty("X-Other", "x")+encodeProperty("IDENTITY", "me")))
	testbed.Send(t, c, encodeCommand("NOVEL", "")+encodeFrame(0, "hello"))
	assertFrames(t, receiveFrames(t, s), "me", "hello")
}

func TestPubTreatsBothSubscriptionFormatsAsOneSet(t *testing.T) {
	testbed.CheckLeaks(t)
	s := newSocket(t, zmtp.Pub, zmtp.Options{})
	for minor := range byte(2) {
		c := connectRawPeer(t, s, zmtp.Pub, zmtp.Sub, minor)
		testbed.Send(t, c, encodeFrame(0, "\x01a")+encodeCommand("SUBSCRIBE", "a")+encodeCommand("CANCEL", "a")+encodeCommand("SUBSCRIBE", "b")+encodeFrame(0, "\x00b"))
		testbed.Send(t, c, encodeFrame(0, "\x01c")+encodeCommand("SUBSCRIBE", "cc"))
		syncWithPing(t, c)
		for _, topic := range []string{"a", "b", "cc"} {
			sendFrames(t, s, topic)
		}
		testbed.Expect(t, c, encodeFrame(0, "cc"))
		syncWithPing(t, c)
	}
}

func TestSubCountsSubscriptionsAndUsesPeerVersion(t *testing.T) {
	testbed.CheckLeaks(t)
	s := newSocket(t, zmtp.Sub, zmtp.Options{})
	old, current := connectRawPeer(t, s, zmtp.Sub, zmtp.Pub, 0), connectRawPeer(t, s, zmtp.Sub, zmtp.Pub, 1)
	testbed.RequireNoError(t, errors.Join(s.Subscribe("a"), s.Subscribe("a"), s.Unsubscribe("a"), s.Subscribe("b"), s.Unsubscribe("a")))
	testbed.Expect(t, old, encodeFrame(0, "\x01a")+encodeFrame(0, "\x01b")+encodeFrame(0, "\x00a"))
	testbed.Expect(t, current, encodeCommand("SUBSCRIBE", "a")+encodeCommand("SUBSCRIBE", "b")+encodeCommand("CANCEL", "a"))
	testbed.Send(t, old, encodeFrame(0, "a")+encodeFrame(0, "b"))
	assertFrames(t, receiveFrames(t, s), "b")
}

func TestSubscriptionsAreReplayedBeyondTheHighWaterMark(t *testing.T) {
	testbed.CheckLeaks(t)
	const n = 20_000
	sub, pub := newSocket(t, zmtp.Sub, zmtp.Options{HighWater: 1, HighWaterBytes: 1}), newSocket(t, zmtp.XPub, zmtp.Options{})
	for i := range n {
		testbed.RequireNoError(t, sub.Subscribe(strconv.Itoa(i)))
	}
	connectSockets(t, pub, sub)
	seen, ctx := map[string]bool{}, contextWithTimeout(t)
	for len(seen) < n {
		m, err := pub.Recv(ctx)
		testbed.RequireNoError(t, err)
		seen[string(m[0])] = true
	}
}

func TestPongIsNotSentBetweenFrames(t *testing.T) {
	testbed.CheckLeaks(t)
	s, large := newSocket(t, zmtp.Dealer, zmtp.Options{}), strings.Repeat("x", 2<<20)
	c := connectRawPeer(t, s, zmtp.Dealer, zmtp.Dealer, 1)
	sendFrames(t, s, large, large)
	testbed.Send(t, c, encodeFrame(flagMore, "a")+encodeCommand("PING", "\x00\x00")+encodeFrame(0, "b"))
	assertFrames(t, receiveFrames(t, s), "a", "b")
	testbed.Expect(t, c, encodeFrame(flagMore, large)+encodeFrame(0, large)+encodeCommand("PONG", ""))
}

func TestBothErrorEncodingsReturnErrDenied(t *testing.T) {
	for _, spelling := range []string{"\x05ERROR", "^RROR"} {
		t.Run(spelling[1:], func(t *testing.T) {
			testbed.CheckLeaks(t)
			addr := testbed.StartStubServer(t, "unix", func(c testbed.Conn) {
				_, _ = io.WriteString(c, encodeGreeting(1, "PLAIN")+encodeFrame(flagCommand, spelling+encodeShortString("400")))
				_, _ = io.Copy(io.Discard, c)
			})
			var log testbed.Log
			s := newSocket(t, zmtp.Push, zmtp.Options{Username: "ann", Password: "s3cret", Logger: log.Logger()})
			testbed.RequireNoError(t, s.Connect("ipc://"+addr.String()))
			testbed.WaitUntil(t, "Send reports the rejection", func() bool { return errors.Is(s.Send(newCancelledContext(), nil), zmtp.ErrDenied) })
			log.WaitForText(t, "400")
			if strings.Contains(log.String(), "s3cret") {
				t.Errorf("the log has the password: %s", &log)
			}
		})
	}
}

func TestIdentityDoesNotAuthenticate(t *testing.T) {
	testbed.CheckLeaks(t)
	var log testbed.Log
	connected := make(chan *zmtp.Peer, 1)
	s := newSocket(t, zmtp.Router, zmtp.Options{Authenticate: authenticateTestUser, Logger: log.Logger(), OnPeerUp: func(p *zmtp.Peer) { connected <- p }})
	testbed.RequireNoError(t, newSocket(t, zmtp.Dealer, zmtp.Options{Identity: "ann"}).Connect(bindSocket(t, s, anyPort)))
	log.WaitForText(t, "security mechanism")
	connectSockets(t, s, newSocket(t, zmtp.Dealer, zmtp.Options{Identity: "bob", Username: "ann", Password: "s3cret"}))
	p := testbed.Receive(t, connected, "the peer")
	assertFrames(t, []string{string(p.Identity()), p.Username()}, "bob", "ann")
}

func TestSendRequiresCompletedHandshake(t *testing.T) {
	testbed.CheckLeaks(t)
	s := newSocket(t, zmtp.Push, zmtp.Options{})
	c := dialEndpoint(t, bindSocket(t, s, anyPort))
	testbed.Send(t, c, encodeGreeting(1, "NULL"))
	testbed.Expect(t, c, encodeGreeting(1, "NULL")+encodeReady(zmtp.Push))
	assertErrorIs(t, s.Send(newCancelledContext(), []byte("early")), zmtp.ErrNoPeer)
	testbed.Send(t, c, encodeReady(zmtp.Pull))
	sendFrames(t, s, "late")
	testbed.Expect(t, c, encodeFrame(0, "late"))
}

func TestRejectedHandshakeIsRetriedOnlyByConnect(t *testing.T) {
	testbed.CheckLeaks(t)
	var log testbed.Log
	var attemptCount atomic.Int32
	pull := newSocket(t, zmtp.Pull, zmtp.Options{Authenticate: func(string, string) bool { return attemptCount.Add(1) > 1 }})
	push, endpoint := newSocket(t, zmtp.Push, zmtp.Options{Username: "ann", Logger: log.Logger()}), bindSocket(t, pull, anyPort)
	testbed.RequireNoError(t, push.Connect(endpoint))
	log.WaitForText(t, "will not try again")
	ctx, cancel := context.WithTimeout(t.Context(), 2*shortTimeout)
	defer cancel()
	assertErrorIs(t, push.Send(ctx, nil), zmtp.ErrDenied)
	testbed.RequireNoError(t, push.Connect(endpoint))
	sendFrames(t, push, "in")
	assertFrames(t, receiveFrames(t, pull), "in")
}

func TestHelloWithTrailingBytesIsRejected(t *testing.T) {
	testbed.CheckLeaks(t)
	var log testbed.Log
	c := dialEndpoint(t, bindSocket(t, newSocket(t, zmtp.Pull, zmtp.Options{Authenticate: authenticateTestUser, Logger: log.Logger()}), anyPort))
	testbed.Send(t, c, encodeGreeting(1, "PLAIN")+encodeCommand("HELLO", encodeShortString("ann")+encodeShortString("s3cret")+"more"))
	log.WaitForText(t, "malformed")
}

func TestRouterSendsNoReadyForDuplicateIdentity(t *testing.T) {
	duplicate := encodeProperty("Socket-Type", "DEALER") + encodeProperty("Identity", "twin")
	for name, c := range map[string]struct {
		server, client zmtp.Options
		input          string
	}{
		"NULL": {input: encodeCommand("READY", duplicate)},
		"PLAIN": {
			zmtp.Options{Authenticate: authenticateTestUser}, zmtp.Options{Username: "ann", Password: "s3cret"},
			encodeCommand("HELLO", encodeShortString("ann")+encodeShortString("s3cret")) + encodeCommand("INITIATE", duplicate),
		},
	} {
		t.Run(name, func(t *testing.T) {
			testbed.CheckLeaks(t)
			c.client.Identity = "twin"
			second := dialEndpoint(t, connectSockets(t, newSocket(t, zmtp.Router, c.server), newSocket(t, zmtp.Dealer, c.client)))
			testbed.Send(t, second, encodeGreeting(1, name)+c.input)
			if output, err := io.ReadAll(second); err != nil || strings.Contains(string(output), "READY") {
				t.Errorf("the peer was sent %q, and then %v", output, err)
			}
		})
	}
}

func TestIncompatibleTypesAreLoggedByBothSides(t *testing.T) {
	testbed.CheckLeaks(t)
	var routerLog, pushLog testbed.Log
	router := newSocket(t, zmtp.Router, zmtp.Options{Logger: routerLog.Logger()})
	testbed.RequireNoError(t, newSocket(t, zmtp.Push, zmtp.Options{Logger: pushLog.Logger()}).Connect(bindSocket(t, router, anyPort)))
	routerLog.WaitForText(t, "is incompatible")
	pushLog.WaitForText(t, "is incompatible")
}

func TestPongsAreSentWhileOutboxIsNonEmpty(t *testing.T) {
	testbed.CheckLeaks(t)
	const echo, pings = "0123456789abcdef", 2000 // their pongs nearly reach the limit on queued commands
	s, large := newSocket(t, zmtp.Dealer, zmtp.Options{HighWaterBytes: -1}), strings.Repeat("x", 1<<20)
	c := connectRawPeer(t, s, zmtp.Dealer, zmtp.Dealer, 1)
	sendFrames(t, s, large)
	sendFrames(t, s, large)
	for range 3 {
		testbed.Send(t, c, strings.Repeat(encodeCommand("PING", "\x00\x00"+echo), pings)+encodeFrame(0, "asked"))
		assertFrames(t, receiveFrames(t, s), "asked")
		sendFrames(t, s, large)
		sendFrames(t, s, large)
		testbed.Expect(t, c, strings.Repeat(encodeFrame(0, large), 2)+strings.Repeat(encodeCommand("PONG", echo), pings))
	}
}
