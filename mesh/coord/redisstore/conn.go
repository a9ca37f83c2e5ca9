package redisstore

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/redis/rueidis"

	"github.com/baton/baton/mesh/coord/internal/backend"
)

// A conn implements [backend.Store].
type conn struct {
	client        rueidis.Client
	sockets       *socketSet
	addr          serverAddress
	db            int
	opts          Options // with defaults applied
	scripts       scripts
	subscriptions *subscriptionManager
	close         func()

	closed            atomic.Bool
	canLoseLeases     atomic.Bool  // some server has had no AOF, or has had a replica
	nextEvictionCheck atomic.Int64 // a clock.Instant
	recoveredIDs      sync.Map     // from recoveryScope to the replication ID whose recovery has ended
	loggedRecoveries  sync.Map     // keyed by lease kind and epoch
}

// start completes a conn whose other fields are set.
func (c *conn) start() {
	c.subscriptions = newSubscriptionManager(c.client, c.addr, c.opts.Logger)
	c.close = sync.OnceFunc(func() {
		c.closed.Store(true)
		c.subscriptions.close()
		c.client.Close()
		c.sockets.close()
	})
}

// roundTrip calls send, and returns when it does or when ctx ends. It needs a goroutine because rueidis ignores
// cancellation while another call reconnects, while its pipeline is full, and in a call that is not pipelined.
func (c *conn) roundTrip(ctx context.Context, send func() rueidis.RedisResult) (rueidis.RedisMessage, error) {
	if c.closed.Load() {
		return rueidis.RedisMessage{}, backend.ErrClosed
	}
	done := make(chan rueidis.RedisResult, 1)
	go func() { done <- send() }()
	select {
	case result := <-done:
		return c.decodeResult(ctx, result)
	case <-ctx.Done():
		return rueidis.RedisMessage{}, c.addr.classifyError(ctx.Err())
	}
}

// decodeResult returns the reply in result, or its classified error. A nil reply is not an error.
func (c *conn) decodeResult(ctx context.Context, result rueidis.RedisResult) (rueidis.RedisMessage, error) {
	reply, err := result.ToMessage()
	switch {
	case err == nil || rueidis.IsRedisNil(err):
		return reply, nil
	case c.closed.Load():
		return reply, backend.ErrClosed
	case result.NonRedisError() != nil && ctx.Err() != nil:
		err = ctx.Err()
	}
	return reply, c.addr.classifyError(err)
}
