package dispatcher_test

import (
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/poller"
)

// A hangupTask only waits for its peer to disconnect.
type hangupTask struct {
	dispatcher.Socket
	requested bool
	hungUp    chan<- struct{}
}

func (m *hangupTask) HandleEvent(poller.Ready) {
	if _, ok := m.Acquire(); !ok {
		return
	}
	defer m.Release()
	if !m.requested {
		m.requested = true
		_ = m.OnHangup(func() { _ = m.Close(); m.hungUp <- struct{}{} }) // if it fails, the test times out
	}
}

// The registration is left to the next leader, which may arrive at any moment of OnHangup.
func TestOnHangupFiresDuringLeaderChanges(t *testing.T) {
	const rounds, socketsPerRound = 300, 64
	d := startDispatcher(t, dispatcher.Options{})
	hungUp := make(chan struct{}, socketsPerRound)
	for range rounds {
		for range socketsPerRound {
			pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
			testbed.RequireNoError(t, err)
			testbed.RequireNoError(t, unix.Close(pair[1]))
			m := &hangupTask{hungUp: hungUp}
			testbed.RequireNoError(t, m.RegisterLazily(d, pair[0], m))
		}
		for range socketsPerRound {
			testbed.Receive(t, hungUp, "a hang-up")
		}
	}
}

// newConnectedTask is newSocketTask on a connection of network, with no watch yet.
func newConnectedTask(t *testing.T, network string, onInput func(*socketTask)) *socketTask {
	t.Helper()
	listener := testbed.Listen(t, network)
	task := &socketTask{onInput: onInput, closed: make(chan int, 2), peer: testbed.Dial(t, listener.Addr())}
	conn, err := listener.Accept()
	testbed.RequireNoError(t, err)
	defer conn.Close()
	task.fd, err = sys.Duplicate(conn.(syscall.Conn))
	testbed.RequireNoError(t, err)
	return task
}

// On gVisor, these two tests cover a kernel that never sets EPOLLRDHUP.
func TestOnHangupFiresAfterPeerCloseWrite(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		d := startDispatcher(t, dispatcher.Options{})
		readable, first, second := testbed.NewLatch(t), testbed.NewLatch(t), testbed.NewLatch(t)
		task := newConnectedTask(t, network, func(*socketTask) { readable.Open() })
		testbed.RequireNoError(t, d.Watch(&task.Watch, task.fd, task))
		runAcquired(t, task, func() { testbed.RequireNoError(t, task.OnHangup(first.Open)) })
		select {
		case <-first.C:
			t.Fatal("OnHangup fired on an open connection")
		default:
		}
		testbed.RequireNoError(t, task.peer.CloseWrite())
		testbed.Receive(t, first.C, "the callback that was set before the event")
		testbed.Receive(t, readable.C, "the event")
		runAcquired(t, task, func() { testbed.RequireNoError(t, task.OnHangup(second.Open)) })
		testbed.Receive(t, second.C, "the callback that was set after the event")
	})
}

func TestShortReadMeansDrainedIsFalseWithEndOfInputUnread(t *testing.T) {
	d := startDispatcher(t, dispatcher.Options{})
	readable := testbed.NewLatch(t)
	task := newSocketTask(t, func(*socketTask) { readable.Open() })
	testbed.Send(t, task.peer, "last")
	testbed.RequireNoError(t, task.peer.CloseWrite())
	testbed.RequireNoError(t, d.Watch(&task.Watch, task.fd, task))
	testbed.Receive(t, readable.C, "the event")
	runAcquired(t, task, func() {
		if task.ShortReadMeansDrained() {
			t.Error("ShortReadMeansDrained is true, so a reader would never see the end of input")
		}
	})
}
