package zmtp_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/zmtp"
)

// A libzmqProcess is a Python process that runs libzmq sockets.
type libzmqProcess struct {
	requests    *json.Encoder
	replies     *json.Decoder
	socketCount int
}

func startPython(t *testing.T) *libzmqProcess {
	cmd := exec.CommandContext(t.Context(), testbed.RequireZeroMQPython(t), "testdata/libzmq.py")
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	testbed.RequireNoError(t, err)
	out, err := cmd.StdoutPipe()
	testbed.RequireNoError(t, err)
	testbed.RequireNoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	return &libzmqProcess{requests: json.NewEncoder(in), replies: json.NewDecoder(out)}
}

// A libzmqSocket runs an operation on one libzmq socket.
type libzmqSocket func(op string, args ...string) []string

func (p *libzmqProcess) openSocket(t *testing.T, kind zmtp.Type) libzmqSocket {
	p.socketCount++
	name, closed := strconv.Itoa(p.socketCount), false
	runRemote := func(op string, args ...string) []string {
		t.Helper()
		var reply struct {
			Frames []string
			Error  string
		}
		testbed.RequireNoError(t, p.requests.Encode([]any{op, name, args}))
		testbed.RequireNoError(t, p.replies.Decode(&reply))
		closed = op == "close"
		if reply.Error != "" {
			t.Fatalf("libzmq's %s: %s", op, reply.Error)
		}
		return reply.Frames
	}
	runRemote("open", string(kind))
	t.Cleanup(func() {
		if !closed {
			runRemote("close")
		}
	})
	return runRemote
}

func TestLibzmq(t *testing.T) {
	p := startPython(t)
	for name, test := range map[string]func(*testing.T, *libzmqProcess){
		"EveryPairReconnectsAfterRestart":  testEveryPair,
		"PlainServerAcceptsAndRejects":     testPlainServer,
		"PlainClientIsAcceptedAndRejected": testPlainClient,
		"HeartbeatsKeepAnIdleConnection":   testHeartbeats,
		"MisframedSubscriptionsAreParsed":  testMisframedSubscriptions,
	} {
		t.Run(name, func(t *testing.T) {
			testbed.CheckLeaks(t)
			test(t, p)
		})
	}
}

func testEveryPair(t *testing.T, p *libzmqProcess) {
	// The first of each pair sends first.
	for _, pair := range [][2]zmtp.Type{
		{zmtp.Pub, zmtp.Sub}, {zmtp.Pub, zmtp.XSub}, {zmtp.XPub, zmtp.Sub}, {zmtp.XPub, zmtp.XSub},
		{zmtp.Req, zmtp.Rep}, {zmtp.Req, zmtp.Router}, {zmtp.Dealer, zmtp.Rep}, {zmtp.Dealer, zmtp.Router},
		{zmtp.Dealer, zmtp.Dealer}, {zmtp.Router, zmtp.Router}, {zmtp.Push, zmtp.Pull},
	} {
		for localIndex := range pair {
			for _, scheme := range []string{"tcp", "ipc"} {
				for _, role := range []string{"binds", "connects"} {
					t.Run(fmt.Sprintf("%s-%s/%s/%s/%s", pair[0], pair[1], pair[localIndex], scheme, role), func(t *testing.T) {
						testPairAcrossRestart(t, p, pair, localIndex, newEndpoint(t, scheme), role == "binds")
					})
				}
			}
		}
	}
}

