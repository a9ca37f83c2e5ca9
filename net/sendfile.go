package net

import (
	"io"
	"math"
	"os"
	"syscall"

	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/poller"
)

// maxSendfileBytes is the maximum count of one sendfile call.
const maxSendfileBytes = 1 << 30

// ReadFrom sends the contents of r, and is what io.Copy calls. On Linux, without TLS, the kernel sends a file, or
// an io.LimitedReader of one, with no copy. Any other reader is sent in chunks, between which other goroutines'
// writes may be sent.
func (s Stream) ReadFrom(r io.Reader) (sent int64, err error) {
	limited, ok := r.(*io.LimitedReader)
	if !ok {
		limited = &io.LimitedReader{R: r, N: math.MaxInt64}
	}
	if file, ok := limited.R.(sys.File); ok && sys.GetRemainingBytes(file) > 0 {
		err = s.withDescriptor("write", func(c *conn, fd int) error {
			return sys.WithDescriptor(file, func(fileFD int) (err error) {
				sent, err = c.sendFile(fd, fileFD, limited.N)
				return err
			})
		})
		limited.N -= sent
		if err != nil || limited.N <= 0 {
			return sent, err
		}
	}
	// This also finds the end of a file, and the cause if one could not be read.
	chunk := buffer.Get(readSize)
	defer chunk.Release()
	copied, err := io.CopyBuffer(struct{ io.Writer }{s}, limited, chunk.Available())
	return sent + copied, err
}

// sendFile sends up to maxBytes of file. It returns early, with no error, if sendfile cannot send the remainder.
func (c *conn) sendFile(fd, file int, maxBytes int64) (sent int64, err error) {
	if c.tls.Load() != nil {
		return 0, nil
	}
	c.writeMu.Lock()
	defer c.unlockWrite()
	defer func() { c.recordTruncation(sent, err) }()
	err = c.flushLocked(fd, sendBlocking)
	for timedOut := false; err == nil && sent < maxBytes; {
		if c.watch.DeadlineExceeded(poller.Writable) {
			return sent, c.recordWriteResult(sendBlocking, os.ErrDeadlineExceeded)
		}
		c.recordSend()
		switch n, errno := sys.SendFile(fd, file, int(min(maxBytes-sent, maxSendfileBytes))); {
		case n > 0:
			sent, timedOut = sent+int64(n), false
		case errno == syscall.EAGAIN || errno == syscall.EPIPE || errno == syscall.ECONNRESET:
			timedOut, err = c.waitWritable(errno, timedOut)
		default:
			return sent, c.recordWriteResult(sendBlocking, nil)
		}
	}
	return sent, c.recordWriteResult(sendBlocking, err)
}
