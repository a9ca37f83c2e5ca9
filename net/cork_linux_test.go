package net_test

import (
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

func writeCorked(t *testing.T, s net.Stream, data string) {
	t.Helper()
	s.Cork()
	testbed.Send(t, s, data)
}

func TestCorkedWritesSharePackets(t *testing.T) {
	stream, client := transport{network: "tcp"}.connect(t, &net.Server{})
	countSegments := func() uint32 {
		info, err := stream.GetTCPInfo()
		testbed.RequireNoError(t, err)
		return info.Data_segs_out
	}
	testbed.WaitUntil(t, "a burst that is not preempted", func() bool {
		previousCount := countSegments()
		for range 4 {
			writeCorked(t, stream, "ab")
		}
		testbed.Send(t, stream, "end")
		testbed.Expect(t, client, "ababababend")
		return countSegments()-previousCount <= 1
	})
}

func TestCorkedWriteIsSentByTimer(t *testing.T) {
	const kernelDelay = 200 * time.Millisecond // after which TCP sends the output by itself
	runForEachTransport(t, func(t *testing.T, via transport) {
		stream, client := via.connect(t, &net.Server{})
		for range 3 {
			testbed.WaitUntil(t, "output that precedes the kernel's timer", func() bool {
				start := time.Now()
				writeCorked(t, stream, "tail")
				testbed.Expect(t, client, "tail")
				return time.Since(start) < kernelDelay/2
			})
		}
	})
}

func TestCorkedWritePrecedesAbort(t *testing.T) {
	stream, client := transport{network: "tcp"}.connect(t, &net.Server{})
	writeCorked(t, stream, "tail")
	testbed.RequireNoError(t, stream.Abort())
	testbed.Expect(t, client, "tail")
	testbed.ExpectReset(t, client)
}

func TestLargeReplyIsCorkedOnlyBeforePipelinedMessage(t *testing.T) {
	reply := testbed.NewPayload(0, 9<<10)
	corked := make(chan bool, 2)
	client := testbed.Dial(t, serve(t, "tcp", func(s net.Stream) error {
		if s.Discard(1) == 0 {
			return nil
		}
		defer func() { corked <- s.IsCorked() }()
		return s.WriteLater(reply)
	}))
	testbed.WaitUntil(t, "a run that is not preempted", func() bool {
		testbed.Send(t, client, "ab")
		testbed.Expect(t, client, reply)
		testbed.Expect(t, client, reply)
		isFirstCorked := testbed.Receive(t, corked, "the first reply")
		if testbed.Receive(t, corked, "the last reply") {
			t.Fatal("the last reply was corked")
		}
		return isFirstCorked
	})
}

func TestCorkedWritePrecedesCloseWithUnreadInput(t *testing.T) {
	stream, client := transport{network: "tcp"}.connect(t, &net.Server{})
	testbed.RequireNoError(t, stream.Detach())
	testbed.Send(t, client, "unread")
	testbed.WaitUntil(t, "the input to arrive", func() bool {
		info, err := stream.GetTCPInfo()
		testbed.RequireNoError(t, err)
		return info.Bytes_received > 0
	})
	writeCorked(t, stream, "tail")
	testbed.RequireNoError(t, stream.Close())
	testbed.Expect(t, client, "tail")
	testbed.ExpectClosed(t, client)
}
