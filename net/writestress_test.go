package net_test

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

// A stressWriter writes a sequence in which each byte encodes the writer's id and the byte's offset.
type stressWriter struct {
	id            int
	acceptedBytes int
	boundaries    map[int]bool // the offsets at which another writer's output may follow
	failed        bool         // a call that returns no count failed, so more than acceptedBytes may arrive
}

const stressWriterCount = 4

func encodeStressByte(id, offset int) byte { return byte(id<<6 | offset%61) }

// writeRandomMessages calls randomly chosen write methods, until callCount calls are made or the stream is closed.
func (w *stressWriter) writeRandomMessages(s net.Stream, callCount int) {
	for range callCount {
		p := make([]byte, 1+rand.IntN(1<<rand.IntN(17)))
		for i := range p {
			p[i] = encodeStressByte(w.id, w.acceptedBytes+i)
		}
		var err error
		n, split := len(p), rand.IntN(len(p))
		switch rand.IntN(4) {
		case 0:
			n, err = s.Write(p)
		case 1:
			err = s.TryWrite(p[:split], p[split:])
			if err != nil {
				n = 0
			}
		case 2:
			err = s.WriteSoon(p[:split], p[split:])
			w.failed = err != nil
		case 3:
			err = s.WriteLater(p[:split], p[split:])
			w.failed = err != nil
		}
		if w.failed {
			return
		}
		w.acceptedBytes += n
		w.boundaries[w.acceptedBytes] = true
		if err != nil && !errors.Is(err, net.ErrOutputFull) && !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
	}
}

// readSlowly reads until an error, and returns nil for io.EOF.
func readSlowly(r io.Reader) (output []byte, err error) {
	for chunk := make([]byte, 32<<10); err == nil; {
		var n int
		n, err = r.Read(chunk[:1+rand.IntN(len(chunk))])
		output = append(output, chunk[:n]...)
		if rand.IntN(8) == 0 {
			time.Sleep(time.Millisecond) // the read rate is the behaviour under test
		}
	}
	if err == io.EOF {
		err = nil
	}
	return output, err
}

// checkStressOutput requires that output is ordered and not interleaved, and if expectComplete, that none is lost.
func checkStressOutput(t *testing.T, writers []*stressWriter, output []byte, expectComplete bool) {
	t.Helper()
	var offsets [stressWriterCount]int
	for i, b := range output {
		w := writers[b>>6]
		if b != encodeStressByte(w.id, offsets[w.id]) {
			t.Fatalf("writer %d: the byte at offset %d is out of sequence", w.id, offsets[w.id])
		}
		offsets[w.id]++
		endsRun := i+1 < len(output) && output[i+1]>>6 != b>>6
		if endsRun && !w.boundaries[offsets[w.id]] && offsets[w.id] < w.acceptedBytes {
			t.Fatalf("writer %d: a write is interleaved at offset %d", w.id, offsets[w.id])
		}
	}
	for _, w := range writers {
		if received := offsets[w.id]; expectComplete && received < w.acceptedBytes || !w.failed && received > w.acceptedBytes {
			t.Fatalf("writer %d: received %d bytes, expected %d", w.id, received, w.acceptedBytes)
		}
	}
}

func runWriteStress(t *testing.T, via transport, setsDeadlines, closesEarly bool) {
	writers := make([]*stressWriter, stressWriterCount)
	for id := range writers {
		writers[id] = &stressWriter{id: id, boundaries: map[int]bool{}}
	}
	var running sync.WaitGroup
	running.Add(1)
	streams := make(chan net.Stream, 1)
	server := &net.Server{MaxOutput: 64 << 10, Logger: new(testbed.Log).Logger(), OnOpen: func(s net.Stream) error {
		defer running.Done()
		err := s.SetSocketOption(syscall.SOL_SOCKET, syscall.SO_SNDBUF, 32<<10)
		streams <- s
		writers[0].writeRandomMessages(s, 40) // WriteLater defers only while a handler runs
		return err
	}}
	client := via.dial(t, via.serve(t, server))
	s := testbed.Receive(t, streams, "the stream")
	for _, w := range writers[1:] {
		running.Go(func() { w.writeRandomMessages(s, 60) })
	}
	var finished atomic.Bool
	defer finished.Store(true)
	go func() {
		for setsDeadlines && !finished.Load() && s.SetWriteDeadline(time.Now().Add(rand.N(4*time.Millisecond))) == nil {
			time.Sleep(rand.N(2 * time.Millisecond)) // some of the deadlines expire
		}
	}()
	closed := runInBackground(func() error {
		if closesEarly {
			time.Sleep(rand.N(10 * time.Millisecond)) // the close races with the writes
		} else {
			running.Wait()
		}
		err := s.Close()
		running.Wait()
		return err
	})
	output, readErr := readSlowly(client)
	closeErr := testbed.Receive(t, closed, "Close and the writes to return")
	mayReset := setsDeadlines || closesEarly
	if !mayReset {
		testbed.RequireNoError(t, errors.Join(readErr, closeErr))
	} else if errors.Is(readErr, os.ErrDeadlineExceeded) {
		t.Fatalf("the stream was not closed: %v", readErr)
	}
	// A unix socket reports no reset, so its EOF does not imply complete output.
	checkStressOutput(t, writers, output, !mayReset || readErr == nil && via.network == "tcp")
	testbed.RequireNoError(t, server.Shutdown(t.Context()))
}

func TestConcurrentWritesDeadlinesAndClosePreserveOutput(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		t.Run("writes", func(t *testing.T) { runWriteStress(t, via, false, false) })
		t.Run("deadlines", func(t *testing.T) { runWriteStress(t, via, true, false) })
		t.Run("early close", func(t *testing.T) { runWriteStress(t, via, false, true) })
		t.Run("deadlines and early close", func(t *testing.T) { runWriteStress(t, via, true, true) })
	})
}
