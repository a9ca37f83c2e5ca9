package uwsgi

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/baton/baton/internal/backoff"
	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/spool"
)

// This file handles a response that starts while the request body is unread. There are two hazards:
//
//   - Once nginx has the response's header, it stops sending a body that is blocked. So the body
//     from a front end is spooled before the header is sent.
//   - Apache and many clients read nothing until they have sent everything. So the body from any
//     peer is spooled while a write is blocked, and discarded if the spool fails.
//
// A failure here never fails the response, only a later read of bytes that were lost.

const (
	// bodyPauseTimeout is how long a response waits for a body that may never be sent, as with auth_request.
	bodyPauseTimeout = 250 * time.Millisecond
	// unspooledBodyTimeout is how long a handler that reads the body waits for the peer after spooling has failed.
	unspooledBodyTimeout = 5 * time.Second

	// A blocked write is interrupted to check for input. The interval doubles while there is none.
	minPollInterval = 10 * time.Millisecond
	maxPollInterval = 500 * time.Millisecond
	// maxDrainDuration is how long input is read before the blocked write is tried again.
	maxDrainDuration = 100 * time.Millisecond
	// discardDelay is how long a write must be blocked before input that cannot be spooled is discarded.
	discardDelay = time.Second

	// maxKeepAliveRemainder is the largest unread remainder for which the response keeps the connection alive.
	maxKeepAliveRemainder = 256 << 10
	// skipTimeout is how long such a remainder may take to arrive after the response.
	skipTimeout = 5 * time.Second
)

var errBodyDiscarded = errors.New("uwsgi: the rest of the request body was discarded")

// needsUnreadBodyHandling reports whether prepareUnreadBody must run before h is sent.
func (p *streamProtocol) needsUnreadBodyHandling(h *responseHeader) bool {
	return h.isStreamed && !p.hijacking && p.body.hasUnreadInput()
}

// prepareUnreadBody spools a body that has not failed, because a uwsgi peer is always a front end.
func (p *uwsgiProtocol) prepareUnreadBody() {
	if !p.state.request.body.hasFailed() {
		p.body.spoolRemainder(0)
	}
}

// prepareUnreadBody spools the body if the peer may be nginx, and decides about 100 Continue and keep-alive.
func (p *http1Protocol) prepareUnreadBody(status int) {
	b, handlerBody := &p.body, &p.state.request.body
	if handlerBody.hasFailed() || status >= http.StatusMultipleChoices {
		// A rejection must not wait for the upload that it rejects.
		b.suppressContinue()
		p.closing = p.closing || b.hasUnreadInput()
		return
	}
	if b.sendContinue() != nil { // the header's write fails too
		return
	}
	if p.fullDuplex {
		// nginx cannot do full duplex, but it sends a body with a length and without a pause.
		if handlerBody.length != noLength && p.getPeerInfo().isFrontEnd(p.rawHeader, &p.parsed) {
			b.spoolRemainder(bodyPauseTimeout)
		}
		return
	}
	// Not every nginx can be identified. So any internal peer is treated as one once the handler
	// has read the body after a write, and so depends on the rest.
	if peer := p.getPeerInfo(); peer.isFrontEnd(p.rawHeader, &p.parsed) || handlerBody.readAfterWrite.Load() && peer.internal {
		b.spoolRemainder(0)
	} else {
		b.leftInSocket.Store(true)
	}
	p.closing = p.closing || b.remainingBytes.Load() > maxKeepAliveRemainder
}

// spoolRemainder moves the rest of the body from the socket to the spool, as far as that works.
// If pollTimeout is positive, it stops at the first pause of that length.
func (b *streamBody) spoolRemainder(pollTimeout time.Duration) {
	if !b.lockUnlessStalled(pollTimeout > 0) {
		return
	}
	defer b.unlock()
	if !b.started.Load() && b.spoolNextChunk(bodyPauseTimeout) == 0 {
		return
	}
	for b.spoolNextChunk(pollTimeout) > 0 {
		continue
	}
	if b.spoolErr != nil {
		b.timeBudget.limitTo(unspooledBodyTimeout)
	}
}

// lockUnlessStalled fails if another goroutine is blocked in a read of a body that does not start, or
// with stopAtPause, of one that pauses.
func (b *streamBody) lockUnlessStalled(stopAtPause bool) bool {
	select {
	case b.readLock <- struct{}{}:
		return true
	case <-time.After(bodyPauseTimeout):
	}
	if stopAtPause || !b.started.Load() {
		return false
	}
	b.lock()
	return true
}

