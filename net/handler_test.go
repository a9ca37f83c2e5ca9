package net_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

// echoLine answers one line for each call, and leaves an incomplete one pending.
func echoLine(s net.Stream) error {
	input, _ := s.Pending()
	line := input[:bytes.IndexByte(input, '\n')+1]
	s.Discard(len(line))
	return s.WriteLater(line)
}

func TestHandlerRunsAgainWhileItConsumes(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		c := testbed.Dial(t, serve(t, network, echoLine))
		testbed.Send(t, c, "one\ntwo\nthr")
		testbed.Expect(t, c, "one\ntwo\n")
		testbed.Send(t, c, "ee\nunfinished")
		testbed.RequireNoError(t, c.CloseWrite())
		testbed.Expect(t, c, "three\n")
		testbed.ExpectEOF(t, c)
	})
}

func TestHandlerReceivesAllInputAtBufferBoundaries(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		for _, guarded := range []bool{false, true} {
			var ends atomic.Int32
			addr := serveWith(t, network, &net.Server{Guarded: guarded, Handler: net.HandlerFunc(func(s net.Stream) error {
				if _, ended := s.Pending(); errors.Is(ended, io.EOF) {
					ends.Add(1)
				}
				_ = echo(s)
				return nil
			})})
			var connections int32
			for _, base := range []int{1, net.MaxCopiedReadBytes, net.ReadSize, 2 * net.ReadSize, 16 * net.ReadSize} {
				for size := base - 1; size <= base+1; size++ {
					connections++
					c, payload := testbed.Dial(t, addr), testbed.NewPayload(size, size)
					if size%2 == 0 {
						ping(t, c) // so that the stream is in the poller already
					}
					go func() { _, _ = c.Write(payload); _ = c.CloseWrite() }()
					testbed.Expect(t, c, payload)
					testbed.ExpectEOF(t, c)
				}
			}
			if ends.Load() != connections {
				t.Fatalf("%d ends of input were reported for %d connections", ends.Load(), connections)
			}
		}
	})
}

func TestServerIsolatesConcurrentStreams(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		addr := serve(t, network, echo)
		var all sync.WaitGroup
		for id := range 50 {
			c := testbed.Dial(t, addr)
			all.Go(func() {
				got := make([]byte, 20_000)
				for round := range 40 {
					expected := testbed.NewPayload(id, 1+(id*round*37)%len(got))
					go func() { _, _ = c.Write(expected) }()
					if _, err := io.ReadFull(c, got[:len(expected)]); err != nil || !bytes.Equal(got[:len(expected)], expected) {
						t.Errorf("client %d, round %d: wrong bytes, error %v", id, round, err)
						return
					}
				}
			})
		}
		all.Wait()
	})
}

func TestBlockedHandlerDelaysNoOtherReply(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		latch := testbed.NewLatch(t)
		s := &net.Server{Handler: net.HandlerFunc(func(s net.Stream) error {
			if input, _ := s.Pending(); string(input) == "wait" {
				latch.Wait()
			}
			return echo(s)
		})}
		// All are in the backlog before the server starts, so they come as one batch.
		l := testbed.Listen(t, network)
		var others []testbed.Conn
		for i := range 64 {
			if c := testbed.Dial(t, l.Addr()); i == 0 || i == 20 {
				testbed.Send(t, c, "wait")
			} else {
				testbed.Send(t, c, "ping")
				others = append(others, c)
			}
		}
		testbed.ServeOn(t, l, withLoops(t, s))
		for _, c := range others {
			testbed.Expect(t, c, "ping")
		}
	})
}

func TestFloodingClientStarvesNoOtherOnOneP(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	runForEachLoopCount(t, func(t *testing.T, network string) {
		addr := serve(t, network, func(s net.Stream) error {
			if input, _ := s.Pending(); len(input) > 0 && input[0] == 0 {
				s.Discard(8) // so slowly that input always remains
				return nil
			}
			return echo(s)
		})
		flooder := testbed.Dial(t, addr)
		go func() {
			for zeros, err := make([]byte, 1<<16), error(nil); err == nil; {
				_, err = flooder.Write(zeros)
			}
		}()
		for range 10 {
			ping(t, testbed.Dial(t, addr))
		}
	})
}

func TestBlockedReadResumesAtWorkerLimit(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		d := newTestDispatcher(t, dispatcher.Options{MaxWorkers: 2})
		addr := serveWith(t, network, &net.Server{Dispatcher: d, Handler: net.HandlerFunc(func(s net.Stream) error {
			_, err := io.CopyN(s, s, 8)
			return errors.Join(err, io.EOF)
		})})
		for range 3 {
			a, b := testbed.Dial(t, addr), testbed.Dial(t, addr)
			for range 2 {
				ping(t, a)
				ping(t, b)
			}
		}
	})
}

