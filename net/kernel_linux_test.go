package net_test

import (
	"errors"
	"syscall"
	"testing"

	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

// A read stops at the urgent mark, and the bytes after it raise no new event.
func TestInputAfterUrgentByteIsRead(t *testing.T) {
	testbed.CheckLeaks(t)
	server := &net.Server{Handler: net.HandlerFunc(echo)}
	s, c := transport{network: "tcp"}.connect(t, server)
	ping(t, c)
	otherClient := testbed.Dial(t, c.RemoteAddr())
	ping(t, otherClient)

	testbed.RequireNoError(t, s.PauseReads())
	testbed.Send(t, c, "before")
	testbed.RequireNoError(t, sys.WithDescriptor(c.(syscall.Conn), func(fd int) error { return syscall.Sendto(fd, []byte("!"), syscall.MSG_OOB, nil) }))
	testbed.Send(t, c, "after")
	ping(t, otherClient) // so that the poller has reported it all
	ping(t, otherClient)
	testbed.RequireNoError(t, s.ResumeReads())
	testbed.Expect(t, c, "beforeafter")
}

// A self-connect occurs when the kernel picks the closed port that is being dialled as the source port.
func TestDialRejectsSelfConnect(t *testing.T) {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	testbed.RequireNoError(t, err)
	defer sys.Close(fd)
	testbed.RequireNoError(t, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	self, err := syscall.Getsockname(fd)
	testbed.RequireNoError(t, errors.Join(err, syscall.Connect(fd, self)))
	_, err = net.IsConnected(fd)
	expectErrorIs(t, err, syscall.ECONNREFUSED)
}

func TestRemoteAddrSurvivesReset(t *testing.T) {
	for _, network := range []string{"tcp", "tcp6"} {
		l := testbed.Listen(t, network)
		c := testbed.Dial(t, l.Addr())
		testbed.Send(t, c, "request")
		testbed.RequireNoError(t, errors.Join(testbed.GetTCPConn(c).SetLinger(0), c.Close()))
		remotes := make(chan string, 1)
		testbed.ServeOn(t, l, &net.Server{Handler: net.HandlerFunc(func(s net.Stream) error {
			remotes <- s.RemoteAddr().String()
			return net.ErrDone
		})})
		if remote := testbed.Receive(t, remotes, "the handler"); remote != c.LocalAddr().String() {
			t.Errorf("RemoteAddr is %q, expected %q", remote, c.LocalAddr())
		}
	}
}
