// Package servercore is the set-up and life cycle that uwsgi.Server and thriftsrv.Server share.
package servercore

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	stdnet "net"
	"sync"

	"github.com/baton/baton/internal/reqtrack"
	"github.com/baton/baton/net"
)

// Settings are the fields that the servers have in common.
type Settings struct {
	reqtrack.Settings
	SocketMode  fs.FileMode
	SocketGroup string
	MaxConns    int
	// Err is the result of validating the server's other fields. If it is not nil, serving fails with it.
	Err error
}

// A Core joins a server's request tracker and its net.Servers, of which there is one for each
// kind of listener. After Configure it is safe for concurrent use.
type Core struct {
	Tracker   reqtrack.Tracker
	ConfigErr error // Settings.Err

	netServers       []*net.Server
	sharesDispatcher bool // all netServers use Settings.Dispatcher
}

// Configure must be called once, before any other method. It sets the fields of netServers
// that settings has, and leaves their other fields to the caller.
func (c *Core) Configure(settings Settings, netServers ...*net.Server) {
	c.Tracker.Configure(settings.Settings)
	c.ConfigErr, c.netServers, c.sharesDispatcher = settings.Err, netServers, settings.Dispatcher != nil
	for _, s := range netServers {
		s.Dispatcher, s.Logger, s.MaxConns = settings.Dispatcher, settings.Logger, settings.MaxConns
		s.SocketMode, s.SocketGroup = settings.SocketMode, settings.SocketGroup
	}
}

// ListenAndServe calls s.ListenAndServe, unless the configuration is invalid.
func (c *Core) ListenAndServe(s *net.Server, network, addr string) error {
	if c.ConfigErr != nil {
		return c.ConfigErr
	}
	return s.ListenAndServe(network, addr)
}

// Serve calls s.Serve, unless the configuration is invalid. It closes l in either case.
func (c *Core) Serve(s *net.Server, l stdnet.Listener) error {
	if c.ConfigErr != nil {
		return errors.Join(c.ConfigErr, l.Close())
	}
	return s.Serve(l)
}

// Shutdown notifies the handlers, and shuts down the net.Servers concurrently. It returns the first error.
func (c *Core) Shutdown(ctx context.Context) error {
	c.Tracker.Drain()
	errs := make([]error, len(c.netServers))
	var group sync.WaitGroup
	for i, s := range c.netServers {
		group.Go(func() { errs[i] = s.Shutdown(ctx) })
	}
	group.Wait()
	return cmp.Or(errs...)
}

// Close closes the net.Servers, and then notifies the handlers. In the opposite order, a
// handler could end a truncated response cleanly.
func (c *Core) Close() (err error) {
	for _, s := range c.netServers {
		err = errors.Join(err, s.Close())
	}
	c.Tracker.Close()
	return err
}

// GetStats returns the sum of the statistics of c's tracker and net.Servers.
func GetStats[H ~reqtrack.Histogram](c *Core) reqtrack.Stats[H] {
	stats := reqtrack.Snapshot[H](&c.Tracker)
	for i, s := range c.netServers {
		netStats := s.Stats()
		stats.Conns += netStats.Conns
		stats.Accepted += netStats.Accepted
		if i == 0 {
			stats.Dispatcher = netStats.Dispatcher
		} else if !c.sharesDispatcher {
			stats.Dispatcher.Add(netStats.Dispatcher)
		}
	}
	return stats
}
