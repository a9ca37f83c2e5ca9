package load

import (
	"bytes"
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	"golang.org/x/net/http2/hpack"

	"github.com/baton/baton/internal/http2"
)

const (
	// The receive windows are Chrome's. Each is restored when half of it has been used.
	streamReceiveWindow = 6 << 20
	connReceiveWindow   = 15 << 20
	// maxOutputBytes bounds the request body bytes that are framed for one write.
	maxOutputBytes = 256 << 10
)

// An HTTP2Exchange is an HTTP/2 request and its expected response.
type HTTP2Exchange struct {
	Request *http.Request // Body is not read
	Body    []byte
	// StreamCount is the number of requests that share a connection. Those above the server's
	// SETTINGS_MAX_CONCURRENT_STREAMS wait for a stream, which counts towards their latency.
	StreamCount int
	// IndexesPath adds :path to the HPACK dynamic table, as Go's clients do. By default it is a literal in
	// every request, as with curl and h2load.
	IndexesPath bool
	// VariesPath appends a counter to :path, so that no two consecutive requests are equal.
	VariesPath bool

	Expected HTTPExpectation
	// ExpectedTrailer is a lowercase name and a value that the trailers must contain, unless it is empty.
	ExpectedTrailer [2]string
}

func (e *HTTP2Exchange) listFields() []http2.Field {
	r := e.Request
	fields := []http2.Field{
		{Name: ":method", Value: cmp.Or(r.Method, http.MethodGet)},
		{Name: ":scheme", Value: r.URL.Scheme},
		{Name: ":authority", Value: cmp.Or(r.Host, r.URL.Host)},
		{Name: ":path", Value: r.URL.RequestURI(), Sensitive: !e.IndexesPath},
	}
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		for _, value := range r.Header[name] {
			field := http2.NewField(name, value)
			if field.Name != "host" && field.Name != "content-length" && !http2.IsConnectionField(field) {
				fields = append(fields, field)
			}
		}
	}
	if len(e.Body) > 0 {
		fields = append(fields, http2.Field{Name: "content-length", Value: strconv.Itoa(len(e.Body))})
	}
	return fields
}

// requestTimes are offsets from the start of a run.
type requestTimes struct {
	scheduledAt time.Duration // latency is measured from here
	startedAt   time.Duration // the timeout is measured from here
}

// An http2Client is the client side of one HTTP/2 connection, without I/O. This file produces its output, and
// http2input.go consumes its input.
type http2Client struct {
	exchange *HTTP2Exchange
	// finishRequest is called once for each queued request, unless takeUnprocessed returns it.
	finishRequest func(requestTimes, error)

	queued      []requestTimes // have no stream yet
	streams     map[uint32]*http2Stream
	uploads     []*http2Stream // the streams with unsent body bytes, oldest first
	freeStreams []*http2Stream
	nextID      uint32
	// isDraining is set by a GOAWAY, and when the stream IDs run out. No stream is opened after that.
	isDraining bool

	settings   http2.Settings // the server's; no stream is opened before they arrive
	sendWindow int

	fields      []http2.Field
	encoder     *hpack.Encoder
	headerBlock bytes.Buffer
	// isBlockReusable is set when headerBlock does not change the dynamic table, so that the encoder would
	// produce it again.
	isBlockReusable bool
	blockCount      int // encoded so far

	output, previousOutput []byte
	http2Input
}

type http2Stream struct {
	id         uint32
	times      requestTimes
	unsentBody []byte
	sendWindow int

	status        int // below 200 until the final response's header arrives
	contentLength int64
	unackedBytes  int // received since the last WINDOW_UPDATE
	body          bodyChecker
}

func newHTTP2Client(exchange *HTTP2Exchange, finishRequest func(requestTimes, error)) *http2Client {
	c := &http2Client{
		exchange: exchange, finishRequest: finishRequest, fields: exchange.listFields(),
		streams: make(map[uint32]*http2Stream), nextID: 1,
		settings: http2.GetDefaultSettings(), sendWindow: http2.DefaultWindowBytes,
	}
	local := http2.GetDefaultSettings()
	local.EnablePush, local.InitialWindowSize = 0, streamReceiveWindow
	c.encoder = hpack.NewEncoder(&c.headerBlock)
	c.decoder.Init(local)
	c.output = http2.AppendWindowUpdate(local.AppendFrame([]byte(http2.Preface)), 0, connReceiveWindow-http2.DefaultWindowBytes)
	return c
}

func (c *http2Client) queueRequest(times requestTimes) { c.queued = append(c.queued, times) }

// takeOutput returns the frames that can be sent now. The result is valid until the next call.
func (c *http2Client) takeOutput() []byte {
	c.uploads = slices.DeleteFunc(c.uploads, c.appendBody)
	openedCount := 0
	for ; openedCount < len(c.queued) && c.canOpenStream(); openedCount++ {
		c.openStream(c.queued[openedCount])
	}
	c.queued = slices.Delete(c.queued, 0, openedCount)
	c.output, c.previousOutput = c.previousOutput[:0], c.output
	return c.previousOutput
}

