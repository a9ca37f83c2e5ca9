package zmtp_test

import (
	"bytes"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/zmtp"
)

func TestInvalidInputDropsOnlyThatPeerAndIsLogged(t *testing.T) {
	greeting := encodeGreeting(1, "NULL")
	handshake := greeting + encodeReady(zmtp.XSub)
	for reason, input := range map[string]string{
		"no ZMTP greeting":      "GET / HTTP/1.1\r\n",
		"older than 3.0":        greeting[:10] + "\x02",
		"security mechanism":    encodeGreeting(1, "PLAIN") + encodeCommand("HELLO", encodeShortString("ann")+encodeShortString("s3cret")),
		"unexpected command":    greeting + encodeCommand("HELLO", encodeShortString("ann")+encodeShortString("s3cret")),
		"is incompatible":       greeting + encodeReady(zmtp.Push),
		"metadata is malformed": greeting + encodeCommand("READY", "\x01a\xff\xff\xff\xff"),
		"peer's metadata":       greeting + encodeCommand("READY", encodeProperty("Socket-Type", "SUB")+encodeProperty("", "no name")),
		"identity of 256 bytes": greeting + encodeCommand("READY", encodeProperty("Socket-Type", "SUB")+encodeShortString("Identity")+"\x00\x00\x01\x00"+strings.Repeat("x", 256)),
		"before the end":        greeting + encodeFrame(0, "early"),
		"invalid frame flags":   handshake + encodeFrame(8, ""),
		"has no name":           handshake + encodeFrame(flagCommand, "\x09a"),
		"no time to live":       handshake + encodeCommand("PING", ""),
		"a command of":          handshake + encodeLongHeader(flagCommand, 1<<20),
		"MaxMessageSize":        handshake + encodeLongHeader(0, 1<<63),
		"2000 bytes":            handshake + strings.Repeat(encodeFrame(flagMore, strings.Repeat("x", 700)), 3),
		"MaxFrames":             handshake + strings.Repeat(encodeFrame(flagMore, ""), 5),
		"MaxSubscriptions":      handshake + encodeFrame(0, "\x01a") + encodeFrame(0, "\x01b"),
		"subscription prefix":   handshake + encodeCommand("SUBSCRIBE", strings.Repeat("x", 1025)),
	} {
		t.Run(reason, func(t *testing.T) {
			testbed.CheckLeaks(t)
			var log testbed.Log
			s := newSocket(t, zmtp.Pub, zmtp.Options{MaxMessageSize: 2000, MaxFrames: 4, MaxSubscriptions: 1, Logger: log.Logger()})
			good, bad := connectRawPeer(t, s, zmtp.Pub, zmtp.Sub, 1), dialEndpoint(t, bindSocket(t, s, newEndpoint(t, "ipc")))
			testbed.Send(t, bad, input)
			// After an ERROR, libzmq would never reconnect.
			if output, _ := io.ReadAll(bad); bytes.Contains(output, []byte("ERROR")) {
				t.Errorf("the peer was sent %q", output)
			}
			log.WaitForText(t, reason)
			if strings.Contains(log.String(), "s3cret") {
				t.Errorf("the log has the password: %s", &log)
			}
			waitForPeerCount(t, s, 1)
			syncWithPing(t, good)
		})
	}
}

func TestInvalidInputDropsPeerThatKeepsSending(t *testing.T) {
	testbed.CheckLeaks(t)
	s := newSocket(t, zmtp.Push, zmtp.Options{})
	c := connectRawPeer(t, s, zmtp.Push, zmtp.Pull, 1)
	testbed.WaitUntil(t, "the peer is removed", func() bool {
		_, _ = io.WriteString(c, encodeFrame(8, ""))
		return s.Stats().Peers == 0
	})
}

func TestHandshakeTimeoutIsLogged(t *testing.T) {
	for _, c := range []struct{ name, scheme, input, reason string }{
		{"tcp", "tcp", "", "HandshakeTimeout"},
		{"after the greeting", "ipc", encodeGreeting(1, "NULL"), "HandshakeTimeout"},
		{"tls", "tls", "", "HandshakeTimeout"},
		{"within tls", "tls", "\x16\x03\x01", "closing stream"},
	} {
		t.Run(c.name, func(t *testing.T) {
			testbed.CheckLeaks(t)
			var log testbed.Log
			s := newSocket(t, zmtp.Pull, zmtp.Options{HandshakeTimeout: 4 * shortTimeout, TLSConfig: testbed.NewCertificate(t).Server, Logger: log.Logger()})
			conn := dialEndpoint(t, bindSocket(t, s, newEndpoint(t, c.scheme)))
			testbed.Send(t, conn, c.input)
			testbed.ExpectClosed(t, conn)
			log.WaitForText(t, c.reason)
		})
	}
}

func TestWriteTimeoutDropsOnlyNonReadingPeer(t *testing.T) {
	testbed.CheckLeaks(t)
	var log testbed.Log
	disconnects, large := make(chan error, 2), strings.Repeat("x", 2<<20)
	s := newSocket(t, zmtp.Pub, zmtp.Options{WriteTimeout: 2 * shortTimeout, Logger: log.Logger(), OnPeerDown: func(_ *zmtp.Peer, err error) { disconnects <- err }})
	slow, good := connectRawPeer(t, s, zmtp.Pub, zmtp.Sub, 1), connectRawPeer(t, s, zmtp.Pub, zmtp.Sub, 1)
	for c, prefix := range map[testbed.Conn]string{slow: "", good: "y"} {
		testbed.Send(t, c, encodeCommand("SUBSCRIBE", prefix))
		syncWithPing(t, c)
	}
	sendFrames(t, s, large)
	sendFrames(t, s, "y")
	testbed.Expect(t, good, encodeFrame(0, "y"))
	log.WaitForText(t, "WriteTimeout")
	if err := testbed.Receive(t, disconnects, "the drop"); err == nil {
		t.Error("the drop has no cause")
	}
	syncWithPing(t, good)
}

func TestIdlePeersHoldNoGoroutineOrDeclaredSize(t *testing.T) {
	testbed.CheckLeaks(t)
	const peers = 100
	s := newSocket(t, zmtp.Pull, zmtp.Options{})
	endpoint, heap, goroutines := bindSocket(t, s, newEndpoint(t, "ipc")), testbed.MeasureHeap(), runtime.NumGoroutine()
	for range peers {
		c := dialEndpoint(t, endpoint)
		testbed.Send(t, c, encodeGreeting(1, "NULL")+encodeReady(zmtp.Push)+encodeFrame(0, "first")+encodeLongHeader(0, 60<<20)+"start")
		assertFrames(t, receiveFrames(t, s), "first")
	}
	if grown := testbed.MeasureHeap() - heap; grown > 30<<20 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	testbed.WaitUntil(t, "there are far fewer goroutines than peers", func() bool { return runtime.NumGoroutine()-goroutines < peers/4 })
	waitForPeerCount(t, s, peers)
}
