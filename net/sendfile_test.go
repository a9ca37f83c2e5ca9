package net_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

// startReadFrom sends r in the background, and then closes s. The byte count must equal expected.
func startReadFrom(s net.Stream, r io.Reader, expected int64) <-chan error {
	return runInBackground(func() error {
		n, err := s.ReadFrom(r)
		if n != expected {
			err = errors.Join(err, fmt.Errorf("ReadFrom counts %d bytes; expected %d", n, expected))
		}
		return errors.Join(err, s.Close())
	})
}

func TestReadFromSendsAFileFromItsPositionAfterEarlierOutput(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		s, c := via.connect(t, new(net.Server))
		file := testbed.NewFile(t, getBulkPayload())
		_, err := file.Seek(1001, io.SeekStart)
		testbed.RequireNoError(t, errors.Join(err, s.TryWrite(getBulkPayload())))
		sent := startReadFrom(s, file, bulkBytes-1001)
		testbed.Expect(t, c, getBulkPayload())
		testbed.Expect(t, c, getBulkPayload()[1001:])
		testbed.ExpectEOF(t, c)
		testbed.RequireNoError(t, testbed.Receive(t, sent, "ReadFrom to return"))
		if copied := file.Copied.Load(); (copied == 0) != (runtime.GOOS == "linux" && via.cert.Server == nil) {
			t.Fatalf("%d bytes went through user space", copied)
		}
	})
}

func TestReadFromRespectsLimitedReader(t *testing.T) {
	const size = 100_000
	runForEachTransport(t, func(t *testing.T, via transport) {
		for _, limit := range []int64{0, 1, size - 1, size, size + 1} {
			s, c := via.connect(t, new(net.Server))
			file, expected := testbed.NewFile(t, getBulkPayload()[:size]), min(limit, size)
			limited := &io.LimitedReader{R: file, N: limit}
			sent := startReadFrom(s, limited, expected)
			testbed.Expect(t, c, getBulkPayload()[:expected])
			testbed.ExpectEOF(t, c)
			testbed.RequireNoError(t, testbed.Receive(t, sent, "ReadFrom to return"))
			if position, _ := file.Seek(0, io.SeekCurrent); position != expected || limited.N != limit-expected {
				t.Fatalf("a limit of %d leaves position %d and N %d", limit, position, limited.N)
			}
		}
	})
}

func TestReadFromStopsAtEndOfTruncatedFile(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		const truncatedSize = bulkBytes - 1<<20
		s, c := via.connect(t, new(net.Server))
		file := testbed.NewFile(t, getBulkPayload())
		sent := startReadFrom(s, file, truncatedSize)
		testbed.Expect(t, c, getBulkPayload()[:1])
		testbed.RequireNoError(t, file.Truncate(truncatedSize))
		testbed.Expect(t, c, getBulkPayload()[1:truncatedSize])
		testbed.ExpectEOF(t, c)
		testbed.RequireNoError(t, testbed.Receive(t, sent, "ReadFrom to return"))
	})
}

func TestReadFromCountsBytesSentBeforeDeadline(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		s, c := via.connect(t, new(net.Server))
		file := testbed.NewFile(t, getBulkPayload())
		testbed.RequireNoError(t, s.SetWriteDeadline(time.Now().Add(20*time.Millisecond)))
		n, err := s.ReadFrom(file)
		expectTimeout(t, err)
		testbed.Expect(t, c, getBulkPayload()[:n])
		testbed.RequireNoError(t, s.SetWriteDeadline(time.Time{}))
		testbed.Send(t, s, "next")
		testbed.Expect(t, c, "next")
	})
}

func TestReadFromReportsAFileThatCannotBeRead(t *testing.T) {
	s, _ := newStreamPair(t, "tcp")
	file, err := os.OpenFile(testbed.NewFile(t, []byte("text")).Name(), os.O_WRONLY, 0)
	testbed.RequireNoError(t, err)
	defer file.Close()
	_, err = s.ReadFrom(file)
	if _, ok := errors.AsType[*os.PathError](err); !ok {
		t.Fatalf("the error is %v; expected the file's", err)
	}
}
