package redisstore

import (
	"context"
	"fmt"
	"math"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/coord/internal/assert"
	"github.com/baton/baton/mesh/coord/internal/backend"
	"github.com/baton/baton/mesh/coord/internal/conformance"
)

// shortRecovery is for tests that wait for the end of a recovery.
var shortRecovery = Options{AllowDataLoss: true, RecoveryDelay: 1500 * time.Millisecond}

// An acquireFunc waits for one kind of lease, and sends the holder's context.
type acquireFunc func(ctx context.Context, n *coord.Node, ttl time.Duration, granted chan<- context.Context)

var leaseKinds = map[string]acquireFunc{
	"lock": func(ctx context.Context, n *coord.Node, _ time.Duration, granted chan<- context.Context) {
		lease, err := n.Lock(ctx, "l")
		if err == nil {
			granted <- lease.Context()
		}
	},
	"leader": func(ctx context.Context, n *coord.Node, _ time.Duration, granted chan<- context.Context) {
		_ = n.Campaign(ctx, "e", func(term context.Context, _ int64) { granted <- term; <-term.Done() })
	},
	"claim": func(ctx context.Context, n *coord.Node, ttl time.Duration, granted chan<- context.Context) {
		queue := n.Queue("q", &coord.QueueOptions{ClaimTTL: ttl})
		if queue.Send(ctx, coord.Message{Session: "s"}) == nil {
			_ = queue.Consume(ctx, func(claim context.Context, _ *coord.Delivery) error {
				granted <- claim
				<-claim.Done()
				return claim.Err()
			})
		}
	},
}

// acquireEveryKind returns the holder's context for each kind of lease, from a new client of url.
func acquireEveryKind(t *testing.T, url string, ttl time.Duration, onGrant func(kind string)) map[string]context.Context {
	n := conformance.Join(t, openWithOptions(t, url, shortRecovery), coord.Options{TTL: ttl, Timeout: time.Second})
	type grant struct {
		kind string
		ctx  context.Context
	}
	grants := make(chan grant, len(leaseKinds))
	for kind, acquire := range leaseKinds {
		granted := make(chan context.Context, 100)
		go acquire(t.Context(), n, ttl, granted)
		go func() {
			select {
			case ctx := <-granted:
				onGrant(kind)
				grants <- grant{kind, ctx}
			case <-t.Context().Done():
			}
		}()
	}
	contexts := map[string]context.Context{}
	for range leaseKinds {
		g := testbed.Receive(t, grants, "a lease")
		contexts[g.kind] = g.ctx
	}
	return contexts
}

// assertSingleHolder lets a client with a TTL of 1 h take each kind of lease on server, and disconnects
// it. A new client with a TTL of 1 s then requests them from the server whose URL loseLeases returns.
func assertSingleHolder(t *testing.T, server *testbed.Redis, loseLeases func() (url string)) {
	p := startProxy(t, server.Addr, deliverAll)
	first := acquireEveryKind(t, p.url, time.Hour, func(string) {})
	p.setTarget(nil)
	acquireEveryKind(t, loseLeases(), time.Second, func(kind string) {
		if first[kind].Err() == nil {
			t.Errorf("the %s has two holders", kind)
		}
	})
}

func TestLeasesHaveOneHolderAfterRestartWithoutAOF(t *testing.T) {
	t.Parallel()
	runForEachServer(t, func(t *testing.T, program string) {
		for _, hasSnapshot := range []bool{false, true} {
			t.Run(fmt.Sprint("snapshot=", hasSnapshot), func(t *testing.T) {
				server := testbed.NewRedis(t, program, "")
				if hasSnapshot {
					s := openWithOptions(t, server.URL, shortRecovery)
					queue := conformance.Join(t, s, coord.Options{}).Queue("q", nil)
					testbed.RequireNoError(t, queue.Send(t.Context(), coord.Message{Session: "s"}))
					runCommand(t, s, "SAVE")
					testbed.RequireNoError(t, s.Close())
				}
				assertSingleHolder(t, server, func() string {
					server.Crash(t)
					server.Restart(t)
					return server.URL
				})
			})
		}
	})
}

