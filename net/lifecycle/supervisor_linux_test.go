package lifecycle_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/internal/testbed"
)

func TestRunRejectsRestartAsPID1(t *testing.T) {
	t.Parallel()
	namespace := &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWPID,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	probe := exec.Command("true")
	probe.SysProcAttr = namespace
	if err := probe.Run(); err != nil {
		t.Skip("cannot create a PID namespace:", err)
	}
	s := newService(t, "unix", config{})
	notifications := s.listenForNotifications() // neither this nor the PIDFile permits the restart
	s.cmd.SysProcAttr = namespace
	s.startAndWaitReady()
	if s.pid != 1 {
		t.Fatalf("the service has pid %d in its namespace, expected 1", s.pid)
	}
	outerPID := s.cmd.Process.Pid
	s.expectRestartRejected(outerPID, "PID 1")
	// Type=notify-reload waits for the end of the reload.
	for _, state := range []string{"READY=1", reloadingPattern, "READY=1"} {
		expectNotification(t, notifications, state, 1)
	}
	s.sendSignal(outerPID, syscall.SIGTERM)
	s.waitForEvent(1, "returned <nil>")
}

// With NotifyAccess=main, the default, systemd ignores all but the current main process.
func TestRestartReportsNewMainPIDFromOldProcess(t *testing.T) {
	t.Parallel()
	s := newService(t, "unix", config{})
	s.PIDFile = "" // the notify socket alone permits a restart
	notifications := s.listenForNotifications()
	testbed.RequireNoError(t, sys.WithDescriptor(notifications, func(fd int) error {
		return syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_PASSCRED, 1)
	}))
	s.startAndWaitReady()
	if _, senderPID := readNotificationWithSender(t, notifications); senderPID != s.pid {
		t.Skipf("this kernel reports pid %d as the sender, expected %d", senderPID, s.pid)
	}
	for range 2 {
		oldPID := s.pid
		s.restart()
		expected := fmt.Sprintf("READY=1\nMAINPID=%d", s.pid)
		for found := false; !found; {
			message, senderPID := readNotificationWithSender(t, notifications)
			found = senderPID == oldPID && message == expected
		}
	}
}

func readNotificationWithSender(t *testing.T, notifications *net.UnixConn) (message string, senderPID int) {
	t.Helper()
	testbed.RequireNoError(t, notifications.SetDeadline(time.Now().Add(testbed.DefaultTimeout)))
	data, control := make([]byte, 256), make([]byte, syscall.CmsgSpace(syscall.SizeofUcred))
	n, _, _, _, err := notifications.ReadMsgUnix(data, control)
	testbed.RequireNoError(t, err)
	controls, err := syscall.ParseSocketControlMessage(control)
	testbed.RequireNoError(t, err)
	sender, err := syscall.ParseUnixCredentials(&controls[0])
	testbed.RequireNoError(t, err)
	return string(data[:n]), int(sender.Pid)
}
