package main

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

func expectFile(t *testing.T, path string, expected []byte) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, expected) {
		t.Fatalf("%s: got %d bytes that differ from the %d expected; read error: %v", path, len(got), len(expected), err)
	}
}

func countTempFiles() int {
	names, _ := filepath.Glob(".filecopy-*") // the pattern is valid
	return len(names)
}

func TestFilecopy(t *testing.T) {
	program := testbed.BuildProgram(t)
	t.Chdir(t.TempDir())
	data, old := testbed.NewPayload(1, 100_001), []byte("old")
	testbed.RequireNoError(t, errors.Join(os.WriteFile("source", data, 0o600), os.WriteFile("target", old, 0o600)))
	expectFailure := func(t *testing.T, p *testbed.Process, message string) {
		t.Helper()
		testbed.Receive(t, p.Done, "the process to exit")
		if p.Err == nil || !strings.Contains(p.Output.String(), message) || countTempFiles() != 0 {
			t.Fatalf("exit error = %v, output = %q, %d temporary files; expected a failure with %q and no temporary file", p.Err, &p.Output, countTempFiles(), message)
		}
		expectFile(t, "source", data)
		expectFile(t, "target", old)
	}

	t.Run("copies bytes and mode", func(t *testing.T) {
		for _, size := range []int{100_001, 0, 1, 4095, 4096, 4097} {
			testbed.RequireNoError(t, errors.Join(os.WriteFile("in", data[:size], 0o600), os.Chmod("in", 0o750)))
			output, err := exec.Command(program, "-chunk", "1024", "in", "out").CombinedOutput()
			if info, _ := os.Stat("out"); err != nil || info.Mode() != 0o750 || countTempFiles() != 0 {
				t.Fatalf("copy of %d bytes: exit error = %v, output = %q, target = %v; expected mode 0750 and no temporary file", size, err, output, info)
			}
			expectFile(t, "out", data[:size])
		}
	})
	t.Run("rejects invalid arguments", func(t *testing.T) {
		testbed.RequireNoError(t, errors.Join(os.Link("source", "hard"), os.Symlink("source", "soft"), syscall.Mkfifo("fifo", 0o600)))
		for args, message := range map[string]string{
			"source source": "same file", "source hard": "same file", "soft source": "same file",
			"source soft": "not replaced", "source .": "not replaced", "fifo target": "not a regular file",
			"missing target": "no such file", "source missing/target": "no such file", "-chunk 0 source target": "usage",
		} {
			expectFailure(t, testbed.StartProcess(t, exec.Command(program, strings.Fields(args)...)), message)
		}
	})
	t.Run("cleans up after a failed write", func(t *testing.T) {
		limited := exec.Command("sh", "-c", `ulimit -f 16 && exec "$0" -chunk 1024 source target`, program)
		expectFailure(t, testbed.StartProcess(t, limited), "file too large")
	})
	// With -chunk 1, the copy of a large sparse file is still running when the fault is injected.
	for message, injectFault := range map[string]func(*testbed.Process) error{
		"interrupted":  func(p *testbed.Process) error { return p.Signal(os.Interrupt) },
		"size changed": func(*testbed.Process) error { return os.Truncate("large", 0) },
	} {
		t.Run("cleans up when "+message, func(t *testing.T) {
			testbed.RequireNoError(t, errors.Join(os.WriteFile("large", nil, 0o600), os.Truncate("large", 1<<28)))
			p := testbed.StartProcess(t, exec.Command(program, "-chunk", "1", "large", "target"))
			testbed.WaitUntil(t, "the temporary file exists", func() bool { return countTempFiles() == 1 })
			testbed.RequireNoError(t, injectFault(p))
			expectFailure(t, p, message)
		})
	}
}
