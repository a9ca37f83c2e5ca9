package net_test

import (
	"cmp"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

func TestLongLivedConnsAreBalancedOverLoops(t *testing.T) {
	const loopCount = 3
	var connCounts [loopCount]atomic.Int32
	s := newEchoServer()
	s.Dispatcher = testbed.NewDispatcher(t, &dispatcher.Options{Loops: loopCount})
	s.OnOpen = func(stream net.Stream) error {
		connCounts[stream.LoopIndex()].Add(1)
		return nil
	}
	addr := testbed.ServeOn(t, testbed.Listen(t, "unix"), s)
	for range 4 * loopCount {
		ping(t, testbed.Dial(t, addr))
	}
	for index := range connCounts {
		if count := connCounts[index].Load(); count != 4 {
			t.Errorf("loop %d has %d connections; expected 4", index, count)
		}
	}
}

func TestLongBacklogIsAcceptedConcurrently(t *testing.T) {
	for name, c := range map[string]struct{ procs, loops int }{"on several loops": {1, 3}, "on one loop with four Ps": {4, 1}} {
		t.Run(name, func(t *testing.T) {
			defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(c.procs))
			testConcurrentAccepts(t, c.loops)
		})
	}
}

func testConcurrentAccepts(t *testing.T, loopCount int) {
	const clientCount = 100
	s := &net.Server{Dispatcher: testbed.NewDispatcher(t, &dispatcher.Options{Loops: loopCount}), Handler: net.HandlerFunc(func(s net.Stream) error {
		_, err := s.Write([]byte("ok"))
		return cmp.Or(err, io.EOF)
	})}
	addr, backlogFilled, overlapped := testbed.FindFreeAddr(t, "unix"), testbed.NewLatch(t), testbed.NewLatch(t)
	var callCount atomic.Int32
	accept := func(listener int) (int, syscall.Errno) {
		backlogFilled.Wait()
		switch callCount.Add(1) - net.AcceptBatchSize {
		case 1:
			overlapped.Wait()
		case 2:
			overlapped.Open()
		}
		return sys.Accept(listener)
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = s.ServeWithAccept(addr, accept) })
	defer serving.Wait()
	defer s.Close()
	testbed.WaitForListener(t, addr)
	var clients []testbed.Conn
	for range clientCount {
		client := testbed.Dial(t, addr)
		testbed.Send(t, client, "x")
		clients = append(clients, client)
	}
	backlogFilled.Open()
	testbed.Receive(t, overlapped.C, "two concurrent calls of accept")
	for _, client := range clients {
		testbed.Expect(t, client, "ok")
	}
}

func TestMaxConnsHoldsWhileSeveralLoopsAccept(t *testing.T) {
	const maxConns, clientCount = 40, 120
	s := newEchoServer()
	s.MaxConns, s.Dispatcher = maxConns, testbed.NewDispatcher(t, &dispatcher.Options{Loops: 3})
	var openCount atomic.Int32
	s.OnOpen = func(net.Stream) error {
		if count := openCount.Add(1); count > maxConns {
			t.Errorf("%d streams are open", count)
		}
		return nil
	}
	s.OnClose = func(net.Stream) { openCount.Add(-1) }
	listener := testbed.Listen(t, "unix")
	var clients []testbed.Conn
	for range clientCount {
		clients = append(clients, testbed.Dial(t, listener.Addr()))
	}
	testbed.ServeOn(t, listener, s)
	testbed.WaitUntil(t, "MaxConns is reached", func() bool { return openCount.Load() == maxConns })
	for _, client := range clients {
		ping(t, client)
		testbed.RequireNoError(t, client.Close())
	}
	testbed.WaitUntil(t, "every slot is free", func() bool { return s.CountReservedSlots() == 0 })
}

func TestConnsOpenAndCloseWithoutServerLock(t *testing.T) {
	s := newEchoServer()
	s.MaxConns, s.Dispatcher = 1000, testbed.NewDispatcher(t, &dispatcher.Options{Loops: 3})
	addr := testbed.ServeOn(t, testbed.Listen(t, "unix"), s)
	ping(t, testbed.Dial(t, addr)) // the listener has started
	defer s.LockServer()()
	for range 10 {
		client := testbed.Dial(t, addr)
		ping(t, client)
		testbed.RequireNoError(t, client.Close())
		testbed.WaitUntil(t, "the stream has released its slot", func() bool { return s.CountReservedSlots() == 1 })
	}
}
