package sys

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

// runForEachPath runs test with a batch that uses io_uring, and with one that makes plain calls.
func runForEachPath(t *testing.T, test func(t *testing.T, b *CallBatch)) {
	t.Run("io_uring", func(t *testing.T) {
		if !HasRing() {
			t.Skip("io_uring is disabled or forbidden")
		}
		var b CallBatch
		defer b.Close()
		test(t, &b)
		if b.ring.state != ringOpen {
			t.Errorf("the ring's state is %d; expected it to be open", b.ring.state)
		}
	})
	t.Run("plain calls", func(t *testing.T) {
		var b CallBatch
		b.Close()
		test(t, &b)
	})
}

func openTestPair(t *testing.T) (sender, receiver int) {
	t.Helper()
	sender, receiver, ok := openProbePair()
	if !ok {
		t.Fatal("cannot open a socket pair")
	}
	return sender, receiver
}

func TestCallBatchResults(t *testing.T) {
	runForEachPath(t, func(t *testing.T, b *CallBatch) {
		sender, receiver := openTestPair(t)
		defer Close(receiver)
		expected := []Call{
			{Op: OpPeek, FD: receiver, N: len(probeBytes)},
			{Op: OpRecv, FD: receiver, N: len(probeBytes)},
			{Op: OpRecv, FD: receiver, Errno: unix.EAGAIN},
			{Op: OpSend, FD: sender, N: 8},
			{Op: OpRecv, FD: receiver, N: 8},
			{Op: OpSend, FD: -1, Errno: unix.EBADF},
		}
		afterClose := []Call{{Op: OpRecv, FD: receiver}, {Op: OpSendMore, FD: receiver, Errno: unix.EPIPE}}
		for _, calls := range [][]Call{append(expected, Call{Op: OpClose, FD: sender}), afterClose} {
			for _, c := range calls {
				if c.Op != OpClose {
					c.Data = make([]byte, 8)
				}
				b.Add(c.Op, c.FD, c.Data)
			}
			b.Submit()
			for i, c := range calls {
				if result := b.NextResult(); result.N != c.N || result.Errno != c.Errno {
					t.Errorf("call %d returned %d and errno %d; expected %d and %d", i, result.N, result.Errno, c.N, c.Errno)
				}
			}
		}
	})
}

func TestCallBatchDoesNotWaitForFullSocket(t *testing.T) {
	runForEachPath(t, func(t *testing.T, b *CallBatch) {
		sender, receiver := openTestPair(t)
		defer Close(sender)
		defer Close(receiver)
		data := make([]byte, 16<<20)
		b.Add(OpSend, sender, data)
		b.Add(OpSend, sender, data)
		b.Submit()
		if first, second := b.NextResult(), b.NextResult(); first.N == 0 || first.N == len(data) || second.Errno != unix.EAGAIN {
			t.Errorf("the sends returned %d and then errno %d; expected a partial send and EAGAIN", first.N, second.Errno)
		}
	})
}

func TestCallBatchKeepsOrderAcrossSubmissions(t *testing.T) {
	runForEachPath(t, func(t *testing.T, b *CallBatch) {
		sender, receiver := openTestPair(t)
		defer Close(sender)
		defer Close(receiver)
		received := make([]byte, MaxBatchCalls)
		_, _ = Recv(receiver, received) // discards probeBytes
		for _, callCount := range []int{3, MaxBatchCalls, MaxBatchCalls - 1, 2, MaxBatchCalls, MaxBatchCalls} {
			sent := make([]byte, callCount)
			for i := range sent {
				sent[i] = byte(i + callCount)
				b.Add(OpSend, sender, sent[i:i+1])
			}
			b.Submit()
			for range sent {
				b.NextResult()
			}
			if n, _ := Recv(receiver, received); !slices.Equal(received[:n], sent) {
				t.Fatalf("received %v; expected %v", received[:n], sent)
			}
		}
	})
}

func TestCallBatchMakesPlainCallsAfterRingFails(t *testing.T) {
	var b CallBatch
	defer b.Close()
	if !HasRing() || !b.ring.open() {
		t.Skip("io_uring is disabled or forbidden")
	}
	sender, receiver := openTestPair(t)
	defer Close(sender)
	defer Close(receiver)
	// io_uring_enter now fails, as under a seccomp filter that was installed later.
	if err := unix.Dup3(sender, b.ring.fd, unix.O_CLOEXEC); err != nil {
		t.Fatal(err)
	}
	b.Add(OpRecv, receiver, make([]byte, 1))
	b.Add(OpRecv, receiver, make([]byte, 8))
	b.Submit()
	if received := string(b.NextResult().Data) + string(b.NextResult().Data[:2]); received != probeBytes || b.ring.state != ringClosed {
		t.Errorf("received %q, and the ring's state is %d; expected %q and a closed ring", received, b.ring.state, probeBytes)
	}
}
