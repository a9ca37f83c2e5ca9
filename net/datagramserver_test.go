package net_test

import (
	"context"
	"errors"
	stdnet "net"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

// runForEachDispatcherOwner runs test with a shared dispatcher, and with the server's own.
func runForEachDispatcherOwner(t *testing.T, test func(t *testing.T, r *datagramFixture)) {
	t.Helper()
	runForEachDatagramFixture(t, test)
	t.Run("own dispatcher", func(t *testing.T) { test(t, newDatagramFixture(t, "udp4")) })
}

// serveWithBlockedHandler serves with one handler blocked, and seven datagrams queued in the kernel.
func (r *datagramFixture) serveWithBlockedHandler() (c packetConn, latch *testbed.Latch, replied <-chan error) {
	r.t.Helper()
	c, latch, r.MaxInFlight = r.newClient(), testbed.NewLatch(r.t), 1
	entered, results := testbed.NewLatch(r.t), make(chan error, 8)
	sendNumbers(r.t, c, 8)
	r.serve(func(d *net.Datagram) { entered.Open(); latch.Wait(); results <- d.Reply(d.Data) })
	testbed.Receive(r.t, entered.C, "the handler")
	return c, latch, results
}

func (r *datagramFixture) beginShutdown() {
	r.t.Helper()
	ctx, cancel := context.WithCancel(r.t.Context())
	cancel()
	expectPacketError(r.t, r.Shutdown(ctx), context.Canceled)
}

func TestDatagramShutdownHandlesQueuedDatagrams(t *testing.T) {
	runForEachDispatcherOwner(t, func(t *testing.T, r *datagramFixture) {
		c, latch, _ := r.serveWithBlockedHandler()
		r.beginShutdown()
		latch.Open()
		r.shutDown()
		expectNumbers(t, c, 8)
	})
}

func TestDatagramShutdownHandlesEveryUnixgramSendThatSucceeded(t *testing.T) {
	r := newDatagramFixture(t, "unixgram")
	err := sys.WithDescriptor(r.conn.(syscall.Conn), func(fd int) error { return syscall.Shutdown(fd, syscall.SHUT_RD) })
	if runtime.GOOS != "linux" || err != nil {
		t.Skip("this kernel cannot reject new datagrams and keep the queued ones")
	}
	testbed.RequireNoError(t, r.conn.Close())
	latch := testbed.NewLatch(t)
	var handledCount atomic.Int64
	r.MaxInFlight = 1
	r.Handler = net.DatagramHandlerFunc(func(d *net.Datagram) {
		echoDatagram(d)
		if string(d.Data) != "ping" {
			latch.Wait()
			handledCount.Add(1)
		}
	})
	go func() { r.served <- r.ListenAndServe("unixgram", r.conn.LocalAddr().String()) }()
	testbed.WaitUntil(t, "the server has bound its socket", func() bool {
		conn, err := stdnet.Dial("unixgram", r.conn.LocalAddr().String())
		return err == nil && conn.Close() == nil
	})
	c := r.newClient()
	pingPacket(t, c, "ping")
	const sentCount = 8
	sendNumbers(t, c, sentCount)
	r.beginShutdown()
	_, err = c.Write([]byte("late"))
	expectPacketError(t, err, syscall.EPIPE)
	time.Sleep(1100 * time.Millisecond) // the behaviour under test: reading continues beyond the 1 s limit of other sockets
	latch.Open()
	r.shutDown()
	if n := handledCount.Load(); n != sentCount {
		t.Errorf("%d of %d datagrams were handled", n, sentCount)
	}
}

func TestDatagramCloseDoesNotWaitForAHandler(t *testing.T) {
	for name, draining := range map[string]bool{"serving": false, "draining": true} {
		t.Run(name, func(t *testing.T) {
			runForEachDispatcherOwner(t, func(t *testing.T, r *datagramFixture) {
				_, latch, replied := r.serveWithBlockedHandler()
				if draining {
					r.beginShutdown()
				}
				testbed.RequireNoError(t, r.Close())
				r.expectStopped()
				latch.Open()
				expectPacketError(t, testbed.Receive(t, replied, "the reply"), net.ErrClosed)
			})
		})
	}
}

func TestDatagramServerStopsWhenIdleStartingOrUnused(t *testing.T) {
	for _, state := range []string{"idle", "starting", "unused"} {
		for _, how := range []string{"Shutdown", "Close"} {
			t.Run(state+"/"+how, func(t *testing.T) {
				runForEachDispatcherOwner(t, func(t *testing.T, r *datagramFixture) {
					if state != "unused" {
						r.serve(echoDatagram)
					}
					if state == "idle" {
						pingPacket(t, r.newClient(), "ping")
					}
					if how == "Close" {
						testbed.RequireNoError(t, r.Close())
					}
					testbed.RequireNoError(t, r.Shutdown(t.Context()))
					if state == "unused" {
						r.serve(echoDatagram)
					}
					r.expectStopped()
				})
			})
		}
	}
}

func TestDatagramShutdownReturnsUnderContinuousTraffic(t *testing.T) {
	r := newDatagramFixture(t, "udp4")
	c, started := r.newClient(), testbed.NewLatch(t)
	r.MaxInFlight = 1
	r.serve(func(*net.Datagram) { _, _ = c.Write([]byte("more")); started.Open() })
	sendNumbers(t, c, 4)
	testbed.Receive(t, started.C, "the handler")
	r.shutDown()
}

func TestDatagramServeReturnsWhenItsDispatcherIsClosed(t *testing.T) {
	runForEachDatagramFixture(t, func(t *testing.T, r *datagramFixture) {
		r.serve(echoDatagram)
		pingPacket(t, r.newClient(), "ping")
		testbed.RequireNoError(t, r.Dispatcher.Close())
		if err := testbed.Receive(t, r.served, "Serve"); err == nil || errors.Is(err, net.ErrServerClosed) {
			t.Fatalf("Serve returned %v", err)
		}
	})
}
