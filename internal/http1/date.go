package http1

import (
	"net/http"
	"sync/atomic"
	"time"

	"github.com/baton/baton/internal/clock"
)

// A DateCache formats the Date header once per second, without a timer. The zero value
// is ready to use, and safe for concurrent use.
type DateCache struct{ current atomic.Pointer[dateLine] }

type dateLine struct {
	expiry clock.Instant
	text   string
}

const datePrefix = "Date: "

// Append appends a Date line. now is a recent result of clock.Now.
func (c *DateCache) Append(dst []byte, now clock.Instant) []byte {
	return append(dst, c.getLine(now)...)
}

// GetValue is Append for the value alone.
func (c *DateCache) GetValue(now clock.Instant) string {
	return c.getLine(now)[len(datePrefix):][:len(http.TimeFormat)]
}

func (c *DateCache) getLine(now clock.Instant) string {
	line := c.current.Load()
	if line == nil || now >= line.expiry {
		wall := time.Now()
		line = &dateLine{clock.At(wall).Add(time.Second - time.Duration(wall.Nanosecond())), datePrefix + wall.UTC().Format(http.TimeFormat) + "\r\n"}
		c.current.Store(line)
	}
	return line.text
}
