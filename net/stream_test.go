package net_test

import (
	"bytes"
	"errors"
	"io"
	stdnet "net"
	"os"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

func expectTimeout(t *testing.T, err error) {
	t.Helper()
	if netErr, ok := errors.AsType[stdnet.Error](err); !ok || !netErr.Timeout() || !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("the error is %v; expected a timeout", err)
	}
}

func TestDeadlinesInterruptReadAndWrite(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		s, client := newStreamPair(t, network)
		buf, result := make([]byte, 4), make(chan error)
		read := func() error { _, err := s.Read(buf); return err }

		testbed.RequireNoError(t, s.SetReadDeadline(time.Now().Add(time.Hour)))
		go func() { result <- read() }()
		runtime.Gosched()
		testbed.RequireNoError(t, s.SetReadDeadline(time.Now().Add(time.Millisecond)))
		expectTimeout(t, testbed.Receive(t, result, "the blocked read"))

		testbed.Send(t, client, "late")
		expectTimeout(t, read())
		testbed.RequireNoError(t, s.SetReadDeadline(time.Time{}))
		testbed.Expect(t, s, "late")

		testbed.RequireNoError(t, s.SetReadTimeout(time.Millisecond))
		expectTimeout(t, read())

		payload := testbed.NewPayload(1, 32<<20)
		testbed.RequireNoError(t, s.SetDeadline(time.Now().Add(10*time.Millisecond)))
		n, err := s.Write(payload)
		expectTimeout(t, err)
		testbed.Expect(t, client, payload[:n])
	})
}

func TestCloseWakesBlockedCalls(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		s, client := newStreamPair(t, network)
		results := make(chan error)
		for range 2 {
			go func() { _, err := s.Read(make([]byte, 1)); results <- err }()
			go func() { _, err := s.Write(make([]byte, 32<<20)); results <- err }()
		}
		testbed.Expect(t, client, []byte{0})
		testbed.RequireNoError(t, s.Close())
		for range 4 {
			if err := testbed.Receive(t, results, "a blocked call"); !errors.Is(err, net.ErrClosed) {
				t.Fatalf("a blocked call returned %v", err)
			}
		}
	})
}

func TestCloseWriteLeavesReadsOpen(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		s, client := newStreamPair(t, network)
		testbed.Send(t, s, "bye")
		testbed.RequireNoError(t, s.CloseWrite())
		testbed.Expect(t, client, "bye")
		testbed.ExpectEOF(t, client)
		testbed.Send(t, client, "more")
		testbed.Expect(t, s, "more")
	})
}

func TestStaleStreamCannotReachTheNextConnection(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		streams := make(chan net.Stream, 1)
		addr := serve(t, network, func(s net.Stream) error {
			if input, _ := s.Pending(); string(input) == "close" {
				defer func() { streams <- s }()
				return s.Close()
			}
			return echo(s)
		})
		stale := []net.Stream{{}}
		for range 20 {
			a := testbed.Dial(t, addr)
			testbed.Send(t, a, "close")
			stale = append(stale, testbed.Receive(t, streams, "the stream"))
			testbed.ExpectEOF(t, a)
			b := testbed.Dial(t, addr)
			ping(t, b)
			for _, s := range stale {
				_, readErr := s.Read(make([]byte, 1))
				_, peekErr := s.Peek(1)
				_, writeErr := s.Write([]byte("stale"))
				for i, err := range []error{readErr, peekErr, writeErr, s.WriteLater(nil), s.SetDeadline(time.Now()),
					s.CloseWrite(), s.Detach(), s.Abort(), s.Close()} {
					if !errors.Is(err, net.ErrClosed) {
						t.Fatalf("call %d on a stale stream returned %v", i, err)
					}
				}
			}
			ping(t, b)
		}
	})
}

func TestWriteBuffersSurvivesShortWritesAndManyBuffers(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		s, client := newStreamPair(t, network)
		payload := testbed.NewPayload(1, 6<<20)
		var buffers [][]byte
		for chunk := range slices.Chunk(payload, 2001) {
			buffers = append(buffers, nil, chunk)
		}
		sent := make(chan int64, 1)
		go func() { n, _ := s.WriteBuffers(buffers...); sent <- n }()
		testbed.Expect(t, client, payload)
		if n := testbed.Receive(t, sent, "the write"); n != int64(len(payload)) {
			t.Fatalf("it reports %d of %d bytes", n, len(payload))
		}
	})
}

func TestConcurrentWritesAreNotInterleaved(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		s, client := newStreamPair(t, network)
		const writers, size = 8, 1 << 20
		for id := range byte(writers) {
			go func() { _, _ = s.Write(bytes.Repeat([]byte{id}, size)) }()
		}
		message := make([]byte, size)
		for range writers {
			if _, err := io.ReadFull(client, message); err != nil || bytes.Count(message, message[:1]) != size {
				t.Fatalf("a message is interleaved, error %v", err)
			}
		}
	})
}

func TestWriteLaterKeepsOrder(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		large := testbed.NewPayload(1, 100_000)
		streams := make(chan net.Stream, 1)
		c := testbed.Dial(t, serve(t, network, func(s net.Stream) error {
			s.Discard(2)
			_ = s.WriteLater([]byte("a"), []byte("b"))
			_, _ = s.Write([]byte("c"))
			_ = s.WriteLater([]byte("d"))
			_ = s.WriteLater(large)
			select {
			case streams <- s:
			default:
			}
			return s.WriteLater([]byte("e"))
		}))
		testbed.Send(t, c, "go")
		testbed.Expect(t, c, "abcd"+string(large)+"e")
		testbed.RequireNoError(t, testbed.Receive(t, streams, "the stream").WriteLater([]byte("outside")))
		testbed.Expect(t, c, "outside")
	})
}

