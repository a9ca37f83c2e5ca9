package mesh_test

import (
	"context"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh"
	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/coord/redisstore"
)

const redisVariable, beatInterval = "BATON_TEST_REDIS", 50 * time.Millisecond

func TestMain(m *testing.M) {
	testbed.Main(m, map[string]func(net.Listener) error{"sensor": runSensor})
}

// runSensor sends heartbeats, and publishes its process id once.
func runSensor(net.Listener) error {
	ctx := context.Background()
	node := must(coord.Join(ctx, must(redisstore.Open(ctx, os.Getenv(redisVariable), nil)), nil))
	c := must(mesh.New(&mesh.Options{ID: "sensor:1", Node: node, Host: "127.0.0.1"}))
	must(c.Beat(beatInterval, nil))
	if err := must(c.NewPublisher[int]("pid", nil)).Publish(ctx, os.Getpid()); err != nil {
		return err
	}
	return c.Run(ctx)
}

// watchHeartbeat returns a function that waits for a new call of Received, or of Missed if received is false.
func watchHeartbeat(t *testing.T, c *mesh.Component, id string) (waitForReport func(received bool)) {
	reports := make(chan bool, 10_000)
	must(c.Watch(id, mesh.Watcher{
		Interval: beatInterval,
		Received: func(context.Context, time.Duration) { reports <- true },
		Missed: func(_ context.Context, since time.Duration) {
			reports <- false
			if since < beatInterval*3/2 {
				t.Errorf("Missed was called early, after %v", since)
			}
		},
	}, nil))
	return func(received bool) {
		t.Helper()
		for len(reports) > 0 {
			<-reports
		}
		testbed.WaitUntil(t, "the expected report arrives", func() bool { return len(reports) > 0 && <-reports == received })
	}
}

func TestSubscribeAndWatchAcrossProcessesThroughRedis(t *testing.T) {
	url := testbed.StartRedis(t)
	t.Setenv(redisVariable, url)
	t.Setenv("TMPDIR", testbed.NewShortTempDir(t)) // a killed process leaves its sockets
	store := must(redisstore.Open(t.Context(), url, &redisstore.Options{Logger: discardLogger}))
	t.Cleanup(func() { _ = store.Close() })
	c := startComponent(t, mesh.Options{Node: joinNode(t, store)})
	got, _ := collectMessages[int](c, "pid", nil)
	waitForReport := watchHeartbeat(t, c, "sensor:1")
	for range 2 {
		p, _ := testbed.StartChild(t, "sensor", "unix")
		if m := receiveNonzero(t, got); m.Value != p.Pid || m.From != "sensor:1" {
			t.Fatalf("process %d published %+v", p.Pid, m)
		}
		for _, signal := range []syscall.Signal{syscall.SIGCONT, syscall.SIGSTOP, syscall.SIGCONT, syscall.SIGKILL} {
			testbed.RequireNoError(t, p.Signal(signal))
			waitForReport(signal == syscall.SIGCONT)
		}
	}
}

func TestBeatStopsWhileMailboxIsBlocked(t *testing.T) {
	opts := mesh.Options{Node: joinNode(t, coord.NewMemory())}
	c := startComponent(t, opts)
	must(c.Beat(beatInterval, nil))
	waitForReport, latch := watchHeartbeat(t, startComponent(t, opts), c.ID()), testbed.NewLatch(t)
	waitForReport(true)
	testbed.RequireNoError(t, c.Post(func(context.Context) { latch.Wait() }))
	waitForReport(false)
	latch.Open()
	waitForReport(true)
}
