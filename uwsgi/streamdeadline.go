package uwsgi

import (
	"cmp"
	"io"
	"time"

	"github.com/baton/baton/internal/clock"
)

// timeoutDrainLimit is how long sending a 504 and discarding the rest of the body may take.
const timeoutDrainLimit = 5 * time.Second

// pastDeadline makes a blocked read fail.
var pastDeadline = time.Unix(1, 0)

// setTotalDeadlines applies net/http's ReadTimeout and WriteTimeout, to a request whose first byte arrived at startTime.
func (p *streamProtocol) setTotalDeadlines(startTime clock.Instant) {
	// These fail only on a closed stream.
	c := p.state.config
	if c.totalReadTimeout > 0 && !p.isBodyBuffered() {
		_ = p.setReadDeadline(startTime.Add(c.totalReadTimeout).Time())
	}
	if c.totalWriteTimeout > 0 {
		p.lazyWriteDeadline = p.state.outcome.StartTime.Add(c.totalWriteTimeout)
		if !p.isBodyBuffered() { // the reader may send 100 Continue
			p.applyLazyWriteDeadline()
		}
	}
}

// applyLazyWriteDeadline precedes each write that is not deferred. It keeps a deadline that the handler has set.
func (p *streamProtocol) applyLazyWriteDeadline() {
	if p.lazyWriteDeadline != 0 && p.writeDeadline.CompareAndSwap(0, int64(p.lazyWriteDeadline)) {
		p.applyWriteDeadline()
	}
}

// applyWriteDeadline copies p.writeDeadline to the stream, if it is set. It repeats that after a concurrent setWriteDeadline.
func (p *streamProtocol) applyWriteDeadline() {
	for applied := int64(0); applied != p.writeDeadline.Load(); {
		applied = p.writeDeadline.Load()
		// These fail only on a closed stream.
		_ = p.stream.SetWriteTimeout(0)
		_ = p.stream.SetWriteDeadline(clock.Instant(applied).Time())
	}
}

func (p *streamProtocol) setReadDeadline(t time.Time) error {
	p.hasReadDeadline.Store(true)
	return p.stream.SetReadDeadline(t)
}

func (p *streamProtocol) setWriteDeadline(t time.Time) error {
	p.writeDeadline.Store(int64(cmp.Or(clock.At(t), clock.Never)))
	return cmp.Or(p.stream.SetWriteTimeout(0), p.stream.SetWriteDeadline(t))
}

// getWriteDeadline returns when a write fails that has made no progress since lastProgress.
func (p *streamProtocol) getWriteDeadline(lastProgress clock.Instant) clock.Instant {
	return cmp.Or(clock.Instant(p.writeDeadline.Load()), lastProgress.Add(p.state.config.writeTimeout))
}

// restoreWriteLimits undoes a temporary change of the stream's write timeout and deadline.
func (p *streamProtocol) restoreWriteLimits() {
	// These fail only on a closed stream. In this order, a concurrent setWriteDeadline keeps its effect.
	_ = p.stream.SetWriteTimeout(p.state.config.writeTimeout)
	_ = p.stream.SetWriteDeadline(time.Time{})
	p.applyWriteDeadline()
}

func (p *streamProtocol) hasExplicitDeadline() bool {
	return p.hasReadDeadline.Load() || p.writeDeadline.Load() != 0
}

// maxLazyDeadlineBytes is the largest last write that needs no lazyWriteDeadline. The stream's write timeout, which
// has the same duration, then applies.
const maxLazyDeadlineBytes = 8 << 10

// needsDeadline reports whether the response's last write, of bodySize bytes, must be made under a deadline.
func (p *streamProtocol) needsDeadline(bodySize int) bool {
	return p.hasExplicitDeadline() || p.lazyWriteDeadline != 0 && (bodySize > maxLazyDeadlineBytes || p.state.outcome.EndTime >= p.lazyWriteDeadline)
}

// clearExplicitDeadlines prevents the handler's deadlines from applying to the next request.
func (p *streamProtocol) clearExplicitDeadlines() {
	// These fail only on a closed stream.
	_ = p.stream.SetDeadline(time.Time{})
	_ = p.stream.SetWriteTimeout(p.state.config.writeTimeout)
}

// cancelRead does nothing, so Body.Close waits for the read, as in net/http.
func (p *streamProtocol) cancelRead() {}

func (p *streamProtocol) interruptRead(wait func()) {
	// These fail only on a closed stream, which ends the read as well.
	_ = p.stream.SetReadDeadline(pastDeadline)
	wait()
	_ = p.stream.SetReadDeadline(time.Time{})
}

// expire reads only fields that do not change while the handler runs.
func (p *streamProtocol) expire(outputStarted bool) {
	inputComplete := p.isBodyBuffered() && !p.hasPipelinedInput
	if !outputStarted {
		p.sendTimeoutResponse(inputComplete)
		return
	}
	// As in abort, the output is delivered only to a peer that has finished sending.
	// These calls fail only on a closed stream.
	if inputComplete {
		_ = p.stream.Guard()
	}
	_ = p.stream.Abort()
}

func (p *streamProtocol) sendTimeoutResponse(inputComplete bool) {
	s := p.stream
	defer s.Close()
	// This is a timer and not a deadline, because the handler can still change the stream's deadlines.
	defer time.AfterFunc(timeoutDrainLimit, func() { _ = s.Close() }).Stop()
	response := append(appendHeader(nil, &timeoutHeader), "Connection: close\r\n\r\n"...)
	if !p.state.request.isHead {
		response = append(response, timeoutBody...)
	}
	_ = s.SetWriteDeadline(time.Time{})
	if _, err := s.Write(response); err != nil || inputComplete {
		return
	}
	// Closing with unread input would turn the 504 into a 502. pastDeadline interrupts
	// the handler's read, and Detach keeps the buffer that the handler has borrowed valid.
	_ = s.SetReadDeadline(pastDeadline)
	_ = s.Detach()
	_ = s.CloseWrite()
	_ = s.SetReadDeadline(time.Time{})
	_, _ = io.Copy(io.Discard, s)
}