func TestWriteSucceedsAfterPeerHalfClose(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		reply := testbed.NewPayload(1, 8<<20)
		c := testbed.Dial(t, serve(t, network, func(s net.Stream) error {
			if _, err := io.Copy(io.Discard, s); err != nil {
				return err
			}
			_, err := s.Write(reply)
			return err
		}))
		testbed.Send(t, c, "request")
		testbed.RequireNoError(t, c.CloseWrite())
		testbed.Expect(t, c, reply)
		testbed.ExpectEOF(t, c)
	})
}

func TestErrorClosesAfterOutputEvenWithInputUnread(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		var log testbed.Log
		reply := testbed.NewPayload(1, 16<<20)
		addr := serveWith(t, network, &net.Server{Logger: log.Logger(), Handler: net.HandlerFunc(func(s net.Stream) error {
			_, _ = s.Write(reply)
			return errors.New("line one\nline two")
		})})
		c := testbed.Dial(t, addr)
		sent := make(chan error, 1)
		go func() { _, err := c.Write(make([]byte, 16<<20)); sent <- err }()
		testbed.Expect(t, c, reply)
		testbed.ExpectEOF(t, c)
		testbed.RequireNoError(t, testbed.Receive(t, sent, "the input to be drained"))
		log.WaitForText(t, `error="line one\nline two"`)
	})
}

func TestLingerTimeoutClosesStream(t *testing.T) {
	runForEachLoopCount(t, func(t *testing.T, network string) {
		var log testbed.Log
		c := testbed.Dial(t, serveWith(t, network, &net.Server{
			Logger:        log.Logger(),
			LingerTimeout: 20 * time.Millisecond,
			Handler:       net.HandlerFunc(func(net.Stream) error { return io.EOF }),
		}))
		testbed.WaitUntil(t, "writes fail", func() bool { _, err := c.Write([]byte("more")); return err != nil })
		if log.String() != "" {
			t.Fatalf("io.EOF was logged: %s", &log)
		}
	})
}

func TestWriteTimeoutClosesNonReadingPeer(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		var log testbed.Log
		before := testbed.MeasureHeap()
		var during atomic.Int64
		c := testbed.Dial(t, serveWith(t, network, &net.Server{
			Logger: log.Logger(), WriteTimeout: 50 * time.Millisecond,
			Handler: net.HandlerFunc(func(s net.Stream) error {
				err := echo(s)
				if err != nil {
					during.Store(testbed.MeasureHeap())
				}
				return err
			}),
		}))
		sent := 0
		for chunk, err := make([]byte, 1<<16), error(nil); err == nil; sent += len(chunk) {
			_, err = c.Write(chunk)
		}
		log.WaitForText(t, "i/o timeout")
		if grown := during.Load() - before; sent > 64<<20 || grown > 2<<20 {
			t.Fatalf("the server took %d bytes, and its heap grew by %d", sent, grown)
		}
	})
}

func TestPartialMessageHoldsNoWorkerAndTimesOut(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		d := newTestDispatcher(t, dispatcher.Options{MaxWorkers: 1})
		addr := serveWith(t, network, &net.Server{Dispatcher: d, Handler: net.HandlerFunc(echoLine)})
		testbed.Send(t, testbed.Dial(t, addr), "half a li")
		other := testbed.Dial(t, addr)
		testbed.Send(t, other, "whole\n")
		testbed.Expect(t, other, "whole\n")

		slowClient := testbed.Dial(t, serveWith(t, network, &net.Server{MessageTimeout: 30 * time.Millisecond, Handler: net.HandlerFunc(echoLine)}))
		testbed.WaitUntil(t, "the slow client is disconnected", func() bool { _, err := slowClient.Write([]byte("x")); return err != nil })
	})
}

func TestIdleTimeoutRunsFromTheLastMessage(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		const idle = 300 * time.Millisecond
		c := testbed.Dial(t, serveWith(t, network, &net.Server{IdleTimeout: idle, Handler: net.HandlerFunc(echo)}))
		ping(t, c)
		time.Sleep(idle / 10) // the behaviour under test: part of the timeout elapses before the last message
		last := time.Now()
		ping(t, c)
		testbed.ExpectEOF(t, c)
		if waited := time.Since(last); waited < idle {
			t.Fatalf("closed after an idle time of %v", waited)
		}
	})
}

