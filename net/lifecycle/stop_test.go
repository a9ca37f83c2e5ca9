package lifecycle_test

import (
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
)

func TestSignalDrainsRequestsInFlight(t *testing.T) {
	runForEachNetwork(t, func(t *testing.T, network string) {
		for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
			s := startService(t, network, config{})
			blocked := s.startBlockedRequest()
			s.sendSignal(s.pid, signal)
			s.waitForEvent(s.pid, "draining")
			s.finishRequest(blocked, s.pid)
			s.waitForEvent(s.pid, "returned <nil>")
		}
	})
}

func TestSignalThatAlsoCancelsContextCountsOnce(t *testing.T) {
	t.Parallel()
	s := startService(t, "unix", config{NotifyContext: true})
	blocked := s.startBlockedRequest()
	s.sendSignal(s.pid, syscall.SIGTERM)
	s.waitForEvent(s.pid, "draining")
	s.finishRequest(blocked, s.pid)
}

func TestDrainAnswersListenBacklog(t *testing.T) {
	runForEachNetwork(t, func(t *testing.T, network string) {
		s := startService(t, network, config{MaxConns: 1})
		blocked := s.startBlockedRequest()
		waiting := make([]net.Conn, 40)
		for i := range waiting {
			waiting[i] = s.sendRequestHeader("/")
			testbed.Send(t, waiting[i], "body")
		}
		s.sendSignal(s.pid, syscall.SIGTERM)
		for _, conn := range waiting {
			s.expectResponse(conn, s.pid)
		}
		s.finishRequest(blocked, s.pid)
	})
}

func TestDrainDelayServesUntilSecondSignal(t *testing.T) {
	t.Parallel()
	s := startService(t, "unix", config{DrainDelay: time.Hour})
	s.sendSignal(s.pid, syscall.SIGTERM)
	s.waitForEvent(s.pid, "OnStop")
	for range 20 {
		s.expectServing()
	}
	s.stop()
}

func TestDrainStartsAfterDrainDelay(t *testing.T) {
	t.Parallel()
	const delay = 200 * time.Millisecond
	s := startService(t, "unix", config{DrainDelay: delay})
	startTime := time.Now()
	s.stop()
	if elapsed := time.Since(startTime); elapsed < delay {
		t.Errorf("it stopped after %v, before its delay of %v", elapsed, delay)
	}
}

func TestRestartSkipsOnStopAndDrainDelay(t *testing.T) {
	t.Parallel()
	s := startService(t, "unix", config{DrainDelay: time.Hour})
	s.restart()
	if strings.Contains(s.log.String(), "OnStop") {
		t.Error("a restart called OnStop")
	}
}

func TestDrainTimeoutClosesBlockedConnections(t *testing.T) {
	t.Parallel()
	for _, path := range []string{"/stream", "/hijack"} {
		t.Run(path[1:], func(t *testing.T) {
			s := startService(t, "unix", config{DrainTimeout: 50 * time.Millisecond})
			conn := s.sendRequestHeader(path)
			testbed.Send(t, conn, "body")
			s.waitForEvent(s.pid, "handler blocked")
			s.stop()
			s.log.WaitForMatch(t, `closing the remaining connections.*(deadline exceeded)`)
			testbed.ExpectClosed(t, conn)
		})
	}
}

func TestSecondSignalAbortsDrain(t *testing.T) {
	t.Parallel()
	s := startService(t, "unix", config{DrainTimeout: -1})
	blocked := s.startBlockedRequest()
	s.sendSignal(s.pid, syscall.SIGINT)
	s.waitForEvent(s.pid, "draining")
	s.stop()
	testbed.ExpectClosed(t, blocked)
}

func TestSecondSignalAbortsBlockedShutdown(t *testing.T) {
	t.Parallel()
	s := startService(t, "unix", config{Protocol: unresponsiveProtocol, DrainTimeout: -1})
	s.sendSignal(s.pid, syscall.SIGINT)
	s.waitForEvent(s.pid, "draining")
	s.stop()
	s.waitForEvent(s.pid, "closed")
}

func TestThirdSignalKillsBlockedProcess(t *testing.T) {
	t.Parallel()
	s := startService(t, "unix", config{BlockInOnStop: true})
	s.sendSignal(s.pid, syscall.SIGTERM)
	s.waitForEvent(s.pid, "OnStop")
	testbed.WaitUntil(t, "the process has exited", func() bool { return s.cmd.Process.Signal(syscall.SIGTERM) != nil })
}

func TestRunAnswersConnectionThatHTTPServerHasJustAccepted(t *testing.T) {
	t.Parallel()
	s := startService(t, "tcp", config{Protocol: standardHTTP})
	accepted := testbed.Dial(t, s.addr)
	s.expectServing() // connections are accepted in order
	s.sendSignal(s.pid, syscall.SIGTERM)
	testbed.WaitUntil(t, "the listener is closed", func() bool {
		conn, err := net.Dial("tcp", s.addr.String())
		return err != nil || conn.Close() != nil
	})
	testbed.Send(t, accepted, "POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 4\r\n\r\n")
	s.finishRequest(accepted, s.pid)
	s.waitForEvent(s.pid, "returned <nil>")
}
