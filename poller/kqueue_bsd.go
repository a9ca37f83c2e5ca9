//go:build darwin || freebsd || netbsd || openbsd

package poller

import (
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// maxWaitTimeout keeps timeouts in the range that macOS accepts.
const maxWaitTimeout = 24 * time.Hour

// backend is a kqueue, on which the waiting goroutine blocks. It is woken
// through a pipe, since EVFILT_USER is missing from older NetBSD and OpenBSD.
type backend struct {
	fd       int
	wakePipe [2]int
	tokens   kqueueTokens

	// The batches are owned by the goroutine in Wait or Poll.
	batch   [maxBatchSize]unix.Kevent_t
	decoded [maxBatchSize]kevent
}

func (b *backend) open() (err error) {
	// ForkLock keeps a child from inheriting the descriptors before they are close-on-exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	b.fd, err = unix.Kqueue()
	if err != nil {
		return os.NewSyscallError("kqueue", err)
	}
	unix.CloseOnExec(b.fd)
	err = unix.Pipe(b.wakePipe[:])
	if err != nil {
		return errors.Join(os.NewSyscallError("pipe", err), unix.Close(b.fd))
	}
	for _, end := range b.wakePipe {
		unix.CloseOnExec(end)
		err = errors.Join(err, os.NewSyscallError("fcntl", unix.SetNonblock(end, true)))
	}
	err = errors.Join(err, b.applyChanges(buildKqueueChanges(b.wakePipe[0], Readable, false)))
	if err != nil {
		return errors.Join(err, b.close())
	}
	return nil
}

func (b *backend) close() error {
	return os.NewSyscallError("close", errors.Join(unix.Close(b.fd), unix.Close(b.wakePipe[0]), unix.Close(b.wakePipe[1])))
}

func (b *backend) register(fd int, t Token, interest Ready, registered bool) error {
	b.tokens.set(fd, t)
	err := b.applyChanges(buildKqueueChanges(fd, interest, registered))
	if err != nil && !registered {
		_ = b.remove(fd) // one of the two filters may have been added
	}
	return err
}

func (b *backend) remove(fd int) error {
	b.tokens.remove(fd)
	return b.applyChanges(buildKqueueChanges(fd, 0, true))
}

// applyChanges makes one call for each change, so that each has its own result.
func (b *backend) applyChanges(changes []kevent) error {
	for _, change := range changes {
		filter, flags := unix.EVFILT_READ, unix.EV_ADD|unix.EV_CLEAR
		if change.filter == Writable {
			filter = unix.EVFILT_WRITE
		}
		if change.delete {
			flags = unix.EV_DELETE
		}
		var raw [1]unix.Kevent_t
		unix.SetKevent(&raw[0], change.fd, filter, flags)
		// After EINTR the change has been applied nevertheless.
		_, err := unix.Kevent(b.fd, raw[:], nil, nil)
		if errno, failed := errors.AsType[syscall.Errno](err); failed && errno != unix.EINTR && !isIgnorableKqueueError(change, errno) {
			return os.NewSyscallError("kevent", err)
		}
	}
	return nil
}

func (b *backend) wake() error {
	for {
		_, err := unix.Write(b.wakePipe[1], []byte{0})
		if errors.Is(err, unix.EAGAIN) {
			return nil // a full pipe wakes the poller as well
		}
		if !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("write", err)
		}
	}
}

// resumeIfReady has nothing to do, because the kernel itself wakes a thread in kevent.
func (b *backend) resumeIfReady() error { return nil }

func (b *backend) wait(events []Event, deadline time.Time) (int, error) {
	for {
		timeout := maxWaitTimeout
		if !deadline.IsZero() {
			timeout = min(max(time.Until(deadline), 0), maxWaitTimeout)
		}
		n, woken, err := b.waitOnce(events, timeout)
		if n > 0 || woken || err != nil || timeout == 0 {
			return n, err
		}
	}
}

func (b *backend) poll(events []Event) (int, error) {
	n, _, err := b.waitOnce(events, 0)
	return n, err
}

func (b *backend) waitOnce(events []Event, timeout time.Duration) (n int, woken bool, err error) {
	startSequence := b.tokens.currentSequence()
	timespec := unix.NsecToTimespec(int64(timeout))
	n, err = unix.Kevent(b.fd, nil, b.batch[:len(events)], &timespec)
	if errors.Is(err, unix.EINTR) {
		return 0, false, nil
	}
	if err != nil {
		return 0, false, os.NewSyscallError("kevent", err)
	}
	decoded := b.decoded[:0]
	for i := range b.batch[:n] {
		if e := decodeKevent(&b.batch[i]); e.fd == b.wakePipe[0] {
			woken = true
			b.drainWakePipe()
		} else {
			decoded = append(decoded, e)
		}
	}
	return b.tokens.translateEvents(events, decoded, startSequence, b.rearm), woken, nil
}

func decodeKevent(raw *unix.Kevent_t) kevent {
	e := kevent{
		fd:     int(raw.Ident),
		filter: Readable,
		eof:    raw.Flags&unix.EV_EOF != 0,
		failed: raw.Flags&unix.EV_ERROR != 0,
	}
	if raw.Filter == unix.EVFILT_WRITE {
		e.filter = Writable
	}
	return e
}

// rearm adds the read filter again, which makes the kernel evaluate it again.
func (b *backend) rearm(fd int) {
	_ = b.applyChanges(buildKqueueChanges(fd, Readable, false)) // fd may have been closed since
}

func (b *backend) drainWakePipe() {
	var scratch [512]byte
	for {
		if n, err := unix.Read(b.wakePipe[0], scratch[:]); n < len(scratch) && !errors.Is(err, unix.EINTR) {
			return
		}
	}
}
