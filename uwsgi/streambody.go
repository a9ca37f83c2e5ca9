package uwsgi

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/spool"
)

// A streamBody reads a body that did not arrive with its header section from the stream. It reads on
// demand, because the declared length may include bytes that are never sent, as with nginx's auth_request.
type streamBody struct {
	owner *streamProtocol

	// readLock is a mutex that can be locked with a timeout. It guards the rest of this
	// group, because the goroutine that writes the response may spool while another reads.
	readLock      chan struct{}
	framing       http1.Body
	receivedBytes int64
	timeBudget    timeBudget
	pollTimeout   time.Duration // if positive, a further limit on the current read
	spool         spool.Spool
	spooledBytes  int64 // this body's share of config.spooledBytes
	spoolErr      error // why spooling stopped
	err           error // the permanent read error

	continueMu      sync.Mutex // guards continuePending, and is held while 100 Continue is sent
	continuePending bool       // the client waits for 100 Continue

	started        atomic.Bool  // at least one byte has arrived
	remainingBytes atomic.Int64 // framing.Remaining(), for the writer
	leftInSocket   atomic.Bool  // the response began without spooling, because the peer is not known as a front end
}

func (b *streamBody) begin(framing http1.Body, started bool) {
	b.framing, b.timeBudget = framing, newTimeBudget(b.owner.state.config)
	b.started.Store(started)
	b.remainingBytes.Store(framing.Remaining())
	if b.readLock == nil {
		b.readLock = make(chan struct{}, 1)
	}
}

func (b *streamBody) reset() {
	b.releaseSpool()
	*b = streamBody{owner: b.owner, readLock: b.readLock}
}

func (b *streamBody) lock()   { b.readLock <- struct{}{} }
func (b *streamBody) unlock() { <-b.readLock }

// hasUnreadInput reports whether part of the body has yet to be read from the stream.
func (b *streamBody) hasUnreadInput() bool { return b.remainingBytes.Load() != 0 }

func (p *streamProtocol) readBody(dst []byte) (int, error) {
	b := &p.body
	b.lock()
	defer b.unlock()
	if b.spool.Len() > 0 {
		return b.spool.Read(dst)
	}
	return b.readStream(dst, 0)
}

func (p *streamProtocol) mergeTrailers(trailer *http.Header) {
	if p.state.request.body.length == noLength { // only a chunked body has trailers
		p.body.lock()
		defer p.body.unlock()
		p.body.framing.MergeTrailers(trailer)
	}
}

func (p *streamProtocol) failBody(cause error) error {
	p.body.lock()
	defer p.body.unlock()
	p.body.releaseSpool()
	return p.body.recordReadError(cause)
}

// closeBody consumes the part of the body that is pending, and sets bodyReceived and hasPipelinedInput.
func (p *streamProtocol) closeBody() {
	if p.isBodyBuffered() {
		p.bodyReceived = true
		return
	}
	b := &p.body
	input, _ := p.stream.Pending()
	skipped, err := b.framing.Skip(input, nil)
	p.stream.Discard(skipped)
	b.remainingBytes.Store(b.framing.Remaining())
	p.bodyReceived, p.hasPipelinedInput = err == nil && b.framing.Done(), skipped < len(input)
	if !p.bodyReceived {
		b.stopSpooling()
		p.fullDuplex = false
	}
}

// readStream needs readLock. If pollTimeout is positive it limits the wait, and a timeout is not a permanent error.
func (b *streamBody) readStream(p []byte, pollTimeout time.Duration) (n int, err error) {
	if b.err != nil || len(p) == 0 {
		return 0, b.err
	}
	rs := &b.owner.state
	err = b.sendContinue()
	if err == nil && !rs.deadline.Exceeded() {
		n, err = b.readFramed(p, pollTimeout)
	}
	b.receivedBytes += int64(n)
	switch {
	case rs.deadline.Exceeded(): // the timer is discarding the body
		return 0, b.recordReadError(errTimedOut)
	case b.receivedBytes > rs.config.maxStreamSize:
		return 0, b.recordReadError(rs.request.body.rejectTooLarge())
	case err == nil, err == io.EOF, pollTimeout > 0 && errors.Is(err, os.ErrDeadlineExceeded):
		return n, err
	default:
		return n, b.recordReadError(err)
	}
}

// readFramed is readStream without the size limit, and records no error.
func (b *streamBody) readFramed(p []byte, pollTimeout time.Duration) (int, error) {
	b.pollTimeout = pollTimeout
	n, err := b.framing.Read((*timeoutReader)(b), p)
	b.remainingBytes.Store(b.framing.Remaining())
	return n, err
}

// sendContinue sends 100 Continue, if the client is waiting for it.
func (b *streamBody) sendContinue() (err error) {
	b.continueMu.Lock()
	defer b.continueMu.Unlock()
	if b.continuePending {
		b.continuePending = false
		_, err = b.owner.stream.Write([]byte("HTTP/1.1 100 Continue\r\n\r\n"))
	}
	return err
}

// suppressContinue prevents sendContinue from sending, and reports whether the client is still waiting for that.
func (b *streamBody) suppressContinue() (wasPending bool) {
	b.continueMu.Lock()
	defer b.continueMu.Unlock()
	wasPending, b.continuePending = b.continuePending, false
	return wasPending
}

// recordReadError records err as the permanent read error. It needs readLock.
func (b *streamBody) recordReadError(err error) error {
	rs := &b.owner.state
	rs.request.body.recordError(err)
	if err == errBodyStalled && b.leftInSocket.Load() {
		rs.logWarning("uwsgi: a request body stalled after the response began; if the peer is nginx, add it to Server.TrustedProxies", err)
	}
	if b.spoolErr != nil {
		err = fmt.Errorf("%w, after the response began and the body could not be spooled: %w", err, b.spoolErr)
	}
	b.err = err
	return err
}
