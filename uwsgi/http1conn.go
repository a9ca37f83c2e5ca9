package uwsgi

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/net"
)

// maxEmptyLines limits the empty lines between two requests, each of which restarts Server.IdleTimeout.
const maxEmptyLines = 8

// serveHTTP1 attaches an http1Conn to s, and handles the pending input.
func serveHTTP1(config *config, s net.Stream) error {
	c := &http1Conn{config: config}
	if config.tracker.HasAccessLog() {
		c.getPeerInfo(s) // the stream may be closed by the time that a request is logged
	}
	if err := s.Attach(c); err != nil {
		return err
	}
	return c.ServeStream(s)
}

// An http1Conn serves the requests of one HTTP/1.1 connection, one in each call of ServeStream.
// It is all the state that an idle connection has in this package.
type http1Conn struct {
	config          *config
	peer            atomic.Pointer[peerInfo] // created on demand, by the request's reader or the response's writer
	headerStartTime clock.Instant            // when the first part of an incomplete header section was parsed, or zero
	scannedBytes    int32                    // length of the incomplete header section that was last parsed
	emptyLineCount  uint8                    // skipped since the last request
	reused          bool                     // a request has been served
}

func (c *http1Conn) getPeerInfo(s net.Stream) *peerInfo {
	peer := c.peer.Load()
	if peer == nil {
		peer = newPeerInfo(c.config, s)
		c.peer.Store(peer)
	}
	return peer
}

func (c *http1Conn) ServeStream(s net.Stream) error {
	input, inputErr := s.Pending()
	if len(input) == 0 || inputErr == nil && !c.config.headerLimits.MayBeComplete(input, int(c.scannedBytes)) {
		c.scannedBytes = int32(len(input))
		return inputErr
	}
	c.scannedBytes = 0
	if c.reused && input[0] <= '\r' && c.skipEmptyLine(s, input) {
		return nil
	}
	p := http1ProtocolPool.Get().(*http1Protocol)
	defer p.release()
	p.begin(c.config, s)
	p.conn = c
	err := p.parseRequest(input)
	startTime := cmp.Or(c.headerStartTime, p.state.outcome.StartTime)
	switch {
	case err == nil:
		c.headerStartTime, c.emptyLineCount = 0, 0
		p.setTotalDeadlines(startTime)
		p.state.serve()
		c.reused = true
		if p.tracked != nil && p.result == nil {
			return p.tracked.enterIdle()
		}
		return p.result
	case errors.Is(err, http1.ErrIncomplete) && inputErr == nil:
		c.headerStartTime, c.scannedBytes = startTime, int32(len(input))
		return nil
	default:
		return p.serveError(getParseErrorStatus(err), fmt.Errorf("bad HTTP request: %w", err))
	}
}

// skipEmptyLine discards an empty line at the start of input, with which some clients end a body (RFC 9112,
// section 2.2). It reports whether there is one, or the first byte of one.
func (c *http1Conn) skipEmptyLine(s net.Stream, input []byte) bool {
	rest := bytes.TrimPrefix(input, []byte("\r"))
	switch {
	case len(rest) == 0:
		return true
	case rest[0] != '\n' || c.emptyLineCount == maxEmptyLines:
		return false
	}
	c.emptyLineCount++
	s.Discard(len(input) - len(rest) + 1)
	return true
}

func getParseErrorStatus(err error) int {
	switch {
	case errors.Is(err, http1.ErrHeaderTooLarge):
		return http.StatusRequestHeaderFieldsTooLarge
	case errors.Is(err, http1.ErrVersion):
		return http.StatusHTTPVersionNotSupported
	case errors.Is(err, http1.ErrExpectation):
		return http.StatusExpectationFailed
	default:
		return http.StatusBadRequest
	}
}
