package redisstore

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/rueidis"
)

// A client that connects after a restart cannot know the TTLs of the leases that the server lost. So both
// sides use one bound, Options.RecoveryDelay: a holder relies on a renewal for no longer than that, and a
// server that may have lost leases grants none for that long. lua/recovery.lua is the server's side.

const (
	// defaultRecoveryDelay equals coord's default TTL, so that it does not shorten a default lease.
	defaultRecoveryDelay = 10 * time.Second
	// minRecoveryDelay leaves a holder enough time to renew.
	minRecoveryDelay = 100 * time.Millisecond
)

// A recovery is a server's state as lua/recovery.lua reports it.
type recovery struct {
	remaining time.Duration // zero if the server grants leases
	cause     string        // completes "Redis ..."
	epoch     string        // the replication ID, which changes with each restart and promotion
}

// A recoveryScope is a set of leases that are on one server and have one recovery time.
type recoveryScope struct {
	leaseKind string // "locks" or "queue claims"
	tokenKey  string // identifies the application and the shard
}

// getRecoveryArgs returns the optional arguments of getRecovery in lua/recovery.lua, with which it skips the
// checks whose results cannot have changed.
func (c *conn) getRecoveryArgs(scope recoveryScope) (recoveredID, knowsCanLoseLeases string) {
	value, _ := c.recoveredIDs.Load(scope)
	recoveredID, _ = value.(string)
	return recoveredID, strconv.FormatBool(c.canLoseLeases.Load())
}

func (c *conn) LimitValidity(ttl time.Duration) time.Duration {
	if c.canLoseLeases.Load() {
		return min(ttl, c.opts.RecoveryDelay)
	}
	return ttl
}

// decodeLeaseReply splits a reply into the script's result and the recovery state, which is optional.
func (c *conn) decodeLeaseReply(d *decoder, reply rueidis.RedisMessage) (rueidis.RedisMessage, recovery) {
	parts := d.array(reply)
	if len(parts) != 2 {
		return d.tuple(reply, 1)[0], recovery{}
	}
	fields := d.tuple(parts[1], 4)
	if d.int(fields[0]) == 1 {
		c.canLoseLeases.Store(true)
	}
	return parts[0], recovery{time.Duration(d.int(fields[1])) * time.Microsecond, d.string(fields[2]), d.string(fields[3])}
}

// recordRecovery records the state r that a request for leases in scope returned. During a recovery it returns
// why the request was not granted, and logs that once.
func (c *conn) recordRecovery(ctx context.Context, scope recoveryScope, r recovery) (reason string) {
	if r.remaining == 0 {
		if r.epoch != "" {
			c.recoveredIDs.Store(scope, r.epoch)
		}
		return ""
	}
	reason = fmt.Sprintf("Redis at %s %s and may have lost %s that are still held, so it grants none for another %v; see Options.RecoveryDelay",
		c.addr, r.cause, scope.leaseKind, r.remaining.Round(time.Millisecond))
	_, logged := c.loggedRecoveries.LoadOrStore([2]string{scope.leaseKind, r.epoch}, nil)
	if !logged {
		c.opts.Logger.WarnContext(ctx, "redisstore: "+reason)
	}
	return reason
}
