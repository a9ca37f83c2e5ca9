package lifecycle_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

// A service is a child process and the generations that replace it.
type service struct {
	config
	t          *testing.T
	dir        string
	cmd        *exec.Cmd
	log        testbed.Log
	exited     chan struct{} // closed when every generation has exited
	addr       net.Addr
	pid        int // of the newest generation that is ready
	generation int
}

// newService returns a service that has not started. Its binary is a link, which a test may remove.
func newService(t *testing.T, network string, c config) *service {
	s := &service{config: c, t: t, dir: testbed.NewShortTempDir(t), exited: make(chan struct{})}
	s.Addr, s.PIDFile = "127.0.0.1:0", s.path("pid")
	if network == "unix" {
		s.Addr = s.path("socket")
	}
	self, err := os.Executable()
	testbed.RequireNoError(t, err)
	testbed.RequireNoError(t, os.Symlink(self, s.path("program")))
	// Only the shell knows the id in time. LISTEN_PID means nothing without LISTEN_FDS.
	s.cmd = exec.Command("sh", "-c", `LISTEN_PID=$$ exec "$0"`, s.path("program"))
	s.cmd.Dir = s.dir
	s.cmd.Env = append(os.Environ(), "NOTIFY_SOCKET=", "GORACE=atexit_sleep_ms=0")
	return s
}

func startService(t *testing.T, network string, c config) *service {
	return newService(t, network, c).startAndWaitReady()
}

func runForEachNetwork(t *testing.T, test func(t *testing.T, network string)) {
	t.Parallel()
	for _, network := range []string{"unix", "tcp"} {
		t.Run(network, func(t *testing.T) {
			t.Parallel()
			test(t, network)
		})
	}
}

func (s *service) path(name string) string { return filepath.Join(s.dir, name) }

// startProcess makes its own pipes, since those of package exec close with the first generation.
func (s *service) startProcess() {
	t := s.t
	text, err := json.Marshal(s.config)
	testbed.RequireNoError(t, err)
	stdin, stdinWriter, err := os.Pipe()
	testbed.RequireNoError(t, err)
	output, stdout, err := os.Pipe()
	testbed.RequireNoError(t, err)
	s.cmd.Env = append(s.cmd.Env, configVariable+"="+string(text))
	s.cmd.Stdin, s.cmd.Stdout, s.cmd.Stderr = stdin, stdout, stdout
	testbed.RequireNoError(t, s.cmd.Start())
	s.pid = s.cmd.Process.Pid
	for _, file := range append(s.cmd.ExtraFiles, stdin, stdout) {
		testbed.RequireNoError(t, file.Close())
	}
	go func() {
		defer close(s.exited)
		defer output.Close()
		_, _ = io.Copy(&s.log, output)
		_ = s.cmd.Wait() // the output says how it ended
	}()
	t.Cleanup(func() {
		testbed.RequireNoError(t, stdinWriter.Close())
		s.waitForExit()
		if t.Failed() || strings.Contains(s.log.String(), "DATA RACE") {
			t.Errorf("the service's output:\n%s", &s.log)
		}
	})
}

func (s *service) startAndWaitReady() *service {
	s.startProcess()
	s.waitForNextGeneration()
	addr := s.log.WaitForMatch(s.t, `listening addr=(\S+)\n`)
	s.addr = &net.UnixAddr{Net: "unix", Name: addr}
	if !strings.Contains(addr, "/") {
		var err error
		s.addr, err = net.ResolveTCPAddr("tcp", addr)
		testbed.RequireNoError(s.t, err)
	}
	return s
}

// waitForNthMatch waits for the nth match of pattern in the output, and returns its last group.
func (s *service) waitForNthMatch(n int, pattern string) string {
	s.t.Helper()
	var all [][]string
	compiled := regexp.MustCompile(pattern)
	testbed.WaitUntil(s.t, fmt.Sprintf("match %d of %q", n, pattern), func() bool {
		all = compiled.FindAllStringSubmatch(s.log.String(), n)
		return len(all) == n
	})
	return all[n-1][compiled.NumSubexp()]
}

func (s *service) parseInt(text string) int {
	s.t.Helper()
	n, err := strconv.Atoi(text)
	testbed.RequireNoError(s.t, err)
	return n
}

func (s *service) waitForNextGeneration() {
	s.t.Helper()
	s.generation++
	s.pid = s.parseInt(s.waitForNthMatch(s.generation, `ready pid=(\d+)\n`))
}

func (s *service) waitForExit() {
	s.t.Helper()
	testbed.Receive(s.t, s.exited, "the exit of every generation")
}

func (s *service) waitForEvent(pid int, event string) {
	s.t.Helper()
	s.log.WaitForText(s.t, fmt.Sprintf("[%d] %s", pid, event))
}

func (s *service) sendSignal(pid int, signal syscall.Signal) {
	s.t.Helper()
	testbed.RequireNoError(s.t, syscall.Kill(pid, signal))
}

func (s *service) restart() {
	s.t.Helper()
	old := s.pid
	s.sendSignal(old, syscall.SIGHUP)
	s.waitForNextGeneration()
	s.waitForEvent(old, "returned <nil>")
}

func (s *service) stop() {
	s.t.Helper()
	s.sendSignal(s.pid, syscall.SIGTERM)
	s.waitForEvent(s.pid, "returned <nil>")
	s.waitForExit()
}

func (s *service) setFault(f startupFault) {
	testbed.RequireNoError(s.t, os.WriteFile(s.path(faultFile), []byte(f), 0o600))
}

// startStalledRestart returns the pid of a new process that waits for SIGUSR1.
func (s *service) startStalledRestart(f startupFault) int {
	s.setFault(f)
	s.sendSignal(s.pid, syscall.SIGHUP)
	return s.parseInt(s.waitForNthMatch(1, `\[(\d+)\] stalled`))
}

// sendRequestHeader sends a request without its body.
func (s *service) sendRequestHeader(path string) net.Conn {
	conn := testbed.Dial(s.t, s.addr)
	testbed.Send(s.t, conn, "POST "+path+" HTTP/1.1\r\nHost: test\r\nConnection: close\r\nContent-Length: 4\r\n\r\n")
	return conn
}

// startBlockedRequest returns a request that blocks in its handler until the drain has begun and finishRequest is
// called.
func (s *service) startBlockedRequest() net.Conn {
	conn := s.sendRequestHeader("/hold")
	s.waitForEvent(s.pid, "handler started")
	return conn
}

func (s *service) finishRequest(conn net.Conn, pid int) {
	s.t.Helper()
	testbed.Send(s.t, conn, "body")
	s.expectResponse(conn, pid)
}

func (s *service) expectResponse(conn net.Conn, pid int) {
	s.t.Helper()
	defer conn.Close()
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	testbed.RequireNoError(s.t, err)
	testbed.Expect(s.t, response.Body, fmt.Sprintf("%d body", pid))
}

func (s *service) expectServing() {
	s.t.Helper()
	s.finishRequest(s.sendRequestHeader("/"), s.pid)
}

func expectFile(t *testing.T, path string, expected bool) {
	t.Helper()
	if _, err := os.Lstat(path); (err == nil) != expected {
		t.Fatalf("%s exists: %t, expected %t", path, err == nil, expected)
	}
}
