package net_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	stdnet "net"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

// A datagramFixture is a datagram server under test. Its socket is bound before it serves, so datagrams can be
// queued for it.
type datagramFixture struct {
	net.DatagramServer
	t       *testing.T
	network string
	conn    packetConn
	log     testbed.Log
	served  chan error
}

type packetConn interface {
	stdnet.Conn
	stdnet.PacketConn
	SetReadBuffer(int) error
	SetWriteBuffer(int) error
}

func echoDatagram(d *net.Datagram) { _ = d.Reply(d.Data) }

func runForEachDatagramFixture(t *testing.T, test func(t *testing.T, r *datagramFixture)) {
	t.Helper()
	for _, network := range []string{"udp4", "udp6", "unixgram"} {
		for _, loops := range []int{1, 3} {
			t.Run(fmt.Sprintf("%s/%dL", network, loops), func(t *testing.T) {
				r := newDatagramFixture(t, network)
				r.Dispatcher = testbed.NewDispatcher(t, &dispatcher.Options{Loops: loops})
				test(t, r)
			})
		}
	}
}

func newDatagramFixture(t *testing.T, network string) *datagramFixture {
	t.Helper()
	testbed.CheckLeaks(t)
	r := &datagramFixture{t: t, network: network, served: make(chan error, 1)}
	r.Logger, r.conn = r.log.Logger(), r.newSocket()
	t.Cleanup(func() { testbed.RequireNoError(t, r.Close()) })
	return r
}

// newSocket returns a bound socket on the fixture's network.
func (r *datagramFixture) newSocket() packetConn {
	r.t.Helper()
	addr := map[string]string{"udp4": "127.0.0.1:0", "udp6": "[::1]:0"}[r.network]
	if addr == "" {
		addr = filepath.Join(testbed.NewShortTempDir(r.t), "s")
	}
	conn, err := stdnet.ListenPacket(r.network, addr)
	if err != nil && r.network == "udp6" {
		r.t.Skip("no IPv6:", err)
	}
	return preparePacketConn(r.t, conn, err)
}

func preparePacketConn(t *testing.T, conn any, err error) packetConn {
	t.Helper()
	testbed.RequireNoError(t, err)
	c := conn.(packetConn)
	t.Cleanup(func() { c.Close() })
	testbed.RequireNoError(t, errors.Join(c.SetDeadline(time.Now().Add(testbed.DefaultTimeout)), c.SetReadBuffer(512<<10), c.SetWriteBuffer(512<<10)))
	return c
}

// newClient returns a connected socket, which takes replies only from the server's address.
func (r *datagramFixture) newClient() packetConn {
	r.t.Helper()
	if server, ok := r.conn.LocalAddr().(*stdnet.UnixAddr); ok {
		conn, err := stdnet.DialUnix(r.network, &stdnet.UnixAddr{Name: filepath.Join(testbed.NewShortTempDir(r.t), "c")}, server)
		return preparePacketConn(r.t, conn, err)
	}
	conn, err := stdnet.Dial(r.network, r.conn.LocalAddr().String())
	return preparePacketConn(r.t, conn, err)
}

func (r *datagramFixture) serve(h net.DatagramHandlerFunc) {
	r.Handler = h
	go func() { r.served <- r.Serve(r.conn) }()
}

func (r *datagramFixture) shutDown() {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), testbed.DefaultTimeout)
	defer cancel()
	testbed.RequireNoError(r.t, r.Shutdown(ctx))
	r.expectStopped()
}

func (r *datagramFixture) expectStopped() {
	r.t.Helper()
	expectPacketError(r.t, testbed.Receive(r.t, r.served, "Serve to return"), net.ErrServerClosed)
}

func expectPacketError(t *testing.T, got, expected error) {
	t.Helper()
	if !errors.Is(got, expected) {
		t.Fatalf("got %v; expected %v", got, expected)
	}
}

func readPacket(t *testing.T, c stdnet.Conn) string {
	t.Helper()
	p := make([]byte, 1<<16)
	n, err := c.Read(p)
	testbed.RequireNoError(t, err)
	return string(p[:n])
}

