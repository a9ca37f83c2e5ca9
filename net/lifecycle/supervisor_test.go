package lifecycle_test

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net/lifecycle"
)

// expectRestartRejected sends SIGHUP to pid, and checks that the log gives expectedReason and
// that the same process continues to serve.
func (s *service) expectRestartRejected(pid int, expectedReason string) {
	s.t.Helper()
	s.sendSignal(pid, syscall.SIGHUP)
	line := s.log.WaitForMatch(s.t, `(.*(?:restart rejected|has taken over).*)\n`)
	if !strings.Contains(line, expectedReason) {
		s.t.Fatalf("the log has %q, expected a rejection with %q", line, expectedReason)
	}
	s.expectServing()
}

func TestRunRejectsRestartWithoutSupervisor(t *testing.T) {
	t.Parallel()
	for expectedReason, notifySocket := range map[string]string{"NOTIFY_SOCKET is not set": "", "no such file": "./missing"} {
		t.Run(expectedReason, func(t *testing.T) {
			s := newService(t, "unix", config{})
			s.PIDFile = ""
			s.cmd.Env = append(s.cmd.Env, "NOTIFY_SOCKET="+notifySocket)
			s.startAndWaitReady().expectRestartRejected(s.pid, "Options.PIDFile")
			s.log.WaitForText(t, expectedReason)
			s.stop()
		})
	}
}

func TestRunRestartsOnRestartSignal(t *testing.T) {
	t.Parallel()
	s := startService(t, "unix", config{RestartSignal: syscall.SIGUSR2})
	oldPID := s.pid
	s.sendSignal(oldPID, syscall.SIGUSR2)
	s.waitForNextGeneration()
	s.waitForEvent(oldPID, "returned <nil>")
	s.expectServing()
	s.stop()
}

func TestRunHandlesSIGHUPOnlyAsRestartSignal(t *testing.T) {
	t.Parallel()
	for name, restartSignal := range map[string]syscall.Signal{"NoRestart": lifecycle.NoRestart, "SIGUSR2": syscall.SIGUSR2} {
		t.Run(name, func(t *testing.T) {
			s := startService(t, "unix", config{RestartSignal: restartSignal, HandleHangup: true})
			s.sendSignal(s.pid, syscall.SIGHUP)
			s.waitForEvent(s.pid, "received SIGHUP")
			s.expectServing()
			s.stop()
			if strings.Contains(s.log.String(), "starting the new binary") {
				t.Error("SIGHUP started a restart")
			}
		})
	}
}

func TestRestartUpdatesSystemdPIDVariables(t *testing.T) {
	t.Parallel()
	for _, unsetWatchdog := range []bool{false, true} {
		t.Run(fmt.Sprint("unset=", unsetWatchdog), func(t *testing.T) {
			s := newService(t, "unix", config{UnsetWatchdog: unsetWatchdog})
			s.cmd.Args[2] = "WATCHDOG_USEC=5000000 WATCHDOG_PID=$$ SYSTEMD_EXEC_PID=$$ " + s.cmd.Args[2]
			s.startAndWaitReady()
			for range 2 {
				s.restart()
				s.expectVariables(fmt.Sprintf("WATCHDOG_USEC=5000000 WATCHDOG_PID=%d SYSTEMD_EXEC_PID=%[1]d", s.pid))
			}
		})
	}
}

func TestRestartKeepsPIDVariablesOfAnotherProcess(t *testing.T) {
	t.Parallel()
	s := newService(t, "unix", config{})
	variables := fmt.Sprintf("WATCHDOG_USEC=5000000 WATCHDOG_PID=%d SYSTEMD_EXEC_PID=%[1]d", os.Getpid())
	s.cmd.Env = append(s.cmd.Env, strings.Fields(variables)...)
	s.startAndWaitReady().restart()
	s.expectVariables(variables)
}

// expectVariables checks what the newest generation printed before it called Run.
func (s *service) expectVariables(expected string) {
	s.t.Helper()
	actual := s.log.WaitForMatch(s.t, fmt.Sprintf(`\[%d\] (WATCHDOG_USEC=.*)\.\n`, s.pid))
	if actual != expected {
		s.t.Fatalf("process %d started with %s, expected %s", s.pid, actual, expected)
	}
}

// A subprocess that inherited one would try to use descriptors that it does not have.
func TestRunUnsetsVariablesThatDescribeInheritedDescriptors(t *testing.T) {
	t.Parallel()
	s := newService(t, "unix", config{})
	s.Addr = s.passActivatedSocket("unix").String()
	s.cmd.Env = append(s.cmd.Env, "LISTEN_FDNAMES=http", "LISTEN_PIDFDID=1234")
	s.startAndWaitReady().restart()
	conn := s.sendRequestHeader("/environment")
	testbed.Send(t, conn, "body")
	_, err := io.Copy(io.Discard, conn)
	testbed.RequireNoError(t, err)
	s.waitForEvent(s.pid, "variables: [].")
}