func (c *http2Client) canOpenStream() bool {
	return c.hasSettings && !c.isDraining && uint32(len(c.streams)) < c.settings.MaxConcurrentStreams
}

func (c *http2Client) openStream(times requestTimes) {
	var s *http2Stream
	if last := len(c.freeStreams) - 1; last >= 0 {
		s, c.freeStreams = c.freeStreams[last], c.freeStreams[:last]
	} else {
		s = new(http2Stream)
	}
	*s = http2Stream{id: c.nextID, times: times, unsentBody: c.exchange.Body, sendWindow: int(c.settings.InitialWindowSize), body: s.body}
	s.body.reset()
	c.streams[s.id] = s
	c.nextID += 2
	c.isDraining = c.nextID > http2.MaxStreamID
	c.appendHeaders(s)
	if !c.appendBody(s) {
		c.uploads = append(c.uploads, s)
	}
}

func (c *http2Client) appendHeaders(s *http2Stream) {
	frameType, flags := http2.FrameHeaders, http2.Flags(0)
	if len(s.unsentBody) == 0 {
		flags = http2.FlagEndStream
	}
	block := c.encodeFields()
	for len(block) > http2.DefaultMaxFrameBytes {
		c.output = http2.AppendFrame(c.output, frameType, flags, s.id, block[:http2.DefaultMaxFrameBytes])
		frameType, flags, block = http2.FrameContinuation, 0, block[http2.DefaultMaxFrameBytes:]
	}
	c.output = http2.AppendFrame(c.output, frameType, flags|http2.FlagEndHeaders, s.id, block)
}

func (c *http2Client) encodeFields() []byte {
	if c.isBlockReusable {
		return c.headerBlock.Bytes()
	}
	c.headerBlock.Reset()
	c.isBlockReusable = !c.exchange.VariesPath
	c.blockCount++
	for _, field := range c.fields {
		if c.exchange.VariesPath && field.Name == ":path" {
			field.Value += strconv.Itoa(c.blockCount)
		}
		offset := c.headerBlock.Len()
		_ = c.encoder.WriteField(field) // a bytes.Buffer cannot fail
		// RFC 7541 section 6: the prefix 01 adds an entry to the table, and 001 resizes it.
		if firstByte := c.headerBlock.Bytes()[offset]; firstByte>>6 == 0b01 || firstByte>>5 == 0b001 {
			c.isBlockReusable = false
		}
	}
	return c.headerBlock.Bytes()
}

// appendBody frames as much of the body as the windows and maxOutputBytes allow, and reports whether none
// remains.
func (c *http2Client) appendBody(s *http2Stream) (complete bool) {
	for len(s.unsentBody) > 0 {
		size := min(len(s.unsentBody), http2.DefaultMaxFrameBytes, c.sendWindow, s.sendWindow)
		if size <= 0 || len(c.output) >= maxOutputBytes {
			return false
		}
		var flags http2.Flags
		if size == len(s.unsentBody) {
			flags = http2.FlagEndStream
		}
		c.output = http2.AppendFrame(c.output, http2.FrameData, flags, s.id, s.unsentBody[:size])
		s.unsentBody = s.unsentBody[size:]
		s.sendWindow -= size
		c.sendWindow -= size
	}
	return true
}

func (c *http2Client) removeStream(s *http2Stream) {
	if len(s.unsentBody) > 0 {
		c.uploads = slices.DeleteFunc(c.uploads, func(upload *http2Stream) bool { return upload == s })
	}
	delete(c.streams, s.id)
	c.freeStreams = append(c.freeStreams, s)
}

func (c *http2Client) finishStream(s *http2Stream, err error) {
	c.removeStream(s)
	c.finishRequest(s.times, err)
}

// cancelStream is finishStream for a stream that the server still considers open.
func (c *http2Client) cancelStream(s *http2Stream, err error) {
	c.output = http2.AppendReset(c.output, s.id, http2.CodeCancel)
	c.finishStream(s, err)
}

// failRequests ends the requests that started before cutoff with err.
func (c *http2Client) failRequests(cutoff time.Duration, err error) {
	for _, s := range c.streams {
		if s.times.startedAt < cutoff {
			c.cancelStream(s, err)
		}
	}
	c.queued = slices.DeleteFunc(c.queued, func(times requestTimes) bool {
		if times.startedAt < cutoff {
			c.finishRequest(times, err)
		}
		return times.startedAt < cutoff
	})
}

// takeUnprocessed returns the requests that a draining connection cannot serve. They are safe to send on
// another connection.
func (c *http2Client) takeUnprocessed() (unprocessed []requestTimes) {
	if c.isDraining {
		unprocessed, c.queued = c.queued, nil
	}
	return unprocessed
}
