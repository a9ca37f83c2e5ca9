package dispatcher_test

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
)

// An inputLog records the callbacks of OnInput.
type inputLog struct {
	testbed.Log
	ended chan error
	stop  func()
}

// readInput closes source, since OnInput must not need it.
func readInput(t *testing.T, d *dispatcher.Dispatcher, source *os.File) *inputLog {
	t.Helper()
	in := &inputLog{ended: make(chan error, 2)}
	var err error
	in.stop, err = d.OnInput(source, func(p []byte, err error) {
		if len(in.ended) > 0 || (len(p) == 0) == (err == nil) {
			t.Errorf("a call with %d bytes and %v, after %d ends", len(p), err, len(in.ended))
		}
		_, _ = in.Write(p)
		if err != nil {
			in.ended <- err
		}
	})
	testbed.RequireNoError(t, err)
	testbed.RequireNoError(t, source.Close())
	return in
}

func (in *inputLog) expectResult(t *testing.T, text string, end error) {
	t.Helper()
	expectError(t, "the last call", testbed.Receive(t, in.ended, "the last call"), end)
	if got := in.String(); got != text {
		t.Fatalf("got %d bytes, %.40q; expected %d, %.40q", len(got), got, len(text), text)
	}
}

func newPipe(t *testing.T) (r, w *os.File) {
	t.Helper()
	r, w, err := os.Pipe()
	testbed.RequireNoError(t, err)
	t.Cleanup(func() { r.Close(); w.Close() })
	return r, w
}

func TestOnInputReadsWholePipeInOrder(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, loops int) {
		d := startDispatcher(t, dispatcher.Options{Loops: loops})
		for _, size := range []int{0, 1, 64 << 10, 1<<20 + 1} {
			r, w := newPipe(t)
			in, data := readInput(t, d, r), testbed.NewPayload(1, size)
			testbed.Send(t, w, data)
			testbed.RequireNoError(t, w.Close())
			in.expectResult(t, string(data), io.EOF)
		}
	})
}

func TestOnInputStreamsChildOutput(t *testing.T) {
	d := startDispatcher(t, dispatcher.Options{})
	r, w := newPipe(t)
	child := exec.Command("sh", "-c", "echo one; read line; echo two")
	child.Stdout = w
	stdin, err := child.StdinPipe()
	testbed.RequireNoError(t, err)
	testbed.RequireNoError(t, child.Start())
	testbed.RequireNoError(t, w.Close())
	in := readInput(t, d, r)
	in.WaitForText(t, "one\n")
	testbed.RequireNoError(t, stdin.Close())
	in.expectResult(t, "one\ntwo\n", io.EOF)
	testbed.RequireNoError(t, child.Wait())
}

func TestOnInputReadsNonPollableFiles(t *testing.T) {
	runForEachLoopCount(t, func(t *testing.T, loops int) {
		d := startDispatcher(t, dispatcher.Options{Loops: loops})
		read := func(path string) *inputLog {
			f, err := os.Open(path)
			testbed.RequireNoError(t, err)
			return readInput(t, d, f)
		}
		path, data := filepath.Join(t.TempDir(), "file"), bytes.Repeat([]byte("line\n"), 50_000)
		testbed.RequireNoError(t, os.WriteFile(path, data, 0o600))
		read(path).expectResult(t, string(data), io.EOF)
		read(os.DevNull).expectResult(t, "", io.EOF)
		read(t.TempDir()).expectResult(t, "", syscall.EISDIR)
	})
}

func TestOnInputReportsErrClosedOnce(t *testing.T) {
	for _, method := range []string{"stop", "Shutdown", "Close"} {
		t.Run(method, func(t *testing.T) {
			d := startDispatcher(t, dispatcher.Options{Loops: 2})
			r, w := newPipe(t)
			in := readInput(t, d, r)
			testbed.Send(t, w, "x")
			in.WaitForText(t, "x")
			switch method {
			case "stop":
				in.stop()
			case "Close":
				testbed.RequireNoError(t, d.Close())
			default:
				shutDownAndWait(t, d)
			}
			in.expectResult(t, "x", dispatcher.ErrClosed)
			in.stop()
			shutDownAndWait(t, d)
			if len(in.ended) != 0 {
				t.Fatal("it ended twice")
			}
			_, err := d.OnInput(w, func([]byte, error) { t.Error("a rejected source was read") })
			expectError(t, "a late OnInput", err, dispatcher.ErrClosed)
		})
	}
}
