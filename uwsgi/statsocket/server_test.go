package statsocket_test

import (
	"encoding/json"
	"io"
	"os"
	"runtime"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
	"github.com/baton/baton/uwsgi/statsocket"
)

type fixedSource uwsgi.Stats

func (f fixedSource) Stats() uwsgi.Stats { return uwsgi.Stats(f) }

func TestReportHasOneWorkerForEachSource(t *testing.T) {
	busy := fixedSource{
		InFlight: 1, Requests: 5, Panics: 2, TimedOut: 3, BytesOut: 700,
		Latency: uwsgi.Histogram{Counts: [24]uint64{7: 4}, Seconds: 0.008},
	}
	expected := []map[string]any{{
		"id": 1.0, "pid": float64(os.Getpid()), "status": "busy", "requests": 5.0, "exceptions": 2.0,
		"harakiri_count": 3.0, "tx": 700.0, "running_time": 8000.0, "avg_rt": 2000.0, "respawn_count": 0.0,
	}, {"id": 2.0, "status": "idle", "requests": 0.0, "avg_rt": 0.0}}

	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		text, err := io.ReadAll(testbed.Dial(t, testbed.Serve(t, network, statsocket.NewServer(busy, fixedSource{}))))
		testbed.RequireNoError(t, err)
		var got struct{ Workers []map[string]any }
		if err := json.Unmarshal(text, &got); err != nil || len(got.Workers) != len(expected) {
			t.Fatalf("the report is %s: %v", text, err)
		}
		for i, worker := range got.Workers {
			for key, value := range expected[i] {
				if worker[key] != value {
					t.Errorf("worker %d has %s %v; expected %v", i+1, key, worker[key], value)
				}
			}
			for _, key := range []string{"rss", "vsz", "last_spawn"} {
				if n, ok := worker[key].(float64); !ok || n == 0 && runtime.GOOS == "linux" {
					t.Errorf("worker %d has %s %v", i+1, key, worker[key])
				}
			}
		}
	})
}
