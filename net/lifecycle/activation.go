package lifecycle

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"github.com/coreos/go-systemd/v22/activation"

	"github.com/baton/baton/internal/sys"
)

func getActivatedListeners() (listeners []net.Listener, err error) {
	for _, file := range activation.Files(false) {
		l, listenerErr := newStreamListener(file)
		if listenerErr == nil {
			listeners = append(listeners, l)
		} else {
			err = fmt.Errorf("systemd's socket %s is not a listener; it needs ListenStream and Accept=no: %w", file.Name(), listenerErr)
		}
		_ = file.Close() // l has a duplicate
	}
	return listeners, err
}

// newStreamListener adds the checks that net.FileListener lacks: it accepts any unix socket, and also
// a connected TCP socket.
func newStreamListener(file *os.File) (net.Listener, error) {
	err := sys.WithDescriptor(file, func(fd int) error {
		if socketType, err := syscall.GetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_TYPE); err == nil && socketType != syscall.SOCK_STREAM {
			return errors.New("its type is not SOCK_STREAM")
		}
		if _, err := syscall.Getpeername(fd); err == nil {
			return errors.New("it is a connected socket")
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return net.FileListener(file)
}

// matchesListener reports whether l listens on the endpoint's address.
func (e Endpoint) matchesListener(l net.Listener) bool {
	actual, isTCP := l.Addr().(*net.TCPAddr)
	if !isTCP {
		return l.Addr().String() == e.Addr || isSameFile(l.Addr().String(), e.Addr)
	}
	expected, err := net.ResolveTCPAddr("tcp", e.Addr)
	return err == nil && expected.Port == actual.Port && (expected.IP.Equal(actual.IP) || (expected.IP == nil || expected.IP.IsUnspecified()) && actual.IP.IsUnspecified())
}

// isSameFile resolves relative paths and symbolic links, such as /var/run for /run.
func isSameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
