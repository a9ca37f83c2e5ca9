package dispatcher_test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
)

func TestOnInputReadsInotify(t *testing.T) {
	d, dir := startDispatcher(t, dispatcher.Options{}), t.TempDir()
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	testbed.RequireNoError(t, err)
	_, err = unix.InotifyAddWatch(fd, dir, unix.IN_CREATE)
	testbed.RequireNoError(t, err)
	in := readInput(t, d, os.NewFile(uintptr(fd), "inotify"))
	for _, name := range []string{"first", "second"} {
		testbed.RequireNoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
		in.WaitForText(t, name)
	}
}

func TestOnInputLeavesTerminalBlocking(t *testing.T) {
	d := startDispatcher(t, dispatcher.Options{MaxWorkers: 1})
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	fd, err := unix.Open("/dev/ptmx", flags, 0)
	if err != nil {
		t.Skip("no pseudo-terminals:", err)
	}
	master := os.NewFile(uintptr(fd), "master")
	defer master.Close()
	testbed.RequireNoError(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	testbed.RequireNoError(t, err)
	terminal, err := unix.Open(fmt.Sprint("/dev/pts/", number), flags, 0)
	testbed.RequireNoError(t, err)
	shell, err := unix.Dup(terminal)
	testbed.RequireNoError(t, err)
	defer unix.Close(shell)

	in := readInput(t, d, os.NewFile(uintptr(terminal), "terminal"))
	// A terminal gives one line to each read, so the second raises no new event.
	testbed.Send(t, master, "one\ntwo\n")
	in.WaitForText(t, "one\ntwo\n")
	postAndWait(t, d) // the only worker is not stuck in a read
	if mode, err := unix.FcntlInt(uintptr(shell), unix.F_GETFL, 0); err != nil || mode&unix.O_NONBLOCK != 0 {
		t.Errorf("the terminal's flags are %#x, %v", mode, err)
	}
	testbed.RequireNoError(t, master.Close())
	if n, err := unix.Poll([]unix.PollFd{{Fd: int32(shell), Events: unix.POLLIN}}, 0); n == 0 && err == nil {
		t.Skip("this kernel does not hang a terminal up when its master closes")
	}
	in.expectResult(t, "one\ntwo\n", io.EOF)
}
