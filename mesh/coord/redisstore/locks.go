package redisstore

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/rueidis"

	"github.com/baton/baton/mesh/coord/internal/backend"
)

func (c *conn) Lock(ctx context.Context, lock backend.Key, request backend.LeaseRequest) (token int64, remaining time.Duration, err error) {
	name, tokenKey := formatKeyNames(lock)
	scope := recoveryScope{"locks", tokenKey}
	recoveredID, knowsCanLoseLeases := c.getRecoveryArgs(scope)
	reply, err := c.runWithEvictionCheck(ctx, c.scripts.lock, []string{name, tokenKey},
		request.Owner, request.Data, formatMillis(request.TTL), recoveredID, knowsCanLoseLeases)
	if err != nil {
		return 0, 0, err
	}
	var d decoder
	result, state := c.decodeLeaseReply(&d, reply)
	reason := c.recordRecovery(ctx, scope, state)
	switch n := d.int(result); {
	case d.err != nil:
		return 0, 0, d.err
	case state.remaining > 0:
		return 0, state.remaining, fmt.Errorf("%w, or may be: %s", backend.ErrHeld, reason)
	case n < 0:
		return 0, time.Duration(-n) * time.Millisecond, nil
	default:
		return n, 0, nil
	}
}

func (c *conn) Extend(ctx context.Context, lock backend.Key, owner string, ttl time.Duration) (held bool, err error) {
	n, err := decodeInteger(c.runScript(ctx, c.scripts.extend, []string{formatKeyName(lock)}, owner, formatMillis(ttl)))
	return n == 1, err
}

// Unlock needs no script: the owner is the lock's only field, so HDEL checks the owner and deletes the key.
// The notification is sent in the same round trip, and its result is ignored.
func (c *conn) Unlock(ctx context.Context, lock backend.Key, owner string) (held bool, err error) {
	name := formatKeyName(lock)
	n, err := decodeInteger(c.roundTrip(ctx, func() rueidis.RedisResult {
		// The channel is routed as a key, so that both commands go to one node of a Cluster.
		notification := c.client.B().Arbitrary("PUBLISH").Keys(c.channelName(name)).Args("").Build()
		return c.client.DoMulti(ctx, c.client.B().Hdel().Key(name).Field(owner).Build(), notification)[0]
	}))
	return n == 1, err
}

func (c *conn) GetLockData(ctx context.Context, lock backend.Key) (string, error) {
	reply, err := c.runScript(ctx, c.scripts.getLockData, []string{formatKeyName(lock)})
	if err != nil {
		return "", err
	}
	return reply.ToString()
}
