package net_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

func expectShutdownWaits(t *testing.T, s *net.Server) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	expectErrorIs(t, s.Shutdown(ctx), context.DeadlineExceeded)
}

func TestHooksRunOnceAroundTheHandler(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		var calls testbed.Log
		s := &net.Server{
			OnOpen:  func(s net.Stream) error { fmt.Fprint(&calls, "open "); return s.WriteLater([]byte("hello ")) },
			Handler: net.HandlerFunc(func(s net.Stream) error { fmt.Fprint(&calls, "serve "); return echo(s) }),
			OnClose: func(net.Stream) { fmt.Fprint(&calls, "close") },
		}
		c := via.dial(t, via.serve(t, s))
		testbed.Send(t, c, "early")
		testbed.Expect(t, c, "hello early")
		testbed.RequireNoError(t, errors.Join(c.Close(), s.Shutdown(t.Context())))
		calls.WaitForMatch(t, `^(open (serve )+close)$`)
	})
}

func TestOnOpenWritesAndAttachesBeforeInput(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		addr := via.serve(t, &net.Server{OnOpen: func(s net.Stream) error {
			total := 0
			return errors.Join(s.TryWrite([]byte("hello")), s.Attach(net.HandlerFunc(func(s net.Stream) error {
				input, _ := s.Pending()
				total += s.Discard(len(input))
				return s.WriteLater(fmt.Append(nil, total))
			})))
		}})
		for range 2 {
			c := via.dial(t, addr)
			testbed.Expect(t, c, "hello")
			for _, expected := range []string{"1", "2"} {
				testbed.Send(t, c, "x")
				testbed.Expect(t, c, expected)
			}
		}
	})
}

func TestHandlerReceivesInputPeekedByOnOpen(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		c := via.dial(t, via.serve(t, &net.Server{OnOpen: func(s net.Stream) error {
			if _, err := s.Write([]byte("hello")); err != nil {
				return err
			}
			_, err := s.Peek(1)
			return err
		}}))
		testbed.Expect(t, c, "hello")
		ping(t, c)
	})
}

func TestFailingHooksCloseOnlyTheirStream(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		var log testbed.Log
		var opens, closes atomic.Int32
		dialDone := testbed.NewLatch(t)
		s := &net.Server{
			Logger:     log.Logger(),
			Dispatcher: newTestDispatcher(t, dispatcher.Options{Logger: log.Logger()}),
			OnOpen: func(s net.Stream) error {
				switch opens.Add(1) {
				case 1:
					return errors.Join(s.WriteLater([]byte("busy")), errors.New("rejected by OnOpen"))
				case 2:
					dialDone.Wait() // a reset could fail the dial
					panic("in OnOpen")
				}
				return nil
			},
			OnClose: func(net.Stream) { closes.Add(1); panic("in OnClose") },
		}
		addr := via.serve(t, s)
		rejected := via.dial(t, addr)
		testbed.Expect(t, rejected, "busy")
		testbed.ExpectEOF(t, rejected)
		aborted := via.dial(t, addr)
		dialDone.Open()
		testbed.ExpectClosed(t, aborted)
		ping(t, via.dial(t, addr))
		testbed.RequireNoError(t, errors.Join(rejected.Close(), s.Shutdown(t.Context())))
		for _, text := range []string{"rejected by OnOpen", "in OnOpen", "in OnClose"} {
			log.WaitForText(t, text)
		}
		if closes.Load() != 3 {
			t.Fatalf("OnClose ran %d times for 3 streams", closes.Load())
		}
	})
}

func TestFailedHandshakeCallsNoHook(t *testing.T) {
	var log testbed.Log
	s := &net.Server{
		Logger:  log.Logger(),
		OnOpen:  func(net.Stream) error { t.Error("OnOpen was called"); return nil },
		OnClose: func(net.Stream) { t.Error("OnClose was called") },
	}
	c := testbed.Dial(t, transport{"tcp", testbed.NewCertificate(t)}.serve(t, s))
	testbed.Send(t, c, "this is plain text\n")
	testbed.ExpectClosed(t, c)
	testbed.RequireNoError(t, errors.Join(c.Close(), s.Shutdown(t.Context())))
}

func TestShutdownWaitsForOnClose(t *testing.T) {
	runForEachLoopCount(t, func(t *testing.T, network string) {
		entered, latch := testbed.NewLatch(t), testbed.NewLatch(t)
		s := &net.Server{OnClose: func(net.Stream) { entered.Open(); latch.Wait() }}
		c := testbed.Dial(t, transport{network: network}.serve(t, s))
		ping(t, c)
		testbed.RequireNoError(t, c.Close())
		testbed.Receive(t, entered.C, "OnClose")
		expectShutdownWaits(t, s)
		latch.Open()
		testbed.RequireNoError(t, s.Shutdown(t.Context()))
	})
}

func TestHandlerAndOnCloseNeverRunConcurrently(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		entered, latch, closed := testbed.NewLatch(t), testbed.NewLatch(t), make(chan int, 1)
		calls := 0 // a plain counter, for the race detector
		stream, c := transport{network: network}.connect(t, &net.Server{
			Handler: net.HandlerFunc(func(net.Stream) error {
				entered.Open()
				latch.Wait()
				calls++
				return nil
			}),
			OnClose: func(net.Stream) { closed <- calls },
		})
		testbed.Send(t, c, "one")
		testbed.Receive(t, entered.C, "the handler")
		testbed.Send(t, c, "two")
		testbed.RequireNoError(t, errors.Join(stream.PauseReads(), stream.ResumeReads(), stream.Close()))
		testbed.ExpectClosed(t, c)
		latch.Open()
		if n := testbed.Receive(t, closed, "OnClose"); n != 1 {
			t.Fatalf("%d calls of the handler had ended before OnClose; expected 1", n)
		}
	})
}

func TestOnOpenSeesInputThatPrecededAccept(t *testing.T) {
	for _, network := range []string{"tcp", "unix"} {
		t.Run(network, func(t *testing.T) {
			listener := testbed.Listen(t, network)
			client := testbed.Dial(t, listener.Addr())
			testbed.Send(t, client, "request")
			testbed.ServeOn(t, listener, &net.Server{OnOpen: func(s net.Stream) error {
				input, _ := s.Pending()
				_ = s.WriteLater([]byte("rejected "), input)
				return net.ErrDone
			}})
			testbed.Expect(t, client, "rejected request")
			testbed.ExpectEOF(t, client)
		})
	}
}
