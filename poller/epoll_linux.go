package poller

import (
	"encoding/binary"
	"errors"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/internal/clock"
)

// backend is an epoll instance that is itself registered with the Go runtime's poller. A waiting
// goroutine therefore parks and releases its P, which a blocking epoll_wait would hold until the
// runtime retook it.
type backend struct {
	fd      int
	wakeFD  int
	file    *os.File // owns fd
	rawConn syscall.RawConn

	// The remaining fields are owned by the goroutine in Wait or Poll.
	sysmon     sysmonTicker
	deadline   time.Time          // the last one that wait set on file
	pollOnce   func(uintptr) bool // the callback of rawConn.Read; bound once, so that wait does not allocate
	pollCount  int                // calls of pollOnce in the current wait
	maxEvents  int                // argument of the next epoll_wait
	eventCount int                // result of the last epoll_wait
	waitErr    error
	batch      [maxBatchSize]unix.EpollEvent
}

func (b *backend) open() (err error) {
	b.fd, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("epoll_create1", err)
	}
	// os.NewFile registers a descriptor with the runtime only if it is non-blocking.
	err = os.NewSyscallError("fcntl", unix.SetNonblock(b.fd, true))
	b.file = os.NewFile(uintptr(b.fd), "epoll")
	if err == nil {
		err = b.attach()
	}
	if err != nil {
		return errors.Join(err, b.file.Close())
	}
	b.sysmon.open()
	b.pollOnce = func(uintptr) bool {
		b.epollWait(b.pollCount > 0 && b.sysmon.needsSysmonWake())
		b.pollCount++
		return b.eventCount > 0 || b.waitErr != nil
	}
	return nil
}

// attach checks that the runtime polls b.file, and creates the eventfd for wake.
func (b *backend) attach() (err error) {
	// This fails if the runtime did not register the descriptor.
	err = b.file.SetReadDeadline(time.Time{})
	if err != nil {
		return err
	}
	b.rawConn, err = b.file.SyscallConn()
	if err != nil {
		return err
	}
	b.wakeFD, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return os.NewSyscallError("eventfd", err)
	}
	err = b.register(b.wakeFD, wakeToken, Readable, false)
	if err != nil {
		return errors.Join(err, unix.Close(b.wakeFD))
	}
	return nil
}

func (b *backend) close() error {
	b.sysmon.close()
	return errors.Join(b.file.Close(), os.NewSyscallError("close", unix.Close(b.wakeFD)))
}

func (b *backend) register(fd int, t Token, interest Ready, registered bool) error {
	// Fd and Pad are the two halves of the kernel's 64 bits of user data.
	event := unix.EpollEvent{Events: unix.EPOLLET, Fd: int32(t), Pad: int32(t >> 32)}
	if interest&Readable != 0 {
		event.Events |= unix.EPOLLIN | unix.EPOLLRDHUP | unix.EPOLLPRI
	}
	if interest&Writable != 0 {
		event.Events |= unix.EPOLLOUT
	}
	op := unix.EPOLL_CTL_ADD
	if registered {
		op = unix.EPOLL_CTL_MOD
	}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(b.fd, op, fd, &event))
}

func (b *backend) remove(fd int) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(b.fd, unix.EPOLL_CTL_DEL, fd, nil))
}

// wake never needs a matching read: each write to an eventfd is a new edge.
func (b *backend) wake() error {
	var increment [8]byte
	binary.NativeEndian.PutUint64(increment[:], 1)
	_, err := unix.Write(b.wakeFD, increment[:])
	return os.NewSyscallError("write", err)
}

// expiredDeadline is earlier than any deadline of wait.
var expiredDeadline = time.Unix(1, 0)

// resumeIfReady expires the deadline, which readies the waiting goroutine without the runtime's poller.
func (b *backend) resumeIfReady() error {
	if readyCount, _ := unix.Poll([]unix.PollFd{{Fd: int32(b.fd), Events: unix.POLLIN}}, 0); readyCount <= 0 {
		return nil // after an error the runtime still resumes it
	}
	return b.file.SetReadDeadline(expiredDeadline)
}

func (b *backend) wait(events []Event, deadline time.Time) (int, error) {
	if !deadline.Equal(b.deadline) {
		if err := b.file.SetReadDeadline(deadline); err != nil {
			return 0, err
		}
		b.deadline = deadline
	}
	b.maxEvents, b.pollCount = len(events), 0
	b.sysmon.beginWait(clock.Now())
	err := b.rawConn.Read(b.pollOnce)
	b.sysmon.endWait(clock.Now(), b.pollCount > 1)
	switch {
	case err == nil:
		return b.translateEvents(events)
	case errors.Is(err, os.ErrDeadlineExceeded):
		b.deadline = expiredDeadline // resumeIfReady may have set it
		return b.poll(events)
	default:
		return 0, err
	}
}

func (b *backend) poll(events []Event) (int, error) {
	b.maxEvents = len(events)
	b.epollWait(false)
	return b.translateEvents(events)
}

// epollWait calls epoll_wait with a zero timeout, so it cannot block or be interrupted. The call is
// raw unless wakeSysmon is set; see sysmonTicker.
func (b *backend) epollWait(wakeSysmon bool) {
	if wakeSysmon {
		b.eventCount, b.waitErr = unix.EpollWait(b.fd, b.batch[:b.maxEvents], 0)
		return
	}
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(b.fd), uintptr(unsafe.Pointer(&b.batch[0])), uintptr(b.maxEvents), 0, 0, 0)
	b.eventCount, b.waitErr = int(n), nil
	if errno != 0 {
		b.waitErr = errno
	}
}

func (b *backend) translateEvents(events []Event) (int, error) {
	if b.waitErr != nil {
		return 0, os.NewSyscallError("epoll_wait", b.waitErr)
	}
	n := 0
	for _, e := range b.batch[:b.eventCount] {
		t := Token(uint32(e.Fd)) | Token(uint32(e.Pad))<<32
		if t != wakeToken {
			events[n] = Event{Token: t, Ready: translateEpollFlags(e.Events)}
			n++
		}
	}
	return n, nil
}

func translateEpollFlags(flags uint32) Ready {
	var ready Ready
	if flags&unix.EPOLLIN != 0 {
		ready |= Readable
	}
	if flags&unix.EPOLLOUT != 0 {
		ready |= Writable
	}
	if flags&unix.EPOLLPRI != 0 {
		ready |= Readable | Urgent
	}
	if flags&unix.EPOLLRDHUP != 0 {
		ready |= Readable | Hangup
	}
	if flags&unix.EPOLLHUP != 0 {
		ready |= Readable | Writable | Hangup
	}
	// An error alone, such as port-unreachable on UDP, is not a hang-up.
	if flags&unix.EPOLLERR != 0 {
		ready |= Readable | Writable
	}
	return ready
}
