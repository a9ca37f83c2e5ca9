package uwsgi

import (
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/http2"
)

// http2Proto is http.Request.Proto for HTTP/2.
const http2Proto = "HTTP/2.0"

// An http2Protocol is the protocol of an HTTP/2 request.
type http2Protocol struct {
	httpHeaderReader
	state      requestState
	stream     *http2Stream
	conn       *http2Conn
	textBuffer *buffer.Buffer // holds the header section

	// These belong to the goroutine that reads the body.
	timeBudget    timeBudget
	receivedBytes int64

	// These belong to the goroutine that writes the response.
	header        []http2.Field // queued by writeHeader; empty once it is sent
	contentLength int64
	isUpgrade     bool // the status is 101, which HTTP/2 does not have
	isCorked      bool // the next writeBody only queues its frames

	continueMu      sync.Mutex  // held while 100 Continue is queued, so that no response overtakes it
	continuePending atomic.Bool // the client waits for 100 Continue; cleared under continueMu
	hasReadDeadline atomic.Bool
	isDuplex        atomic.Bool // the body has no length, and part of the response has been sent
}

var http2ProtocolPool = sync.Pool{New: func() any {
	p := new(http2Protocol)
	p.state.init(p)
	p.initReader(&p.state, p)
	return p
}}

func (p *http2Protocol) serve(s *http2Stream) {
	rs := &p.state
	p.stream, p.conn = s, s.conn
	rs.begin(s.conn.config, s.conn.shardIndex)
	if tracked := p.conn.tracked; tracked != nil {
		rs.connContext = tracked.ctx
		tracked.addStreams(1)
		defer tracked.addStreams(-1)
	}
	switch err := p.convertRequest(); {
	case isHTTP2Error(p.stream.Err()): // after a mere disconnect the request is served, as in HTTP/1.1
		rs.skipRequest()
	case err != nil:
		rs.serveError(getParseErrorStatus(err), fmt.Errorf("bad HTTP request: %w", err))
	default:
		p.setTotalDeadlines()
		rs.serve()
	}
}

// isHTTP2Error reports whether err is the client's reset or its protocol error.
func isHTTP2Error(err error) bool {
	_, ok := errors.AsType[*http2.Error](err)
	return ok
}

func (p *http2Protocol) release() {
	if p.stream.hasBody {
		p.continuePending.Store(false)
		p.hasReadDeadline.Store(false)
		p.isDuplex.Store(false)
	}
	p.resetReader()
	p.state.reset()
	p.clearHeader()
	p.textBuffer, p.stream, p.conn, p.state.connContext, p.isUpgrade = p.textBuffer.ResetOrRelease(), nil, nil, nil, false
	http2ProtocolPool.Put(p)
}

// convertRequest sets up the header section and the body. After an error the request is empty.
func (p *http2Protocol) convertRequest() error {
	header, body := &p.stream.header, &p.state.request.body
	defer header.Reset()
	body.initBuffered(nil)
	p.state.request.isHead = header.GetMethod() == http.MethodHead // also for an error page
	if header.IsTooLarge {
		p.clearParsed()
		return fmt.Errorf("%w: it exceeded %d bytes", http1.ErrHeaderTooLarge, p.conn.config.http2.Local.MaxHeaderListSize)
	}
	p.parsed.Limits, p.textBuffer = p.conn.config.headerLimits, p.textBuffer.Grow(header.Size)
	text, err := header.ConvertRequest(&p.parsed, p.textBuffer.B)
	if err != nil {
		p.clearParsed()
		return err
	}
	p.setText(text)
	p.parsed.AllowsTrailers = true
	if p.stream.hasBody {
		body.initStreamed(p.parsed.Length)
		p.timeBudget, p.receivedBytes = newTimeBudget(p.conn.config), 0
		p.continuePending.Store(p.parsed.Continue)
	}
	return nil
}

func (p *http2Protocol) getPeerInfo() *peerInfo { return p.conn.peer }

func (p *http2Protocol) fillRequest(c *adaptedRequest) (callsHandler bool, err error) {
	callsHandler, err = p.httpHeaderReader.fillRequest(c)
	c.request.Proto, c.request.ProtoMajor, c.request.ProtoMinor = http2Proto, 2, 0
	if p.parsed.Continue {
		delete(c.request.Header, "Expect") // as in net/http
	}
	return callsHandler, err
}

// setTotalDeadlines applies net/http's ReadTimeout and WriteTimeout.
func (p *http2Protocol) setTotalDeadlines() {
	c, startTime := p.conn.config, p.state.outcome.StartTime
	if c.totalReadTimeout > 0 {
		_ = p.setReadDeadline(startTime.Add(c.totalReadTimeout).Time()) // it never fails
	}
	if c.totalWriteTimeout > 0 {
		p.stream.SetWriteDeadline(startTime.Add(c.totalWriteTimeout).Time())
	}
}

func (p *http2Protocol) setReadDeadline(t time.Time) error {
	if p.stream.hasBody {
		p.hasReadDeadline.Store(true)
		p.stream.SetReadDeadline(t)
	}
	return nil
}

func (p *http2Protocol) setWriteDeadline(t time.Time) error {
	p.stream.SetWriteDeadline(t)
	return nil
}

func (p *http2Protocol) OnDisconnect(f func()) error { return p.stream.OnFail(f) }
func (p *http2Protocol) hasDisconnected(bool) bool   { return p.stream.Err() != nil }
