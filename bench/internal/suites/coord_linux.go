package suites

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/go-redsync/redsync/v4"
	redsyncgoredis "github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/bench/internal/harness"
	"github.com/baton/baton/bench/internal/report"
	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/coord/redisstore"
)

const redsyncRow = "redsync"

func runCoordSuite(s *harness.Session) error {
	return errors.Join(
		runCoordTable(s, "an uncontended lock and unlock", measureUncontendedLock),
		runCoordTable(s, "a waiter takes over a lock", measureLockHandoff),
		runCoordTable(s, "a queue of 1,000 sessions, sent, received and acknowledged", measureQueueThroughput),
		runCoordTable(s, "the cost of a message, by depth", measureQueueDepths),
	)
}

// runCoordTable calls fill with the address of a dedicated Redis that runs on the server core.
func runCoordTable(s *harness.Session, title string, fill func(s *harness.Session, t *report.Table, addr string) error) error {
	return s.RunTable(title, func(t *report.Table) error {
		return s.WithServers([]harness.Implementation{{Command: newRedisCommand}}, "tcp", s.ServerCore, func(server []harness.Instance) error {
			return fill(s, t, server[0].Addr.String())
		})
	})
}

// joinCoord returns a node with its own Redis connection, and a function that closes both.
func joinCoord(s *harness.Session, addr string) (_ *coord.Node, cleanup func(), _ error) {
	store, err := redisstore.Open(s.Ctx, "redis://"+addr, &redisstore.Options{
		// The server has just started with no AOF. A positive delay keeps the cost of its check in the results.
		AllowDataLoss: true, RecoveryDelay: 2 * time.Second, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return nil, nil, err
	}
	node, err := coord.Join(s.Ctx, store, nil)
	if err != nil {
		return nil, nil, errors.Join(err, store.Close())
	}
	closeNode := func() { node.Close(); store.Close() }
	err = waitForRecovery(s, node)
	if err != nil {
		closeNode()
		return nil, nil, err
	}
	return node, closeNode, nil
}

// waitForRecovery returns once the server grants leases.
func waitForRecovery(s *harness.Session, node *coord.Node) error {
	lease, err := node.Lock(s.Ctx, "recovery")
	if err != nil {
		return err
	}
	return lease.Unlock(s.Ctx)
}

// A lockFunc blocks until it has acquired one lock.
type lockFunc func() (unlock func() error, err error)

// withLockFuncs calls measure with one lock client of each implementation, by row name. redsync is
// configured as in its README: on go-redis, with the defaults.
func withLockFuncs(s *harness.Session, addr string, measure func(map[string]lockFunc) error) error {
	node, cleanup, err := joinCoord(s, addr)
	if err != nil {
		return err
	}
	defer cleanup()
	client := redis.NewClient(&redis.Options{Addr: addr})
	defer client.Close()
	mutex := redsync.New(redsyncgoredis.NewPool(client)).NewMutex("lock")
	return measure(map[string]lockFunc{
		batonRow: func() (func() error, error) {
			lease, err := node.Lock(s.Ctx, "lock")
			return func() error { return lease.Unlock(s.Ctx) }, err
		},
		redsyncRow: func() (func() error, error) {
			return func() error { _, err := mutex.UnlockContext(s.Ctx); return err }, mutex.LockContext(s.Ctx)
		},
	})
}

func measureUncontendedLock(s *harness.Session, t *report.Table, addr string) error {
	const column = "µs for a pair"
	defer t.CheckRatioAtMost(column, batonRow, 1, redsyncRow)
	pairCount := s.SelectUnlessQuick(500, 100)
	return withLockFuncs(s, addr, func(lockFuncs map[string]lockFunc) error {
		return s.MeasureRows(t, column, s.SelectByMode(101, 31, 1), []string{batonRow, redsyncRow}, func(row string) (float64, error) {
			start := time.Now()
			for range pairCount {
				unlock, err := lockFuncs[row]()
				if err != nil {
					return 0, err
				}
				if err := unlock(); err != nil {
					return 0, err
				}
			}
			return computeMicrosPerOp(start, pairCount), nil
		})
	})
}

func computeMicrosPerOp(start time.Time, n int) float64 {
	return time.Since(start).Seconds() * 1e6 / float64(n)
}

func measureLockHandoff(s *harness.Session, t *report.Table, addr string) error {
	const column = "ms from unlock to lock"
	defer t.CheckRatioAtMost(column, batonRow, 0.5, redsyncRow)
	t.AddNote("the lock is held for 10 to 160 ms; redsync's waiter retries every 50 to 250 ms, and Baton's is notified")
	return withLockFuncs(s, addr, func(holders map[string]lockFunc) error {
		return withLockFuncs(s, addr, func(waiters map[string]lockFunc) error {
			return s.MeasureRows(t, column, s.SelectByMode(41, 11, 1), []string{batonRow, redsyncRow}, func(row string) (float64, error) {
				return timeLockHandoff(holders[row], waiters[row])
			})
		})
	})
}

// timeLockHandoff returns the milliseconds from holder's unlock until waiter has the lock.
func timeLockHandoff(holder, waiter lockFunc) (ms float64, _ error) {
	unlock, err := holder()
	if err != nil {
		return 0, err
	}
	var acquiredAt time.Time
	done := make(chan error, 1)
	go func() {
		unlock, err := waiter()
		acquiredAt = time.Now()
		if err == nil {
			err = unlock()
		}
		done <- err
	}()
	time.Sleep(10*time.Millisecond + rand.N(150*time.Millisecond)) // a random phase of redsync's retry interval
	releasedAt := time.Now()
	err = errors.Join(unlock(), <-done)
	return acquiredAt.Sub(releasedAt).Seconds() * 1e3, err
}
