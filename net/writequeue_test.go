package net_test

import (
	"bufio"
	"crypto/tls"
	"errors"
	"io"
	"os"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

// bulkBytes exceeds the socket buffers of a loopback connection.
const bulkBytes = 12 << 20

var getBulkPayload = sync.OnceValue(func() []byte { return testbed.NewPayload(1, bulkBytes) })

// notifyOnDrain returns a channel that OnDrain closes, so that a second call panics.
func notifyOnDrain(t *testing.T, s net.Stream) <-chan struct{} {
	t.Helper()
	done := make(chan struct{})
	testbed.RequireNoError(t, s.OnDrain(func() { close(done) }))
	return done
}

func TestTryWriteIsAllOrNothing(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		s, c := via.connect(t, &net.Server{MaxOutput: 100_000})
		testbed.Receive(t, notifyOnDrain(t, s), "OnDrain with nothing waiting")
		testbed.RequireNoError(t, s.TryWrite(getBulkPayload()[:7], nil, getBulkPayload()[7:]))
		expectErrorIs(t, s.TryWrite([]byte("rejected")), net.ErrOutputFull)
		testbed.RequireNoError(t, s.OnDrain(func() { t.Error("a replaced OnDrain was called") }))
		done := notifyOnDrain(t, s)
		testbed.Expect(t, c, getBulkPayload())
		testbed.Receive(t, done, "OnDrain")
		testbed.RequireNoError(t, s.TryWrite([]byte("accepted")))
		testbed.Expect(t, c, "accepted")
	})
}

func TestTryWriteDoesNotWaitForABlockedWrite(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		s, c := via.connect(t, &net.Server{MaxOutput: 8})
		written := runInBackground(func() error { _, err := s.Write(getBulkPayload()); return err })
		testbed.Expect(t, c, getBulkPayload()[:1])
		testbed.RequireNoError(t, errors.Join(s.TryWrite([]byte("1234")), s.TryWrite([]byte("56"), []byte("78"))))
		expectErrorIs(t, s.TryWrite([]byte("9")), net.ErrOutputFull)
		testbed.Expect(t, c, getBulkPayload()[1:])
		testbed.Expect(t, c, "12345678")
		testbed.RequireNoError(t, testbed.Receive(t, written, "Write to return"))
	})
}

func TestMixedWriteMethodsPreserveOrder(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		c := via.dial(t, via.serve(t, &net.Server{MaxOutput: -1, OnOpen: func(s net.Stream) error {
			err := errors.Join(s.WriteLater([]byte("a")), s.TryWrite(getBulkPayload()), s.TryWrite([]byte("b")), s.WriteLater([]byte("c")), s.TryWrite([]byte("d")))
			_, writeErr := s.Write([]byte("e"))
			return errors.Join(err, writeErr)
		}}))
		testbed.Expect(t, c, "a")
		testbed.Expect(t, c, getBulkPayload())
		testbed.Expect(t, c, "bcde")
	})
}

func TestConcurrentTryWritesAreAtomicAndOrdered(t *testing.T) {
	const writers, messages, size = 4, 300, 5000
	runForEachTransport(t, func(t *testing.T, via transport) {
		s, c := via.connect(t, &net.Server{MaxOutput: -1})
		for id := range writers {
			go func() {
				for i := range messages {
					if body := testbed.NewPayload(id*messages+i, size); id == 0 {
						_, _ = s.WriteBuffers([]byte{0}, body)
					} else {
						_ = s.TryWrite([]byte{byte(id)}, body) // the reader notices a loss
					}
				}
			}()
		}
		var next [writers]int
		for input, remaining := bufio.NewReader(c), writers*messages; remaining > 0; remaining-- {
			id, err := input.ReadByte()
			testbed.RequireNoError(t, err)
			testbed.Expect(t, input, testbed.NewPayload(int(id)*messages+next[id], size))
			next[id]++
		}
	})
}

