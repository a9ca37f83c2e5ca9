package load

import "time"

// A multiplexedConn connects an http2Client to a socket.
type multiplexedConn struct {
	polledSocket
	client         *http2Client
	isFlushPending bool // it is in Generator.unflushed
}

func newMultiplexedConn(socket polledSocket, exchange *HTTP2Exchange) *multiplexedConn {
	c := &multiplexedConn{polledSocket: socket}
	c.client = newHTTP2Client(exchange, c.finishRequest)
	c.scheduleFlush()
	return c
}

func (c *multiplexedConn) acceptsRequests() bool { return c.isOpen() && !c.client.isDraining }

func (c *multiplexedConn) startRequest(times requestTimes) {
	c.client.queueRequest(times)
	c.scheduleFlush()
}

func (c *multiplexedConn) finishRequest(times requestTimes, err error) {
	c.generator.finishRequest(times, err)
	if c.acceptsRequests() {
		c.generator.idle = append(c.generator.idle, c)
	}
}

func (c *multiplexedConn) scheduleFlush() {
	if !c.isFlushPending {
		c.isFlushPending = true
		c.generator.unflushed = append(c.generator.unflushed, c)
	}
}

// flush sends until the client has no output or the socket is full.
func (c *multiplexedConn) flush() {
	c.isFlushPending = false
	for c.isOpen() && len(c.unsent) == 0 {
		output := c.client.takeOutput()
		if len(output) == 0 {
			return
		}
		if err := c.send(output); err != nil {
			c.fail(err)
		}
	}
}

func (c *multiplexedConn) handleWritable() {
	if !c.isOpen() {
		return
	}
	if err := c.resumeSend(); err != nil {
		c.fail(err)
	}
	c.scheduleFlush()
}

func (c *multiplexedConn) handleReadable() {
	_, err := c.receive(func(input []byte) (bool, error) { return false, c.client.consume(input) })
	unprocessed := c.client.takeUnprocessed()
	if err != nil || c.client.isDraining && len(c.client.streams) == 0 {
		c.fail(err)
	}
	for _, times := range unprocessed {
		c.generator.inFlight--
		c.generator.startRequest(times)
	}
	c.scheduleFlush()
}

func (c *multiplexedConn) expireRequests(cutoff time.Duration) {
	c.client.failRequests(cutoff, errRequestTimeout)
	c.scheduleFlush()
}

// fail closes the connection, and ends its remaining requests with err.
func (c *multiplexedConn) fail(err error) {
	c.close()
	c.client.failRequests(c.generator.elapsed()+1, err)
}
