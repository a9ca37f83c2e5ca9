package main

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"github.com/baton/baton/dispatcher"
)

var errSizeChanged = errors.New("the source file's size changed during the copy")

// A copier runs a chain of disk tasks for each buffer. The callback of each read submits a write, and the
// callback of each write submits the next read.
type copier struct {
	dispatcher     *dispatcher.Dispatcher
	source, target *os.File
	size           int64
	ctx            context.Context // cancelled by the first error
	cancel         context.CancelCauseFunc

	nextOffset atomic.Int64 // the offset of the first chunk that no chain has claimed
	chains     sync.WaitGroup
}

// run copies the source and syncs the target. It returns when no task is pending, so the files can then be
// closed.
func (c *copier) run(chunk, inFlight int) error {
	c.chains.Add(inFlight)
	for range inFlight {
		c.copyNextChunk(make([]byte, chunk))
	}
	c.chains.Wait()
	if n, _ := c.source.ReadAt(make([]byte, 1), c.size); n > 0 {
		c.cancel(errSizeChanged)
	}
	// Sync covers only the writes that have completed, which is now all of them.
	if c.ctx.Err() == nil {
		c.chains.Add(1)
		if c.checkError(c.dispatcher.Sync(c.target, c.endChain)) {
			c.chains.Wait()
		}
	}
	return context.Cause(c.ctx)
}

func (c *copier) copyNextChunk(buf []byte) {
	size := int64(len(buf))
	offset := c.nextOffset.Add(size) - size
	if offset >= c.size || c.ctx.Err() != nil {
		c.endChain(nil)
		return
	}
	chunk := buf[:min(size, c.size-offset)]
	onWrite := func(_ int, err error) {
		if c.checkError(err) {
			c.copyNextChunk(buf)
		}
	}
	onRead := func(_ int, err error) {
		if errors.Is(err, io.EOF) {
			err = errSizeChanged
		}
		if c.checkError(err) {
			c.checkError(c.dispatcher.WriteAt(c.target, chunk, offset, onWrite))
		}
	}
	c.checkError(c.dispatcher.ReadAt(c.source, chunk, offset, onRead))
}

// checkError reports whether err is nil. Otherwise a task failed or was rejected, and it ends the chain.
func (c *copier) checkError(err error) bool {
	if err != nil {
		c.endChain(err)
	}
	return err == nil
}

func (c *copier) endChain(err error) {
	if err != nil {
		c.cancel(err)
	}
	c.chains.Done()
}
