package net

import (
	"sync"
	"sync/atomic"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/clock"
)

// A conn is the task behind a Stream. It is reused for one connection after another. Its 224 bytes fill an allocator
// size class, so state that few connections need belongs in the flusher or the tlsLayer.
//
// The lock order is readMu, writeMu, tlsLayer.wireMu, flusher.mu. The holder of a later lock uses only TryLock on an
// earlier one.
type conn struct {
	watch dispatcher.Socket

	// These are set before the watch opens.
	serial uint64 // incremented on each reuse, which invalidates earlier Streams
	config *connConfig

	prev, next *conn // guarded by connShard.mu

	writeMu sync.Mutex // held for the whole of a write, so that writes are not interleaved; guards out
	out     writeQueue

	readMu  sync.Mutex // held for the whole of a read; guards in and handler
	in      input
	handler Handler

	// Any goroutine that has acquired the watch may use these.
	readTimeout  atomic.Int64             // a time.Duration
	writeTimeout atomic.Int64             // a time.Duration
	tls          atomic.Pointer[tlsLayer] // the top layer; changes only under both readMu and writeMu
	flags        connFlags

	// Only the task accesses the remaining fields.
	stage        stage
	closeMode    closeMode
	hasReadEdge  bool // a readable event has not yet been applied to in.drained
	waitReason   waitReason
	waitDeadline clock.Instant   // when the timeout for waitReason expires
	timer        clock.LazyTimer // tracks the watch's timer
}

var connPool = sync.Pool{New: func() any { return new(conn) }}

func newConn(config *connConfig) *conn {
	c := connPool.Get().(*conn)
	c.serial++
	c.config, c.handler = config, config.handler
	c.writeTimeout.Store(int64(config.writeTimeout))
	return c
}

func (c *conn) stream() Stream { return Stream{c: c, serial: c.serial} }

// closeUnregistered closes c after its watch has failed to open.
func (c *conn) closeUnregistered(fd int) {
	c.config.discardSocket(fd)
	c.HandleClose()
}

func (c *conn) HandleClose() {
	if h, ok := c.handler.(CloseHandler); ok {
		defer h.HandleClose()
	}
	if c.config.onClose == nil || !c.flags.has(flagOpened) {
		c.recycle()
		return
	}
	defer c.recycle()
	c.config.onClose(c.stream())
}

func (c *conn) recycle() {
	c.shrinkReservation(0)
	c.clearMemoryError()
	c.out.releaseResources() // it may post a task, so it precedes the release of the dispatcher
	if b := c.config.bridge; b != nil {
		// Shutdown and MaxConns count the stream until its bridge has closed the connection.
		go func() {
			<-b.closer.done
			c.returnToPool()
		}()
		return
	}
	c.returnToPool()
}

func (c *conn) returnToPool() {
	c.config.owner.untrackConn(c)
	// The owner of a detached stream may still reference the slice that Peek returned.
	if !c.flags.has(flagDetached) {
		c.in.buf.Release()
	}
	c.config, c.handler, c.in = nil, nil, input{}
	if c.tls.Load() != nil {
		c.tls.Store(nil)
	}
	c.stage, c.closeMode = stageServe, closeModeNone
	c.waitReason, c.waitDeadline, c.timer = waitNew, 0, clock.LazyTimer{}
	c.flags.Store(0)
	c.readTimeout.Store(0)
	connPool.Put(c)
}

// tryLockRead acquires the descriptor and readMu for the task; unlockRead releases both. It fails if the stream is
// closed or detached, or another goroutine holds readMu.
func (c *conn) tryLockRead() (fd int, ok bool) {
	fd, ok = c.watch.Acquire()
	if !ok {
		return -1, false
	}
	if c.flags.has(flagDetached) || c.flags.isClosing() || !c.readMu.TryLock() && !c.tryLockOrMarkMissed() {
		c.watch.Release()
		return -1, false
	}
	flags := c.flags.Load()
	if flags&flagDetached != 0 { // Detach locked readMu first
		c.unlockRead()
		return -1, false
	}
	if flags&flagMissedEvent != 0 {
		c.flags.And(^flagMissedEvent)
	}
	if flags&flagOpening != 0 { // input that onOpen did not consume is new to the handler
		c.flags.And(^flagOpening)
		c.in.hasNewInput = c.in.hasNewInput || len(c.in.pending()) > 0
	}
	if c.hasReadEdge || flags&flagMissedEvent != 0 {
		c.hasReadEdge, c.in.drained = false, false
	}
	return fd, true
}

// tryLockOrMarkMissed either locks readMu, or makes its holder requeue the task.
func (c *conn) tryLockOrMarkMissed() bool {
	c.flags.Or(flagMissedEvent)
	return c.readMu.TryLock()
}

// unlockRead releases readMu and the descriptor, and requeues the task if it failed to lock readMu meanwhile.
func (c *conn) unlockRead() {
	c.updateReservation()
	c.readMu.Unlock()
	if c.flags.Load()&(flagMissedEvent|flagDetached) == flagMissedEvent {
		c.watch.Requeue()
	}
	c.watch.Release()
}