func TestMaxInputRejectsLargerMessage(t *testing.T) {
	var log testbed.Log
	addr := serveWith(t, "tcp", &net.Server{MaxInput: 1000, Logger: log.Logger(), Handler: net.HandlerFunc(echoLine)})
	c, fits := testbed.Dial(t, addr), strings.Repeat("x", 999)+"\n"
	testbed.Send(t, c, fits+"x"+fits)
	testbed.Expect(t, c, fits)
	testbed.ExpectEOF(t, c)
	log.WaitForText(t, "Server.MaxInput")
}

func TestPanicAndGoexitCloseOnlyTheirStream(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		var log testbed.Log
		d := newTestDispatcher(t, dispatcher.Options{MaxWorkers: 2, Logger: log.Logger()})
		addr := serveWith(t, network, &net.Server{Dispatcher: d, Logger: log.Logger(), Handler: net.HandlerFunc(func(s net.Stream) error {
			switch input, _ := s.Pending(); string(input) {
			case "panic":
				panic("boom")
			case "exit":
				runtime.Goexit()
			}
			return echo(s)
		})})
		for i := range 10 {
			c := testbed.Dial(t, addr)
			testbed.Send(t, c, []string{"panic", "exit"}[i%2])
			testbed.ExpectClosed(t, c)
		}
		ping(t, testbed.Dial(t, addr))
		log.WaitForText(t, "panic=boom")
	})
}

func TestIdleConnectionHoldsNoGoroutineAndLittleMemory(t *testing.T) {
	testbed.SkipUnderRace(t)
	const clients = 200
	addr := serve(t, "unix", echo)
	ping(t, testbed.Dial(t, addr))
	goroutines, before := runtime.NumGoroutine(), testbed.MeasureHeap()
	for i := range clients {
		c := testbed.Dial(t, addr)
		message := fmt.Sprintf("%20000d", i)
		testbed.Send(t, c, message)
		testbed.Expect(t, c, message)
	}
	idleWorkers := 3 * limit.GetDefaultLoopCount()
	testbed.WaitUntil(t, "the goroutines are as few as before", func() bool { return runtime.NumGoroutine() <= goroutines+idleWorkers })
	// The client's end is in this process too, and takes most of this.
	if bytesPerConn := (testbed.MeasureHeap() - before) / clients; bytesPerConn > 2000 {
		t.Fatalf("each connection holds %d bytes", bytesPerConn)
	}
}

func TestInputBetweenHandlerCallsIsNotLost(t *testing.T) {
	// With deferred output, the system task that flushes it receives the event.
	for _, later := range []string{"", "later\n"} {
		testInputBetweenMessages(t, later)
	}
}

func testInputBetweenMessages(t *testing.T, later string) {
	runForEachConfig(t, func(t *testing.T, network string) {
		d := newTestDispatcher(t, dispatcher.Options{})
		latch := testbed.NewLatch(t)
		c := testbed.Dial(t, serveWith(t, network, &net.Server{Dispatcher: d, Handler: net.HandlerFunc(func(s net.Stream) error {
			if input, _ := s.Pending(); string(input) == "a\nb" {
				s.Discard(2)
				_, _ = s.Write([]byte("a\n"))
				latch.Wait()
				if later == "" {
					return nil
				}
				return s.WriteLater([]byte(later))
			}
			return echoLine(s)
		})}))
		testbed.WaitUntil(t, "the stream is in the poller", func() bool {
			testbed.Send(t, c, "first\n")
			testbed.Expect(t, c, "first\n")
			return d.Stats().Events > 2 // more than the listener has had
		})
		testbed.Send(t, c, "a\nb")
		testbed.Expect(t, c, "a\n")
		events := d.Stats().Events
		testbed.Send(t, c, "c\n")
		testbed.WaitUntil(t, "the poller reports it", func() bool { return d.Stats().Events > events })
		latch.Open()
		testbed.Expect(t, c, later+"bc\n")
	})
}

func TestPeekAllocatesOnlyWhatHasArrived(t *testing.T) {
	const clients, announced = 50, 4 << 20
	runForEachLoopCount(t, func(t *testing.T, network string) {
		addr := serve(t, network, func(s net.Stream) error {
			_ = s.SetReadTimeout(time.Nanosecond)
			if _, err := s.Peek(announced); errors.Is(err, io.EOF) {
				return err
			}
			_, err := s.Write([]byte("waiting"))
			return err
		})
		before := testbed.MeasureHeap()
		for range clients {
			c := testbed.Dial(t, addr)
			testbed.Send(t, c, "header")
			testbed.Expect(t, c, "waiting")
		}
		if bytesPerConn := (testbed.MeasureHeap() - before) / clients; bytesPerConn > 64<<10 {
			t.Fatalf("each connection holds %d bytes", bytesPerConn)
		}
	})
}
