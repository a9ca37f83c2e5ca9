package redisstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/coord/internal/assert"
	"github.com/baton/baton/mesh/coord/internal/backend"
	"github.com/baton/baton/mesh/coord/internal/conformance"
)

func TestLostReplyDoesNotDuplicateOperation(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]replyFault{"closeConnection": closeConnection, "dropReplies": dropReplies} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var armed atomic.Bool
			server := startRedis(t, "")
			p := startProxy(t, server.Addr, func(request []byte) replyFault {
				if bytes.Contains(request, []byte("baton:1:")) && armed.CompareAndSwap(true, false) {
					return fault
				}
				return noFault
			})
			ctx, n := t.Context(), conformance.Join(t, openStore(t, p.url), coord.Options{Timeout: testbed.DefaultTimeout})
			direct, opts := conformance.Join(t, openStore(t, server.URL), coord.Options{}), &coord.QueueOptions{ClaimTTL: time.Hour}
			q, observer := n.Queue("q", opts), direct.Queue("q", opts)
			// The first round loads the scripts, so that in the second the lost reply is the real one.
			for _, dropsReply := range []bool{false, true} {
				armed.Store(dropsReply)
				lease, _, err := n.TryLock(ctx, "l")
				assert.Equal(t, lease != nil && err == nil, true)
				armed.Store(dropsReply)
				testbed.RequireNoError(t, lease.Unlock(ctx))
				armed.Store(dropsReply)
				testbed.RequireNoError(t, q.Send(ctx, coord.Message{Session: "s"}, coord.Message{Session: "s"}))
				for remaining := 1; remaining >= 0; remaining-- {
					got := assert.Must(observer.Poll(ctx, 9))
					armed.Store(dropsReply && remaining == 1)
					testbed.RequireNoError(t, q.Ack(ctx, got...))
					assert.Equal(t, assert.Must(observer.Depth(ctx)), remaining)
				}
			}
			assert.Must(n.Add(ctx, "other", 1)) // loads the script
			armed.Store(true)
			_, err := n.Add(ctx, "c", 1)
			assert.ErrorIs(t, err, coord.ErrUnavailable)
			testbed.WaitUntil(t, "five replies are lost", func() bool { return p.faultCounts[fault].Load() == 5 })
			assert.Equal(t, assert.Must(direct.Add(ctx, "c", 0)), 1)
		})
	}
}

func TestCancellationEndsCallToUnresponsiveServer(t *testing.T) {
	t.Parallel()
	server := startRedis(t, "")
	// rueidis waits for a reply in a different way in each of these states.
	states := map[string]func(t *testing.T, s *Store){
		"unpipelined": func(*testing.T, *Store) {},
		"pipelined":   func(t *testing.T, s *Store) { runCommand(t, s, "PING") }, // a context without a deadline starts the pipeline
		"reconnecting": func(t *testing.T, s *Store) {
			err := s.Client().Do(t.Context(), s.Client().B().Echo().Message("disconnect").Build()).Error()
			assert.Equal(t, err != nil, true)
		},
	}
	calls := map[string]func(context.Context, *coord.Node) error{
		"Put": func(ctx context.Context, n *coord.Node) error { return n.Put(ctx, "k", nil) },
		"Receive": func(ctx context.Context, n *coord.Node) error {
			_, err := n.Queue("q", nil).Receive(ctx, 1)
			return err
		},
	}
	for stateName, enterState := range states {
		for callName, call := range calls {
			t.Run(stateName+"/"+callName, func(t *testing.T) {
				t.Parallel()
				var unresponsive atomic.Bool
				sent := make(chan struct{}, 99)
				p := startProxy(t, server.Addr, func(request []byte) replyFault {
					if bytes.Contains(request, []byte("disconnect")) {
						return closeConnection
					}
					if !unresponsive.Load() {
						return noFault
					}
					if !bytes.Contains(request, []byte("PING")) {
						sent <- struct{}{}
					}
					return dropReplies
				})
				// With these timeouts, only the cancellation can end the call in time.
				url, _, _ := strings.Cut(p.url, "?")
				s := openStore(t, url+"?write_timeout=1h&dial_timeout=1h")
				n := conformance.Join(t, s, coord.Options{Timeout: time.Hour})
				defer s.Close() // otherwise Node.Close would wait for a reply
				enterState(t, s)
				unresponsive.Store(true)
				ctx, cancel := context.WithCancel(t.Context())
				done := make(chan error, 1)
				go func() { done <- call(ctx, n) }()
				testbed.Receive(t, sent, "the request")
				cancel()
				assert.ErrorIs(t, testbed.Receive(t, done, "the result of the call"), context.Canceled)
			})
		}
	}
}

