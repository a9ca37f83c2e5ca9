package net_test

import (
	"bytes"
	"errors"
	"io/fs"
	stdnet "net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

func TestDatagramServerSurvivesClosedPeer(t *testing.T) {
	runForEachDatagramFixture(t, func(t *testing.T, r *datagramFixture) {
		disconnected, c := r.newClient(), r.newClient()
		sendNumbers(t, disconnected, 4)
		testbed.RequireNoError(t, disconnected.Close())
		sendNumbers(t, c, 4)
		r.serve(echoDatagram)
		expectNumbers(t, c, 4)
		pingPacket(t, c, "ping")
	})
}

func TestConnectedSocketSurvivesPortUnreachable(t *testing.T) {
	runForEachDatagramFixture(t, func(t *testing.T, r *datagramFixture) {
		if r.network == "unixgram" {
			t.Skip("it has no ports")
		}
		// A socket that is connected elsewhere rejects datagrams, and keeps its port.
		peer := r.newClient()
		conn, err := stdnet.Dial(r.network, peer.LocalAddr().String())
		r.conn = preparePacketConn(t, conn, err)
		testbed.Send(t, r.conn, "rejected")

		raw, err := peer.(syscall.Conn).SyscallConn()
		testbed.RequireNoError(t, err)
		var server syscall.Sockaddr
		if local := r.conn.LocalAddr().(*stdnet.UDPAddr); r.network == "udp4" {
			server = &syscall.SockaddrInet4{Addr: [4]byte(local.IP.To4()), Port: local.Port}
		} else {
			server = &syscall.SockaddrInet6{Addr: [16]byte(local.IP), Port: local.Port}
		}
		testbed.RequireNoError(t, raw.Control(func(fd uintptr) { err = syscall.Connect(int(fd), server) }))
		testbed.RequireNoError(t, err)
		r.serve(echoDatagram)
		pingPacket(t, peer, "ping")
		if log := r.log.String(); log != "" {
			t.Errorf("it logged %s", log)
		}
	})
}

func TestWildcardSocketRepliesFromDestinationAddress(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("127.0.0.2 needs an alias on this system")
	}
	for network, hosts := range map[string][]string{"udp4": {"127.0.0.2", "127.0.0.1"}, "udp": {"127.0.0.2", "::1", "127.0.0.3"}} {
		t.Run(network, func(t *testing.T) {
			r := newDatagramFixture(t, map[string]string{"udp4": "udp4", "udp": "udp6"}[network])
			conn, err := stdnet.ListenPacket(network, ":0")
			r.conn = preparePacketConn(t, conn, err)
			_, port, _ := stdnet.SplitHostPort(r.conn.LocalAddr().String())
			var clients []packetConn
			for _, host := range hosts {
				conn, err := stdnet.Dial("udp", stdnet.JoinHostPort(host, port))
				c := preparePacketConn(t, conn, err)
				// The kernel reports less packet information for a datagram that arrived before Serve.
				testbed.Send(t, c, "early")
				clients = append(clients, c)
			}
			r.serve(func(d *net.Datagram) {
				if d.From.AddrPort().Addr().IsLoopback() {
					_ = d.Reply([]byte(d.From.AddrPort().String()))
				}
			})
			for _, c := range clients {
				expectPacket(t, c, c.LocalAddr().String())
				pingPacket(t, c, c.LocalAddr().String())
			}
		})
	}
}

// retryWrite calls write until it has not timed out. gVisor never wakes a blocked unixgram writer.
func retryWrite(t *testing.T, c packetConn, write func() (int, error)) {
	t.Helper()
	var err error
	testbed.WaitUntil(t, "the datagram is sent", func() bool {
		testbed.RequireNoError(t, c.SetWriteDeadline(time.Now().Add(10*time.Millisecond)))
		_, err = write()
		return !errors.Is(err, os.ErrDeadlineExceeded)
	})
	testbed.RequireNoError(t, err)
}

// On gVisor, this covers a kernel that raises no event when the peer has read.
func TestReplyOnFullConnectedUnixgramSocketResumes(t *testing.T) {
	const replyCount, replySize = 100, 20_000 // more than the kernel buffers
	r := newDatagramFixture(t, "unixgram")
	peer := r.conn
	r.conn = r.newClient()
	r.serve(func(d *net.Datagram) {
		for i := range replyCount {
			_ = d.Reply(testbed.NewPayload(i, replySize)) // the peer notices a loss
		}
	})
	_, err := peer.WriteTo([]byte("x"), r.conn.LocalAddr())
	testbed.RequireNoError(t, err)
	testbed.WaitUntil(t, "the server waits for the full socket", func() bool {
		stacks := make([]byte, 1<<20)
		return bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("dispatcher.(*Socket).Wait("))
	})
	for i := range replyCount {
		expectPacket(t, peer, string(testbed.NewPayload(i, replySize)))
	}
}