func TestTryWriteToStalledReadersUsesNoGoroutineAndBoundedMemory(t *testing.T) {
	const clients, limit = 40, 64 << 10
	testbed.CheckLeaks(t)
	full := make(chan error, clients)
	addr := transport{network: "unix"}.serve(t, &net.Server{MaxOutput: limit, OnOpen: func(s net.Stream) (err error) {
		for chunk := make([]byte, 4096); err == nil; {
			err = s.TryWrite(chunk)
		}
		full <- err
		return nil
	}})
	goroutines, before := runtime.NumGoroutine(), testbed.MeasureHeap()
	for range clients {
		testbed.Dial(t, addr)
		expectErrorIs(t, testbed.Receive(t, full, "the write queue to fill"), net.ErrOutputFull)
	}
	testbed.WaitUntil(t, "the goroutine count has fallen", func() bool { return runtime.NumGoroutine() < goroutines+clients/2 })
	if bytesPerConn := (testbed.MeasureHeap() - before) / clients; bytesPerConn > 4*limit {
		t.Fatalf("each connection holds %d bytes", bytesPerConn)
	}
}

func TestStalledReaderIsAbortedAfterWriteTimeout(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		var log testbed.Log
		s, c := via.connect(t, &net.Server{WriteTimeout: 20 * time.Millisecond, Logger: log.Logger()})
		testbed.RequireNoError(t, s.TryWrite(getBulkPayload()))
		testbed.WaitUntil(t, "the stream is closed", func() bool { return errors.Is(s.TryWrite(), net.ErrClosed) })
		log.WaitForText(t, "no progress for WriteTimeout")
		expectTruncated(t, via, c)
	})
}

func TestWriteTimeoutAppliesAfterWriteDrainsQueue(t *testing.T) {
	s, c := transport{network: "unix"}.connect(t, &net.Server{WriteTimeout: time.Second, Logger: new(testbed.Log).Logger()})
	for !s.HasPendingWrites() {
		testbed.RequireNoError(t, s.TryWrite(make([]byte, 1024)))
	}
	testbed.WaitUntil(t, "the flush task waits for a writable event", s.IsStallTimerRunning)
	// This frees enough of the socket's buffer for the queue, but too little for a writable event.
	testbed.Expect(t, c, make([]byte, 4096))
	testbed.Send(t, s, "x")
	testbed.RequireNoError(t, s.TryWrite(getBulkPayload()))
	testbed.Receive(t, notifyOnDrain(t, s), "the abort after WriteTimeout")
}

func TestWriteTimeoutRestartsOnProgress(t *testing.T) {
	const timeout, pieces = 400 * time.Millisecond, 48
	s, c := transport{network: "unix"}.connect(t, &net.Server{WriteTimeout: timeout})
	testbed.RequireNoError(t, s.TryWrite(getBulkPayload()))
	for piece := range slices.Chunk(getBulkPayload(), bulkBytes/pieces) {
		time.Sleep(3 * timeout / 2 / pieces) // the read rate is the behaviour under test
		testbed.Expect(t, c, piece)
	}
}

func TestWriteQueueFlushesAtWorkerLimit(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		latch := testbed.NewLatch(t)
		c := via.dial(t, via.serve(t, &net.Server{
			Dispatcher: newTestDispatcher(t, dispatcher.Options{MaxWorkers: 1}),
			OnOpen:     func(s net.Stream) error { defer latch.Wait(); return s.TryWrite(getBulkPayload()) },
		}))
		testbed.Expect(t, c, getBulkPayload())
	})
}

// expectTruncated requires that fewer than bulkBytes arrive, and over TCP a reset.
func expectTruncated(t *testing.T, via transport, c io.Reader) {
	t.Helper()
	if via.network == "tcp" {
		testbed.ExpectReset(t, c)
	} else if n, _ := io.Copy(io.Discard, c); n >= bulkBytes {
		t.Fatalf("all %d bytes arrived", n)
	}
}