func TestSignalsDoNotDisturbIO(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		c, payload := testbed.Dial(t, serve(t, network, echo)), testbed.NewPayload(1, 16<<20)
		stop := testbed.NewLatch(t)
		defer stop.Open()
		go func() {
			for tick := time.Tick(50 * time.Microsecond); ; <-tick {
				select {
				case <-stop.C:
					return
				default:
					_ = syscall.Kill(os.Getpid(), syscall.SIGURG)
				}
			}
		}()
		go func() { _, _ = c.Write(payload) }()
		testbed.Expect(t, c, payload)
	})
}

func TestPeekBlocksAndReportsEarlyEOF(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		s, client := newStreamPair(t, network)
		payload := testbed.NewPayload(1, 300_000)
		go func() { _, _ = client.Write(payload); _ = client.CloseWrite() }()
		if got, err := s.Peek(200_000); err != nil || !bytes.Equal(got, payload[:200_000]) {
			t.Fatalf("peeked %d bytes, %v", len(got), err)
		}
		s.Discard(5)
		if _, err := s.Peek(1 << 30); !errors.Is(err, net.ErrInputLimit) {
			t.Fatalf("a huge Peek returned %v", err)
		}
		if got, err := s.Peek(400_000); err != io.EOF || !bytes.Equal(got, payload[5:]) {
			t.Fatalf("peeked %d bytes, %v", len(got), err)
		}
	})
}

func TestOnHangupReadsNothing(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		s, client := newStreamPair(t, network)
		hungUp := make(chan struct{})
		testbed.RequireNoError(t, s.OnHangup(func() { close(hungUp) }))
		testbed.Send(t, client, "unread")
		testbed.RequireNoError(t, client.CloseWrite())
		testbed.Receive(t, hungUp, "the hang-up")
		testbed.Expect(t, s, "unread")
	})
}

func TestGuardResetsUnlessCloseIsGraceful(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		if network == "unix" && runtime.GOOS != "linux" {
			t.Skip("only Linux resets a unix socket")
		}
		for name, c := range map[string]struct {
			end    func(*net.Server, net.Stream) error
			expect func(testing.TB, io.Reader)
		}{
			"Close":        {func(_ *net.Server, s net.Stream) error { return s.Close() }, testbed.ExpectEOF},
			"ErrDone":      {func(*net.Server, net.Stream) error { return net.ErrDone }, testbed.ExpectEOF},
			"EOF":          {func(*net.Server, net.Stream) error { return io.EOF }, testbed.ExpectEOF},
			"Abort":        {func(_ *net.Server, s net.Stream) error { return s.Abort() }, testbed.ExpectReset},
			"Server.Close": {func(server *net.Server, _ net.Stream) error { return server.Close() }, testbed.ExpectReset},
		} {
			t.Run(name, func(t *testing.T) {
				server, latch := &net.Server{Guarded: true}, testbed.NewLatch(t)
				server.Handler = net.HandlerFunc(func(s net.Stream) error {
					_, _ = s.Write([]byte("more?"))
					_, _ = s.Peek(4)
					_ = s.Guard()
					_, _ = s.Write([]byte("part"))
					latch.Wait()
					return c.end(server, s)
				})
				client := testbed.Dial(t, serveWith(t, network, server))
				testbed.Send(t, client, "ab")
				testbed.Expect(t, client, "more?")
				testbed.Send(t, client, "cd")
				testbed.Expect(t, client, "part")
				latch.Open()
				c.expect(t, client)
			})
		}
	})
}

func TestAddressesAndTCPDefaults(t *testing.T) {
	for _, network := range []string{"tcp4", "tcp6"} {
		t.Run(network, func(t *testing.T) {
			s, client := newStreamPair(t, network)
			if s.RemoteAddr().String() != client.LocalAddr().String() || s.LocalAddr().String() != client.RemoteAddr().String() {
				t.Errorf("the stream is %v to %v, and the client %v to %v", s.LocalAddr(), s.RemoteAddr(), client.LocalAddr(), client.RemoteAddr())
			}
		})
	}
	streams := make(chan net.Stream, 1)
	addr := testbed.FindFreeAddr(t, "tcp")
	startListenAndServe(t, &net.Server{Handler: net.HandlerFunc(func(s net.Stream) error {
		if s.Discard(1) > 0 {
			streams <- s
		}
		return nil
	})}, addr)
	for range 3 { // the later ones inherit their options from the listener
		testbed.Send(t, testbed.Dial(t, addr), "x")
		s := testbed.Receive(t, streams, "the stream")
		noDelay, _ := s.GetSocketOption(syscall.IPPROTO_TCP, syscall.TCP_NODELAY)
		keepAlive, _ := s.GetSocketOption(syscall.SOL_SOCKET, syscall.SO_KEEPALIVE)
		if noDelay == 0 || keepAlive == 0 {
			t.Fatalf("NODELAY is %d and keep-alive is %d", noDelay, keepAlive)
		}
	}
}