func TestUnixgramNonReadingPeerBlocksNoOtherPeer(t *testing.T) {
	r := newDatagramFixture(t, "unixgram")
	r.MaxInFlight = 1 // so that the last client's datagram comes last
	r.serve(echoDatagram)
	nonReader := r.newSocket()
	testbed.WaitUntil(t, "its replies are dropped", func() bool {
		for range 8 {
			retryWrite(t, nonReader, func() (int, error) { return nonReader.WriteTo(make([]byte, 60_000), r.conn.LocalAddr()) })
		}
		return strings.Contains(r.log.String(), "datagram not sent")
	})
	pingPacket(t, r.newClient(), "ping")
	r.shutDown()
}

// Linux counts what connected peers have not read, without limit, against the server's socket.
func TestUnixgramNonReadingPeersDoNotExhaustSendBuffer(t *testing.T) {
	r := newDatagramFixture(t, "unixgram")
	r.MaxInFlight = 1
	r.serve(echoDatagram)
	for range 5 {
		nonReader := r.newClient()
		for range 2000 {
			retryWrite(t, nonReader, func() (int, error) { return nonReader.Write(make([]byte, 1000)) })
		}
	}
	c := r.newClient()
	for range 20 {
		sendNumbers(t, c, 200)
		expectNumbers(t, c, 200)
	}
	r.shutDown()
}

func TestUnixgramPeerThatReadsLateGetsEveryReply(t *testing.T) {
	const replies = 2000 // more than the kernel queues for a peer that is not connected
	r, sent := newDatagramFixture(t, "unixgram"), make(chan error, 1)
	r.serve(func(d *net.Datagram) {
		var err error
		for i := range replies {
			err = errors.Join(err, d.Reply([]byte(strconv.Itoa(i))))
		}
		sent <- err
	})
	late := r.newSocket()
	_, err := late.WriteTo([]byte("x"), r.conn.LocalAddr())
	testbed.RequireNoError(t, errors.Join(err, testbed.Receive(t, sent, "the replies")))
	for i := range replies {
		testbed.Expect(t, late, strconv.Itoa(i))
	}
}

func TestReplyToAnUnnamedUnixgramPeerFails(t *testing.T) {
	r, replied := newDatagramFixture(t, "unixgram"), make(chan error, 1)
	r.serve(func(d *net.Datagram) { replied <- d.Reply(d.Data) })
	conn, err := stdnet.Dial("unixgram", r.conn.LocalAddr().String())
	testbed.Send(t, preparePacketConn(t, conn, err), "x")
	if err := testbed.Receive(t, replied, "the handler"); err == nil || !strings.Contains(err.Error(), "no name") {
		t.Fatalf("Reply returned %v", err)
	}
}

func TestUnixgramFileReplacesOnlyAStaleSocketAndGetsItsMode(t *testing.T) {
	for mode, expected := range map[fs.FileMode]fs.FileMode{0: 0o660, 0o666: 0o666} {
		r := newDatagramFixture(t, "unixgram")
		r.Handler, r.SocketMode = net.DatagramHandlerFunc(echoDatagram), mode
		path := r.conn.LocalAddr().String()
		file := filepath.Join(filepath.Dir(path), "file")
		testbed.RequireNoError(t, os.WriteFile(file, nil, 0o600))
		for _, taken := range []string{path, file} {
			expectPacketError(t, r.ListenAndServe("unixgram", taken), syscall.EADDRINUSE)
			testbed.RequireNoError(t, os.Chmod(taken, 0o700)) // it is still there
		}

		testbed.RequireNoError(t, r.conn.Close())
		go func() { r.served <- r.ListenAndServe("unixgram", path) }()
		testbed.WaitUntil(t, "the file has its mode", func() bool {
			info, err := os.Lstat(path)
			return err == nil && info.Mode().Perm() == expected
		})
		pingPacket(t, r.newClient(), "ping")
		r.shutDown()
		_, err := os.Lstat(path)
		expectPacketError(t, err, fs.ErrNotExist)
	}
}

func TestDatagramServerErrorsNameTheirCause(t *testing.T) {
	r := newDatagramFixture(t, "udp4")
	r.Handler = net.DatagramHandlerFunc(echoDatagram)
	stream, err := stdnet.Dial("unix", testbed.Listen(t, "unix").Addr().String())
	testbed.RequireNoError(t, err)
	defer stream.Close()
	for expected, err := range map[string]error{
		"Handler is nil": new(net.DatagramServer).ListenAndServe("udp4", "127.0.0.1:0"),
		`network "tcp"`:  r.ListenAndServe("tcp", "127.0.0.1:0"),
		"in use":         r.ListenAndServe("udp4", r.conn.LocalAddr().String()),
		"would skip":     r.Serve(struct{ stdnet.PacketConn }{r.newSocket()}),
		"not a stream":   r.Serve(stream.(stdnet.PacketConn)),
	} {
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v; expected %q", err, expected)
		}
	}
}
