package lifecycle_test

import (
	"io/fs"
	"os"
	"strconv"
	"syscall"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

func (s *service) expectPIDFile() {
	s.t.Helper()
	if text, err := os.ReadFile(s.PIDFile); err != nil || string(text) != strconv.Itoa(s.pid)+"\n" {
		s.t.Fatalf("the pid file holds %q (%v), expected %d", text, err, s.pid)
	}
}

func expectMode(t *testing.T, path string, expected fs.FileMode) {
	t.Helper()
	info, err := os.Stat(path)
	testbed.RequireNoError(t, err)
	if got := info.Mode().Perm(); got != expected {
		t.Errorf("%s has mode %v, expected %v", path, got, expected)
	}
}

func TestPIDFileHasPIDOfServingProcess(t *testing.T) {
	t.Parallel()
	s := startService(t, "tcp", config{})
	s.expectPIDFile()
	expectMode(t, s.PIDFile, 0o644)
	s.restart()
	s.expectPIDFile()

	// This new process dies just after it has written the file.
	next := s.startStalledRestart(faultStall)
	testbed.RequireNoError(t, os.WriteFile(s.PIDFile, []byte(strconv.Itoa(next)), 0o644))
	s.sendSignal(next, syscall.SIGKILL)
	s.log.WaitForText(t, "new binary failed")
	s.expectPIDFile()
	s.stop()
	expectFile(t, s.PIDFile, false)
}

func TestRunKeepsPIDFileOfAnotherProcess(t *testing.T) {
	t.Parallel()
	s := startService(t, "tcp", config{})
	testbed.RequireNoError(t, os.WriteFile(s.PIDFile, []byte(strconv.Itoa(os.Getpid())), 0o644))
	s.stop()
	expectFile(t, s.PIDFile, true)
}

func TestRunSetsSocketModeAndRemovesSocketFile(t *testing.T) {
	t.Parallel()
	for expected, c := range map[fs.FileMode]config{
		0o660: {Protocol: standardHTTP},
		0o666: {Protocol: batonUWSGI, SocketMode: 0o666},
		0o600: {Protocol: batonThrift, SocketMode: 0o600},
	} {
		s := startService(t, "unix", c)
		expectMode(t, s.Addr, expected)
		s.stop()
		expectFile(t, s.Addr, false)
	}
}

func TestRestartReappliesSocketMode(t *testing.T) {
	t.Parallel()
	s := startService(t, "unix", config{SocketMode: 0o666})
	testbed.RequireNoError(t, os.Chmod(s.Addr, 0o600)) // as an older binary might have made it
	s.restart()
	expectMode(t, s.Addr, 0o666)
}

func TestLastGenerationRemovesSocketFile(t *testing.T) {
	t.Parallel()
	s := startService(t, "unix", config{})
	s.restart()
	s.restart()
	s.expectServing()
	s.stop()
	expectFile(t, s.Addr, false)
}

func TestRestartKeepsSocketFileOfAnotherServer(t *testing.T) {
	t.Parallel()
	s, other := startService(t, "unix", config{}), testbed.Listen(t, "unix")
	testbed.RequireNoError(t, os.Rename(other.Addr().String(), s.Addr))
	s.restart()
	s.stop()
	expectFile(t, s.Addr, true)
}
