package lifecycle_test

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/testbed"
)

func TestSIGHUPDuringRestartStartsNoSecondProcess(t *testing.T) {
	t.Parallel()
	s := startService(t, "unix", config{})
	old, next := s.pid, s.startStalledRestart(faultStall)
	s.sendSignal(old, syscall.SIGHUP)
	s.expectServing()
	s.sendSignal(next, syscall.SIGUSR1)
	s.waitForNextGeneration()
	s.waitForEvent(old, "returned <nil>")
	s.expectServing()
	s.stop() // a second new process would stall, and never exit
}

func TestSIGHUPDuringFailingRestartRetries(t *testing.T) {
	t.Parallel()
	s := startService(t, "unix", config{})
	old, next := s.pid, s.startStalledRestart(faultStall)
	s.setFault(faultNone)
	s.sendSignal(old, syscall.SIGHUP)
	s.sendSignal(next, syscall.SIGKILL)
	s.waitForNextGeneration()
	s.waitForEvent(old, "returned <nil>")
	s.expectServing()
}

func TestRestartWaitsForOldProcessToDrain(t *testing.T) {
	t.Parallel()
	s := startService(t, "unix", config{})
	first, blocked := s.pid, s.startBlockedRequest()
	s.sendSignal(first, syscall.SIGHUP)
	s.waitForNextGeneration()
	s.waitForEvent(first, "draining")
	second := s.pid
	s.sendSignal(first, syscall.SIGHUP) // it has been replaced, and ignores this
	s.sendSignal(second, syscall.SIGHUP)
	s.waitForNthMatch(2, "starting the new binary")
	s.finishRequest(blocked, first)
	s.waitForNextGeneration()
	s.waitForEvent(second, "returned <nil>")
	s.expectServing()
	s.stop()
	if output := s.log.String(); strings.Index(output, "returned") > strings.LastIndex(output, "listening") {
		t.Error("three generations ran at once")
	}
}

// systemd stops a service by signalling all its processes.
func TestFirstSIGTERMLetsReplacedProcessDrain(t *testing.T) {
	t.Parallel()
	s := startService(t, "unix", config{})
	old, blocked := s.pid, s.startBlockedRequest()
	s.sendSignal(old, syscall.SIGHUP)
	s.waitForNextGeneration()
	s.waitForEvent(old, "draining")
	s.sendSignal(old, syscall.SIGTERM)
	s.sendSignal(s.pid, syscall.SIGTERM)
	s.waitForEvent(s.pid, "returned <nil>")
	s.finishRequest(blocked, old)
	s.waitForExit()
}

func TestSIGTERMDuringRestartStopsBothProcesses(t *testing.T) {
	t.Parallel()
	s := startService(t, "unix", config{})
	blocked := s.startBlockedRequest()
	s.startStalledRestart(faultStall)
	s.sendSignal(s.pid, syscall.SIGTERM)
	s.waitForEvent(s.pid, "draining")
	s.finishRequest(blocked, s.pid)
	s.waitForExit()
	expectFile(t, s.Addr, false)
	expectFile(t, s.PIDFile, false)
}

func TestRestartDoesNotCompleteBeforeEveryServerIsReady(t *testing.T) {
	t.Parallel()
	s := startService(t, "unix", config{})
	next := s.startStalledRestart(faultLateServeError)
	time.Sleep(300 * time.Millisecond) // the period under test: the restart must not complete in it
	s.expectServing()
	s.sendSignal(next, syscall.SIGUSR1)
	s.log.WaitForText(t, "new binary failed")
	s.expectServing()
}

func TestSIGTERMStopsProcessWhoseServerIsStarting(t *testing.T) {
	t.Parallel()
	s := newService(t, "unix", config{DrainTimeout: time.Millisecond})
	s.setFault(faultLateServeError)
	s.startProcess()
	s.waitForEvent(s.pid, "stalled")
	s.stop()
	expectFile(t, s.Addr, false)
}

func TestRestartWithMissingBinaryKeepsOldProcessServing(t *testing.T) {
	t.Parallel()
	s := startService(t, "unix", config{})
	testbed.RequireNoError(t, os.Remove(s.path("program")))
	s.sendSignal(s.pid, syscall.SIGHUP)
	s.log.WaitForMatch(t, `new binary failed.*(no such file)`)
	s.expectServing()
}

func TestStandardHTTPServerRestarts(t *testing.T) {
	runForEachNetwork(t, func(t *testing.T, network string) {
		s := startService(t, network, config{Protocol: standardHTTP})
		s.expectServing()
		s.restart()
		s.expectServing()
		s.stop()
	})
}

func TestThriftServerRestarts(t *testing.T) {
	runForEachNetwork(t, func(t *testing.T, network string) {
		s := startService(t, network, config{Protocol: batonThrift})
		call := func() {
			conn := testbed.Dial(t, s.addr)
			defer conn.Close()
			const message = "\x00\x00\x00\x03pid\x00\x00\x00\x07" // its name and number
			testbed.Send(t, conn, "\x80\x01\x00\x01"+message+"\x00")
			testbed.Expect(t, conn, "\x80\x01\x00\x02"+message+"\x0a\x00\x00")
			pid, err := thrift.NewTBinaryProtocolConf(thrift.NewStreamTransportR(conn), nil).ReadI64(t.Context())
			if err != nil || int(pid) != s.pid {
				t.Fatalf("process %d answered (%v), expected %d", pid, err, s.pid)
			}
		}
		call()
		s.restart()
		call()
		s.stop()
	})
}

func TestSIGTERMConcurrentWithUpgradeStopsBothProcesses(t *testing.T) {
	t.Parallel()
	s := startService(t, "unix", config{})
	old, next := s.pid, s.startStalledRestart(faultStall)
	s.sendSignal(old, syscall.SIGSTOP)
	s.sendSignal(next, syscall.SIGUSR1)
	s.waitForNextGeneration()
	s.sendSignal(old, syscall.SIGTERM)
	s.sendSignal(old, syscall.SIGCONT)
	s.waitForExit()
	expectFile(t, s.Addr, false)
	expectFile(t, s.PIDFile, false)
}

func TestNewProcessAcceptsNothingBeforeReady(t *testing.T) {
	for name, p := range map[string]protocol{"baton": batonHTTP, "standard": standardHTTP} {
		t.Run(name, func(t *testing.T) {
			runForEachNetwork(t, func(t *testing.T, network string) {
				s := startService(t, network, config{Protocol: p})
				s.setFault(faultNeverReady)
				s.sendSignal(s.pid, syscall.SIGHUP)
				testbed.WaitUntil(t, "the new process has failed", func() bool {
					s.expectServing()
					return strings.Contains(s.log.String(), "new binary failed")
				})
			})
		})
	}
}