func TestCloseEndsCallDuringReconnect(t *testing.T) {
	t.Parallel()
	var fault atomic.Int32
	handshakes := make(chan struct{}, 99)
	p := startProxy(t, startRedis(t, "").Addr, func(request []byte) replyFault {
		current := replyFault(fault.Load())
		if current == dropReplies && bytes.Contains(request, []byte("HELLO")) {
			handshakes <- struct{}{}
		}
		return current
	})
	url, _, _ := strings.Cut(p.url, "?")
	s := openStore(t, url+"?write_timeout=1h&dial_timeout=1h")
	put := func() error { return s.conn.Put(t.Context(), backend.Key{Kind: "value"}, nil) }
	fault.Store(int32(closeConnection))
	assert.ErrorIs(t, put(), coord.ErrUnavailable)
	fault.Store(int32(dropReplies))
	done := make(chan error, 1)
	go func() { done <- put() }()
	testbed.Receive(t, handshakes, "the handshake")
	testbed.RequireNoError(t, s.Close())
	assert.ErrorIs(t, testbed.Receive(t, done, "the result of Put"), coord.ErrClosed)
}

func TestRegistrationSubscriptionAndLockResumeAfterOutage(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), startRedis(t, "appendonly no")
	n := conformance.Join(t, openWithOptions(t, s.URL, shortRecovery), coord.Options{TTL: time.Second})
	lease := assert.Must(n.Lock(ctx, "l"))
	var received atomic.Bool
	assert.Must(n.Subscribe(ctx, "c", func([]byte) { received.Store(true) }))
	s.Crash(t)
	shortCtx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	assert.ErrorIs(t, n.Put(shortCtx, "k", nil), coord.ErrUnavailable)
	testbed.Receive(t, lease.Context().Done(), "the loss")
	assert.ErrorIs(t, context.Cause(lease.Context()), coord.ErrLost)
	s.Restart(t)
	testbed.WaitUntil(t, "the registration", func() bool { return len(assert.Must(n.Members(ctx))) == 1 })
	testbed.WaitUntil(t, "the subscription", func() bool { return n.Publish(ctx, "c", nil) == nil && received.Load() })
	assert.Equal(t, assert.Must(n.Lock(ctx, "l")).Token() > lease.Token(), true)
	testbed.RequireNoError(t, n.Close())
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	primary, _ := startReplicatedPair(t, testbed.RequireProgram(t, "redis-server", "redis-server"))
	sentinel := testbed.NewRedis(t, testbed.RequireProgram(t, "redis-sentinel", "redis-sentinel"),
		fmt.Sprintf("sentinel monitor m 127.0.0.1 %d 1\nsentinel down-after-milliseconds m 1000", primary.Addr.Port))
	sentinel.Output.WaitForText(t, "+slave")
	// A sentinel that gets too little CPU time enters TILT mode, and starts no failover for 30 s.
	n := conformance.Join(t, openWithOptions(t, sentinel.URL+"?master_set=m", shortRecovery), coord.Options{Timeout: time.Minute})
	before := assert.Must(n.Lock(t.Context(), "l"))
	testbed.RequireNoError(t, before.Unlock(t.Context()))
	primary.Crash(t)
	testbed.RequireNoError(t, n.Put(t.Context(), "k", nil))
	after, err := n.Lock(t.Context(), "m")
	testbed.RequireNoError(t, err)
	assert.Equal(t, after.Token() > before.Token(), true)
}

func TestServerAtMaxmemoryAllowsOnlyRenewalAndDraining(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), openStore(t, testbed.StartRedis(t))
	n := conformance.Join(t, s, coord.Options{})
	q, lease := n.Queue("q", nil), assert.Must(n.Lock(ctx, "l"))
	testbed.RequireNoError(t, q.Send(ctx, coord.Message{Session: "s"}, coord.Message{Session: "s"}))
	key, request := backend.Key{Kind: "group"}, backend.LeaseRequest{Owner: "o", TTL: time.Hour}
	token := assert.Must(s.conn.Register(ctx, key, "x", request, 0))
	lock := backend.Key{Kind: "lock"}
	_, _, err := s.conn.Lock(ctx, lock, request)
	testbed.RequireNoError(t, err)
	runCommand(t, s, "CONFIG", "SET", "maxmemory", "1")

	_, lockErr := n.Lock(ctx, "m")
	_, registerErr := n.Register(ctx, "g", "x", "")
	for _, err := range []error{q.Send(ctx, coord.Message{Session: "s"}), lockErr, registerErr} {
		assert.Equal(t, strings.Contains(fmt.Sprint(err), "OOM") && !errors.Is(err, coord.ErrUnavailable), true)
	}
	assert.Equal(t, assert.Must(s.conn.Register(ctx, key, "x", request, token)), token)
	assert.Equal(t, assert.Must(s.conn.Extend(ctx, lock, "o", time.Hour)), true)
	testbed.RequireNoError(t, lease.Unlock(ctx))
	testbed.RequireNoError(t, q.Nack(ctx, 0, assert.Must(q.Poll(ctx, 1))...))
	for range 2 {
		got := assert.Must(q.Poll(ctx, 1))
		testbed.RequireNoError(t, q.Renew(ctx, got...))
		testbed.RequireNoError(t, q.Ack(ctx, got...))
	}
	assert.Equal(t, assert.Must(q.Depth(ctx)), 0)
}

func TestLockIsUnavailableBelowMinReplicas(t *testing.T) {
	t.Parallel()
	s := openStore(t, startRedis(t, "min-replicas-to-write 1").URL)
	_, _, err := s.conn.Lock(t.Context(), backend.Key{Kind: "lock"}, backend.LeaseRequest{Owner: "o", TTL: time.Hour})
	assert.ErrorIs(t, err, coord.ErrUnavailable)
}
