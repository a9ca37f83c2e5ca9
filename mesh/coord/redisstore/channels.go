package redisstore

import (
	"context"

	"github.com/baton/baton/mesh/coord/internal/backend"
)

func (c *conn) Publish(ctx context.Context, channel backend.Key, message []byte) error {
	_, err := c.runScript(ctx, c.scripts.publish, []string{c.channelName(formatKeyName(channel))}, string(message))
	return err
}

func (c *conn) Subscribe(key backend.Key, onReady func(), onMessage func(message string)) (cancel func()) {
	return c.subscriptions.subscribe(c.channelName(formatKeyName(key)), &listener{onReady, onMessage})
}