func expectPacket(t *testing.T, c stdnet.Conn, expected string) {
	t.Helper()
	if got := readPacket(t, c); got != expected {
		t.Fatalf("got %d bytes, %.20q; expected %d, %.20q", len(got), got, len(expected), expected)
	}
}

func pingPacket(t *testing.T, c stdnet.Conn, data string) {
	t.Helper()
	_, err := c.Write([]byte(data))
	testbed.RequireNoError(t, err)
	expectPacket(t, c, data)
}

// sendNumbers sends n datagrams, and expectNumbers reads their echoes in any order.
func sendNumbers(t *testing.T, c stdnet.Conn, n int) {
	t.Helper()
	for i := range n {
		testbed.Send(t, c, strconv.Itoa(i))
	}
}

func expectNumbers(t *testing.T, c stdnet.Conn, n int) {
	t.Helper()
	seen := make([]bool, n)
	for range n {
		got := readPacket(t, c)
		i, err := strconv.Atoi(got)
		if err != nil || i >= n || seen[i] {
			t.Fatalf("%q is wrong or repeated", got)
		}
		seen[i] = true
	}
}

// dropsEmptyUnixDatagrams reports whether the kernel does, as gVisor's does.
func dropsEmptyUnixDatagrams(t *testing.T) bool {
	t.Helper()
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_DGRAM, 0)
	testbed.RequireNoError(t, err)
	defer syscall.Close(pair[0])
	defer syscall.Close(pair[1])
	testbed.RequireNoError(t, errors.Join(syscall.Sendmsg(pair[0], nil, nil, nil, 0), syscall.Sendmsg(pair[0], []byte("x"), nil, nil, 0)))
	n, err := syscall.Read(pair[1], make([]byte, 1))
	testbed.RequireNoError(t, err)
	return n != 0
}

func TestDatagramEchoPreservesEverySize(t *testing.T) {
	runForEachDatagramFixture(t, func(t *testing.T, r *datagramFixture) {
		r.serve(echoDatagram)
		c := r.newClient()
		for _, size := range []int{0, 1, 65507, 0, 5000} {
			if size == 0 && r.network == "unixgram" && dropsEmptyUnixDatagrams(t) {
				continue
			}
			pingPacket(t, c, string(testbed.NewPayload(size, size)))
		}
	})
}

func TestDatagramTruncationIsReported(t *testing.T) {
	runForEachDatagramFixture(t, func(t *testing.T, r *datagramFixture) {
		r.MaxMessageSize = 4
		r.serve(func(d *net.Datagram) { _ = d.Reply(fmt.Appendf(nil, "%s %t", d.Data, d.Truncated)) })
		c := r.newClient()
		for _, pair := range [][2]string{{"1234", "1234 false"}, {"12345", "1234 true"}, {"1", "1 false"}} {
			testbed.Send(t, c, pair[0])
			expectPacket(t, c, pair[1])
		}
	})
}

func TestDatagramBurstsLargerThanABatchLoseNothing(t *testing.T) {
	runForEachDatagramFixture(t, func(t *testing.T, r *datagramFixture) {
		c, waiting := r.newClient(), 97
		if r.network == "unixgram" {
			waiting = 8 // Linux may queue only ten
		}
		sendNumbers(t, c, waiting)
		r.serve(echoDatagram)
		expectNumbers(t, c, waiting)
		for _, n := range []int{31, 32, 33, 64, 150} {
			sendNumbers(t, c, n)
			expectNumbers(t, c, n)
		}
	})
}

func TestBlockedDatagramHandlerDelaysNoOtherDatagram(t *testing.T) {
	testbed.RunForEachGOMAXPROCS(t, func(t *testing.T) {
		runForEachDatagramFixture(t, func(t *testing.T, r *datagramFixture) {
			c, latch := r.newClient(), testbed.NewLatch(t)
			sendNumbers(t, c, 8)
			r.serve(func(d *net.Datagram) {
				echoDatagram(d)
				if d.Data[0] == '0' || d.Data[0] == '7' {
					latch.Wait()
				}
			})
			expectNumbers(t, c, 8)
			pingPacket(t, c, "later")
		})
	})
}