func testPairAcrossRestart(t *testing.T, p *libzmqProcess, pair [2]zmtp.Type, localIndex int, endpoint string, binds bool) {
	s := newSocket(t, pair[localIndex], zmtp.Options{Identity: "us", MaxReconnectDelay: 10 * time.Millisecond})
	if binds {
		endpoint = bindSocket(t, s, endpoint)
	}
	if s.Subscribe("topic") != nil && pair[localIndex] == zmtp.Sub {
		t.Fatal("a SUB cannot subscribe")
	}
	for range 2 {
		runRemote := p.openSocket(t, pair[1-localIndex])
		runRemote("text", "IDENTITY", "them")
		if binds {
			runRemote("connect", endpoint)
		} else {
			endpoint = runRemote("bind", endpoint)[0]
			testbed.RequireNoError(t, s.Connect(endpoint))
		}
		waitForPeerCount(t, s, 1)
		switch {
		case pair[0] == zmtp.Pub || pair[0] == zmtp.XPub:
			testPublish(t, s, runRemote, pair, localIndex)
		case pair[0] == zmtp.Router && localIndex == 1:
			exchangeMessages(t, s, runRemote, pair, 0) // libzmq's ROUTER would drop a message sent before it has our identity
		default:
			exchangeMessages(t, s, runRemote, pair, localIndex)
		}
		runRemote("close")
		waitForPeerCount(t, s, 0)
		if pair[localIndex] == zmtp.XPub {
			assertFrames(t, receiveFrames(t, s), "\x00topic")
		}
		if addr, ok := strings.CutPrefix(endpoint, "tcp://"); ok && !binds {
			waitForNoListener(t, addr)
		}
	}
}

var body = []string{"topic", "", strings.Repeat("long", 5000)}

func exchangeMessages(t *testing.T, s *zmtp.Socket, runRemote libzmqSocket, pair [2]zmtp.Type, localIndex int) {
	// buildFrames returns the body as one side sends and receives it.
	buildFrames := func(side int) (frames []string) {
		if pair[side] == zmtp.Router {
			frames = append(frames, map[bool]string{true: "them", false: "us"}[side == localIndex])
		}
		if other := pair[1-side]; (other == zmtp.Req || other == zmtp.Rep) && (pair[side] == zmtp.Router || pair[side] == zmtp.Dealer) {
			frames = append(frames, "")
		}
		return append(frames, body...)
	}
	for from := range pair {
		switch {
		case pair[from] == zmtp.Pull:
		case from == localIndex:
			sendFrames(t, s, buildFrames(from)...)
			assertFrames(t, runRemote("recv"), buildFrames(1-from)...)
		default:
			runRemote("send", buildFrames(from)...)
			assertFrames(t, receiveFrames(t, s), buildFrames(1-from)...)
		}
	}
}

func testPublish(t *testing.T, s *zmtp.Socket, runRemote libzmqSocket, pair [2]zmtp.Type, localIndex int) {
	if localIndex == 1 {
		if pair[0] == zmtp.XPub {
			assertFrames(t, runRemote("recv"), "\x01topic")
		}
		// A PUB does not report when it has the subscription, so probes are sent until one arrives.
		before := s.Stats().Received
		testbed.WaitUntil(t, "a probe arrives", func() bool { runRemote("send", "topic probe"); return s.Stats().Received > before })
		runRemote("send", "other")
		runRemote("send", body...)
		got := receiveFrames(t, s)
		for got[0] == "topic probe" {
			got = receiveFrames(t, s)
		}
		assertFrames(t, got, body...)
		return
	}
	if pair[1] == zmtp.Sub {
		runRemote("text", "SUBSCRIBE", "topic")
	} else {
		runRemote("send", "\x01topic")
	}
	before := s.Stats().Sent
	testbed.WaitUntil(t, "the subscription arrives", func() bool {
		runRemote("poll") // libzmq attaches a new peer only during a call
		sendFrames(t, s, "other")
		sendFrames(t, s, body...)
		return s.Stats().Sent > before
	})
	assertFrames(t, runRemote("recv"), body...)
	if pair[0] == zmtp.XPub {
		assertFrames(t, receiveFrames(t, s), "\x01topic")
	}
}

