package lifecycle

import (
	"context"
	"net"
	"net/http"
	"sync"
	"time"
)

// firstRequestTimeout is how long a client that has just connected has to send its request.
const firstRequestTimeout = time.Second

// An httpListener is the listener of an *http.Server. After Shutdown has been called, that
// server closes a connection instead of answering the request that it reads from it.
type httpListener struct {
	net.Listener

	mu         sync.Mutex // held during Accept; guards acceptedAt
	acceptedAt time.Time  // of the latest connection
}

func (l *httpListener) Accept() (net.Conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	conn, err := l.Listener.Accept()
	if err == nil {
		l.acceptedAt = time.Now()
	}
	return conn, err
}

// firstRequestDeadline returns the time of the last Accept plus firstRequestTimeout. Close l first,
// so that no Accept holds mu.
func (l *httpListener) firstRequestDeadline() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.acceptedAt.Add(firstRequestTimeout)
}

// waitForFirstRequests stops server from accepting, and returns when its new connections have
// had firstRequestTimeout or ctx ends. Shutdown affects all of its endpoints, so this does too.
func (p *process) waitForFirstRequests(ctx context.Context, server *http.Server) {
	var deadline time.Time
	for _, s := range p.sockets {
		if s.Server != server {
			continue
		}
		_ = s.listener.Close() // it may be closed already
		if latest := s.listener.(*httpListener).firstRequestDeadline(); latest.After(deadline) {
			deadline = latest
		}
	}
	select {
	case <-time.After(time.Until(deadline)):
	case <-ctx.Done():
	}
}