// A closeFixture is a stream with queued output, and the objects that can close it.
type closeFixture struct {
	server *net.Server
	stream net.Stream
	client halfCloser
}

func TestGracefulCloseFlushesWriteQueue(t *testing.T) {
	for name, closeStream := range map[string]func(closeFixture) error{
		"Close":        func(c closeFixture) error { return c.stream.Close() },
		"CloseWrite":   func(c closeFixture) error { return c.stream.CloseWrite() },
		"Shutdown":     func(c closeFixture) error { return c.server.Shutdown(t.Context()) },
		"end of input": func(c closeFixture) error { return c.client.CloseWrite() },
		"io.EOF":       func(c closeFixture) error { _, err := io.WriteString(c.client, "q"); return err },
		"ErrDone":      func(c closeFixture) error { _, err := io.WriteString(c.client, "d"); return err },
	} {
		t.Run(name, func(t *testing.T) {
			runForEachTransport(t, func(t *testing.T, via transport) {
				server := &net.Server{Handler: net.HandlerFunc(func(s net.Stream) error {
					if input, _ := s.Pending(); string(input) == "d" {
						return net.ErrDone
					}
					return io.EOF
				})}
				s, c := via.connect(t, server)
				testbed.RequireNoError(t, s.TryWrite(getBulkPayload()))
				done := notifyOnDrain(t, s)
				ended := runInBackground(func() error { return closeStream(closeFixture{server, s, c}) })
				testbed.Expect(t, c, getBulkPayload())
				testbed.ExpectEOF(t, c)
				testbed.RequireNoError(t, testbed.Receive(t, ended, "the end"))
				testbed.Receive(t, done, "OnDrain")
			})
		})
	}
}

func TestCloseThatDropsQueuedOutputResets(t *testing.T) {
	for name, closeStream := range map[string]func(closeFixture) error{
		"Abort":                    func(c closeFixture) error { return c.stream.Abort() },
		"Server.Close":             func(c closeFixture) error { return c.server.Close() },
		"Dispatcher.Close":         func(c closeFixture) error { return c.server.Dispatcher.Close() },
		"Dispatcher.Shutdown":      func(c closeFixture) error { return c.server.Dispatcher.Shutdown(t.Context()) },
		"Close, then Server.Close": func(c closeFixture) error { return errors.Join(c.stream.Close(), c.server.Close()) },
		"LingerTimeout":            func(c closeFixture) error { return c.stream.Close() },
		"LingerTimeout when detached": func(c closeFixture) error {
			if err := errors.Join(c.stream.Detach(), c.stream.Close()); !errors.Is(err, os.ErrDeadlineExceeded) {
				return errors.Join(err, errors.New("the close did not time out"))
			}
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			runForEachTransport(t, func(t *testing.T, via transport) {
				server := &net.Server{LingerTimeout: 10 * time.Millisecond, Dispatcher: newTestDispatcher(t, dispatcher.Options{})}
				s, c := via.connect(t, server)
				testbed.RequireNoError(t, s.TryWrite(getBulkPayload()))
				done := notifyOnDrain(t, s)
				testbed.RequireNoError(t, closeStream(closeFixture{server, s, c}))
				testbed.Receive(t, done, "OnDrain")
				expectTruncated(t, via, c)
			})
		})
	}
}

func TestOnDrainRunsAfterPeerDisconnects(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		s, c := via.connect(t, new(net.Server))
		testbed.RequireNoError(t, s.TryWrite(getBulkPayload()))
		done := notifyOnDrain(t, s)
		testbed.RequireNoError(t, c.Close())
		testbed.Receive(t, done, "OnDrain")
	})
}

// disconnectWithUnreadInput pauses s, and makes its peer send a line and disconnect while output is queued for it.
func disconnectWithUnreadInput(t *testing.T, s net.Stream, c io.WriteCloser) (closed <-chan struct{}) {
	t.Helper()
	testbed.RequireNoError(t, errors.Join(s.PauseReads(), s.TryWrite(getBulkPayload())))
	closed = notifyOnDrain(t, s)
	testbed.Send(t, c, "last\n")
	testbed.RequireNoError(t, c.Close())
	testbed.WaitUntil(t, "the flush has failed", func() bool { return errors.Is(s.TryWrite(), net.ErrClosed) })
	return closed
}

