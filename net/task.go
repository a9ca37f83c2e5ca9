package net

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime/debug"
	"syscall"

	"github.com/baton/baton/poller"
)

// A stage selects what the task's next run does. Only the task changes it.
//
//	stageConnect  -> stageServe   the connect succeeded
//	stagePreamble -> stageServe   any bridge is ready, and any PROXY protocol header is complete
//	stageServe    -> stageFlush   the handler returned with output from WriteLater queued
//	stageFlush    -> stageServe   the flush is done, unless a batch has done it and closed the stream
//	stageServe    -> stageLinger  the handler failed, and input has not ended
type stage uint8

const (
	stageServe    stage = iota // read, and call the handler
	stageFlush                 // system task: send the output of WriteLater
	stageConnect               // system task: check whether the connect has completed
	stageLinger                // discard input until the peer closes
	stagePreamble              // wait for what precedes the stream's own input
)

// A closeMode is the kind of close that the handler's latest result requests.
type closeMode uint8

const (
	closeModeNone      closeMode = iota
	closeModeImmediate           // it returned ErrDone
	closeModeLinger              // it returned another error
)

func (c *conn) HandleEvent(ready poller.Ready) {
	// An edge may be delivered in any stage, and the next read must account for it.
	c.hasReadEdge = c.hasReadEdge || ready&poller.Readable != 0
	switch c.stage {
	case stagePreamble:
		if !c.runPreamble() {
			return
		}
		fallthrough
	case stageServe:
		if h := c.pollInput(); h != nil && c.serveMessages(h) {
			c.stage = stageFlush
			c.watch.ScheduleSystemRun()
			return
		}
	case stageFlush:
		c.stage = stageServe
		c.flushDeferred()
	case stageLinger:
		if !c.discardInput() {
			c.stream().closeAsync()
		}
		return
	case stageConnect:
		c.checkConnect()
		return
	}
	if c.closeMode == closeModeNone {
		c.recordResult(c.scheduleNextRun())
	}
	switch c.closeMode {
	case closeModeNone:
	case closeModeImmediate:
		c.stream().closeAsync()
	case closeModeLinger:
		c.closeAfterOutput()
	}
}

// recordResult sets closeMode according to err, and logs an unexpected error.
func (c *conn) recordResult(err error) {
	switch err {
	case nil:
	case ErrDone:
		c.closeMode = closeModeImmediate
	default:
		c.closeMode = closeModeLinger
		c.logError(err)
	}
}

// pollInput reads without blocking. It returns the handler to call, or nil if there is no new input or the stream
// is paused.
func (c *conn) pollInput() (h Handler) {
	fd, ok := c.tryLockRead()
	if !ok {
		return nil
	}
	in, flags := &c.in, c.flags.Load()
	if flags&flagResumed != 0 {
		c.flags.And(^flagResumed)
		in.hasNewInput, c.waitReason = true, waitBusy
	}
	switch {
	case flags&flagOpened == 0 && (c.config.onOpen != nil || c.config.onClose != nil):
		h = c.prepareOnOpen(fd)
	case flags&flagPaused == 0:
		hasInput := (in.hasNewInput || in.consumed) && len(in.pending()) > 0
		in.hasNewInput, in.consumed = false, false
		if hasInput || c.fillBuffer(fd) != errWouldBlock {
			h = c.getHandler()
		}
	}
	c.unlockRead()
	return h
}

// getHandler never returns nil. The caller must hold readMu.
func (c *conn) getHandler() Handler {
	if c.handler == nil {
		return missingHandler{}
	}
	return c.handler
}

type missingHandler struct{}

func (missingHandler) ServeStream(Stream) error { return errNoHandler }

// prepareOnOpen runs any TLS handshake and the first read, and then returns the OnOpen hook as a Handler. It returns
// nil if the handshake is incomplete or there is no hook.
func (c *conn) prepareOnOpen(fd int) Handler {
	if layer := c.tls.Load(); layer != nil || !c.in.hasNewInput { // a batch may have made the read
		err := c.fillBuffer(fd)
		if layer != nil && !layer.conn.ConnectionState().HandshakeComplete {
			if err != errWouldBlock {
				c.recordResult(err)
			}
			return nil
		}
		c.in.hasNewInput = err != errWouldBlock
	}
	c.flags.Or(flagOpened)
	if c.config.onOpen == nil {
		return nil
	}
	c.flags.Or(flagOpening)
	return HandlerFunc(c.config.onOpen)
}

// callHandler calls h, and reports whether it left output from WriteLater queued.
func (c *conn) callHandler(h Handler) (queued bool) {
	c.flags.Or(flagInHandler)
	defer func() {
		if c.flags.has(flagInHandler) {
			c.abortAfterPanic(recover())
		}
	}()
	c.recordResult(h.ServeStream(c.stream()))
	return c.flags.And(^flagInHandler)&flagWriteDeferred != 0
}

// abortAfterPanic aborts the stream. cause is the panic value, or nil for runtime.Goexit.
func (c *conn) abortAfterPanic(cause any) {
	if cause != nil {
		c.config.logger.Error("net: handler panicked", "panic", cause, "stack", string(debug.Stack()))
	}
	_ = c.stream().Abort() // the handler may have closed it
}

// recoverAsError must be deferred. It turns a panic in a caller's callback or connection into *err, where the panic
// would end the process or leave the stream locked.
func recoverAsError(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
	}
}

// logError logs err, unless it reports a normal close or a disconnected peer.
func (c *conn) logError(err error) {
	for _, expected := range [...]error{io.EOF, ErrDone, ErrClosed, io.ErrClosedPipe, errOutputTruncated, syscall.ECONNRESET, syscall.EPIPE} {
		if errors.Is(err, expected) {
			return
		}
	}
	c.config.errorLog.Warn(c.config.logger, "net: closing stream",
		slog.String("remote", c.stream().RemoteAddr().String()), slog.String("error", err.Error()))
}
