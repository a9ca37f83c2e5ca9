package redisstore

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/rueidis"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/coord/internal/assert"
	"github.com/baton/baton/mesh/coord/internal/backend"
	"github.com/baton/baton/mesh/coord/internal/conformance"
)

// These tests pin format 1. A release that has to change them needs a new format.

const keyPrefix = "baton:1:a%20%7B:{43}:" // of the name "a" in the application "a {"

// Big-endian doubles.
const (
	zero = "\x00\x00\x00\x00\x00\x00\x00\x00"
	one  = "\x3f\xf0\x00\x00\x00\x00\x00\x00"
	two  = "\x40\x00\x00\x00\x00\x00\x00\x00"
	// The token 8000000000000003, negated.
	parkedToken = "\xc3\x3c\x6b\xf5\x26\x34\x00\x03"
)

func TestReadsFormatOne(t *testing.T) {
	ctx, s := t.Context(), openStore(t, testbed.StartRedis(t))
	for _, c := range [][]string{
		{"SET", "value:a", "v"}, {"SET", "counter:a", "4"}, {"SET", "token", "8000000000000000"},
		{"HSET", "group:a", "x", "9000000000000000 1 o d d", "expired", "1 1 o d"},
		{"HSET", "leader:a", "o", "leaderID"}, {"HSET", "lock:a", "o", "x"}, {"EXPIRE", "lock:a", "3600"},
		{"HSET", "queue:a:messages", one + "sS", "2:idbody", one + "sP", "0:poison"},
		{"HSET", "queue:a:sessions", "sS", one + one + one + zero, "sP", one + one + one + parkedToken},
		{"ZADD", "queue:a:due", "1", "sS"}, {"ZADD", "queue:a:parked", "1", "sP"}, {"ZADD", "queue:a:seen", "9000000000000000", "iid"},
	} {
		runCommand(t, s, c[0], append([]string{keyPrefix + c[1]}, c[2:]...)...)
	}
	n := conformance.Join(t, s, coord.Options{App: "a {"})
	q := n.Queue("a", nil)
	testbed.RequireNoError(t, q.Send(ctx, coord.Message{ID: "id"}))
	assert.Equal(t, assert.Must(q.Depth(ctx)), 2)
	d := assert.Must(q.Poll(ctx, 1))[0]
	assert.Equal(t, fmt.Sprintf("%s %d %d", d.Message, d.Attempt, d.Token), "{S id body} 2 8000000000000001")
	parked := assert.Must(q.Parked(ctx, 0, 9))[0]
	assert.Equal(t, fmt.Sprintf("%s", parked.Message), "{P  poison}")
	testbed.RequireNoError(t, q.Discard(ctx, parked))
	value, _, _ := n.Get(ctx, "a")
	_, remaining, _ := n.TryLock(ctx, "a")
	assert.Equal(t, fmt.Sprintln(string(value), assert.Must(n.Add(ctx, "a", 1)), assert.Must(n.List(ctx, "a")), assert.Must(n.Leader(ctx, "a")), remaining.Round(time.Hour)),
		"v 5 [{x d d}] leaderID 1h0m0s\n")
}

