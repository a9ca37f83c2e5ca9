package http2conn

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/http2"
)

const (
	// maxOpenQueuedBytes is the size of the output from which Open leaves a request's body to its caller.
	maxOpenQueuedBytes = 1 << 20
	// minInterimQueueBytes is how many bytes of 1xx responses may await their hook, however low the limit on a header is.
	minInterimQueueBytes = 10 << 20
	// maxRetainedFields is the largest capacity for a response's fields that a reused stream keeps.
	maxRetainedFields = 256
)

var errResponseEnded = errors.New("the response ended before the request")

// A Request is the argument of ClientConn.Open.
type Request struct {
	Output
	IsHead, IsConnect bool
	ClosesConn        bool // it is the connection's last request
	// HeaderTimeout, if positive, limits the wait for the final response from the end of the request on.
	HeaderTimeout time.Duration
	// KeepsInterims makes the 1xx responses available too. With ExemptsInterims, those that have been
	// taken no longer count against the limit on the header's size.
	KeepsInterims, ExemptsInterims bool
	NotifiesHeaders                bool
	Listener                       StreamListener
	Sink                           ResponseSink // if it is nil, the response is read from the stream
}

// A ResponseSink receives a final response as it arrives. Its methods are called with the connection's
// lock held, so they must not block or call the stream. They borrow their arguments, and an error resets the stream.
type ResponseSink interface {
	HandleHeader(header *ResponseHeader) error
	HandleData(p []byte) error
	HandleTrailers(fields []http2.Field)
}

// A ResponseHeader is the header section of a 1xx or a final response. Fields is valid until the stream's release.
type ResponseHeader struct {
	Status        int
	Fields        []http2.Field // nil for a final response that a ResponseSink has received
	ContentLength int64         // or http1.NoLength
	BodyBytes     int64         // the length that the body must have, or http1.NoLength
	EndsStream    bool
}

// IsFinal reports whether h is not a 1xx response.
func (h *ResponseHeader) IsFinal() bool { return h.Status >= http.StatusOK }

// A ClientStream is the client's end of a Stream. It may be reused after Release.
type ClientStream struct {
	Stream
	fields []http2.Field // backs header.Fields
	clientStreamState
}

// clientStreamState is the part of a ClientStream that Release clears. conn.mu guards it.
type clientStreamState struct {
	client       *ClientConn
	request      Request // without Output
	isConnReused bool    // the server had sent its settings before the request

	interims       []ResponseHeader // those that have not been taken
	interimBytes   int
	header         ResponseHeader
	isHeaderReady  bool          // header is set, and has not been taken
	headerDeadline clock.Instant // zero until Request.HeaderTimeout starts
	awaitsWakeup   bool          // it is counted in ClientConn.wokenCount

	hasResponseStarted bool
	isSinkComplete     bool
	isCancelled        bool
	failure            Failure
}

// Open starts a request on s, which must be unused. If the body must wait for flow control or for a full socket, it sends only
// the header and reports false. It never blocks. After an error s is still unused, and r.Listener is not called.
func (c *ClientConn) Open(s *ClientStream, r *Request) (isQueued bool, err error) {
	c.mu.Lock()
	defer c.unlock()
	if c.controlCount > maxControlFrames {
		c.failConn(fmt.Errorf("the HTTP/2 server is not reading, and %d frames are queued", c.controlCount))
	}
	if c.err != nil && !c.hasSettings { // another connection would fail in the same way
		return false, newStartError(c.err)
	}
	if c.isClosing || uint32(len(c.streams)) >= c.remote.MaxConcurrentStreams {
		return false, ErrConnUnusable
	}
	err = c.checkHeaderSize(r.Header)
	if err == nil {
		err = c.checkHeaderSize(r.Trailers)
	}
	if err != nil {
		return false, err
	}
	c.addStream(s, r)
	isQueued = (r.countBodyBytes() == 0 || len(c.output.Bytes()) < maxOpenQueuedBytes) && s.tryWrite(&r.Output)
	if !isQueued {
		s.tryWrite(&Output{Header: r.Header, ContentLength: r.ContentLength})
	} else if r.EndsStream {
		s.startHeaderTimeout()
	}
	return isQueued, nil
}

