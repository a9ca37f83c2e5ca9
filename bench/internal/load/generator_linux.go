package load

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/internal/sys"
)

var errRequestTimeout = errors.New("no response within the request timeout")

// A Generator sends requests from one thread. It keeps reusable connections between runs, and uses them in
// round-robin order. It is not safe for concurrent use.
type Generator struct {
	target  Target
	epollFD int
	conns   map[int32]connection
	// idle lists a connection once for each further request that it can carry, least recently used first.
	idle        []connection
	unflushed   []*multiplexedConn // have output that is sent before the next poll
	inFlight    int
	startTime   time.Time
	blockedTime time.Duration
	result      Result
	input       []byte
	events      [64]unix.EpollEvent
}

// A connection is a serialConn or a multiplexedConn. It reports the end of each request to its Generator.
type connection interface {
	acceptsRequests() bool
	startRequest(requestTimes)
	handleReadable()
	handleWritable()
	// expireRequests fails the requests that started before cutoff.
	expireRequests(cutoff time.Duration)
	close()
}

// NewGenerator opens n connections to t. Run opens more when none is idle.
func NewGenerator(t Target, n int) (*Generator, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	g := &Generator{target: t, epollFD: epoll, conns: make(map[int32]connection), input: make([]byte, 256<<10)}
	for range n {
		if err := g.addConn(0); err != nil {
			g.Close()
			return nil, err
		}
	}
	return g, nil
}

// Close closes the connections.
func (g *Generator) Close() {
	for _, c := range g.conns {
		c.close()
	}
	_ = unix.Close(g.epollFD) // a close error cannot affect the result
}

func (g *Generator) elapsed() time.Duration { return time.Since(g.startTime) }

// addConn opens a connection and adds it to g.idle.
func (g *Generator) addConn(flags int) error {
	t := &g.target
	if t.TLS != nil {
		flags = 0
	}
	fd, err := dial(t.Addr, flags)
	if err != nil {
		return err
	}
	if t.Addr.Network() == "tcp" && (len(t.Request) > 1<<10 || t.TLS != nil || t.HTTP2 != nil) {
		_ = sys.SetNoDelay(fd) // otherwise Nagle's algorithm delays the last segment of a request
	}
	socket := polledSocket{generator: g, fd: fd}
	if t.TLS != nil {
		socket.tls, err = startTLS(fd, t.TLS, t.HTTP2 != nil)
	}
	if err == nil {
		err = socket.setInterest(unix.EPOLL_CTL_ADD, unix.EPOLLIN)
	}
	if err != nil {
		return errors.Join(err, unix.Close(fd))
	}
	var c connection
	if t.HTTP2 != nil {
		c = newMultiplexedConn(socket, t.HTTP2)
	} else {
		c = &serialConn{polledSocket: socket, validator: t.NewValidator()}
	}
	g.conns[int32(fd)] = c
	for range t.countRequestsPerConn() {
		g.idle = append(g.idle, c)
	}
	return nil
}

func (g *Generator) startRequest(times requestTimes) {
	for len(g.idle) > 0 && !g.idle[0].acceptsRequests() {
		g.idle = g.idle[1:]
	}
	if len(g.idle) == 0 {
		if err := g.addConn(unix.SOCK_NONBLOCK); err != nil {
			g.recordOutcome(times, err)
			return
		}
	}
	c := g.idle[0]
	g.idle = g.idle[1:]
	g.inFlight++
	c.startRequest(times)
}

// finishRequest records the outcome of a request that is in flight.
func (g *Generator) finishRequest(times requestTimes, err error) {
	g.recordOutcome(times, err)
	g.inFlight--
}

func (g *Generator) expireRequests(cutoff time.Duration) {
	if cutoff < 0 {
		return
	}
	for _, c := range g.conns {
		c.expireRequests(cutoff)
	}
}

// flushConns sends the output of multiplexed connections. It is deferred until here, so that the requests
// that start together on a connection share one write.
func (g *Generator) flushConns() {
	for _, c := range g.unflushed {
		c.flush()
	}
	g.unflushed = g.unflushed[:0]
}

func (g *Generator) pollEvents(timeout time.Duration) error {
	g.flushConns()
	n, err := unix.EpollWait(g.epollFD, g.events[:], 0)
	if n == 0 && timeout > 0 {
		// Use ppoll, because epoll_wait's timeout has millisecond resolution.
		waitStart, timespec := g.elapsed(), unix.NsecToTimespec(int64(timeout))
		ready, _ := unix.Ppoll([]unix.PollFd{{Fd: int32(g.epollFD), Events: unix.POLLIN}}, &timespec, nil)
		g.blockedTime += g.elapsed() - waitStart
		if ready > 0 {
			n, err = unix.EpollWait(g.epollFD, g.events[:], 0)
		}
	}
	if err != nil {
		return os.NewSyscallError("epoll_wait", err)
	}
	for _, e := range g.events[:n] {
		c := g.conns[e.Fd]
		if e.Events&^unix.EPOLLOUT != 0 {
			c.handleReadable()
		}
		if e.Events&unix.EPOLLOUT != 0 {
			c.handleWritable()
		}
	}
	return nil
}
