package net_test

import (
	"crypto/tls"
	"errors"
	"io/fs"
	stdnet "net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

func newEchoServer() *net.Server { return &net.Server{Handler: net.HandlerFunc(echo)} }

func TestListenAndServe(t *testing.T) {
	for _, network := range []string{"unix", "tcp4", "tcp6"} {
		t.Run(network, func(t *testing.T) {
			testbed.CheckLeaks(t)
			s, addr := newEchoServer(), testbed.FindFreeAddr(t, network)
			returned := startListenAndServe(t, s, addr)
			ping(t, testbed.Dial(t, addr))
			testbed.RequireNoError(t, s.Close())
			for _, err := range []error{testbed.Receive(t, returned, "ListenAndServe"), s.ListenAndServe(network, addr.String())} {
				if !errors.Is(err, net.ErrServerClosed) {
					t.Fatalf("it returned %v", err)
				}
			}
		})
	}
}

func TestSocketFileGetsItsModeAndGroupAndIsRemoved(t *testing.T) {
	group := os.Getgid()
	if os.Geteuid() == 0 {
		group = 12345
	}
	for mode, expected := range map[fs.FileMode]fs.FileMode{0: 0o660, 0o600: 0o600, 0o666: 0o666} {
		s, addr := newEchoServer(), testbed.FindFreeAddr(t, "unix")
		s.SocketMode, s.SocketGroup = mode, strconv.Itoa(group)
		startListenAndServe(t, s, addr)
		ping(t, testbed.Dial(t, addr)) // until it serves, the file is ListenAndServe's to remove
		info, err := os.Stat(addr.String())
		testbed.RequireNoError(t, err)
		if gid := int(info.Sys().(*syscall.Stat_t).Gid); info.Mode().Perm() != expected || gid != group {
			t.Errorf("mode %v and group %d; expected %v and %d", info.Mode().Perm(), gid, expected, group)
		}
		testbed.RequireNoError(t, s.Close())
		if _, err := os.Stat(addr.String()); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("after Close, stat returns %v", err)
		}
	}
}

func TestListenReplacesOnlyAStaleSocket(t *testing.T) {
	testbed.CheckLeaks(t)
	l := testbed.Listen(t, "unix")
	addr := l.Addr()
	l.(*stdnet.UnixListener).SetUnlinkOnClose(false)
	testbed.RequireNoError(t, l.Close())
	first := newEchoServer()
	startListenAndServe(t, first, addr)

	if err := newEchoServer().ListenAndServe("unix", addr.String()); !errors.Is(err, syscall.EADDRINUSE) {
		t.Fatalf("listening on a live socket returned %v", err)
	}
	ping(t, testbed.Dial(t, addr))

	// The first server must not remove the second server's file.
	testbed.RequireNoError(t, os.Rename(addr.String(), addr.String()+".old"))
	startListenAndServe(t, newEchoServer(), addr)
	testbed.RequireNoError(t, first.Close())
	ping(t, testbed.Dial(t, addr))
}

func TestListenErrorsNameTheirCause(t *testing.T) {
	testbed.CheckLeaks(t)
	dir := testbed.NewShortTempDir(t)
	file := filepath.Join(dir, "regular")
	testbed.RequireNoError(t, os.WriteFile(file, []byte("data"), 0o600))
	noGroup, noCertificate := newEchoServer(), newEchoServer()
	noGroup.SocketGroup, noCertificate.TLSConfig = "no-such-group", &tls.Config{}
	for expected, err := range map[string]error{
		"not a socket":       newEchoServer().ListenAndServe("unix", file),
		"make the directory": newEchoServer().ListenAndServe("unix", dir+"/missing/s"),
		"bytes, and has":     newEchoServer().ListenAndServe("unix", dir+strings.Repeat("/x", 100)),
		`network "udp"`:      newEchoServer().ListenAndServe("udp", "127.0.0.1:0"),
		"missing port":       newEchoServer().ListenAndServe("tcp", "127.0.0.1"),
		"takes no scheme":    newEchoServer().ListenAndServe("unix", "unix:"+dir+"/s"),
		"is a TCP address":   newEchoServer().ListenAndServe("unix", "127.0.0.1:8000"),
		"socket's path":      newEchoServer().ListenAndServe("tcp", dir+"/s"),
		"no certificate":     noCertificate.ListenAndServe("unix", dir+"/s"),
		"no-such-group":      noGroup.ListenAndServe("unix", dir+"/s"),
		"Handler is nil":     new(net.Server).ListenAndServe("unix", dir+"/s"),
	} {
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("the error is %v; expected %q in it", err, expected)
		}
	}
	entries, _ := os.ReadDir(dir)
	if data, _ := os.ReadFile(file); string(data) != "data" || len(entries) != 1 {
		t.Fatalf("the file holds %q, and the directory %v", data, entries)
	}
}

