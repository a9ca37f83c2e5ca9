package lifecycle_test

import (
	"fmt"
	"net"
	"os"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
)

// passActivatedSocket passes the service a listener as systemd would, and returns its address.
func (s *service) passActivatedSocket(network string) net.Addr {
	l := testbed.Listen(s.t, network)
	testbed.PassListener(s.t, s.cmd, l)
	s.cmd.Env = append(s.cmd.Env, "LISTEN_FDS=1")
	return l.Addr()
}

func TestActivatedSocketSurvivesARestart(t *testing.T) {
	runForEachNetwork(t, func(t *testing.T, network string) {
		s := newService(t, network, config{})
		s.addr = s.passActivatedSocket(network)
		s.Addr = s.addr.String()
		early := s.sendRequestHeader("/")
		s.startAndWaitReady().finishRequest(early, s.pid)
		s.restart()
		s.expectServing()
		s.stop()
		expectFile(t, s.Addr, network == "unix")
	})
}

func TestActivatedSocketMatchesSymlinkAndIsNotRemoved(t *testing.T) {
	t.Parallel()
	s := newService(t, "unix", config{})
	path := s.passActivatedSocket("unix").String()
	testbed.RequireNoError(t, os.Symlink(path, s.Addr))
	s.startAndWaitReady().expectServing()
	s.stop()
	expectFile(t, path, true)
}

func (s *service) listenForNotifications() *net.UnixConn {
	conn, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: s.path("notify")})
	testbed.RequireNoError(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	s.cmd.Env = append(s.cmd.Env, "NOTIFY_SOCKET="+s.path("notify"))
	return conn
}

const reloadingPattern = `RELOADING=1(\nMONOTONIC_USEC=\d+)?` // macOS has no such clock

func expectNotification(t *testing.T, notifications *net.UnixConn, statePattern string, mainPID int) {
	t.Helper()
	testbed.RequireNoError(t, notifications.SetDeadline(time.Now().Add(testbed.DefaultTimeout)))
	buffer := make([]byte, 256)
	n, err := notifications.Read(buffer)
	testbed.RequireNoError(t, err)
	expected := fmt.Sprintf(`^%s\s+MAINPID=%d$`, statePattern, mainPID)
	if !regexp.MustCompile(expected).Match(buffer[:n]) {
		t.Fatalf("systemd received %q, expected %s", buffer[:n], expected)
	}
}

func TestRunNotifiesSystemdOfEachState(t *testing.T) {
	t.Parallel()
	s := newService(t, "unix", config{})
	notifications := s.listenForNotifications()
	expect := func(state string, pid int) {
		t.Helper()
		expectNotification(t, notifications, state, pid)
	}
	first := s.startAndWaitReady().pid
	expect("READY=1", first)

	s.setFault(faultServeError)
	s.sendSignal(first, syscall.SIGHUP)
	expect(reloadingPattern, first)
	expect("READY=1", first)

	s.setFault(faultNone)
	s.restart()
	expect(reloadingPattern, first)
	expect("READY=1", s.pid)
	expect("READY=1", s.pid) // from the old process

	s.stop()
	expect("STOPPING=1", s.pid)
}
