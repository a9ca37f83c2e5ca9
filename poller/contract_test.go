package poller_test

import (
	"errors"
	"math"
	"os"
	"os/exec"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/poller"
)

const readWrite = poller.Readable | poller.Writable

func newPoller(t *testing.T) *poller.Poller {
	t.Helper()
	testbed.CheckLeaks(t)
	p, err := poller.New()
	testbed.RequireNoError(t, err)
	t.Cleanup(func() { _ = p.Close() })
	return p
}

// drainEvents returns what is ready now, for each token.
func drainEvents(t *testing.T, p *poller.Poller) map[poller.Token]poller.Ready {
	t.Helper()
	seen := map[poller.Token]poller.Ready{}
	for events := make([]poller.Event, 7); ; {
		n, err := p.Poll(events)
		testbed.RequireNoError(t, err)
		if n == 0 {
			return seen
		}
		for _, e := range events[:n] {
			seen[e.Token] |= e.Ready
		}
	}
}

func expectReady(t *testing.T, p *poller.Poller, token poller.Token, expected poller.Ready) {
	t.Helper()
	if seen := drainEvents(t, p); seen[token] != expected || len(seen) > 1 {
		t.Fatalf("events are %v; expected only %b for token %d", seen, expected, token)
	}
}

func TestAddReportsCurrentReadinessOnce(t *testing.T) {
	p := newPoller(t)
	fd, peer := testbed.NewSocketPair(t)
	testbed.Send(t, peer, "x")
	testbed.RequireNoError(t, p.Add(fd, 1, readWrite))
	expectReady(t, p, 1, readWrite)
	expectReady(t, p, 1, 0)
}

func TestPollReportsEachInputEdge(t *testing.T) {
	p := newPoller(t)
	fd, peer := testbed.NewSocketPair(t)
	testbed.RequireNoError(t, p.Add(fd, 1, poller.Readable))
	for range 3 {
		expectReady(t, p, 1, 0)
		testbed.Send(t, peer, "x")
		expectReady(t, p, 1, poller.Readable)
		readUntilEAGAIN(fd)
	}
}

// readUntilEAGAIN does what the contract requires before another edge.
func readUntilEAGAIN(fd int) {
	for n := 1; n > 0; {
		n, _ = unix.Read(fd, make([]byte, 64))
	}
}

func TestPollReportsWritableAfterFullSocketDrains(t *testing.T) {
	p := newPoller(t)
	fd, peer := testbed.NewSocketPair(t)
	chunk, sent := make([]byte, 1024), 0
	for n, err := 0, error(nil); err == nil; n, err = unix.Write(fd, chunk) {
		sent += n
	}
	testbed.RequireNoError(t, p.Add(fd, 1, poller.Writable))
	expectReady(t, p, 1, 0)
	testbed.Expect(t, peer, make([]byte, sent))
	expectReady(t, p, 1, poller.Writable)
}

func TestPollReportsHangupWithUnreadData(t *testing.T) {
	p := newPoller(t)
	fd, peer := testbed.NewSocketPair(t)
	testbed.RequireNoError(t, p.Add(fd, 1, poller.Readable))
	testbed.Send(t, peer, "last")
	testbed.RequireNoError(t, peer.CloseWrite())
	if runtime.GOOS == "linux" && !sys.HungUp(fd) {
		t.Skip("this kernel never sets POLLRDHUP")
	}
	expectReady(t, p, 1, poller.Readable|poller.Hangup)
	if n, err := unix.Read(fd, make([]byte, 9)); n != 4 {
		t.Fatalf("read %d bytes, %v; expected the 4 that came before the end", n, err)
	}
}

func TestPollReportsHangupOnPipeWithClosedWriter(t *testing.T) {
	p := newPoller(t)
	r, w, err := os.Pipe()
	testbed.RequireNoError(t, err)
	defer r.Close()
	testbed.RequireNoError(t, w.Close())
	testbed.RequireNoError(t, p.Add(int(r.Fd()), 1, readWrite))
	if got := drainEvents(t, p)[1]; got&poller.Readable == 0 || got&poller.Hangup == 0 {
		t.Fatalf("ready is %b; expected Readable and Hangup", got)
	}
}

func TestModifyReplacesTokenAndInterest(t *testing.T) {
	p := newPoller(t)
	fd, peer := testbed.NewSocketPair(t)
	testbed.RequireNoError(t, p.Add(fd, 1, poller.Readable))
	const largeToken = math.MaxUint64 - 1 // all 64 bits must survive
	testbed.RequireNoError(t, p.Modify(fd, largeToken, readWrite))
	expectReady(t, p, largeToken, poller.Writable)
	testbed.RequireNoError(t, p.Modify(fd, 3, poller.Readable))
	testbed.Send(t, peer, "x")
	expectReady(t, p, 3, poller.Readable)
}

func TestRemoveStopsEvents(t *testing.T) {
	p := newPoller(t)
	fd, peer := testbed.NewSocketPair(t)
	testbed.RequireNoError(t, p.Add(fd, 1, poller.Readable))
	testbed.Send(t, peer, "x")
	testbed.RequireNoError(t, p.Remove(fd))
	expectReady(t, p, 1, 0)
	testbed.RequireNoError(t, p.Add(fd, 2, poller.Readable))
	expectReady(t, p, 2, poller.Readable)
}

