package redisstore

import (
	"errors"
	"hash/crc32"
	"strconv"
	"strings"
	"time"

	"github.com/baton/baton/mesh/coord/internal/backend"
)

// This file and the scripts define format 1, which every later release must read.

var errFormat = errors.New("redisstore: a key under baton:1: contains data that is not in format 1")

// formatKeyNames returns the Redis key for key, and the Redis key of its shard's last fencing token.
//
// The last token must outlive a lock for tokens to be monotonic, but the number of lock names is unbounded. So
// names are hashed into 256 shards, each with one hash tag and one persistent token key.
func formatKeyNames(key backend.Key) (name, token string) {
	const hex = "0123456789abcdef"
	shard := byte(crc32.ChecksumIEEE([]byte(key.Name)))
	b := appendEscaped(append(make([]byte, 0, 128), "baton:1:"...), key.App)
	b = append(b, ':', '{', hex[shard>>4], hex[shard&15], '}', ':')
	token = string(append(b, "token"...))
	return string(appendEscaped(append(append(b, key.Kind...), ':'), key.Name)), token
}

func formatKeyName(key backend.Key) string {
	name, _ := formatKeyNames(key)
	return name
}

// appendEscaped percent-encodes every byte that could have a meaning in a key, a hash tag or a glob pattern.
func appendEscaped(b []byte, name string) []byte {
	const hex = "0123456789ABCDEF"
	for _, c := range []byte(name) {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' || c == '_' || c == '.' {
			b = append(b, c)
		} else {
			b = append(b, '%', hex[c>>4], hex[c&15])
		}
	}
	return b
}

// channelName returns the pub/sub channel for the key name. Channels are shared by all databases, so it
// includes the database number.
func (c *conn) channelName(name string) string {
	if c.db == 0 {
		return name
	}
	return name + "@" + strconv.Itoa(c.db)
}

// parseHolder parses a record of the form "EXPIRES TOKEN OWNER DATA". now is the server's time in
// microseconds.
func parseHolder(id, record string, now int64) (backend.Holder, error) {
	fields := strings.SplitN(record, " ", 4)
	if len(fields) != 4 {
		return backend.Holder{}, errFormat
	}
	expires, err := strconv.ParseInt(fields[0], 10, 64)
	if err != nil {
		return backend.Holder{}, errFormat
	}
	return backend.Holder{ID: id, Owner: fields[2], Data: fields[3], Remaining: time.Duration(expires-now) * time.Microsecond}, nil
}

// formatMessage returns the length of the ID, a colon, the ID and the body.
func formatMessage(m backend.Message) string {
	return strconv.Itoa(len(m.ID)) + ":" + m.ID + string(m.Body)
}

func parseMessage(session, record string) (backend.Message, error) {
	length, rest, found := strings.Cut(record, ":")
	n, err := strconv.Atoi(length)
	if !found || err != nil || n < 0 || n > len(rest) {
		return backend.Message{}, errFormat
	}
	return backend.Message{Session: session, ID: rest[:n], Body: []byte(rest[n:])}, nil
}

// maxDuration bounds durations, since a script's numbers are exact only below 2^53.
const maxDuration = 100 * 365 * 24 * time.Hour

func formatMicros(d time.Duration) string {
	return strconv.FormatInt(min(d, maxDuration).Microseconds(), 10)
}

// formatMillis rounds up, so that a key does not expire before its lease.
func formatMillis(d time.Duration) string {
	return strconv.FormatInt(min(d, maxDuration).Milliseconds()+1, 10)
}
