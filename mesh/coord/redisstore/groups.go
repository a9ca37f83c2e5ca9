package redisstore

import (
	"context"
	"strconv"

	"github.com/baton/baton/mesh/coord/internal/backend"
)

func (c *conn) Register(ctx context.Context, group backend.Key, id string, request backend.LeaseRequest, token int64) (int64, error) {
	name, tokenKey := formatKeyNames(group)
	reply, err := c.runScript(ctx, c.scripts.register, []string{name, tokenKey},
		c.channelName(name), id, request.Owner, request.Data, formatMicros(request.TTL), formatMillis(request.TTL), strconv.FormatInt(token, 10))
	if err != nil {
		return 0, err
	}
	var d decoder
	result, _ := c.decodeLeaseReply(&d, reply)
	token = d.int(result)
	return token, d.err
}

func (c *conn) Unregister(ctx context.Context, group backend.Key, id, owner string) error {
	name := formatKeyName(group)
	_, err := c.runScript(ctx, c.scripts.unregister, []string{name}, c.channelName(name), id, owner)
	return err
}

func (c *conn) ListHolders(ctx context.Context, group backend.Key) (backend.Listing, error) {
	reply, err := c.runScript(ctx, c.scripts.listHolders, []string{formatKeyName(group)})
	if err != nil {
		return backend.Listing{}, err
	}
	var d decoder
	result, state := c.decodeLeaseReply(&d, reply)
	listing := backend.Listing{Epoch: state.epoch, IncompleteFor: state.remaining}
	fields := d.tuple(result, 2)
	now, pairs := d.int(fields[0]), d.array(fields[1])
	for ; len(pairs) >= 2; pairs = pairs[2:] {
		holder, err := parseHolder(d.string(pairs[0]), d.string(pairs[1]), now)
		d.recordError(err)
		if holder.Remaining > 0 {
			listing.Holders = append(listing.Holders, holder)
		}
	}
	return listing, d.err
}
