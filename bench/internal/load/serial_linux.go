package load

import "time"

// A serialConn carries one request at a time: HTTP/1.1, uwsgi, Thrift or raw bytes.
type serialConn struct {
	polledSocket
	validator Validator
	inFlight  bool
	times     requestTimes
}

func (c *serialConn) acceptsRequests() bool { return c.isOpen() }

func (c *serialConn) startRequest(times requestTimes) {
	c.inFlight, c.times = true, times
	if err := c.send(c.generator.target.Request); err != nil {
		c.finishRequest(false, err)
	}
}

func (c *serialConn) handleWritable() {
	if !c.inFlight {
		return
	}
	if err := c.resumeSend(); err != nil {
		c.finishRequest(false, err)
	}
}

func (c *serialConn) handleReadable() {
	if !c.inFlight {
		// A TLS session ticket has no plaintext. Any other input, or EOF, ends an idle connection.
		hasInput, err := c.receive(func([]byte) (bool, error) { return true, nil })
		if hasInput || err != nil {
			c.close()
		}
		return
	}
	complete, err := c.receive(c.validator.Consume)
	if complete || err != nil {
		c.finishRequest(complete && c.validator.IsReusable() && len(c.unsent) == 0, err)
	}
}

func (c *serialConn) expireRequests(cutoff time.Duration) {
	if c.inFlight && c.times.startedAt < cutoff {
		c.finishRequest(false, errRequestTimeout)
	}
}

func (c *serialConn) finishRequest(reusable bool, err error) {
	c.inFlight = false
	c.generator.finishRequest(c.times, err)
	if reusable {
		c.generator.idle = append(c.generator.idle, c)
	} else {
		c.close()
	}
}
