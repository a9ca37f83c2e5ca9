package uwsgi

import (
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/baton/baton/internal/http2"
	"github.com/baton/baton/internal/http2conn"
	"github.com/baton/baton/internal/limit"
)

func (p *http2Protocol) readBody(dst []byte) (int, error) {
	p.sendContinue()
	n, err := p.readWithinBudget(dst)
	p.receivedBytes += int64(n)
	switch {
	case p.receivedBytes > p.conn.config.maxStreamSize:
		return 0, p.failBody(p.state.request.body.rejectTooLarge())
	case err == nil || err == io.EOF:
		return n, err
	case err == http.ErrBodyReadAfterClose:
		return 0, err
	case isHTTP2Error(err):
		err = fmt.Errorf("%w: %w", io.ErrUnexpectedEOF, err)
	}
	p.state.request.body.recordError(err)
	return n, err
}

// readWithinBudget enforces the timeBudget, except on a duplex stream: a pause in a conversation is no stall.
func (p *http2Protocol) readWithinBudget(dst []byte) (int, error) {
	for {
		timeout := max(p.timeBudget.remaining, 1)
		if p.isDuplex.Load() {
			timeout = limit.NoTimeout
		}
		n, waitTime, err := p.stream.Read(dst, timeout)
		p.timeBudget.subtractWaitTime(waitTime)
		switch {
		case err != os.ErrDeadlineExceeded:
			p.timeBudget.addCredit(p.conn.config, n)
			return n, err
		case p.hasReadDeadline.Load():
			return 0, p.failBody(err)
		case !p.isDuplex.Load():
			return 0, p.failBody(errBodyStalled)
		}
	}
}

// sendContinue sends 100 Continue, if the client is waiting for it.
func (p *http2Protocol) sendContinue() {
	if !p.continuePending.Load() {
		return
	}
	p.continueMu.Lock()
	defer p.continueMu.Unlock()
	if p.continuePending.Load() && !p.stream.HasInput() {
		// If this fails, so does the read.
		p.stream.TryWrite(&http2conn.Output{Header: []http2.Field{http2.NewStatusField(http.StatusContinue)}, ContentLength: noLength})
	}
	p.continuePending.Store(false)
}

// suppressContinue prevents sendContinue from sending, and reports whether the client is still waiting for that.
func (p *http2Protocol) suppressContinue() (wasPending bool) {
	if !p.continuePending.Load() {
		return false
	}
	p.continueMu.Lock()
	defer p.continueMu.Unlock()
	return p.continuePending.Swap(false)
}

func (p *http2Protocol) mergeTrailers(trailer *http.Header) {
	for _, f := range p.stream.TakeTrailers() {
		if *trailer == nil {
			*trailer = make(http.Header)
		}
		trailer.Add(f.Name, f.Value)
	}
}

func (p *http2Protocol) failBody(cause error) error {
	p.state.request.body.recordError(cause)
	p.stream.AbortInput(cause)
	return cause
}

func (p *http2Protocol) cancelRead() { p.stream.AbortInput(http.ErrBodyReadAfterClose) }

func (p *http2Protocol) interruptRead(wait func()) {
	p.cancelRead()
	wait()
}

func (p *http2Protocol) enableFullDuplex() {}
func (p *http2Protocol) closeBody()        {}
