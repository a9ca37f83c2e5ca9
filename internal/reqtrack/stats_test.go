package reqtrack_test

import (
	"math"
	"testing"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/reqtrack"
	"github.com/baton/baton/internal/testbed"
)

func TestLatencySumDoesNotOverflow(t *testing.T) {
	const streams, duration = 50_000, 30 * 24 * time.Hour
	var tracker reqtrack.Tracker
	tracker.Configure(reqtrack.Settings{})
	for range streams {
		outcome := reqtrack.Outcome{StartTime: clock.Now() - clock.Instant(duration)}
		tracker.Admit(&outcome)
		tracker.End(&outcome)
	}
	if got, expected := reqtrack.Snapshot[reqtrack.Histogram](&tracker).Latency.Seconds, streams*duration.Seconds(); math.Abs(got/expected-1) > 1e-6 {
		t.Fatalf("the sum is %v seconds; expected %v", got, expected)
	}
}

func TestShardsShareMaxInFlightAndSumStats(t *testing.T) {
	const loopCount, maxInFlight = 3, 100
	var tracker reqtrack.Tracker
	d := testbed.NewDispatcher(t, &dispatcher.Options{Loops: loopCount})
	tracker.Configure(reqtrack.Settings{Dispatcher: d, MaxInFlight: maxInFlight})
	for shardIndex := range loopCount {
		outcomes := make([]reqtrack.Outcome, maxInFlight)
		for i := range outcomes {
			outcomes[i] = reqtrack.Outcome{StartTime: clock.Now(), ShardIndex: shardIndex, Status: 200, Bytes: 2}
			if !tracker.Admit(&outcomes[i]) {
				t.Fatalf("shard %d rejected request %d", shardIndex, i)
			}
		}
		if tracker.Admit(&reqtrack.Outcome{ShardIndex: (shardIndex + 1) % loopCount}) {
			t.Fatal("another shard admitted a request at MaxInFlight")
		}
		if count := reqtrack.Snapshot[reqtrack.Histogram](&tracker).InFlight; count != maxInFlight {
			t.Fatalf("InFlight is %d; expected %d", count, maxInFlight)
		}
		for i := range outcomes {
			tracker.End(&outcomes[i])
		}
	}
	const expected = loopCount * maxInFlight
	if s := reqtrack.Snapshot[reqtrack.Histogram](&tracker); s.InFlight != 0 || s.Requests != expected || s.ByClass[2] != expected || s.BytesOut != 2*expected {
		t.Errorf("after %d requests: %+v", expected, s)
	}
}