func testPlainServer(t *testing.T, p *libzmqProcess) {
	var log testbed.Log
	s := newSocket(t, zmtp.Pull, zmtp.Options{Authenticate: authenticateTestUser, Logger: log.Logger()})
	endpoint := bindSocket(t, s, anyPort)
	for _, password := range []string{"wr0ng", "s3cret"} {
		runRemote := p.openSocket(t, zmtp.Push)
		runRemote("text", "PLAIN_USERNAME", "ann")
		runRemote("text", "PLAIN_PASSWORD", password)
		runRemote("connect", endpoint)
		if password == "s3cret" {
			runRemote("send", "welcome")
		}
		log.WaitForText(t, "access was denied")
	}
	assertFrames(t, receiveFrames(t, s), "welcome")
	if s.Stats().Peers != 1 || strings.Contains(log.String(), "wr0ng") {
		t.Errorf("%+v, with the log %s", s.Stats(), &log)
	}
}

func testPlainClient(t *testing.T, p *libzmqProcess) {
	var log testbed.Log
	runRemote := p.openSocket(t, zmtp.Pull)
	runRemote("int", "PLAIN_SERVER", "1")
	endpoint := runRemote("bind", anyPort)[0]
	rejected := newSocket(t, zmtp.Push, zmtp.Options{Username: "ann", Password: "wr0ng", Logger: log.Logger()})
	testbed.RequireNoError(t, rejected.Connect(endpoint))
	testbed.WaitUntil(t, "Send reports the rejection", func() bool { return errors.Is(rejected.Send(newCancelledContext(), nil), zmtp.ErrDenied) })
	accepted := newSocket(t, zmtp.Push, zmtp.Options{Username: "ann", Password: "s3cret"})
	testbed.RequireNoError(t, accepted.Connect(endpoint))
	sendFrames(t, accepted, "welcome")
	assertFrames(t, runRemote("recv"), "welcome")
	if strings.Contains(log.String(), "wr0ng") {
		t.Errorf("the log has the password: %s", &log)
	}
}

func testHeartbeats(t *testing.T, p *libzmqProcess) {
	const timeout = 400 * time.Millisecond
	disconnects := make(chan error, 16)
	onDown := func(_ *zmtp.Peer, err error) { disconnects <- err }
	pinging := newSocket(t, zmtp.Pull, zmtp.Options{HeartbeatInterval: 20 * time.Millisecond, HeartbeatTimeout: timeout, OnPeerDown: onDown})
	p.openSocket(t, zmtp.Push)("connect", bindSocket(t, pinging, anyPort))
	pinged, runRemote := newSocket(t, zmtp.Pull, zmtp.Options{OnPeerDown: onDown}), p.openSocket(t, zmtp.Push)
	runRemote("int", "HEARTBEAT_IVL", "20")
	runRemote("int", "HEARTBEAT_TIMEOUT", "400")
	runRemote("int", "HEARTBEAT_TTL", "400")
	runRemote("connect", bindSocket(t, pinged, anyPort))
	waitForPeerCount(t, pinging, 1)
	waitForPeerCount(t, pinged, 1)
	// The test requires that nothing happens for twice the heartbeat timeout.
	select {
	case err := <-disconnects:
		t.Fatalf("a peer went down: %v", err)
	case <-time.After(2 * timeout):
	}
}

func testMisframedSubscriptions(t *testing.T, p *libzmqProcess) {
	s, runRemote := newSocket(t, zmtp.XPub, zmtp.Options{}), p.openSocket(t, zmtp.Sub)
	runRemote("connect", bindSocket(t, s, anyPort))
	for size := 244; size <= 257; size++ {
		prefix := strings.Repeat("x", size)
		runRemote("text", "SUBSCRIBE", prefix)
		assertFrames(t, receiveFrames(t, s), "\x01"+prefix)
		runRemote("text", "UNSUBSCRIBE", prefix)
		assertFrames(t, receiveFrames(t, s), "\x00"+prefix)
	}
}

// waitForNoListener is needed because libzmq closes in the background.
func waitForNoListener(t *testing.T, addr string) {
	testbed.WaitUntil(t, "the port is free", func() bool {
		l, err := net.Listen("tcp", addr)
		return err == nil && l.Close() == nil
	})
}
