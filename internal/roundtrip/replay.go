package roundtrip

import (
	"errors"
	"fmt"
	"io"
	"sync"
)

// maxReplayBytes is how much of a body without GetBody may have been read, for its request to be retried.
const maxReplayBytes = 64 << 10

var errBodyRewound = errors.New("the request body has been passed to another attempt")

func (c *TransportConfig) newReplayError(cause error) error {
	return fmt.Errorf("%s: cannot retry a request after over %d bytes of its body were read: set Request.GetBody: %w", c.ErrorPrefix, maxReplayBytes, cause)
}

// A replayBuffer retains the start of a request body that has no GetBody. An upload reads ahead of the server's
// decision, so otherwise no such request could be retried after GOAWAY or REFUSED_STREAM.
type replayBuffer struct {
	source io.ReadCloser
	readMu sync.Mutex // held during a read of source, which may outlast its attempt

	mu          sync.Mutex // guards the fields below
	reader      *replayReader
	data        []byte // all that source has returned, unless isTruncated
	err         error  // of source
	isTruncated bool
	isClosed    bool
}

// A replayReader is the body of one attempt.
type replayReader struct {
	buffer *replayBuffer
	offset int // in buffer.data
}

// rewind returns the body from its start, and disables the previous result. It returns nil if that is not possible.
func (b *replayBuffer) rewind() io.ReadCloser {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.isTruncated || b.isClosed && b.err != io.EOF {
		return nil
	}
	b.reader = &replayReader{buffer: b}
	return b.reader
}

func (r *replayReader) Read(p []byte) (n int, err error) {
	b := r.buffer
	// An earlier attempt may hold readMu until the server has answered the retained bytes.
	n, isServed, err := r.readRetained(p, false)
	if isServed {
		return n, err
	}
	b.readMu.Lock()
	defer b.readMu.Unlock()
	n, isServed, err = r.readRetained(p, true)
	if isServed {
		return n, err
	}
	n, err = b.source.Read(p)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.err = err
	if !b.isTruncated {
		b.data = append(b.data, p[:n]...)
		r.offset += n
	}
	return n, err
}

// readRetained serves a read that does not need the source. mayTruncate requires readMu, since the result of
// an earlier attempt's read must be retained.
func (r *replayReader) readRetained(p []byte, mayTruncate bool) (n int, isServed bool, err error) {
	b := r.buffer
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.reader != r:
		return 0, true, errBodyRewound
	case r.offset < len(b.data):
		n = copy(p, b.data[r.offset:])
		r.offset += n
		return n, true, nil
	case mayTruncate && b.err == nil && len(b.data) > maxReplayBytes:
		b.data, b.isTruncated = nil, true
	}
	return 0, b.err != nil, b.err
}

// Close closes the source once, unless another attempt has taken it.
func (r *replayReader) Close() error {
	b := r.buffer
	b.mu.Lock()
	closesSource := b.reader == r && !b.isClosed
	b.isClosed = b.isClosed || closesSource
	b.mu.Unlock()
	if !closesSource {
		return nil
	}
	return b.source.Close()
}