func (c *ClientConn) addStream(s *ClientStream, r *Request) {
	id := (c.lastStreamID + 1) | 1
	c.lastStreamID, c.clientStreams[id] = id, s
	c.openStream(&s.Stream, id)
	s.client, s.request, s.isConnReused = c, *r, c.hasSettings && id > 1
	s.request.Output, s.awaitsHeader, s.remainingBytes = Output{}, true, http1.NoLength
	if r.Sink != nil {
		s.sink = (*sinkAdapter)(s)
	}
	if len(c.streams) == 1 && c.pingsSparingly {
		c.startHealthCheck()
	}
	if r.ClosesConn || id == http2.MaxStreamID {
		c.beginClose()
	}
}

func (c *ClientConn) checkHeaderSize(fields []http2.Field) error {
	var size uint64
	for _, f := range fields {
		size += uint64(f.Size())
	}
	if size > uint64(c.remote.MaxHeaderListSize) {
		return fmt.Errorf("http2: request header list larger than peer's advertised limit: it has %d bytes, and SETTINGS_MAX_HEADER_LIST_SIZE is %d", size, c.remote.MaxHeaderListSize)
	}
	return nil
}

// WriteEnd ends the request after its body. trailers may be empty.
func (s *ClientStream) WriteEnd(trailers []http2.Field) error {
	c := s.client
	c.mu.Lock()
	defer c.unlock()
	err := c.checkHeaderSize(trailers)
	if err == nil && !s.tryWrite(&Output{Trailers: trailers, EndsStream: true}) {
		err = s.getWriteError()
	}
	return err
}

// Cancel resets the stream, unless it is closed. cause is then its error, and allows no retry whatever its type.
func (s *ClientStream) Cancel(cause error) {
	s.conn.mu.Lock()
	defer s.conn.unlock()
	s.isCancelled = true
	s.reset(http2.CodeCancel, cause)
}

func (c *ClientConn) handleHeader(stream *Stream, f *http2.Frame, batch *readBatch) *http2.Error {
	if stream == nil {
		return http2.NewConnError(http2.CodeProtocol, "HEADERS frame on stream %d, which is not open", f.StreamID)
	}
	s, section := c.clientStreams[stream.id], &batch.header
	s.hasResponseStarted = true
	status, err := section.CheckResponse()
	header := ResponseHeader{Status: status, Fields: section.Fields, ContentLength: section.ContentLength, EndsStream: f.Has(http2.FlagEndStream)}
	switch {
	case section.IsTooLarge || !s.request.ExemptsInterims && s.interimBytes+section.Size > int(c.config.Local.MaxHeaderListSize),
		s.interimBytes > max(int(c.config.Local.MaxHeaderListSize), minInterimQueueBytes):
		s.reset(http2.CodeCancel, http1.ErrHeaderTooLarge)
		return nil
	case err != nil:
		return http2.NewStreamError(s.id, http2.CodeProtocol, "malformed response from server: %v", err)
	case header.IsFinal():
		return s.receiveFinalHeader(header)
	case header.EndsStream:
		return http2.NewStreamError(s.id, http2.CodeProtocol, "the %d response ends the stream", status)
	}
	s.interimBytes += section.Size
	if s.request.KeepsInterims {
		header.Fields = slices.Clone(header.Fields)
		s.interims = append(s.interims, header)
		s.announceHeader()
	}
	return nil
}