func TestWritesFormatOne(t *testing.T) {
	ctx, s := t.Context(), openStore(t, testbed.StartRedis(t)+"/2")
	runCommand(t, s, "SET", keyPrefix+"token", "8000000000000000")
	n := conformance.Join(t, s, coord.Options{App: "a {", ID: "me", Addr: "here"})
	testbed.RequireNoError(t, n.Put(ctx, "a", []byte("v")))
	assert.Must(n.Add(ctx, "a", 4))
	assert.Must(n.Register(ctx, "a", "x", "d d"))
	assert.Must(n.Lock(ctx, "a"))
	assert.Must(n.Subscribe(ctx, "a", func([]byte) {}))
	q := n.Queue("a", &coord.QueueOptions{MaxAttempts: 1})
	testbed.RequireNoError(t, q.Send(ctx, coord.Message{Session: "P", ID: "id", Body: []byte("body")}, coord.Message{Session: "P"}, coord.Message{Session: "S"}))
	testbed.RequireNoError(t, q.Nack(ctx, 0, assert.Must(q.Poll(ctx, 1))...))

	assert.Equal(t, strings.Join(dumpKeys(t, s), "\n"), strings.Join([]string{
		`baton:1:a%20%7B:{00}:members: expires ["me" "TIME TIME NONCE here"]`,
		`baton:1:a%20%7B:{00}:token ["TIME"]`,
		keyPrefix + `counter:a ["4"]`,
		keyPrefix + `group:a expires ["x" "TIME 8000000000000001 NONCE d d"]`,
		keyPrefix + `lock:a expires ["NONCE" "me"]`,
		keyPrefix + `queue:a:due ["sS" "TIME"]`,
		keyPrefix + fmt.Sprintf(`queue:a:messages %q`, []string{one + "sP", "2:idbody", one + "sS", "0:", two + "sP", "0:"}),
		keyPrefix + `queue:a:parked ["sP" "TIME"]`,
		keyPrefix + `queue:a:seen expires ["iid" "TIME" "nNONCE" "TIME"]`,
		keyPrefix + fmt.Sprintf(`queue:a:sessions %q`, []string{"sP", one + two + one + parkedToken, "sS", one + one + zero + zero}),
		keyPrefix + `token ["8000000000000003"]`,
		keyPrefix + `value:a ["v"]`,
	}, "\n"))
	assert.Equal(t, fmt.Sprint(toStrings(runCommand(t, s, "PUBSUB", "CHANNELS"))), "["+keyPrefix+"channel:a@2]")
}

// dumpKeys describes each key, in order, with timestamps and nonces replaced by placeholders.
func dumpKeys(t *testing.T, s *Store) (lines []string) {
	times, nonces := regexp.MustCompile(`\b[1-3]\d{15}\b`), regexp.MustCompile(`[A-Z2-7]{26}`)
	for _, key := range toStrings(runCommand(t, s, "KEYS", "*")) {
		var content []string
		switch assert.Must(runCommand(t, s, "TYPE", key).ToString()) {
		case "string":
			content = toStrings(runCommand(t, s, "MGET", key))
		case "hash":
			fields := assert.Must(runCommand(t, s, "HGETALL", key).AsStrMap())
			for _, field := range slices.Sorted(maps.Keys(fields)) {
				content = append(content, field, fields[field])
			}
		case "zset":
			for _, member := range slices.Sorted(slices.Values(toStrings(runCommand(t, s, "ZRANGE", key, "0", "-1")))) {
				content = append(content, member, fmt.Sprintf("%.0f", assert.Must(runCommand(t, s, "ZSCORE", key, member).AsFloat64())))
			}
		}
		if assert.Must(runCommand(t, s, "PTTL", key).AsInt64()) > 0 {
			key += " expires"
		}
		lines = append(lines, nonces.ReplaceAllString(times.ReplaceAllString(fmt.Sprintf("%s %q", key, content), "TIME"), "NONCE"))
	}
	slices.Sort(lines)
	return lines
}

func toStrings(reply *rueidis.RedisMessage) []string { return assert.Must(reply.AsStrSlice()) }

func TestListRejectsMalformedRecordWithoutRetry(t *testing.T) {
	s := openStore(t, testbed.StartRedis(t))
	runCommand(t, s, "HSET", keyPrefix+"group:a", "x", "malformed")
	_, err := conformance.Join(t, s, coord.Options{App: "a {"}).List(t.Context(), "a")
	assert.Equal(t, err, errFormat)
}

func FuzzParsers(f *testing.F) {
	f.Add("redis://:p@h:1/2?addr=b")
	f.Add("2:idbody")
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = parseURL(text)
		_, _ = parseHolder("", text, 0)
		_, _ = parseMessage("", text)
		assert.Equal(t, assert.Must(parseMessage("", formatMessage(backend.Message{ID: text, Body: []byte(text)}))).ID, text)
	})
}