func TestLeasesHaveOneHolderAfterPromotion(t *testing.T) {
	t.Parallel()
	runForEachServer(t, func(t *testing.T, program string) {
		primary, replica := startReplicatedPair(t, program)
		admin := openStore(t, replica.URL)
		runCommand(t, admin, "REPLICAOF", "127.0.0.1", strconv.Itoa(startRedis(t, "requirepass other").Addr.Port)) // stops replication
		assertSingleHolder(t, primary, func() string {
			primary.Crash(t)
			runCommand(t, admin, "REPLICAOF", "NO", "ONE")
			return replica.URL
		})
	})
}

func TestClusterShardsShareOnePromotionTime(t *testing.T) {
	t.Parallel()
	runForEachServer(t, func(t *testing.T, program string) {
		const config = testbed.RedisAOFConfig + "cluster-enabled yes\ncluster-port SPARE\nrepl-diskless-sync-delay 0"
		primary, replica := testbed.NewRedis(t, program, config), testbed.NewRedis(t, program, config)
		runCLI := func(server *testbed.Redis, args string) string {
			cli := testbed.RequireProgram(t, "redis-cli", "redis-tools")
			return strings.TrimSpace(string(assert.Must(exec.Command(cli, strings.Fields("-u "+server.URL+" "+args)...).Output())))
		}
		waitForReply := func(server *testbed.Redis, args, expected string) {
			testbed.WaitUntil(t, args+" returns "+expected, func() bool { return strings.Contains(runCLI(server, args), expected) })
		}
		slots := make([]string, 16384)
		for i := range slots {
			slots[i] = strconv.Itoa(i)
		}
		runCLI(primary, "cluster addslots "+strings.Join(slots, " "))
		_, busPort, _ := strings.Cut(strings.Fields(runCLI(primary, "cluster nodes"))[1], "@")
		runCLI(replica, fmt.Sprintf("cluster meet 127.0.0.1 %d %s", primary.Addr.Port, strings.Split(busPort, ",")[0]))
		waitForReply(replica, "cluster replicate "+runCLI(primary, "cluster myid"), "OK")
		replica.Output.WaitForText(t, "Finished with success")
		waitForReply(replica, "cluster info", "cluster_state:ok") // it has learned the slots
		primary.Crash(t)
		waitForReply(replica, "cluster failover takeover", "OK")
		waitForReply(replica, "cluster info", "cluster_state:ok")

		first := conformance.Join(t, openWithOptions(t, replica.URL, shortRecovery), coord.Options{Timeout: testbed.DefaultTimeout})
		assert.Must(first.Lock(t.Context(), "l"))
		second := conformance.Join(t, openWithOptions(t, replica.URL, shortRecovery), coord.Options{Timeout: testbed.DefaultTimeout})
		for i := range 10 {
			_, _, err := second.TryLock(t.Context(), strconv.Itoa(i))
			testbed.RequireNoError(t, err)
		}
		assert.Equal(t, strings.Count(runCLI(replica, "keys *:promotion"), "promotion"), 1)
	})
}

func TestRecoveryIsExplainedAndDelaysOnlyExclusiveLeases(t *testing.T) {
	t.Parallel()
	var log testbed.Log
	ctx, url := t.Context(), startRedis(t, "appendonly no").URL
	n := conformance.Join(t, openWithOptions(t, url, Options{AllowDataLoss: true, RecoveryDelay: time.Hour, Logger: log.Logger()}), coord.Options{})
	for range 2 {
		_, remaining, err := n.TryLock(ctx, "l")
		assert.ErrorIs(t, err, coord.ErrHeld)
		assert.ErrorContains(t, err, "appendonly", "RecoveryDelay")
		assert.Equal(t, remaining.Round(time.Hour), time.Hour)
	}
	assert.Equal(t, strings.Count(log.String(), "may have lost locks"), 1)
	queue := n.Queue("q", nil)
	testbed.RequireNoError(t, queue.Send(ctx, coord.Message{}))
	assert.Equal(t, len(assert.Must(queue.Poll(ctx, 1))), 0)
	assert.Equal(t, strings.Count(log.String(), "may have lost queue claims"), 1)
	assert.Must(n.Register(ctx, "g", "x", ""))
	assert.Equal(t, len(assert.Must(n.List(ctx, "g"))), 1)

	_, _, err := conformance.Join(t, openWithOptions(t, url, Options{RecoveryDelay: -1}), coord.Options{}).TryLock(ctx, "l")
	testbed.RequireNoError(t, err)
}

