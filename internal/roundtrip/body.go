package roundtrip

import (
	"errors"
	"io"
	"time"

	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/net"
)

const (
	// minBulkBytes is the remaining body size above which Stream.Gather saves more than it costs.
	minBulkBytes = 16 << 10
	// maxDrainBytes limits how much of a closed body is read in order to reuse the connection.
	maxDrainBytes = 256 << 10
)

// DrainTimeout limits the time for that read. Both limits are net/http's. Only tests change it.
var DrainTimeout = 50 * time.Millisecond

var errBodyAbandoned = errors.New("the response body was closed before its end")

// A responseBody is the http.Response.Body that reads from the connection.
type responseBody struct{ *blockingAttempt }

func (b responseBody) Read(p []byte) (int, error) {
	b.bodyMu.Lock()
	defer b.bodyMu.Unlock()
	if b.bodyErr != nil || len(p) == 0 {
		return 0, b.bodyErr
	}
	a := &b.attempt
	if remaining := a.Body.Remaining(); remaining > minBulkBytes {
		a.conn.Stream.Gather(remaining)
	}
	n, err := a.Body.Read(&a.conn.Stream, p)
	switch {
	case err == io.EOF:
		a.Body.MergeTrailers(&b.response.Trailer)
		b.endRead(nil)
	case err != nil:
		err = convertBodyError(b.failRead(err))
	}
	b.bodyErr = err
	return n, err
}

// Close does not wait for the rest of the body. If that arrives within DrainTimeout and
// maxDrainBytes, the connection is reused.
func (b responseBody) Close() error {
	if !b.bodyMu.TryLock() {
		b.attempt.closeConn() // another goroutine is blocked in Read
		b.bodyMu.Lock()
	}
	defer b.bodyMu.Unlock()
	if b.bodyErr == nil {
		b.discardRest()
	}
	b.bodyErr = ErrReadAfterClose
	return nil
}

func (b responseBody) discardRest() {
	a := &b.attempt
	input, _ := a.conn.Stream.Pending()
	skipped, err := a.Body.Skip(input, nil)
	a.conn.Stream.Discard(skipped)
	switch {
	case err != nil || a.Body.Done():
		b.endRead(err)
	case !a.KeepAlive || a.isWriting() || a.writeFailed || a.Body.Remaining() > maxDrainBytes:
		b.endRead(errBodyAbandoned)
	default:
		b.stopWatchingContext() // callers usually cancel it after Close
		go b.drain(time.AfterFunc(DrainTimeout, a.closeConn))
	}
}

// drain discards the rest of a closed body. It does not need bodyMu, because Read and Close
// return early once bodyErr is set.
func (b responseBody) drain(timer *time.Timer) {
	defer timer.Stop()
	scratch := buffer.Get(minBulkBytes)
	defer scratch.Release()
	a := &b.attempt
	for totalBytes := 0; totalBytes <= maxDrainBytes; {
		n, err := a.Body.Read(&a.conn.Stream, scratch.Available())
		if err == io.EOF {
			b.endRead(nil)
			return
		}
		if err != nil {
			break
		}
		totalBytes += n
	}
	b.endRead(errBodyAbandoned)
}

// A tunnelBody is the writable body of a 101 response or an accepted CONNECT.
type tunnelBody struct {
	net.Stream
	owner *blockingAttempt
}

// openTunnel passes the connection to the caller of Do. From then on neither the request's
// context, ResponseTimeout nor the pool's limits apply to it.
func (b *blockingAttempt) openTunnel() tunnelBody {
	conn := b.attempt.conn
	b.stopWatchingContext()
	_ = conn.Stream.SetWriteTimeout(0) // if the stream is closed, the next call reports it
	if conn.Pooled != nil {
		conn.Pooled.RemoveFromPool()
	}
	return tunnelBody{conn.Stream, b}
}

// Close closes the connection and the request body.
func (t tunnelBody) Close() error {
	t.owner.attempt.closeConn()
	t.owner.upload.stop()
	return nil
}
