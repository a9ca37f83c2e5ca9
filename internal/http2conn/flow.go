package http2conn

import (
	"fmt"
	"os"
	"slices"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/http2"
)

// windowGrowthFactor is the size of a growing window, relative to the bytes that have been read.
const windowGrowthFactor = 8

// A receiveWindow is the flow control of the input of a stream or a connection. Each of
// its size bytes is available to the peer, buffered, or released and not yet announced.
type receiveWindow struct {
	size, available, released int
}

func (w *receiveWindow) tryConsume(n int) bool {
	if n > max(w.available, 0) {
		return false
	}
	w.available -= n
	return true
}

// release frees n bytes. It returns the increment to announce, which is zero until that is worth a frame.
func (w *receiveWindow) release(n int) (increment int) {
	w.released += n
	if w.released < min(w.size/4, w.available) {
		return 0
	}
	increment, w.available, w.released = w.released, w.available+w.released, 0
	return increment
}

// releaseWindow returns n bytes to the connection's window.
func (c *conn) releaseWindow(n int) {
	if n == 0 {
		return
	}
	if increment := c.receiveWindow.release(n); increment > 0 {
		c.queueWindowUpdate(0, increment)
	}
}

// releaseWindow returns n bytes to the stream's window, unless the peer needs no more.
func (s *Stream) releaseWindow(n int) {
	w, config := &s.receiveWindow, s.conn.config
	if n == 0 || s.remoteEnded || s.err != nil || s.remainingBytes != http1.NoLength && s.remainingBytes < int64(w.available)/2 {
		return
	}
	// The window grows with what has been read. That is reserved in advance, so a shortage of memory slows an upload and does not fail it.
	if w.size < config.MaxStreamWindowBytes && s.isBulk {
		s.bulkBytes = min(s.bulkBytes+n, config.MaxStreamWindowBytes/windowGrowthFactor+1)
		size := min(windowGrowthFactor*s.bulkBytes, config.MaxStreamWindowBytes)
		if size > w.size && config.Memory.IsHalfFree() && s.reserveInput(size) == nil {
			n, w.size = n+size-w.size, size
		}
	}
	if increment := w.release(n); increment > 0 {
		s.conn.queueWindowUpdate(s.id, increment)
	}
}

func (c *conn) queueWindowUpdate(streamID uint32, increment int) {
	if c.err == nil {
		c.queueControlFrame(http2.AppendWindowUpdate(c.growOutput(0), streamID, increment))
	}
}

func (c *conn) handleWindowUpdate(f *http2.Frame) *http2.Error {
	if f.StreamID == 0 {
		err := applyWindowUpdate(&c.sendWindow, f)
		c.wakeWindowWaiter()
		return err
	}
	s, err := c.findStream(f)
	if s != nil {
		err = applyWindowUpdate(&s.sendWindow, f)
		s.wakeIfWindowOpened()
	}
	return err
}

func applyWindowUpdate(window *int, f *http2.Frame) *http2.Error {
	switch increment := f.GetIncrement(); {
	case increment == 0:
		return http2.NewStreamError(f.StreamID, http2.CodeProtocol, "a WINDOW_UPDATE frame has an increment of 0")
	case *window > http2.MaxWindowBytes-increment:
		return http2.NewStreamError(f.StreamID, http2.CodeFlowControl, "an increment of %d overflows a window of %d", increment, *window)
	default:
		*window += increment
		return nil
	}
}

// resizeSendWindows applies a change of the peer's SETTINGS_INITIAL_WINDOW_SIZE. A window may become negative.
func (c *conn) resizeSendWindows(delta int) *http2.Error {
	if delta == 0 {
		return nil
	}
	for _, s := range c.streams {
		if delta > 0 && s.sendWindow > http2.MaxWindowBytes-delta {
			return http2.NewConnError(http2.CodeFlowControl, "SETTINGS_INITIAL_WINDOW_SIZE overflows the window of stream %d", s.id)
		}
		s.sendWindow += delta
		s.wakeIfWindowOpened()
	}
	return nil
}

func (s *Stream) wakeIfWindowOpened() {
	if s.awaitsOwnWindow && s.sendWindow > 0 {
		s.writer.wake()
	}
}

// wakeWindowWaiter wakes only the first writer that the connection's window blocks. That one wakes the next when it has
// used its share, or cannot. Waking both at once would let the first always return to the front.
func (c *conn) wakeWindowWaiter() {
	if c.sendWindow > 0 && len(c.windowWaiters) > 0 {
		c.windowWaiters[0].writer.wake()
	}
}

// getSendWindow returns how many bytes of body s may send now.
func (s *Stream) getSendWindow() int { return max(min(s.sendWindow, s.conn.sendWindow), 0) }

// waitForWindow blocks until getSendWindow is positive. Config.WindowTimeout restarts
// while s only waits for its turn behind other streams.
func (s *Stream) waitForWindow() (err error) {
	c := s.conn
	stallDeadline, dataSendCount := clock.Now().Add(c.config.WindowTimeout), c.dataSendCount
	for err == nil && s.getSendWindow() == 0 {
		s.awaitsOwnWindow = s.sendWindow <= 0
		var isInTime bool
		if s.awaitsOwnWindow {
			c.wakeWindowWaiter()
			isInTime = c.wait(&s.writer, stallDeadline)
		} else {
			isInTime = s.waitInQueue(&c.windowWaiters, stallDeadline)
		}
		err = s.getWriteError()
		switch {
		case err != nil || isInTime:
		case !s.awaitsOwnWindow && dataSendCount != c.dataSendCount:
			stallDeadline, dataSendCount = clock.Now().Add(c.config.WindowTimeout), c.dataSendCount
		default:
			err = fmt.Errorf("the peer's HTTP/2 flow-control window stayed closed for %v: %w", c.config.WindowTimeout, os.ErrDeadlineExceeded)
		}
	}
	s.awaitsOwnWindow = false
	return err
}

// waitInQueue is conn.wait for the stream's writer, which is in *queue meanwhile.
func (s *Stream) waitInQueue(queue *[]*Stream, stallDeadline clock.Instant) (isInTime bool) {
	*queue = append(*queue, s)
	isInTime = s.conn.wait(&s.writer, stallDeadline)
	if index := slices.Index(*queue, s); index >= 0 {
		*queue = slices.Delete(*queue, index, index+1)
	}
	return isInTime
}
