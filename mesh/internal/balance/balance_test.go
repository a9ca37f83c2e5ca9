package balance

import (
	"errors"
	"testing"
	"time"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/zmtp"
)

func TestAssignLimitsCallsAndBytes(t *testing.T) {
	for sizeBytes, capacity := range map[int]int{0: maxCalls, maxBytes / 4: 4, 2 * maxBytes: 1} {
		table := Table[int]{QueueTimeout: limit.NoTimeout}
		assignUntilFull := func(expected error) {
			for i := range capacity + 1 {
				_, _, err := table.Assign(Entry[int]{Deadline: clock.Never, SizeBytes: sizeBytes}, nil)
				if errors.Is(err, expected) != (i == capacity) {
					t.Fatalf("call %d of %d bytes returned %v; expected %v for call %d only", i, sizeBytes, err, expected, capacity)
				}
			}
		}
		assignUntilFull(ErrAbsent)
		if unassigned := table.AddPeer(new(zmtp.Peer)); len(unassigned) != capacity {
			t.Fatalf("%d calls of %d bytes were queued; expected %d", len(unassigned), sizeBytes, capacity)
		}
		assignUntilFull(ErrBusy)
	}
}

func TestTableExpiresEachCallAtItsDeadline(t *testing.T) {
	expired := make(chan int, 3)
	table := Table[int]{OnExpire: func(entry Entry[int]) {
		expired <- entry.Call
		if clock.Now() < entry.Deadline {
			t.Errorf("call %d expired early", entry.Call)
		}
	}}
	table.AddPeer(new(zmtp.Peer))
	for i, timeout := range []time.Duration{time.Hour, 20 * time.Millisecond, time.Millisecond} {
		_, _, err := table.Assign(Entry[int]{Call: i, Deadline: clock.Now().Add(timeout)}, nil)
		testbed.RequireNoError(t, err)
	}
	if sum := testbed.Receive(t, expired, "the first expiry") + testbed.Receive(t, expired, "the second expiry"); sum != 1+2 {
		t.Fatal("the call with a timeout of 1 h expired")
	}
	if remaining := table.Close(); len(remaining) != 1 {
		t.Fatalf("Close returned %d calls; expected 1", len(remaining))
	}
}

func TestToMillisRoundsUpAndIsZeroOnlyForNoTimeout(t *testing.T) {
	for timeout, expected := range map[time.Duration]time.Duration{
		-time.Second: time.Millisecond, 0: time.Millisecond, time.Millisecond + 1: 2 * time.Millisecond, time.Hour: time.Hour, limit.NoTimeout: limit.NoTimeout,
	} {
		if got := ToMillis(timeout).Duration(); got != expected {
			t.Errorf("ToMillis(%v).Duration() = %v; expected %v", timeout, got, expected)
		}
	}
}
