package net_test

import (
	"errors"
	stdnet "net"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

func TestMaxConnsLeavesClientsInTheBacklog(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		s, addr := newEchoServer(), testbed.FindFreeAddr(t, network)
		s.MaxConns = 3
		startListenAndServe(t, s, addr)
		pingAllConns(t, addr, 20, func(conns []testbed.Conn) {
			testbed.RequireNoError(t, conns[3].SetReadDeadline(time.Now().Add(30*time.Millisecond)))
			_, err := conns[3].Read(make([]byte, 1))
			expectTimeout(t, err)
			testbed.RequireNoError(t, conns[3].SetReadDeadline(time.Now().Add(testbed.DefaultTimeout)))
		})
	})
}

func TestConcurrentListenersShareMaxConns(t *testing.T) {
	s := newEchoServer()
	s.MaxConns = 1
	var acceptCount atomic.Int32
	countingAccept := func(listener int) (int, syscall.Errno) {
		fd, errno := sys.Accept(listener)
		if errno == 0 {
			acceptCount.Add(1)
			// Only a reservation keeps the other listener from filling the slot too.
			if count := s.CountReservedSlots(); count != 1 {
				t.Errorf("accept ran with %d reserved slots; expected 1", count)
			}
		}
		return fd, errno
	}
	addrs := []stdnet.Addr{testbed.FindFreeAddr(t, "unix"), testbed.FindFreeAddr(t, "unix")}
	for _, addr := range addrs {
		returned := runInBackground(func() error { return s.ServeWithAccept(addr, countingAccept) })
		t.Cleanup(func() {
			testbed.RequireNoError(t, s.Close())
			expectErrorIs(t, testbed.Receive(t, returned, "the listener to stop"), net.ErrServerClosed)
		})
		testbed.WaitForListener(t, addr)
	}
	waitForStats := func(accepted uint64, open int) {
		t.Helper()
		testbed.WaitUntil(t, "the clients are accepted", func() bool {
			stats := s.Stats()
			return stats.Accepted >= accepted && stats.Conns == open || stats.Conns > 1
		})
	}
	waitForStats(2, 0)
	a, b := testbed.Dial(t, addrs[0]), testbed.Dial(t, addrs[1])
	waitForStats(3, 1)
	if n := acceptCount.Load() - 2; n != 1 {
		t.Fatalf("%d clients were accepted; expected 1", n)
	}
	testbed.RequireNoError(t, errors.Join(a.Close(), b.Close()))
	waitForStats(4, 0)
}

func isBacklogEmpty(t *testing.T, l stdnet.Listener) (empty bool) {
	t.Helper()
	testbed.RequireNoError(t, sys.WithDescriptor(l.(syscall.Conn), func(fd int) error {
		readyCount, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		empty = readyCount == 0 && err == nil
		return nil
	}))
	return empty
}

// Serve's goroutine enters Accept while a slot is free, and may accept a client when none is.
func TestConnAcceptedByServeGoroutineWaitsAtMaxConns(t *testing.T) {
	for name, end := range map[string]func(t *testing.T, s *net.Server, l stdnet.Listener, first, second testbed.Conn){
		"until a slot is free": func(t *testing.T, _ *net.Server, _ stdnet.Listener, first, second testbed.Conn) {
			testbed.RequireNoError(t, first.Close())
			testbed.Expect(t, second, "ping")
		},
		"until Shutdown": func(t *testing.T, s *net.Server, _ stdnet.Listener, _, second testbed.Conn) {
			testbed.RequireNoError(t, s.Shutdown(t.Context()))
			testbed.Expect(t, second, "ping")
		},
		"until Close": func(t *testing.T, s *net.Server, _ stdnet.Listener, _, second testbed.Conn) {
			testbed.RequireNoError(t, s.Close())
			testbed.ExpectClosed(t, second)
		},
		"until its listener closes": func(t *testing.T, _ *net.Server, l stdnet.Listener, first, second testbed.Conn) {
			testbed.RequireNoError(t, l.Close())
			testbed.ExpectClosed(t, second)
			ping(t, first)
		},
	} {
		t.Run(name, func(t *testing.T) {
			testbed.CheckLeaks(t)
			running, latch := make(chan struct{}), testbed.NewLatch(t)
			began := sync.OnceFunc(func() { close(running) })
			s := &net.Server{
				MaxConns: 1,
				// With the one worker blocked, only Serve's goroutine can accept.
				Dispatcher: testbed.NewDispatcher(t, &dispatcher.Options{MaxWorkers: 1}),
				Handler:    net.HandlerFunc(func(s net.Stream) error { began(); latch.Wait(); return echo(s) }),
			}
			l := testbed.Listen(t, "unix")
			testbed.ServeOn(t, l, s)
			testbed.WaitUntil(t, "Serve waits in Accept", s.IsBlockedInAccept)
			first := testbed.Dial(t, testbed.ServeOn(t, testbed.Listen(t, "unix"), s))
			testbed.Send(t, first, "ping")
			testbed.Receive(t, running, "the handler")
			second := testbed.Dial(t, l.Addr())
			testbed.Send(t, second, "ping")
			testbed.WaitUntil(t, "Serve has accepted the client", func() bool { return isBacklogEmpty(t, l) })
			latch.Open()
			testbed.Expect(t, first, "ping")
			expectNoInput(t, second)
			end(t, s, l, first, second)
		})
	}
}
