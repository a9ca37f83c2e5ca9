package main

import (
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

// A service is the program's first process and those that replace it on restart.
type service struct {
	t       *testing.T
	pidFile string
	log     testbed.Log
	exited  chan struct{} // closed when every generation has exited
}

// startService creates its own output pipe, since os/exec closes its pipe when the first process exits.
func startService(t *testing.T, program string, args ...string) *service {
	home := t.TempDir()
	s := &service{t: t, pidFile: filepath.Join(home, "pid"), exited: make(chan struct{})}
	output, stderr, err := os.Pipe()
	testbed.RequireNoError(t, err)
	cmd := exec.Command(program, append(args, "-pidfile", s.pidFile)...)
	cmd.Dir, cmd.Env, cmd.Stderr = "/", []string{"HOME=" + home}, stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	testbed.RequireNoError(t, errors.Join(cmd.Start(), stderr.Close()))
	go func() {
		defer close(s.exited)
		defer output.Close()
		_, _ = io.Copy(&s.log, output)
	}()
	t.Cleanup(func() {
		// The process group ID cannot be reused before Wait.
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
		testbed.Receive(t, s.exited, "the process to exit")
		if t.Failed() {
			t.Logf("the service's output:\n%s", &s.log)
		}
	})
	s.log.WaitForText(t, "lifecycle: ready")
	return s
}

// waitForAddr returns the address of the nth listening endpoint, counting from 1.
func (s *service) waitForAddr(n int) string {
	return s.log.WaitForMatch(s.t, `(?s)(?:.*?listening addr=(\S+)){`+strconv.Itoa(n)+`}`)
}

func (s *service) sendSignal(signal syscall.Signal) {
	text, err := os.ReadFile(s.pidFile)
	testbed.RequireNoError(s.t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	testbed.RequireNoError(s.t, err)
	testbed.RequireNoError(s.t, syscall.Kill(pid, signal))
}

type client struct {
	t         *testing.T
	url       string
	transport http.RoundTripper
}

// sendRequest requires that the response has the given status. header holds alternating names and values.
func (c client) sendRequest(status int, method, path string, body io.Reader, header ...string) *http.Response {
	c.t.Helper()
	request, err := http.NewRequest(method, c.url+path, body)
	testbed.RequireNoError(c.t, err)
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	response, err := (&http.Client{Transport: c.transport, Timeout: testbed.DefaultTimeout}).Do(request)
	testbed.RequireNoError(c.t, err)
	c.t.Cleanup(func() { _ = response.Body.Close() })
	if response.StatusCode != status {
		c.t.Fatalf("%s %s: got %s, expected %d", method, path, response.Status, status)
	}
	return response
}

func (c client) fetchBody(status int, method, path, body string) string {
	c.t.Helper()
	text, err := io.ReadAll(c.sendRequest(status, method, path, strings.NewReader(body)).Body)
	testbed.RequireNoError(c.t, err)
	return string(text)
}

// createNote creates a note and returns its id.
func (c client) createNote() string {
	c.t.Helper()
	return filepath.Base(c.sendRequest(201, "POST", "/notes", strings.NewReader(`{"text": "milk"}`)).Header.Get("Location"))
}

func expectContains(t *testing.T, got, expected string) {
	t.Helper()
	if !strings.Contains(got, expected) {
		t.Errorf("got %.500q, expected it to contain %q", got, expected)
	}
}
