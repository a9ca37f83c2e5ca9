package net_test

import (
	"errors"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

// newByteEchoHandler takes each byte for a message. It calls beforeReply, and then echoes the byte with WriteLater.
func newByteEchoHandler(beforeReply func(s net.Stream, message byte)) net.HandlerFunc {
	return func(s net.Stream) error {
		input, err := s.Pending()
		if len(input) == 0 {
			return err
		}
		s.Discard(1)
		beforeReply(s, input[0])
		return s.WriteLater(input[:1])
	}
}

func TestPipelinedRepliesShareOneWrite(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		var deferredCount atomic.Int32
		client := via.dial(t, via.serve(t, &net.Server{Handler: newByteEchoHandler(func(s net.Stream, _ byte) {
			if s.HasDeferredOutput() {
				deferredCount.Add(1)
			}
		})}))
		const messages = "abcdefgh"
		testbed.WaitUntil(t, "a run that is not preempted", func() bool {
			deferredCount.Store(0)
			testbed.Send(t, client, messages)
			testbed.Expect(t, client, messages)
			return int(deferredCount.Load()) == len(messages)-1
		})
	})
}

func TestPipelinedReplyDoesNotWaitForLaterHandler(t *testing.T) {
	waits := map[string]func(proceed <-chan struct{}){
		"blocks": func(proceed <-chan struct{}) { <-proceed },
		"computes": func(proceed <-chan struct{}) {
			for len(proceed) == 0 {
				continue
			}
			<-proceed
		},
	}
	for name, wait := range waits {
		t.Run(name, func(t *testing.T) {
			runForEachTransport(t, func(t *testing.T, via transport) {
				proceed := make(chan struct{}, 1)
				client := via.dial(t, via.serve(t, &net.Server{
					Dispatcher: newTestDispatcher(t, dispatcher.Options{MaxWorkers: 1}),
					Handler: newByteEchoHandler(func(_ net.Stream, message byte) {
						if message == '-' {
							wait(proceed)
						}
					}),
				}))
				testbed.Send(t, client, "abc--de-f")
				for _, expected := range []string{"abc", "-", "-de"} {
					testbed.Expect(t, client, expected)
					proceed <- struct{}{}
				}
				testbed.Expect(t, client, "-f")
			})
		})
	}
}

func TestPipelinedRepliesPrecedeAbort(t *testing.T) {
	aborts := map[string]func(s net.Stream){
		"Abort":  func(s net.Stream) { _ = s.Abort() },
		"panic":  func(net.Stream) { panic(errors.ErrUnsupported) },
		"Goexit": func(net.Stream) { runtime.Goexit() },
	}
	for name, abort := range aborts {
		t.Run(name, func(t *testing.T) {
			client := testbed.Dial(t, serveWith(t, "tcp", &net.Server{
				Logger: new(testbed.Log).Logger(),
				Handler: newByteEchoHandler(func(s net.Stream, message byte) {
					if message == '-' {
						abort(s)
					}
				}),
			}))
			testbed.Send(t, client, "abc-d")
			testbed.Expect(t, client, "abc")
			testbed.ExpectReset(t, client)
		})
	}
}

func TestPauseReadsInterruptsPipelinedMessages(t *testing.T) {
	streams := make(chan net.Stream, 1)
	client := testbed.Dial(t, serve(t, "tcp", newByteEchoHandler(func(s net.Stream, message byte) {
		if message == '-' {
			_ = s.PauseReads()
			streams <- s
		}
	})))
	testbed.Send(t, client, "ab-cd")
	testbed.Expect(t, client, "ab-")
	expectNoInput(t, client)
	testbed.RequireNoError(t, testbed.Receive(t, streams, "the stream").ResumeReads())
	testbed.Expect(t, client, "cd")
}

func TestPipelinedMessagesDoNotStarveOtherStreams(t *testing.T) {
	const slowMessageCount = 10_000
	var servedCount atomic.Int32
	addr := serveWith(t, "tcp", &net.Server{
		Dispatcher: newTestDispatcher(t, dispatcher.Options{MaxWorkers: 1}),
		Handler: newByteEchoHandler(func(_ net.Stream, message byte) {
			if message == '-' {
				time.Sleep(time.Millisecond)
				servedCount.Add(1)
			}
		}),
	})
	pipeliningClient := testbed.Dial(t, addr)
	testbed.Send(t, pipeliningClient, strings.Repeat("-", slowMessageCount))
	testbed.Expect(t, pipeliningClient, "--")
	ping(t, testbed.Dial(t, addr))
	if servedCount.Load() == slowMessageCount {
		t.Fatal("another stream was served only after all pipelined messages")
	}
}

func TestPipelinedStreamIsArmedWithoutEAGAIN(t *testing.T) {
	armed := make(chan bool, 2)
	listener := testbed.Listen(t, "tcp")
	testbed.Send(t, testbed.Dial(t, listener.Addr()), "ab") // so that the first read succeeds
	testbed.ServeOn(t, listener, &net.Server{Handler: newByteEchoHandler(func(s net.Stream, _ byte) { armed <- s.IsArmed() })})
	if first, second := testbed.Receive(t, armed, "a call"), testbed.Receive(t, armed, "a call"); first || !second {
		t.Fatalf("the stream was armed in the first call: %t, and in the second: %t; expected only the second", first, second)
	}
}

func TestInputAfterOnOpenWithoutHandlerClosesStream(t *testing.T) {
	client := testbed.Dial(t, serveWith(t, "tcp", &net.Server{Logger: new(testbed.Log).Logger(), OnOpen: func(s net.Stream) error {
		_, err := s.Peek(2)
		s.Discard(1)
		return err
	}}))
	testbed.Send(t, client, "ab")
	testbed.ExpectEOF(t, client)
}
