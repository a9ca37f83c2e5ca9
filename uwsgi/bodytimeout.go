package uwsgi

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/limit"
)

// peekedTailBytes is the size of the end of a body that is read through Peek, which leaves
// the last byte in the socket for net.Stream.Guard. The rest is read directly.
const peekedTailBytes = 16 << 10

// minLowWaterBodyBytes is the remaining body size above which net.Stream.Gather saves more than it costs.
const minLowWaterBodyBytes = 1 << 20

var errBodyStalled = fmt.Errorf("uwsgi: request body stalled, or is slower than Server.MinBodyRate: %w", os.ErrDeadlineExceeded)

// A timeBudget implements Server.BodyTimeout and Server.MinBodyRate for one body. Each read subtracts the time
// that it blocked, and adds n/MinBodyRate seconds for n bytes, up to maximum. Time between reads is not counted.
type timeBudget struct{ remaining, maximum time.Duration }

func newTimeBudget(c *config) timeBudget { return timeBudget{c.bodyTimeout, c.bodyTimeout} }

func (b *timeBudget) limitTo(timeout time.Duration) {
	b.remaining, b.maximum = min(b.remaining, timeout), min(b.maximum, timeout)
}

func (b *timeBudget) subtractWaitTime(waitTime time.Duration) {
	b.remaining = max(b.remaining-waitTime, 0)
}

func (b *timeBudget) addCredit(c *config, readBytes int) {
	b.remaining += min(c.getReadCredit(readBytes), b.maximum-b.remaining)
}

// A timeoutReader enforces the timeBudget on a body's stream, unless the handler's read deadline replaces it.
type timeoutReader streamBody

func (r *timeoutReader) Pending() ([]byte, error) { return r.owner.stream.Pending() }
func (r *timeoutReader) Discard(n int) int        { return r.owner.stream.Discard(n) }

func (r *timeoutReader) Peek(n int) (p []byte, err error) {
	_, err = r.applyTimeout(func() (int, error) {
		p, err = r.owner.stream.Peek(n)
		return 0, err
	})
	return p, err
}

func (r *timeoutReader) Read(p []byte) (int, error) {
	return r.applyTimeout(func() (int, error) {
		stream, remaining := r.owner.stream, r.framing.Remaining()
		if !r.started.Load() || remaining <= peekedTailBytes {
			if _, err := stream.Peek(1); err != nil {
				return 0, err
			}
			return stream.Read(p)
		}
		if remaining > minLowWaterBodyBytes {
			stream.Gather(remaining)
		}
		return stream.Read(p[:min(int64(len(p)), remaining-1)])
	})
}

func (r *timeoutReader) applyTimeout(read func() (int, error)) (int, error) {
	timeout := r.pollTimeout
	usesBudget := !r.owner.hasReadDeadline.Load()
	if usesBudget && (timeout == 0 || timeout > r.timeBudget.remaining) {
		timeout = max(r.timeBudget.remaining, 1)
	}
	_ = r.owner.stream.SetReadTimeout(timeout) // if the stream is closed, the read fails
	startTime := clock.Now()
	n, err := read()
	if err == nil {
		r.started.Store(true)
	}
	if !usesBudget {
		return n, err
	}
	r.timeBudget.subtractWaitTime(clock.Now().Sub(startTime))
	switch {
	case err == nil:
		r.timeBudget.addCredit(r.owner.state.config, n)
	case r.timeBudget.remaining > 0 || !errors.Is(err, os.ErrDeadlineExceeded):
	case r.owner.hasReadDeadline.Load(): // another goroutine set it during the read
		return r.applyTimeout(read)
	default:
		err = errBodyStalled
	}
	return n, err
}

// getReadCredit returns how long readBytes may take at Server.MinBodyRate.
func (c *config) getReadCredit(readBytes int) time.Duration {
	if c.minBodyRate < 0 {
		return limit.NoTimeout
	}
	return time.Duration(readBytes) * time.Second / time.Duration(c.minBodyRate)
}
