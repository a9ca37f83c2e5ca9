package redisstore

import (
	"context"
	"strconv"

	"github.com/baton/baton/mesh/coord/internal/backend"
)

func (c *conn) Get(ctx context.Context, key backend.Key) (value []byte, found bool, err error) {
	reply, err := c.runScript(ctx, c.scripts.get, []string{formatKeyName(key)})
	if err != nil || reply.IsNil() {
		return nil, false, err
	}
	text, err := reply.ToString()
	return []byte(text), err == nil, err
}

func (c *conn) Put(ctx context.Context, key backend.Key, value []byte) error {
	_, err := c.runWithEvictionCheck(ctx, c.scripts.put, []string{formatKeyName(key)}, string(value))
	return err
}

func (c *conn) Delete(ctx context.Context, key backend.Key) error {
	_, err := c.runScript(ctx, c.scripts.delete, []string{formatKeyName(key)})
	return err
}

func (c *conn) Add(ctx context.Context, key backend.Key, delta int64) (int64, error) {
	script := c.scripts.add
	if delta == 0 { // the only way to read a counter, so it needs no AOF
		script = c.scripts.addZero
	}
	reply, err := c.runWithEvictionCheck(ctx, script, []string{formatKeyName(key)}, strconv.FormatInt(delta, 10))
	if err != nil {
		return 0, err
	}
	return reply.AsInt64()
}
