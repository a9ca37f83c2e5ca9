package testbed

import (
	"errors"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

// skipForMissingPeer skips the test, or fails it if BATON_REQUIRE_PEERS is 1.
func skipForMissingPeer(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("BATON_REQUIRE_PEERS") == "1" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// RequireProgram returns the path of a real peer's program. If it is missing the test is
// skipped, or fails if BATON_REQUIRE_PEERS is 1.
func RequireProgram(t testing.TB, program, debianPackage string) string {
	t.Helper()
	for _, name := range []string{program, "/usr/sbin/" + program} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	skipForMissingPeer(t, "this test needs %s: install Debian's package %s", program, debianPackage)
	return ""
}

// A Process is a program that a test started. It ends with the test.
type Process struct {
	*os.Process
	cmd    *exec.Cmd
	Output Log           // standard output and standard error
	Done   chan struct{} // closed when it has exited
	Err    error         // set before Done is closed
}

// StartProcess starts cmd.
func StartProcess(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{cmd: cmd, Done: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &p.Output, &p.Output, time.Second
	RequireNoError(t, cmd.Start())
	p.Process = cmd.Process
	for _, inherited := range cmd.ExtraFiles {
		RequireNoError(t, inherited.Close())
	}
	go func() {
		p.Err = cmd.Wait()
		close(p.Done)
	}()
	t.Cleanup(func() {
		// SIGINT lets a master process end its workers.
		_ = p.Signal(syscall.SIGINT)
		select {
		case <-p.Done:
		case <-time.After(DefaultTimeout):
			_ = p.Kill()
			<-p.Done
		}
		if t.Failed() {
			t.Logf("output of %s:\n%.4000s", cmd.Path, &p.Output)
		}
	})
	return p
}

// CPUTime returns the processor time that a process which has exited used.
func (p *Process) CPUTime() time.Duration {
	return p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()
}

// PassListener gives l to cmd as its next descriptor, from 3 on. The child then
// needs no free port, and clients need not wait for it to start.
func PassListener(t testing.TB, cmd *exec.Cmd, l net.Listener) {
	t.Helper()
	file, err := l.(interface{ File() (*os.File, error) }).File()
	RequireNoError(t, err)
	if unixListener, ok := l.(*net.UnixListener); ok {
		unixListener.SetUnlinkOnClose(false)
	}
	RequireNoError(t, l.Close())
	cmd.ExtraFiles = append(cmd.ExtraFiles, file)
}

const childVariable = "BATON_TEST_CHILD"

// StartChild starts the test binary again, to run the function that Main has under name.
// The child listens on a new socket, whose address StartChild returns.
func StartChild(t testing.TB, name, network string) (*Process, net.Addr) {
	t.Helper()
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), childVariable+"="+name)
	l := Listen(t, network)
	PassListener(t, cmd, l)
	// The child ends when this pipe closes, even if the test is killed.
	stdin, err := cmd.StdinPipe()
	RequireNoError(t, err)
	t.Cleanup(func() { _ = stdin.Close() })
	return StartProcess(t, cmd), l.Addr()
}

// Main runs the tests, or in a process that StartChild started, one of the functions in roles.
func Main(m *testing.M, roles map[string]func(net.Listener) error) {
	name := os.Getenv(childVariable)
	if name == "" {
		m.Run()
		return
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	file := os.NewFile(3, "listener")
	l, err := net.FileListener(file)
	if err == nil {
		err = errors.Join(file.Close(), roles[name](l))
	}
	log.Fatalf("role %s ended: %v", name, err)
}

// BuildProgram compiles the program in the test's directory, and returns its path.
func BuildProgram(t testing.TB) string {
	t.Helper()
	program := filepath.Join(NewShortTempDir(t), "program")
	if out, err := exec.Command("go", "build", "-o", program, ".").CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, out)
	}
	return program
}

// ListChildDescriptors lists the descriptors that a new child process has.
func ListChildDescriptors(t testing.TB) string {
	t.Helper()
	out, err := exec.Command("ls", "/dev/fd/").Output()
	RequireNoError(t, err)
	return string(out)
}