func TestRestartWithAOFKeepsLeasesAndHasNoRecovery(t *testing.T) {
	t.Parallel()
	runForEachServer(t, func(t *testing.T, program string) {
		ctx, server := t.Context(), testbed.NewRedis(t, program, testbed.RedisAOFConfig)
		s := openWithOptions(t, server.URL, Options{RecoveryDelay: time.Minute})
		n := conformance.Join(t, s, coord.Options{Timeout: testbed.DefaultTimeout})
		lease := assert.Must(n.Lock(ctx, "held"))
		server.Crash(t)
		server.Restart(t)
		_, _, err := n.TryLock(ctx, "free")
		testbed.RequireNoError(t, err)
		testbed.RequireNoError(t, lease.Unlock(ctx))
		assert.Equal(t, s.conn.LimitValidity(time.Hour), time.Hour)
		testbed.RequireNoError(t, n.Close())
	})
}

func TestClaimsWaitThreeRecoveryDelaysAfterSnapshotLoad(t *testing.T) {
	t.Parallel()
	ctx, server, key := t.Context(), startRedis(t, "appendonly no"), backend.Key{Kind: "queue"}
	before := openWithOptions(t, server.URL, Options{AllowDataLoss: true, RecoveryDelay: -1})
	testbed.RequireNoError(t, before.conn.Enqueue(ctx, key, backend.Batch{Messages: []backend.Message{{Session: "s"}}, MaxDepth: 1, NonceTTL: time.Hour}))
	expired, _, err := before.conn.Claim(ctx, key, 1, 0)
	testbed.RequireNoError(t, err)
	runCommand(t, before, "SAVE")
	server.Crash(t)
	server.Restart(t)

	after := openWithOptions(t, server.URL, Options{RecoveryDelay: time.Hour})
	heads, remaining, err := after.conn.Claim(ctx, key, 1, math.MaxInt64)
	testbed.RequireNoError(t, err)
	assert.Equal(t, len(heads), 0)
	assert.Equal(t, remaining.Round(time.Hour), 3*time.Hour)
	assert.Equal(t, assert.Must(after.conn.Settle(ctx, key, backend.Renew, time.Hour, expired)), 1)
}

// lockAndClaim requests one claim and one lock, and releases both.
func lockAndClaim(t *testing.T, n *coord.Node) (claimCount int, lockErr error) {
	t.Helper()
	ctx, queue := t.Context(), n.Queue("q", nil)
	testbed.RequireNoError(t, queue.Send(ctx, coord.Message{}))
	deliveries := assert.Must(queue.Poll(ctx, 1))
	lease, _, lockErr := n.TryLock(ctx, "l")
	if lockErr == nil {
		testbed.RequireNoError(t, lease.Unlock(ctx))
	}
	testbed.RequireNoError(t, queue.Ack(ctx, deliveries...))
	return len(deliveries), lockErr
}

func TestEndedRecoveryIsNotCachedAcrossRestartOrPromotion(t *testing.T) {
	t.Parallel()
	events := map[string]func(*testing.T, *testbed.Redis, *Store){
		"restart": func(t *testing.T, server *testbed.Redis, _ *Store) {
			server.Crash(t)
			server.Restart(t)
		},
		"promotion": func(t *testing.T, _ *testbed.Redis, s *Store) {
			runCommand(t, s, "REPLICAOF", "127.0.0.1", strconv.Itoa(startRedis(t, "requirepass other").Addr.Port))
			runCommand(t, s, "REPLICAOF", "NO", "ONE")
		},
	}
	runForEachServer(t, func(t *testing.T, program string) {
		for name, loseLeases := range events {
			t.Run(name, func(t *testing.T) {
				// The AOF is enabled only at run time, so that the server restarts without one.
				server := testbed.NewRedis(t, program, "")
				defer func() { server.Crash(t) }() // it ignores a shutdown while it writes its first AOF
				s := openWithOptions(t, server.URL, Options{AllowDataLoss: true, RecoveryDelay: time.Hour})
				runCommand(t, s, "CONFIG", "SET", "appendonly", "yes")
				n := conformance.Join(t, s, coord.Options{Timeout: testbed.DefaultTimeout})
				defer n.Close()
				s.conn.canLoseLeases.Store(true) // so that only the replication ID is checked
				claimCount, err := lockAndClaim(t, n)
				testbed.RequireNoError(t, err)
				assert.Equal(t, claimCount, 1)

				loseLeases(t, server, s)
				claimCount, err = lockAndClaim(t, n)
				assert.ErrorIs(t, err, coord.ErrHeld)
				assert.Equal(t, claimCount, 0)
			})
		}
	})
}