// spoolNextChunk makes one read into the spool, and returns its size. It needs readLock.
func (b *streamBody) spoolNextChunk(pollTimeout time.Duration) int {
	if b.spoolErr != nil || b.err != nil || b.framing.Done() {
		return 0
	}
	if b.spool.Len() == 0 {
		b.releaseSpool()
	}
	config := b.owner.state.config
	if requiredBytes := b.spooledBytes + max(b.framing.Remaining(), 1); requiredBytes > config.maxSpoolSize {
		b.failSpool(fmt.Errorf("%w: spooling it needs at least %d bytes, and Server.MaxSpoolSize is %d", ErrBodyTooLarge, requiredBytes, config.maxSpoolSize))
		return 0
	}
	n, _ := b.readStream(b.spool.Available(), pollTimeout) // b.err keeps an error for the handler's read
	b.spooledBytes += int64(n)
	totalBytes := config.spooledBytes.Add(int64(n))
	if err := b.spool.Commit(n); err != nil {
		b.failSpool(err)
	} else if totalBytes > config.maxSpoolTotal && !b.framing.Done() {
		b.failSpool(fmt.Errorf("all spools hold %d bytes, and Server.MaxSpoolTotal is %d", totalBytes, config.maxSpoolTotal))
	}
	return n
}

func (b *streamBody) failSpool(cause error) {
	b.spoolErr = cause
	b.owner.state.logWarning("uwsgi: cannot spool a request body", cause)
}

func (b *streamBody) releaseSpool() {
	b.spool.Reset()
	if b.spooledBytes > 0 {
		b.owner.state.config.spooledBytes.Add(-b.spooledBytes)
	}
	b.spooledBytes = 0
}

// discardNextChunk makes one read, drops the bytes, and returns their count. It needs readLock.
func (b *streamBody) discardNextChunk(pollTimeout time.Duration) int {
	sink := buffer.Get(spool.ChunkBytes)
	defer sink.Release()
	n, _ := b.readFramed(sink.Available(), pollTimeout) // n is zero at the latest in the next call
	if n > 0 && b.err == nil {
		_ = b.recordReadError(errBodyDiscarded) // b.err keeps it for the handler's read
	}
	return n
}

// mayDeadlockOnWrite reports whether the peer may be blocked in sending the body, and so not read.
func (p *streamProtocol) mayDeadlockOnWrite() bool {
	return p.body.hasUnreadInput() && !p.fullDuplex && !p.hijacking
}

// writeBuffers sends buffers, and reads the request body whenever that blocks.
func (p *streamProtocol) writeBuffers(buffers ...[]byte) error {
	p.applyLazyWriteDeadline()
	if !p.mayDeadlockOnWrite() {
		_, err := p.stream.WriteBuffers(buffers...)
		return err
	}
	// A deadline interrupts the write. The stream's timeout would also abort it if TLS has output waiting.
	_ = p.stream.SetWriteTimeout(0) // if the stream is closed, the write fails
	defer p.restoreWriteLimits()
	b, lastWrite := &p.body, clock.Now()
	for lastProgress, interval := lastWrite, minPollInterval; ; {
		_ = p.stream.SetWriteDeadline(min(clock.Now().Add(interval), p.getWriteDeadline(lastProgress)).Time())
		n, err := p.stream.WriteBuffers(buffers...)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		now := clock.Now()
		if n > 0 {
			lastWrite, lastProgress, interval = now, now, minPollInterval
			dropPrefix(buffers, n)
		} else if drainedBytes := b.drainSocket(now.Sub(lastWrite)); drainedBytes > 0 {
			// An upload that keeps to MinBodyRate counts as progress.
			lastProgress, interval = min(clock.Now(), lastProgress.Add(p.state.config.getReadCredit(drainedBytes))), minPollInterval
		} else {
			interval = backoff.Next(interval, minPollInterval, maxPollInterval)
		}
		if clock.Now() >= p.getWriteDeadline(lastProgress) || p.state.deadline.Exceeded() {
			return err
		}
	}
}

func dropPrefix(buffers [][]byte, size int64) {
	for i, p := range buffers {
		n := min(int64(len(p)), size)
		buffers[i], size = p[n:], size-n
	}
}

// drainSocket spools or discards the input that is arriving, and returns its size.
func (b *streamBody) drainSocket(blockedDuration time.Duration) (drainedBytes int) {
	select {
	case b.readLock <- struct{}{}:
		defer b.unlock()
	default:
		return 0 // the handler is reading
	}
	delay := discardDelay
	if b.owner.state.request.body.readAfterWrite.Load() {
		delay = unspooledBodyTimeout
	}
	for n, deadline := 1, clock.Now().Add(maxDrainDuration); n > 0 && clock.Now() < deadline; drainedBytes += n {
		if b.err != nil || b.spoolErr != nil && blockedDuration >= delay {
			n = b.discardNextChunk(minPollInterval)
		} else {
			n = b.spoolNextChunk(minPollInterval)
		}
	}
	return drainedBytes
}

// stopSpooling makes drainSocket discard, when the handler has returned.
func (b *streamBody) stopSpooling() { b.err = cmp.Or(b.err, errBodyDiscarded) }

// skipRemainder discards the rest of the body after the response, and reports whether it reached the end.
func (b *streamBody) skipRemainder() bool {
	// These fail only on a closed stream, which ends the reads too.
	_ = b.owner.stream.SetReadDeadline(time.Now().Add(skipTimeout))
	defer func() { _ = b.owner.stream.SetReadDeadline(time.Time{}) }()
	for b.discardNextChunk(skipTimeout) > 0 {
		continue
	}
	return b.framing.Done()
}
