package load

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// A polledSocket is a socket in a Generator's epoll set. None of its methods blocks.
type polledSocket struct {
	generator       *Generator
	fd              int // -1 after close
	tls             *tlsClient
	unsent          []byte // wire bytes that the kernel has not accepted
	watchesWritable bool
}

func (s *polledSocket) isOpen() bool { return s.fd >= 0 }

func (s *polledSocket) close() {
	delete(s.generator.conns, int32(s.fd))
	_ = unix.Close(s.fd) // a close error cannot affect the result
	s.fd = -1
}

func (s *polledSocket) setInterest(op int, events uint32) error {
	s.watchesWritable = events&unix.EPOLLOUT != 0
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(s.generator.epollFD, op, s.fd, &unix.EpollEvent{Events: events, Fd: int32(s.fd)}))
}

// send starts to send output. s.unsent must be empty, and output must not change until it is empty again.
func (s *polledSocket) send(output []byte) error {
	s.unsent = output
	if s.tls != nil {
		s.unsent = s.tls.encrypt(output)
	}
	return s.resumeSend()
}

func (s *polledSocket) resumeSend() error {
	n, err := unix.SendmsgN(s.fd, s.unsent, nil, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
	s.unsent = s.unsent[n:]
	switch hasUnsent := len(s.unsent) > 0; {
	case err != nil && !errors.Is(err, unix.EAGAIN):
		return os.NewSyscallError("send", err)
	case hasUnsent && !s.watchesWritable:
		return s.setInterest(unix.EPOLL_CTL_MOD, unix.EPOLLIN|unix.EPOLLOUT)
	case !hasUnsent && s.watchesWritable:
		return s.setInterest(unix.EPOLL_CTL_MOD, unix.EPOLLIN)
	default:
		return nil
	}
}

// receive reads once, and passes the plaintext to consume, which has the contract of Validator.Consume.
func (s *polledSocket) receive(consume func(input []byte) (bool, error)) (complete bool, err error) {
	buffer := s.generator.input
	n, _, err := unix.Recvfrom(s.fd, buffer, unix.MSG_DONTWAIT)
	switch {
	case errors.Is(err, unix.EAGAIN):
		return false, nil
	case err != nil:
		return false, os.NewSyscallError("recv", err)
	case n == 0:
		return consume(nil)
	case s.tls != nil:
		return s.tls.decrypt(buffer[:n], consume)
	default:
		return consume(buffer[:n])
	}
}
