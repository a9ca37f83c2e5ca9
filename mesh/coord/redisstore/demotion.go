package redisstore

import (
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/redis/rueidis"
)

// A primary that is demoted keeps its connections open, while its address may already resolve to the new
// primary. rueidis dials again only after a connection fails, so the first reply from a replica closes all.

// minReconnectInterval keeps concurrent calls from each closing the connections that another has just opened.
const minReconnectInterval = 100 * time.Millisecond

var (
	replicaReply = regexp.MustCompile(`^(READONLY|MASTERDOWN) |-READONLY `)
	// errDemoted replaces net.ErrClosed, which would tell callers that the store was closed.
	errDemoted = errors.New("the connection was closed to reconnect, because the server is a replica")
)

// A reconnectingClient passes every result to [socketSet.reconnectIfDemoted].
type reconnectingClient struct {
	rueidis.Client
	sockets *socketSet
}

func (c reconnectingClient) Do(ctx context.Context, command rueidis.Completed) rueidis.RedisResult {
	result := c.Client.Do(ctx, command)
	c.sockets.reconnectIfDemoted(result)
	return result
}

func (c reconnectingClient) DoMulti(ctx context.Context, commands ...rueidis.Completed) []rueidis.RedisResult {
	results := c.Client.DoMulti(ctx, commands...)
	for _, result := range results {
		c.sockets.reconnectIfDemoted(result)
	}
	return results
}

// reconnectIfDemoted closes every connection if result is a replica's rejection.
func (set *socketSet) reconnectIfDemoted(result rueidis.RedisResult) {
	reply, ok := rueidis.IsRedisErr(result.Error())
	if !ok || !replicaReply.MatchString(reply.Error()) {
		return
	}
	var stale []*socket
	set.mu.Lock()
	if time.Since(set.lastReconnect) >= minReconnectInterval {
		set.lastReconnect, stale = time.Now(), slices.Collect(maps.Keys(set.sockets))
	}
	set.mu.Unlock()
	for _, s := range stale {
		s.demoted.Store(true)
		_ = s.Close() // it may be closed already
	}
}