func TestPollKeepsEventsThatExceedBatch(t *testing.T) {
	p := newPoller(t)
	const count = 50
	for token := range poller.Token(count) {
		fd, _ := testbed.NewSocketPair(t)
		testbed.RequireNoError(t, p.Add(fd, token, poller.Writable))
	}
	if seen := drainEvents(t, p); len(seen) != count {
		t.Fatalf("%d of %d descriptors were reported", len(seen), count)
	}
}

func TestWaitReturnsOnEvent(t *testing.T) {
	p := newPoller(t)
	fd, peer := testbed.NewSocketPair(t)
	testbed.RequireNoError(t, p.Add(fd, 9, poller.Readable))
	// The delay is part of the test: the event should arrive while Wait blocks.
	time.AfterFunc(10*time.Millisecond, func() { _, _ = peer.Write([]byte("x")) })
	events := make([]poller.Event, 4)
	n, err := p.Wait(events, time.Now().Add(testbed.DefaultTimeout))
	if n != 1 || err != nil || events[0] != (poller.Event{Token: 9, Ready: poller.Readable}) {
		t.Fatalf("Wait returned %v, %v", events[:n], err)
	}
	readUntilEAGAIN(fd)
	testbed.Send(t, peer, "y")
	if n, err := p.Wait(events, time.Unix(1, 0)); n != 1 || err != nil {
		t.Fatalf("with its deadline past, Wait returned %d events, %v; expected the one that was ready", n, err)
	}
}

func TestWaitNeverReturnsEarly(t *testing.T) {
	p := newPoller(t)
	for _, d := range []time.Duration{0, 100 * time.Microsecond, 3 * time.Millisecond, 35 * time.Millisecond} {
		time.Sleep(2 * time.Millisecond) // time between waits counts as traffic, which arms the sysmon ticker
		deadline := time.Now().Add(d)
		n, err := p.Wait(make([]poller.Event, 1), deadline)
		if early := time.Until(deadline); n != 0 || err != nil || early > 0 {
			t.Fatalf("Wait(%v) returned %d events, %v, %v early", d, n, err, early)
		}
	}
}

func TestWakeIsNeverLost(t *testing.T) {
	testbed.RunForEachGOMAXPROCS(t, func(t *testing.T) {
		p := newPoller(t)
		returned := make(chan error)
		for range 2000 {
			go func() {
				n, err := p.Wait(make([]poller.Event, 1), time.Time{})
				if n != 0 {
					err = errors.New("a wake-up was reported as an event")
				}
				returned <- err
			}()
			testbed.RequireNoError(t, p.Wake())
			testbed.RequireNoError(t, testbed.Receive(t, returned, "Wait to return"))
		}
	})
}

func TestWakeCallsAreCoalesced(t *testing.T) {
	p := newPoller(t)
	for range 100_000 { // more than a pipe holds
		testbed.RequireNoError(t, p.Wake())
	}
	events := make([]poller.Event, 1)
	_, err := p.Wait(events, time.Time{})
	testbed.RequireNoError(t, err)
	deadline := time.Now().Add(5 * time.Millisecond)
	_, err = p.Wait(events, deadline)
	if err != nil || time.Now().Before(deadline) {
		t.Fatalf("the second Wait was woken too: %v", err)
	}
}

func TestPollerRejectsInvalidArgumentsAndCallsAfterClose(t *testing.T) {
	p := newPoller(t)
	fd, _ := testbed.NewSocketPair(t)
	_, emptyEventsErr := p.Poll(nil)
	for name, err := range map[string]error{
		"the reserved token":    p.Add(fd, math.MaxUint64, readWrite),
		"no interest":           p.Add(fd, 1, poller.Hangup),
		"a closed descriptor":   p.Add(1<<20, 1, readWrite),
		"an empty events slice": emptyEventsErr,
	} {
		if err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
	testbed.RequireNoError(t, p.Close())
	_, waitErr := p.Wait(make([]poller.Event, 1), time.Time{})
	for i, err := range []error{p.Add(fd, 1, readWrite), p.Modify(fd, 1, readWrite), p.Remove(fd), p.Wake(), waitErr, p.Close()} {
		if !errors.Is(err, poller.ErrClosed) {
			t.Errorf("call %d after Close returned %v", i, err)
		}
	}
}

func TestChildDoesNotInheritPollerDescriptors(t *testing.T) {
	if err := exec.Command("ls", "/dev/fd/").Run(); err != nil {
		t.Skip("a child cannot list its descriptors:", err)
	}
	before := testbed.ListChildDescriptors(t)
	newPoller(t)
	if after := testbed.ListChildDescriptors(t); after != before {
		t.Fatalf("a child has descriptors %q, and had %q", after, before)
	}
}

func TestResumeIfReadyKeepsEventsAndLaterDeadlines(t *testing.T) {
	p := newPoller(t)
	fd, peer := testbed.NewSocketPair(t)
	testbed.RequireNoError(t, p.Add(fd, 1, poller.Readable))
	events := make([]poller.Event, 1)
	for range 2 {
		testbed.Send(t, peer, "x")
		testbed.RequireNoError(t, p.ResumeIfReady())
		if n, err := p.Wait(events, time.Time{}); n != 1 || err != nil {
			t.Fatalf("Wait returned %d, %v; expected the event", n, err)
		}
		readUntilEAGAIN(fd)
	}
	testbed.RequireNoError(t, p.ResumeIfReady())
	defer time.AfterFunc(time.Millisecond, func() { _, _ = peer.Write([]byte("x")) }).Stop()
	if n, err := p.Wait(events, time.Time{}); n != 1 || err != nil {
		t.Fatalf("Wait returned %d, %v; expected it to block until the event", n, err)
	}
}