func (s *ClientStream) receiveFinalHeader(header ResponseHeader) *http2.Error {
	switch {
	case s.request.IsConnect && header.Status/100 == 2: // RFC 9110 has a client ignore its content-length
		s.remainingBytes = http1.NoLength
	case s.request.IsHead || !http1.StatusHasBody(header.Status):
		s.remainingBytes = 0
	default:
		s.remainingBytes = header.ContentLength
	}
	header.BodyBytes = s.remainingBytes
	s.header, s.awaitsHeader, s.isHeaderReady = header, false, true
	s.announceHeader()
	if sink := s.request.Sink; sink == nil {
		s.fields = append(s.fields, header.Fields...)
		s.header.Fields = s.fields
	} else {
		err := sink.HandleHeader(&s.header)
		s.header.Fields = nil
		if err != nil {
			s.reset(http2.CodeCancel, err)
			return nil
		}
	}
	if header.EndsStream {
		return s.endInput()
	}
	return nil
}

func (s *ClientStream) announceHeader() {
	if s.request.NotifiesHeaders {
		s.client.queueEvent(streamEvent{listener: s.request.Listener})
	}
	if s.reader.isWaiting {
		s.awaitsWakeup = true
		s.client.wokenCount.Add(1)
		s.reader.wake()
	}
}

func (c *ClientConn) handleStreamClose(stream *Stream) {
	s := c.clientStreams[stream.id]
	if s == nil {
		return // a sink has reset it for the frame that also ends it
	}
	delete(c.clientStreams, s.id)
	if s.err != nil {
		s.failure, s.err = c.classifyError(s)
	}
	c.queueEvent(streamEvent{listener: s.request.Listener, isClose: true})
	c.closeIfUnresponsive()
}

// TakeHeader returns the next header section that has arrived, if any.
func (s *ClientStream) TakeHeader() (header ResponseHeader, ok bool) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	return s.takeHeader()
}

func (s *ClientStream) takeHeader() (header ResponseHeader, ok bool) {
	if len(s.interims) == 0 {
		ok, s.isHeaderReady = s.isHeaderReady, false
		return s.header, ok
	}
	header, s.interims = s.interims[0], s.interims[1:]
	if len(s.interims) == 0 && s.request.ExemptsInterims {
		s.interimBytes = 0
	}
	return header, true
}

// WaitForHeader is TakeHeader that blocks. It must not be called after it has returned the final response.
func (s *ClientStream) WaitForHeader() (ResponseHeader, error) {
	c := s.client
	c.mu.Lock()
	defer c.unlock()
	for {
		switch header, ok := s.takeHeader(); {
		case ok:
			return header, nil
		case s.err != nil:
			return header, s.err
		}
		c.wait(&s.reader, clock.Never)
		if s.awaitsWakeup {
			s.awaitsWakeup = false
			c.wokenCount.Add(-1)
		}
	}
}

// HasResponseEnded reports whether the whole response has arrived.
func (s *ClientStream) HasResponseEnded() bool {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	return s.remoteEnded
}

// GetResult returns the error of a closed stream, which is nil if its ResponseSink has received the whole response.
func (s *ClientStream) GetResult() (Failure, error) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	switch {
	case s.isSinkComplete:
		return FailureOther, nil
	case s.hasResponseStarted:
		return FailureOther, s.err
	default:
		return s.failure, s.err
	}
}

// Release is Stream.Release, which cancels an open stream.
func (s *ClientStream) Release() {
	s.Stream.Release(http2.CodeCancel)
	clear(s.fields)
	s.fields, s.clientStreamState = s.fields[:0], clientStreamState{}
	if cap(s.fields) > maxRetainedFields {
		s.fields = nil
	}
}

// A sinkAdapter is the Sink of a stream that has a ResponseSink.
type sinkAdapter ClientStream

func (s *sinkAdapter) HandleData(p []byte) error { return s.request.Sink.HandleData(p) }

func (s *sinkAdapter) HandleEnd(trailers []http2.Field, err error) {
	if err != nil {
		s.reset(http2.CodeCancel, err)
		return
	}
	s.isSinkComplete = true
	s.request.Sink.HandleTrailers(trailers)
	if s.header.Status/100 != 2 { // the server may never read the rest of a request that it has rejected
		s.reset(http2.CodeCancel, errResponseEnded)
	}
}
