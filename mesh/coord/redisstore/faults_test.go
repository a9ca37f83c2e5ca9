package redisstore

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/coord/internal/assert"
	"github.com/baton/baton/mesh/coord/internal/conformance"
)

var fullRun = flag.Bool("full", false, "send 100,000 messages under faults")

const sessionCount = 1000

func TestMain(m *testing.M) {
	testbed.Main(m, map[string]func(net.Listener) error{"worker": runWorker})
}

// runWorker acquires a lock in a loop and consumes the queue, and appends each operation to a shared history file.
func runWorker(net.Listener) error {
	const ttl = 300 * time.Millisecond
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	history := assert.Must(os.OpenFile(os.Getenv("HISTORY"), os.O_APPEND|os.O_WRONLY, 0))
	store, err := Open(ctx, os.Getenv("STORE"), nil)
	for err != nil && ctx.Err() == nil {
		store, err = Open(ctx, os.Getenv("STORE"), nil)
	}
	n := assert.Must(coord.Join(ctx, store, &coord.Options{TTL: ttl, Timeout: testbed.DefaultTimeout, Logger: discardLogger}))
	go func() {
		for sleep := time.Tick(2 * time.Millisecond); ctx.Err() == nil; <-sleep {
			call := time.Now().UnixNano()
			if l, _, _ := n.TryLock(ctx, "l"); l != nil {
				got := time.Now().UnixNano()
				_, _, _ = n.Get(l.Context(), "k") // holds the lock long enough to detect a second holder
				held := time.Now().UnixNano()
				if l.Unlock(ctx) != nil {
					held = 0
				}
				fmt.Fprintln(history, "lock", l.Token(), call, got, held)
			}
		}
	}()
	return n.Queue("q", &coord.QueueOptions{ClaimTTL: ttl, MaxAttempts: -1}).Consume(ctx, func(_ context.Context, d *coord.Delivery) error {
		_, err := fmt.Fprintln(history, "message", d.Token, d.Session, string(d.Body), 0)
		return err
	})
}

func TestQueueOrderAndLockExclusionUnderFaults(t *testing.T) {
	messagesPerSession := 10
	if *fullRun {
		messagesPerSession = 100
	}
	ctx, s, history := t.Context(), startRedis(t, ""), filepath.Join(t.TempDir(), "history")
	testbed.RequireNoError(t, os.WriteFile(history, nil, 0o600))
	var producers, consumers atomic.Int64
	toProducer := startProxy(t, s.Addr, func(request []byte) replyFault { return selectFault(&producers, request, 3, 50) })
	toWorkers := startProxy(t, s.Addr, func(request []byte) replyFault { return selectFault(&consumers, request, 97, 5000) })
	t.Setenv("HISTORY", history)
	t.Setenv("STORE", toWorkers.url)
	producer := conformance.Join(t, openStore(t, toProducer.url), coord.Options{Timeout: testbed.DefaultTimeout})
	q := producer.Queue("q", &coord.QueueOptions{App: "default"})
	for i := range messagesPerSession {
		batch := make([]coord.Message, sessionCount)
		for j := range batch {
			batch[j] = coord.Message{Session: strconv.Itoa(j), Body: []byte(strconv.Itoa(i + 1))}
		}
		testbed.RequireNoError(t, q.Send(ctx, batch...))
	}
	testbed.RequireNoError(t, producer.Close())
	observer := conformance.Join(t, openStore(t, s.URL), coord.Options{Timeout: testbed.DefaultTimeout})
	defer observer.Close() // while the restarted server is still running
	q = observer.Queue("q", &coord.QueueOptions{App: "default"})
	depth := assert.Must(q.Depth(ctx))
	assert.Equal(t, depth, messagesPerSession*sessionCount)
	var workers [3]*testbed.Process
	for i := range workers {
		workers[i], _ = testbed.StartChild(t, "worker", "unix")
	}
	for decile := 9; decile >= 0; decile-- {
		for depth > decile*messagesPerSession*sessionCount/10 {
			before := depth
			testbed.WaitUntil(t, "progress", func() bool { depth = assert.Must(q.Depth(ctx)); return depth < before })
		}
		switch decile {
		case 9, 4:
			testbed.RequireNoError(t, workers[0].Signal(syscall.SIGSTOP))
		case 5, 0:
			testbed.RequireNoError(t, workers[0].Signal(syscall.SIGCONT))
		case 6:
			s.Crash(t)
			s.Restart(t)
		case 8, 3, 2:
			testbed.RequireNoError(t, workers[1].Kill())
			workers[1], _ = testbed.StartChild(t, "worker", "unix")
		}
	}
	for _, p := range []*proxy{toProducer, toWorkers} {
		t.Logf("%d connections closed and %d with dropped replies", p.faultCounts[closeConnection].Load(), p.faultCounts[dropReplies].Load())
		assert.Equal(t, p.faultCounts[closeConnection].Load() > 0 && p.faultCounts[dropReplies].Load() > 0, true)
	}
	checkHistory(t, string(assert.Must(os.ReadFile(history))), messagesPerSession)
}

// selectFault counts the lock and queue requests, and returns a fault for one in closeInterval and one in
// dropInterval.
func selectFault(count *atomic.Int64, request []byte, closeInterval, dropInterval int64) replyFault {
	if !bytes.Contains(request, []byte("EVALSHA")) && !bytes.Contains(request, []byte("HDEL")) {
		return noFault
	}
	switch n := count.Add(1); {
	case n%dropInterval == dropInterval/10: // early, so that a short run has one
		return dropReplies
	case n%closeInterval == 0:
		return closeConnection
	}
	return noFault
}

// checkHistory requires linearizable locks, and each session's messages in order.
func checkHistory(t *testing.T, history string, messagesPerSession int) {
	var locks []porcupine.Operation
	var fence, last [sessionCount]int64
	for line := range strings.Lines(history) {
		var kind string
		var token, a, b, held int64
		if _, err := fmt.Sscanln(line, &kind, &token, &a, &b, &held); err != nil {
			continue // still being written
		}
		switch {
		case kind == "lock":
			locks = append(locks, porcupine.Operation{Input: token, Call: a, Return: b})
			if held != 0 { // it held the lock at that instant, so no later token had been issued
				locks = append(locks, porcupine.Operation{Input: -token, Call: held, Return: held})
			}
		case token > fence[a]: // a smaller token is from a paused worker, which fencing rejects
			if b != last[a] && b != last[a]+1 {
				t.Fatalf("session %d had message %d after %d", a, b, last[a])
			}
			fence[a], last[a] = token, b
		}
	}
	for _, n := range last {
		assert.Equal(t, n, int64(messagesPerSession))
	}
	t.Logf("%d messages, %d lock operations", messagesPerSession*sessionCount, len(locks))
	assert.Equal(t, len(locks) > 0 && porcupine.CheckOperations(porcupine.Model{
		Init: func() any { return int64(0) },
		Step: func(state, input, _ any) (bool, any) {
			newest, token := state.(int64), input.(int64)
			return token > newest || -token == newest, max(token, newest)
		},
	}, locks), true)
}