func TestInputIsReadableAfterFlushFails(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		var received testbed.Log
		s, c := via.connect(t, &net.Server{Handler: net.HandlerFunc(func(s net.Stream) error {
			_, err := io.Copy(&received, s)
			return err
		})})
		closed := disconnectWithUnreadInput(t, s, c)
		_ = s.ResumeReads() // a read that began before the pause may have ended the stream
		testbed.Receive(t, closed, "OnDrain")
		received.WaitForText(t, "last\n")
	})
}

func TestLingerTimeoutClosesStreamAfterFlushFails(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		s, c := via.connect(t, &net.Server{LingerTimeout: time.Millisecond})
		testbed.Receive(t, disconnectWithUnreadInput(t, s, c), "OnDrain")
	})
}

func TestFailedFlushWithoutUnreadInputClosesStream(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		s, c := transport{network: network}.connect(t, &net.Server{LingerTimeout: -1})
		testbed.RequireNoError(t, errors.Join(s.Detach(), s.TryWrite(getBulkPayload())))
		done := notifyOnDrain(t, s)
		testbed.RequireNoError(t, c.Close())
		testbed.Receive(t, done, "OnDrain")
	})
}

func TestTryWriteIsRejectedWhileCloseFlushes(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		s, c := via.connect(t, &net.Server{MaxOutput: -1})
		testbed.RequireNoError(t, s.TryWrite(getBulkPayload()))
		closed, accepted := runInBackground(s.Close), ""
		testbed.WaitUntil(t, "TryWrite is rejected", func() bool {
			err := s.TryWrite([]byte("x"))
			if err == nil {
				accepted += "x"
			}
			return errors.Is(err, net.ErrClosed)
		})
		testbed.Expect(t, c, getBulkPayload())
		testbed.Expect(t, c, accepted)
		testbed.ExpectEOF(t, c)
		testbed.RequireNoError(t, testbed.Receive(t, closed, "Close to return"))
	})
}

func TestOnDrainCountsAgainstWorkerLimit(t *testing.T) {
	for name, finish := range map[string]func(*testing.T, closeFixture){
		"drained":      func(t *testing.T, c closeFixture) { testbed.Expect(t, c.client, getBulkPayload()) },
		"Abort":        func(t *testing.T, c closeFixture) { testbed.RequireNoError(t, c.stream.Abort()) },
		"disconnected": func(t *testing.T, c closeFixture) { testbed.RequireNoError(t, c.client.Close()) },
	} {
		t.Run(name, func(t *testing.T) {
			testbed.CheckLeaks(t)
			d := testbed.NewDispatcher(t, &dispatcher.Options{MaxWorkers: 1})
			server := &net.Server{Dispatcher: d}
			s, c := transport{network: "unix"}.connect(t, server)
			testbed.RequireNoError(t, errors.Join(s.Detach(), s.TryWrite(getBulkPayload())))
			isOnDrainPosted := s.WatchOnDrain()
			done := notifyOnDrain(t, s)
			blocked, latch := testbed.NewLatch(t), testbed.NewLatch(t)
			testbed.RequireNoError(t, d.Go(func() { blocked.Open(); latch.Wait() }))
			testbed.Receive(t, blocked.C, "the only worker to block")

			finish(t, closeFixture{server, s, c})
			testbed.WaitUntil(t, "the flush task has released the callback", isOnDrainPosted)
			select {
			case <-done:
				t.Fatal("the OnDrain callback ran while MaxWorkers user tasks were running")
			case <-time.After(20 * time.Millisecond): // the behaviour under test is that nothing happens
			}
			latch.Open()
			testbed.Receive(t, done, "OnDrain")
		})
	}
}

