package redisstore

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh"
	"github.com/baton/baton/mesh/config"
	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/coord/internal/assert"
	"github.com/baton/baton/mesh/coord/internal/conformance"
	"github.com/baton/baton/mesh/zmtp"
)

// TestReadsDataOfFirstRelease loads what the released code stored, and reads it through the current API.
// testdata/generate_format1.go has the calls that wrote it.
func TestReadsDataOfFirstRelease(t *testing.T) {
	t.Parallel()
	runForEachServer(t, func(t *testing.T, program string) {
		s := openStore(t, testbed.NewRedis(t, program, testbed.RedisAOFConfig).URL)
		endpoint, passwords := startPasswordRecorder(t)
		loadFixture(t, s, "testdata/format1.txt", endpoint)
		n := conformance.Join(t, s, coord.Options{App: "shop", ID: "new", Timeout: testbed.DefaultTimeout})
		t.Run("values and counters", func(t *testing.T) { checkStoredValues(t, n) })
		t.Run("settings", func(t *testing.T) { checkStoredSettings(t, n) })
		t.Run("leases", func(t *testing.T) { checkStoredLeases(t, n) })
		t.Run("names", func(t *testing.T) { checkStoredNames(t, n, passwords) })
		t.Run("queue", func(t *testing.T) { checkStoredQueue(t, s, n) })
	})
}

// loadFixture runs the commands in the file at path. The sockets of the recorded names no longer exist, so
// it replaces their TCP addresses with endpoint, and their ipc directories with an empty one.
func loadFixture(t *testing.T, s *Store, path, endpoint string) {
	text := string(assert.Must(os.ReadFile(path)))
	text = regexp.MustCompile(`tcp://127\.0\.0\.1:\d+`).ReplaceAllLiteralString(text, endpoint)
	text = regexp.MustCompile(`/tmp/baton\d+`).ReplaceAllLiteralString(text, filepath.ToSlash(t.TempDir()))
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		command, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		var args []string
		for rest != "" {
			literal := assert.Must(strconv.QuotedPrefix(rest))
			args = append(args, assert.Must(strconv.Unquote(literal)))
			rest = strings.TrimPrefix(rest[len(literal):], " ")
		}
		runCommand(t, s, command, args...)
	}
}

// startPasswordRecorder binds a socket that reports the password of each client, and rejects it.
func startPasswordRecorder(t *testing.T) (endpoint string, passwords <-chan string) {
	received := make(chan string, 100)
	socket := assert.Must(zmtp.New(zmtp.Router, &zmtp.Options{Logger: discardLogger, Authenticate: func(_, password string) bool {
		select {
		case received <- password:
		default:
		}
		return false
	}}))
	t.Cleanup(func() { _ = socket.Close() })
	return assert.Must(socket.Bind("tcp://127.0.0.1:0")), received
}

func checkStoredValues(t *testing.T, n *coord.Node) {
	for key, expected := range map[string]string{"greeting": "hello", "empty": "", "a {b}:%\xff": "\x00\xff\r\n"} {
		value, found, err := n.Get(t.Context(), key)
		testbed.RequireNoError(t, err)
		assert.Equal(t, found, true)
		assert.Equal(t, string(value), expected)
	}
	assert.Equal(t, assert.Must(n.Add(t.Context(), "large", 1)), 1<<62+2)
	assert.Equal(t, assert.Must(n.Add(t.Context(), "negative", 0)), -7)
}

func checkStoredSettings(t *testing.T, n *coord.Node) {
	settings := assert.Must(config.Load(t.Context(), &config.Options{Component: "worker", Node: n}))
	assert.Equal(t, assert.Must(settings.Get("timeout", time.Duration(0))), 30*time.Second)
	assert.Equal(t, assert.Must(settings.Get("workers", 0)), 4)
	assert.Equal(t, assert.Must(settings.Get("town", "")), "Łódź")
}

