package sys

import (
	"os"

	"golang.org/x/sys/unix"
)

// SetNoDelay disables Nagle's algorithm.
func SetNoDelay(fd int) error {
	return os.NewSyscallError("setsockopt", unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1))
}

// SetKeepAlive probes a TCP peer after it has been idle for seconds, and then at that
// interval. Zero disables probing.
func SetKeepAlive(fd, seconds int) error {
	err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, min(seconds, 1))
	for _, option := range keepAliveOptions {
		if err == nil && seconds > 0 {
			err = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, option, seconds)
		}
	}
	return os.NewSyscallError("setsockopt", err)
}

// HasTCPOptions reports whether fd has the options that SetNoDelay and SetKeepAlive(fd, seconds) set.
func HasTCPOptions(fd, keepAliveSeconds int) bool {
	getOption := func(level, option int) int {
		value, _ := unix.GetsockoptInt(fd, level, option) // zero after an error
		return value
	}
	matches := getOption(unix.IPPROTO_TCP, unix.TCP_NODELAY) != 0 && (getOption(unix.SOL_SOCKET, unix.SO_KEEPALIVE) != 0) == (keepAliveSeconds > 0)
	for _, option := range keepAliveOptions {
		matches = matches && (keepAliveSeconds == 0 || getOption(unix.IPPROTO_TCP, option) == keepAliveSeconds)
	}
	return matches
}

// SetLowWater makes a TCP socket count as readable only once it holds n bytes.
func SetLowWater(fd, n int) error {
	return os.NewSyscallError("setsockopt", unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, n))
}

// SetResetOnClose chooses whether closing a TCP socket resets its peer and
// drops unsent output.
func SetResetOnClose(fd int, reset bool) error {
	var linger unix.Linger
	if reset {
		linger.Onoff = 1
	}
	return os.NewSyscallError("setsockopt", unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &linger))
}