func TestLockLimitsValidityAfterAOFIsDisabled(t *testing.T) {
	t.Parallel()
	s := openWithOptions(t, startRedis(t, "").URL, Options{RecoveryDelay: time.Minute})
	key, request := backend.Key{Kind: "lock"}, backend.LeaseRequest{Owner: "o", TTL: time.Hour}
	getValidity := func() time.Duration {
		_, _, _ = s.conn.Lock(t.Context(), key, request) // a new server without an AOF is in recovery
		return s.conn.LimitValidity(time.Hour)
	}
	assert.Equal(t, getValidity(), time.Hour)
	runCommand(t, s, "CONFIG", "SET", "appendonly", "no")
	assert.Equal(t, getValidity(), time.Minute)
}

func TestLockRunsInfoOnceAfterRecovery(t *testing.T) {
	t.Parallel()
	s := openWithOptions(t, startRedis(t, "appendonly no").URL, Options{AllowEviction: true, RecoveryDelay: minRecoveryDelay})
	key, request := backend.Key{Kind: "lock"}, backend.LeaseRequest{Owner: "o", TTL: time.Hour}
	lock := func() bool { _, _, err := s.conn.Lock(t.Context(), key, request); return err == nil }
	testbed.WaitUntil(t, "the recovery has ended", lock)
	runCommand(t, s, "CONFIG", "RESETSTAT")
	assert.Equal(t, lock(), true)
	stats := assert.Must(runCommand(t, s, "INFO", "commandstats").ToString())
	assert.Equal(t, strings.Contains(stats, "cmdstat_info:calls=1,"), true)
}

func TestWatchMembersReportsNoLiveInstanceDownAfterRestart(t *testing.T) {
	t.Parallel()
	server, opts := startRedis(t, "appendonly no"), Options{RecoveryDelay: time.Hour}
	join := func(id string) *coord.Node {
		return conformance.Join(t, openWithOptions(t, server.URL, opts), coord.Options{ID: id, Timeout: time.Second})
	}
	events := make(chan coord.Event, 9)
	expectEvent := func(id string, up bool) {
		t.Helper()
		assert.Equal(t, testbed.Receive(t, events, "an event"), coord.Event{ID: id, Up: up})
	}
	join("a").WatchMembers(func(e coord.Event) { events <- e })
	expectEvent("a", true)
	server.Crash(t)
	server.Restart(t)
	b := join("b")
	expectEvent("b", true)
	testbed.RequireNoError(t, b.Close())
	expectEvent("b", false)
}

func TestRegistrationWithLongTTLReturnsDuringRecovery(t *testing.T) {
	t.Parallel()
	server := startRedis(t, "appendonly no")
	n := conformance.Join(t, openWithOptions(t, server.URL, shortRecovery), coord.Options{TTL: time.Hour, Timeout: testbed.DefaultTimeout})
	server.Crash(t)
	server.Restart(t)
	testbed.WaitUntil(t, "the instance is registered again", func() bool { return len(assert.Must(n.Members(t.Context()))) == 1 })
	testbed.RequireNoError(t, n.Close())
}

func TestOpenRejectsShortRecoveryDelay(t *testing.T) {
	_, err := Open(t.Context(), "unix:///nonexistent", &Options{RecoveryDelay: 10})
	assert.ErrorContains(t, err, "RecoveryDelay is 10ns")
}