func checkStoredLeases(t *testing.T, n *coord.Node) {
	ctx := t.Context()
	_, remaining, err := n.TryLock(ctx, "held")
	assert.ErrorIs(t, err, coord.ErrHeld)
	assert.Equal(t, remaining > 365*24*time.Hour, true)
	assert.Equal(t, assert.Must(n.Lock(ctx, "released")).Token(), 8000000000000002) // the stored token plus one
	assert.Equal(t, assert.Must(n.Leader(ctx, "election")), "old")
	assert.Equal(t, fmt.Sprint(assert.Must(n.Members(ctx))), "[{new } {old 192.0.2.1:80}]")
	assert.Equal(t, fmt.Sprint(assert.Must(n.List(ctx, "caches"))), "[{first data with spaces} {second }]")
	assert.Must(n.Register(ctx, "caches", "second", "replaced"))
	assert.Equal(t, fmt.Sprint(assert.Must(n.List(ctx, "caches"))), "[{first data with spaces} {second replaced}]")
}

// checkStoredNames requires each kind of client to connect to the stored address with the stored key.
func checkStoredNames(t *testing.T, n *coord.Node, passwords <-chan string) {
	component := assert.Must(mesh.New(&mesh.Options{Node: n, Logger: discardLogger}))
	defer component.Close()
	for group, connect := range map[string]func(){
		"mesh/service/echo": func() { assert.Must(component.NewClient[string, string]("echo", nil)) },
		"mesh/product/prices": func() {
			assert.Must(component.Subscribe("prices", func(context.Context, mesh.Message[string]) {}, nil))
		},
		"mesh/heartbeat/component": func() { assert.Must(component.Watch("component", mesh.Watcher{Interval: time.Hour}, nil)) },
	} {
		var record struct{ Key string }
		testbed.RequireNoError(t, json.Unmarshal([]byte(assert.Must(n.List(t.Context(), group))[0].Data), &record))
		connect()
		testbed.WaitUntil(t, "a client sends the key of "+group, func() bool {
			return testbed.Receive(t, passwords, "a password") == record.Key // earlier clients may reconnect
		})
	}
}

func checkStoredQueue(t *testing.T, s *Store, n *coord.Node) {
	ctx, queue := t.Context(), n.Queue("orders", nil)
	// assertDue claims and acknowledges every due message. Each is described as SESSION/ID/BODY/ATTEMPT.
	assertDue := func(expected ...string) {
		t.Helper()
		var actual []string
		deliveries := assert.Must(queue.Poll(ctx, coord.MaxBatch))
		for _, d := range deliveries {
			actual = append(actual, fmt.Sprintf("%s/%s/%s/%d", d.Session, d.ID, d.Body, d.Attempt))
		}
		assert.Equal(t, strings.Join(actual, ", "), strings.Join(expected, ", "))
		testbed.RequireNoError(t, queue.Ack(ctx, deliveries...))
	}
	// Both IDs are duplicates: one of a queued message, and one of an acknowledged message.
	testbed.RequireNoError(t, queue.Send(ctx, coord.Message{ID: "claimed-1"}, coord.Message{ID: "acked-1"}))
	assert.Equal(t, assert.Must(queue.Depth(ctx)), 13)
	assertDue("acked//second/1", "ready//\x00\xff/1", "//no session/1", "expired/expired-1/first/2")
	assertDue("expired//second/1")
	assertDue() // the other sessions are claimed, delayed or parked

	parked := assert.Must(queue.Parked(ctx, 0, coord.MaxBatch))
	assert.Equal(t, len(parked), 2)
	assert.Equal(t, fmt.Sprintf("%s %s", parked[0].Message, parked[1].Message), "{discarded discarded-1 first} {released released-1 first}")
	testbed.RequireNoError(t, queue.Discard(ctx, parked[0]))
	testbed.RequireNoError(t, queue.Release(ctx, parked[1]))
	assertDue("discarded//second/1", "released/released-1/first/1")
	assertDue("released//second/1")

	// The claim and the delay last for decades, so their due times are moved into the past.
	runCommand(t, s, "ZADD", "baton:1:shop:{ee}:queue:orders:due", "XX", "1", "sclaimed", "2", "sdelayed")
	assertDue("claimed/claimed-1/first/2", "delayed/delayed-1/first/2")
	assertDue("claimed//second/1", "delayed//second/1")
	assert.Equal(t, assert.Must(queue.Depth(ctx)), 0)
}
