package redisstore

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/rueidis"

	"github.com/baton/baton/internal/clock"
)

// evictionCheckInterval limits how often a write runs INFO memory, which costs more than the write itself.
const evictionCheckInterval = 100 * time.Millisecond

// checkEviction returns an error if any server may evict keys. A server that does not respond is checked
// later, by runWithEvictionCheck.
func checkEviction(ctx context.Context, client rueidis.Client, script *rueidis.Lua) error {
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
	defer cancel()
	nodes := client.Nodes()
	rejections := make(chan error, len(nodes))
	var checks sync.WaitGroup
	for addr, node := range nodes {
		checks.Go(func() {
			err := script.Exec(ctx, node, nil, []string{"true"}).Error()
			if reply, ok := errors.AsType[*rueidis.RedisError](err); ok && strings.HasPrefix(reply.Error(), "EVICTION ") {
				rejections <- serverAddress(addr).classifyError(err)
			}
		})
	}
	checks.Wait()
	close(rejections)
	return <-rejections
}

// runWithEvictionCheck runs a script that includes lua/eviction.lua, since the server or its policy may have
// changed after Open. A failed check is repeated by the next call.
func (c *conn) runWithEvictionCheck(ctx context.Context, script *rueidis.Lua, keys []string, args ...string) (rueidis.RedisMessage, error) {
	now := clock.Now()
	mustCheck := !c.opts.AllowEviction && now >= clock.Instant(c.nextEvictionCheck.Load())
	reply, err := c.runScript(ctx, script, keys, append(args, strconv.FormatBool(mustCheck))...)
	if mustCheck && err == nil {
		c.nextEvictionCheck.Store(int64(now.Add(evictionCheckInterval)))
	}
	return reply, err
}