func TestMaxInFlightLeavesDatagramsInTheKernel(t *testing.T) {
	runForEachDatagramFixture(t, func(t *testing.T, r *datagramFixture) {
		c, latch, began := r.newClient(), testbed.NewLatch(t), make(chan struct{}, 8)
		sendNumbers(t, c, 8)
		r.MaxInFlight = 3
		r.serve(func(d *net.Datagram) { began <- struct{}{}; latch.Wait(); echoDatagram(d) })
		testbed.WaitUntil(t, "three are handled and none is queued", func() bool {
			s := r.Dispatcher.Stats()
			return len(began) == 3 && s.Running == 3 && s.Queued == 0
		})
		latch.Open()
		expectNumbers(t, c, 8)
	})
}

func TestOneDatagramInFlightKeepsOrder(t *testing.T) {
	runForEachDatagramFixture(t, func(t *testing.T, r *datagramFixture) {
		r.MaxInFlight = 1
		count := 0 // plain, for the race detector
		r.serve(func(d *net.Datagram) {
			runtime.Gosched()
			_ = d.Reply(fmt.Appendf(nil, "%d=%s", count, d.Data))
			count++
		})
		c := r.newClient()
		sendNumbers(t, c, 100)
		for i := range 100 {
			expectPacket(t, c, fmt.Sprintf("%d=%d", i, i))
		}
	})
}

func TestPeerSendWorksUntilServerCloses(t *testing.T) {
	runForEachDatagramFixture(t, func(t *testing.T, r *datagramFixture) {
		peers := make(chan net.Peer, 1)
		r.serve(func(d *net.Datagram) { peers <- d.From })
		peerOf := func(c packetConn) net.Peer {
			testbed.Send(t, c, "x")
			return testbed.Receive(t, peers, "a datagram")
		}
		c := r.newClient()
		kept := peerOf(c)
		if kept == peerOf(r.newClient()) || kept != peerOf(c) || kept.Addr().String() != c.LocalAddr().String() {
			t.Fatalf("%v does not uniquely identify %v", kept.Addr(), c.LocalAddr())
		}
		if r.network != "unixgram" {
			expectPacketError(t, kept.Send(make([]byte, 1<<16)), syscall.EMSGSIZE)
		}
		data := []byte("kept")
		testbed.RequireNoError(t, kept.Send(data))
		clear(data)
		expectPacket(t, c, "kept")
		testbed.RequireNoError(t, r.Close())
		expectPacketError(t, kept.Send(data), net.ErrClosed)
		expectPacketError(t, net.Peer{}.Send(data), net.ErrClosed)
		r.expectStopped()
	})
}

func TestDatagramPanicAndGoexitReleaseInFlightSlot(t *testing.T) {
	runForEachDatagramFixture(t, func(t *testing.T, r *datagramFixture) {
		r.MaxInFlight = 1
		r.serve(func(d *net.Datagram) {
			switch string(d.Data) {
			case "panic":
				panic("boom")
			case "exit":
				runtime.Goexit()
			}
			echoDatagram(d)
		})
		c := r.newClient()
		testbed.Send(t, c, "panic")
		testbed.Send(t, c, "exit")
		pingPacket(t, c, "ping")
		r.log.WaitForText(t, "panic=boom")
		r.shutDown()
	})
}

func TestDatagramEchoAllocatesNothing(t *testing.T) {
	testbed.SkipUnderRace(t)
	if runtime.GOOS != "linux" {
		t.Skip("addresses are allocated on this system")
	}
	runForEachDatagramFixture(t, func(t *testing.T, r *datagramFixture) {
		r.serve(echoDatagram)
		c, out, in := r.newClient(), testbed.NewPayload(1, 100), make([]byte, 100)
		allocations := testing.AllocsPerRun(500, func() {
			_, sendErr := c.Write(out)
			if _, err := c.Read(in); sendErr != nil || err != nil || !bytes.Equal(in, out) {
				t.Fatal("no echo:", sendErr, err)
			}
		})
		if allocations != 0 {
			t.Errorf("%v allocations for each datagram", allocations)
		}
	})
}
