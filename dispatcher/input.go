package dispatcher

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/poller"
)

// inputBufferSize is the size of one read, and the default capacity of a Linux pipe.
const inputBufferSize = 64 << 10

// OnInput reads source whenever it has input, and calls f on a worker with the
// bytes of each read, one call at a time. f borrows them, and may block, which applies
// back-pressure. Its last call has no bytes and an error: io.EOF at the end of
// input, ErrClosed after stop, or the read error.
//
// source is a pipe, a child's output, inotify, a terminal or the like. OnInput reads
// a duplicate, so the caller may close source at once, and must not read it.
func (d *Dispatcher) OnInput(source syscall.Conn, f func(p []byte, err error)) (stop func(), err error) {
	fd, err := sys.Duplicate(source)
	if err != nil {
		return nil, fmt.Errorf("dispatcher: cannot duplicate source: %w", err)
	}
	in := &inputTask{callback: f, err: ErrClosed}
	// The poller rejects a regular file, such as a redirected standard input, which is always
	// ready.
	err = d.Watch(&in.watch, fd, in)
	if errors.Is(err, unix.EPERM) {
		err = d.nextLoop().openAndEnqueue(&in.watch, fd, in, stateExternalFD)
	}
	if err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	in.watch.Requeue()
	return in.watch.close, nil
}

// An inputTask is the Task of one OnInput call.
type inputTask struct {
	watch    Watch
	callback func([]byte, error)
	err      error // for the last callback
}

func (in *inputTask) HandleEvent(poller.Ready) {
	fd := int(in.watch.fd)
	// Calling poll(2) first avoids setting O_NONBLOCK. A terminal shares that flag with the shell
	// and with standard output, both of which fail if it is set.
	probe := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	n, err := unix.Poll(probe, 0)
	if n == 0 && err == nil {
		return
	}
	chunk := buffer.Get(inputBufferSize)
	defer chunk.Release()
	if err == nil {
		n, err = unix.Read(fd, chunk.Available())
	}
	switch {
	case n > 0:
		in.callback(chunk.Available()[:n], nil)
	case errors.Is(err, unix.EINTR):
	case errors.Is(err, unix.EAGAIN):
		return
	case err == nil, errors.Is(err, unix.EIO) && probe[0].Revents&unix.POLLHUP != 0: // a terminal that was hung up
		in.closeWithError(io.EOF)
	default:
		in.closeWithError(os.NewSyscallError("read", err))
	}
	in.watch.Requeue()
}

func (in *inputTask) closeWithError(err error) {
	in.err = err
	in.watch.close()
}

func (in *inputTask) HandleClose() { in.callback(nil, in.err) }
