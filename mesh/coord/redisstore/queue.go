package redisstore

import (
	"context"
	"encoding/binary"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/rueidis"

	"github.com/baton/baton/mesh/coord/internal/backend"
)

// formatQueueKeys returns the keys in the order of lua/queue.lua, and the channel for notifications.
func (c *conn) formatQueueKeys(queue backend.Key) (keys []string, channel string) {
	name, token := formatKeyNames(queue)
	return []string{name + ":due", name + ":sessions", name + ":messages", name + ":parked", name + ":seen", token}, c.channelName(name)
}

func (c *conn) Enqueue(ctx context.Context, queue backend.Key, batch backend.Batch) error {
	keys, channel := c.formatQueueKeys(queue)
	args := append(make([]string, 0, 7+3*len(batch.Messages)),
		channel, strconv.Itoa(batch.MaxDepth), batch.Nonce, formatMicros(batch.NonceTTL), formatMicros(batch.IDTTL), strconv.Itoa(len(batch.Messages)))
	sorted := sortBySessionDescending(batch.Messages)
	for _, m := range sorted {
		args = append(args, m.Session, formatMessage(*m))
	}
	if slices.ContainsFunc(batch.Messages, func(m backend.Message) bool { return m.ID != "" }) {
		for _, m := range sorted {
			args = append(args, m.ID)
		}
	}
	reply, err := c.runWithEvictionCheck(ctx, c.scripts.enqueue, keys, args...)
	if err == nil && reply.IsNil() {
		return backend.ErrFull
	}
	return err
}

// sortBySessionDescending sorts stably, so each session's messages stay in order. The script then need not
// group them, and descending order makes insertion into a listpack-encoded sorted set cheapest.
func sortBySessionDescending(messages []backend.Message) []*backend.Message {
	sorted := make([]*backend.Message, len(messages))
	for i := range messages {
		sorted[i] = &messages[i]
	}
	slices.SortStableFunc(sorted, func(a, b *backend.Message) int { return strings.Compare(b.Session, a.Session) })
	return sorted
}

func (c *conn) Claim(ctx context.Context, queue backend.Key, maxCount int, ttl time.Duration) (heads []backend.Head, nextDue time.Duration, err error) {
	keys, _ := c.formatQueueKeys(queue)
	scope := recoveryScope{"queue claims", keys[len(keys)-1]}
	recoveredID, knowsCanLoseLeases := c.getRecoveryArgs(scope)
	reply, err := c.runScript(ctx, c.scripts.claim, keys, strconv.Itoa(maxCount), formatMicros(ttl), recoveredID, knowsCanLoseLeases)
	if err != nil {
		return nil, 0, err
	}
	var d decoder
	result, state := c.decodeLeaseReply(&d, reply)
	c.recordRecovery(ctx, scope, state)
	if result.IsInt64() {
		return nil, time.Duration(d.int(result)) * time.Microsecond, d.err
	}
	fields := d.tuple(result, 4)
	token := d.int(fields[0])
	heads = d.heads(fields[1], fields[2])
	for i, attempt := range d.tuple(fields[3], len(heads)) {
		heads[i].Token, heads[i].Attempt = token, int(d.int(attempt))
	}
	return heads, 0, d.err
}

func (d *decoder) heads(sessions, records rueidis.RedisMessage) []backend.Head {
	names := d.array(sessions)
	heads := make([]backend.Head, len(names))
	for i, record := range d.tuple(records, len(names)) {
		message, err := parseMessage(d.string(names[i]), d.string(record))
		d.recordError(err)
		heads[i].Message = message
	}
	return heads
}

func (c *conn) Settle(ctx context.Context, queue backend.Key, disposition backend.Disposition, delay time.Duration, heads []backend.Head) (staleCount int, err error) {
	keys, channel := c.formatQueueKeys(queue)
	// The tokens are passed as one argument, which is cheaper for Lua than many.
	args, tokens := make([]string, 4, 4+len(heads)), make([]byte, 0, 8*len(heads))
	for _, h := range heads {
		args, tokens = append(args, h.Session), binary.BigEndian.AppendUint64(tokens, math.Float64bits(float64(h.Token)))
	}
	copy(args, []string{channel, string(disposition), formatMicros(delay), string(tokens)})
	n, err := decodeInteger(c.runScript(ctx, c.scripts.settle, keys, args...))
	return int(n), err
}

func (c *conn) Inspect(ctx context.Context, queue backend.Key, offset, maxCount int) (depth int, parked []backend.Head, err error) {
	keys, _ := c.formatQueueKeys(queue)
	reply, err := c.runScript(ctx, c.scripts.inspect, keys, strconv.Itoa(offset), strconv.Itoa(maxCount))
	if err != nil {
		return 0, nil, err
	}
	var d decoder
	fields := d.tuple(reply, 5)
	parked = d.heads(fields[1], fields[2])
	attempts := d.tuple(fields[3], len(parked))
	for i, token := range d.tuple(fields[4], len(parked)) {
		parked[i].Token, parked[i].Attempt = d.int(token), int(d.int(attempts[i]))
	}
	return int(d.int(fields[0])), parked, d.err
}