func TestServeReturnsWhenItsListenerIsClosed(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		for _, clients := range []int{1, 20} {
			l, returned := testbed.Listen(t, network), make(chan error, 1)
			go func() { returned <- newEchoServer().Serve(l) }()
			var last testbed.Conn
			for range clients {
				last = testbed.Dial(t, l.Addr())
				ping(t, last)
			}
			testbed.RequireNoError(t, l.Close())
			if err := testbed.Receive(t, returned, "Serve"); !errors.Is(err, stdnet.ErrClosed) {
				t.Fatalf("Serve returned %v", err)
			}
			ping(t, last)
		}
	})
}

func TestServeReturnsWhenItsDispatcherIsClosed(t *testing.T) {
	testbed.CheckLeaks(t)
	d := testbed.NewDispatcher(t, nil)
	s, addr := newEchoServer(), testbed.FindFreeAddr(t, "unix")
	s.Dispatcher = d
	returned := startListenAndServe(t, s, addr)
	c := testbed.Dial(t, addr)
	ping(t, c)
	testbed.RequireNoError(t, d.Close())
	if err := testbed.Receive(t, returned, "ListenAndServe"); !errors.Is(err, dispatcher.ErrClosed) {
		t.Fatalf("it returned %v", err)
	}
	testbed.ExpectEOF(t, c)
}

func TestAcceptRetriesTransientErrors(t *testing.T) {
	testbed.CheckLeaks(t)
	var log testbed.Log
	s, addr := newEchoServer(), testbed.FindFreeAddr(t, "unix")
	s.Logger = log.Logger()
	faults, returned := make(chan syscall.Errno, 5), make(chan error, 1)
	for _, errno := range []syscall.Errno{syscall.ECONNABORTED, syscall.EPROTO, syscall.ENFILE, syscall.ENOMEM, syscall.ECONNABORTED} {
		faults <- errno
	}
	go func() { returned <- s.ServeWithFaults(addr, faults) }()
	testbed.WaitForListener(t, addr)
	ping(t, testbed.Dial(t, addr))

	faults <- syscall.EINVAL
	if c, err := stdnet.Dial("unix", addr.String()); err == nil {
		defer c.Close()
	}
	if err := testbed.Receive(t, returned, "the fatal error"); !errors.Is(err, syscall.EINVAL) {
		t.Fatalf("it returned %v", err)
	}
}

// pingAllConns sends on every connection first, so no later arrival wakes the server. It calls beforeRead, and then
// reads and closes each.
func pingAllConns(t *testing.T, addr stdnet.Addr, clients int, beforeRead func([]testbed.Conn)) {
	t.Helper()
	conns := make([]testbed.Conn, clients)
	for i := range conns {
		conns[i] = testbed.Dial(t, addr)
		testbed.Send(t, conns[i], "ping")
	}
	beforeRead(conns)
	for _, c := range conns {
		testbed.Expect(t, c, "ping")
		testbed.RequireNoError(t, c.Close())
	}
}

func TestAcceptBacksOffAndRecoversFromDescriptorExhaustion(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		child, addr := testbed.StartChild(t, "few descriptors", network)
		const exhaustedPeriod = time.Second
		pingAllConns(t, addr, testbed.ClampToBacklog(200), func([]testbed.Conn) {
			child.Output.WaitForText(t, "too many open files")
			time.Sleep(exhaustedPeriod) // the period over which CPU time is measured
		})
		testbed.RequireNoError(t, child.Kill())
		<-child.Done
		if lines, cpu := strings.Count(child.Output.String(), "\n"), child.CPUTime(); lines > 10 || cpu > exhaustedPeriod/2 {
			t.Fatalf("the server logged %d lines and used %v of CPU", lines, cpu)
		}
	})
}

func TestChildProcessInheritsNoDescriptor(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		before := testbed.ListChildDescriptors(t)
		own := testbed.FindFreeAddr(t, network)
		startListenAndServe(t, newEchoServer(), own)
		for _, addr := range []stdnet.Addr{own, serve(t, network, echo)} {
			ping(t, testbed.Dial(t, addr))
			ping(t, testbed.Dial(t, addr))
		}
		if after := testbed.ListChildDescriptors(t); after != before {
			t.Fatalf("a child has descriptors %q, and had %q", after, before)
		}
	})
}

func TestServeToleratesBlockingListener(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		l := testbed.Listen(t, network)
		addr := testbed.ServeOn(t, l, newEchoServer())
		raw, err := l.(syscall.Conn).SyscallConn()
		testbed.RequireNoError(t, err)
		for range 5 {
			ping(t, testbed.Dial(t, addr))
			testbed.RequireNoError(t, raw.Control(func(fd uintptr) { testbed.RequireNoError(t, syscall.SetNonblock(int(fd), false)) }))
		}
	})
}
