package net_test

import (
	"bytes"
	"io"
	"syscall"
	"testing"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

// batchedClientCount is enough for several batches.
const batchedClientCount = 150

// A batchFixture has idle connections to a server with one worker.
type batchFixture struct {
	dispatcher *dispatcher.Dispatcher
	server     *net.Server
	clients    []halfCloser
	streams    []net.Stream
}

func newBatchFixture(t *testing.T, via transport, h net.HandlerFunc) *batchFixture {
	t.Helper()
	streams := make(chan net.Stream, 1)
	f := &batchFixture{dispatcher: newTestDispatcher(t, dispatcher.Options{MaxWorkers: 1})}
	f.server = &net.Server{Dispatcher: f.dispatcher, Handler: h, Guarded: via.network == "unix", OnOpen: func(s net.Stream) error {
		streams <- s
		return nil
	}}
	addr := via.serve(t, f.server)
	for range batchedClientCount {
		f.clients = append(f.clients, via.dial(t, addr))
		f.streams = append(f.streams, testbed.Receive(t, streams, "the stream"))
	}
	return f
}

// queueEvents calls cause for each client while the worker is blocked, so that the streams' tasks are consecutive.
func (f *batchFixture) queueEvents(t *testing.T, cause func(index int, client halfCloser)) {
	t.Helper()
	waitForIdleDispatcher(t, f.dispatcher)
	started, proceed := make(chan struct{}), make(chan struct{})
	defer close(proceed)
	testbed.RequireNoError(t, f.dispatcher.Go(func() {
		close(started)
		<-proceed
	}))
	<-started
	for i, client := range f.clients {
		cause(i, client)
	}
	testbed.WaitUntil(t, "every task to be queued", func() bool { return f.dispatcher.Stats().Queued >= len(f.clients) })
}

func TestBatchedStreamsReceiveTheirOwnInput(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		f := newBatchFixture(t, via, echo)
		sizes := []int{1, net.SmallReadSize, 700, net.SmallReadSize + 1, net.SmallReadSize - 1, net.MaxCopiedReadBytes, 5, net.MaxCopiedReadBytes + 1, 30 << 10}
		for round := range 3 {
			newMessage := func(index int) []byte { return testbed.NewPayload(index, sizes[(index+round)%len(sizes)]) }
			f.queueEvents(t, func(i int, client halfCloser) { testbed.Send(t, client, newMessage(i)) })
			for i, client := range f.clients {
				testbed.Expect(t, client, newMessage(i))
			}
		}
	})
}

func TestBatchedStreamsEndIndependently(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		f := newBatchFixture(t, via, func(s net.Stream) error {
			input, _ := s.Pending()
			isLast := string(input) == "last"
			if err := echo(s); err != nil || !isLast {
				return err
			}
			return net.ErrDone
		})
		const continues, halfCloses, sendsLast, disconnects, isAborted, kindCount = 0, 1, 2, 3, 4, 5
		f.queueEvents(t, func(i int, client halfCloser) {
			if i%kindCount == sendsLast {
				testbed.Send(t, client, "last")
				return
			}
			testbed.Send(t, client, "more")
			switch i % kindCount {
			case halfCloses:
				testbed.RequireNoError(t, client.CloseWrite())
			case disconnects:
				testbed.RequireNoError(t, client.Close())
			case isAborted:
				testbed.RequireNoError(t, f.streams[i].Abort())
			}
		})
		for i, client := range f.clients {
			switch i % kindCount {
			case continues:
				testbed.Expect(t, client, "more")
				ping(t, client)
			case halfCloses:
				testbed.Expect(t, client, "more")
				testbed.ExpectEOF(t, client)
			case sendsLast:
				testbed.Expect(t, client, "last")
				testbed.ExpectEOF(t, client)
			case isAborted:
				testbed.ExpectClosed(t, client)
			}
		}
		testbed.WaitUntil(t, "the other streams to close", func() bool { return f.server.Stats().Conns == batchedClientCount/kindCount })
	})
}

func TestBatchedSendToFullSocketDelaysNoOtherStream(t *testing.T) {
	reply := testbed.NewPayload(0, 8<<10)
	f := newBatchFixture(t, transport{network: "unix"}, func(s net.Stream) error {
		s.Discard(1)
		if err := s.WriteLater(reply); err != nil {
			return err
		}
		return net.ErrDone
	})
	isStalled := func(index int) bool { return index%3 == 0 }
	f.queueEvents(t, func(i int, client halfCloser) {
		if isStalled(i) {
			testbed.RequireNoError(t, f.streams[i].SetSocketOption(syscall.SOL_SOCKET, syscall.SO_SNDBUF, 1))
		}
		testbed.Send(t, client, "x")
	})
	for _, readsStalled := range []bool{false, true} {
		for i, client := range f.clients {
			if isStalled(i) != readsStalled {
				continue
			}
			if received, err := io.ReadAll(client); err != nil || !bytes.Equal(received, reply) {
				t.Fatalf("client %d received %d bytes and %v; expected the reply of %d bytes", i, len(received), err, len(reply))
			}
		}
	}
}