func TestOnDrainRunsAfterCloseWhileHandlerBlocks(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		returned, dialDone := make(chan error, 1), testbed.NewLatch(t)
		via.dial(t, via.serve(t, &net.Server{OnOpen: func(s net.Stream) error {
			dialDone.Wait() // a reset could fail the dial
			drained := make(chan struct{})
			err := errors.Join(s.TryWrite(getBulkPayload()), s.OnDrain(func() { close(drained) }), s.Abort())
			if err == nil {
				<-drained
			}
			returned <- err
			return nil
		}}))
		dialDone.Open()
		testbed.RequireNoError(t, testbed.Receive(t, returned, "OnDrain"))
	})
}

func TestWriteSoonPreservesOrderAndIsFlushedByClose(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		s, c := via.connect(t, new(net.Server))
		written := runInBackground(func() (err error) {
			for chunk := range slices.Chunk(getBulkPayload(), 3000) {
				err = errors.Join(err, s.WriteSoon(chunk[:1], chunk[1:]))
			}
			return errors.Join(err, s.Close())
		})
		testbed.Expect(t, c, getBulkPayload())
		testbed.ExpectEOF(t, c)
		testbed.RequireNoError(t, testbed.Receive(t, written, "the writes"))
	})
}

func TestWriteDeadlineDoesNotDiscardQueuedOutput(t *testing.T) {
	for name, queue := range map[string]struct {
		write   func(net.Stream, ...[]byte) error
		payload []byte
	}{
		"WriteLater": {net.Stream.WriteLater, []byte("deferred")},
		"TryWrite":   {net.Stream.TryWrite, getBulkPayload()},
	} {
		t.Run(name, func(t *testing.T) {
			runForEachTransport(t, func(t *testing.T, via transport) {
				results := make(chan error, 1)
				c := via.dial(t, via.serve(t, &net.Server{OnOpen: func(s net.Stream) error {
					err := errors.Join(queue.write(s, queue.payload), s.SetWriteDeadline(time.Unix(1, 0)))
					_, writeErr := s.Write([]byte("rejected"))
					results <- writeErr
					return errors.Join(err, s.SetWriteDeadline(time.Time{}))
				}}))
				expectTimeout(t, testbed.Receive(t, results, "Write"))
				testbed.Expect(t, c, queue.payload)
				ping(t, c)
			})
		})
	}
}

func TestWriteLaterAfterDeadlineAbortsStream(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		var log testbed.Log
		c := via.dial(t, via.serve(t, &net.Server{Logger: log.Logger(), Handler: net.HandlerFunc(func(s net.Stream) error {
			return errors.Join(s.SetWriteDeadline(time.Unix(1, 0)), s.WriteLater([]byte("late")))
		})}))
		testbed.Send(t, c, "x")
		if output, _ := io.ReadAll(c); len(output) > 0 {
			t.Errorf("received %q after the write deadline", output)
		}
		log.WaitForText(t, "i/o timeout")
	})
}

func TestStartTLSFlushesQueuedPlaintext(t *testing.T) {
	testbed.CheckLeaks(t)
	via := transport{"tcp", testbed.NewCertificate(t)}
	addr := testbed.StartStubServer(t, "tcp", func(c testbed.Conn) {
		_, _ = io.CopyN(io.Discard, c, bulkBytes)
		secure := tls.Server(c, via.cert.Server)
		_, _ = io.Copy(secure, secure)
	})
	s, err := newDialer(t).DialContext(t.Context(), "tcp", addr.String())
	testbed.RequireNoError(t, err)
	testbed.RequireNoError(t, errors.Join(s.TryWrite(getBulkPayload()), s.StartTLS(t.Context(), via.clientConfig())))
	ping(t, s)
}

func TestConnFitsItsSizeClass(t *testing.T) {
	if net.ConnSize > 224 {
		t.Errorf("conn has %d bytes, expected at most 224", net.ConnSize)
	}
}
