package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"

	"github.com/baton/baton/internal/limit"
)

// A Server is any of Baton's stream servers, or an *http.Server. The latter serves TLS if its
// TLSConfig has a certificate. Its new connections have 1 s to send their first request before Run
// calls its Shutdown, which closes the idle ones immediately.
//
// If it has the fields SocketMode (fs.FileMode) and SocketGroup (string), as Baton's servers do, they
// apply to a unix socket's file. Otherwise the mode is 0660.
type Server interface {
	Serve(net.Listener) error
	Shutdown(context.Context) error
	Close() error
}

// An Endpoint is an address, and the server for it.
type Endpoint struct {
	// Addr is the path of a unix socket if it contains a slash or starts with "@", and otherwise a
	// TCP address. An endpoint with an empty Addr is ignored.
	Addr   string
	Server Server
	// HTTP makes a uwsgi.Server serve HTTP/1.1 on Addr instead of uwsgi, or HTTPS if it has a
	// TLSConfig.
	HTTP bool
}

// Options configure Run. For each limit, zero selects the default and a negative value disables it.
type Options struct {
	// DrainTimeout is how long requests may take to finish. Then their connections
	// are closed. The default is 30 s.
	DrainTimeout time.Duration
	// DrainDelay is how long the servers continue to serve after SIGTERM or SIGINT, so that a load
	// balancer can stop sending requests first. The default is no delay.
	DrainDelay time.Duration
	// OnStop is called before that delay. It can make a health check fail.
	OnStop func()
	// RestartSignal starts the new binary: SIGHUP, which is the default, SIGUSR1 or SIGUSR2.
	// NoRestart disables restarts. Run handles only the selected signal.
	RestartSignal syscall.Signal
	// RestartTimeout is how long the new binary may take to be ready. Then it is
	// killed, and the old one continues to serve. The default is 1 minute.
	RestartTimeout time.Duration
	// PIDFile is the path to which the serving process writes its pid, once it is ready. It is
	// removed when the last generation stops. Outside systemd, a restart requires it.
	PIDFile string
	// Logger receives each state change. The default is slog.Default().
	Logger *slog.Logger
}

// closeTimeout is how long a server may take to return once it has been closed.
const closeTimeout = time.Second

// Run serves the endpoints until ctx ends, a signal stops it or a new binary has taken over, and
// then drains them. A second SIGTERM or SIGINT aborts the drain, and a third kills the process. Run
// returns an error only if it could not start or a server failed. The program should exit when it
// returns.
//
// Call it once, after all other initialization that may fail: the process is ready as soon as every
// server has called Accept. opts may be nil.
func Run(ctx context.Context, opts *Options, endpoints ...Endpoint) error {
	p := &process{Options: *cmp.Or(opts, &Options{})}
	p.Logger = cmp.Or(p.Logger, slog.Default())
	if err := p.watchRestartSignal(p.RestartSignal); err != nil {
		return fmt.Errorf("lifecycle: %w", err)
	}
	defer p.watchStopSignals(ctx)()
	if err := p.openSockets(endpoints); err != nil {
		return fmt.Errorf("lifecycle: %w", err)
	}
	serveErrs := p.startServers()
	ready, err := p.waitForServersReady(serveErrs)
	if ready {
		err = p.notifyReady()
		if err == nil {
			p.waitForRelease()
			p.startAccepting()
			err = p.waitForStopOrUpgrade(serveErrs)
		}
	}
	p.drainServers()
	if err != nil {
		return fmt.Errorf("lifecycle: %w", err)
	}
	return nil
}

// A process is the state of one call of Run. It goes through these phases in order, and any failure
// or stop request skips to draining.
//
//	opening   openSockets inherits or binds the listeners
//	starting  the servers run, and block in their first Accept
//	ready     the pid file, systemd and the parent are notified; the parent releases this process
//	serving   the barriers are open, and the restart signal is handled
//	draining  the servers are shut down
type process struct {
	Options
	sockets     []*socket
	serverGroup sync.WaitGroup
	signalState
	upgradeState
}

func (p *process) startServers() <-chan error {
	serveErrs := make(chan error, len(p.sockets))
	for _, s := range p.sockets {
		p.serverGroup.Go(func() {
			serveErrs <- fmt.Errorf("serving %s: %w", s.Addr, cmp.Or(s.serve(s.listener), errors.New("the server has stopped")))
		})
	}
	return serveErrs
}

// waitForServersReady reports whether every server has called Accept. No server accepts a connection
// before all have, so a process that fails to start loses no connection.
func (p *process) waitForServersReady(serveErrs <-chan error) (ready bool, err error) {
	for _, s := range p.sockets {
		select {
		case <-s.barrier.Ready():
		case err = <-serveErrs:
			return false, err
		case <-p.stopCtx.Done():
			return false, nil
		}
	}
	return true, nil
}

// waitForStopOrUpgrade blocks until the drain should start. It returns the error of a server that failed.
func (p *process) waitForStopOrUpgrade(serveErrs <-chan error) error {
	p.watchForRestarts()
	select {
	case <-p.replaced:
		return nil
	case err := <-serveErrs:
		return err
	case <-p.stopCtx.Done():
		p.Logger.Info("lifecycle: stopping", "cause", context.Cause(p.stopCtx))
	}
	if p.stopRestarts() {
		return nil
	}
	if p.OnStop != nil {
		p.OnStop()
	}
	select {
	case <-time.After(p.DrainDelay):
	case <-p.abortCtx.Done():
	}
	return nil
}

func (p *process) drainServers() {
	for _, s := range p.sockets {
		s.barrier.Release(false) // no effect if the barrier is already open
	}
	if !p.stopRestarts() {
		defer p.removePIDFile()
		for _, s := range p.sockets {
			s.unlinkFile()
		}
	}
	ctx, cancel := context.WithTimeout(p.abortCtx, limit.ResolveDuration(p.DrainTimeout, 30*time.Second))
	defer cancel()
	for _, s := range p.sockets {
		p.serverGroup.Go(func() { p.shutDownServer(ctx, s) })
	}
	// A server may ignore both its context and Close.
	waitCtx, stopWaiting := context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, func() { time.AfterFunc(closeTimeout, stopWaiting) })()
	go func() {
		p.serverGroup.Wait()
		stopWaiting()
	}()
	<-waitCtx.Done()
}

func (p *process) shutDownServer(ctx context.Context, s *socket) {
	if server, isHTTP := s.Server.(*http.Server); isHTTP {
		p.waitForFirstRequests(ctx, server)
	}
	result := make(chan error, 1)
	go func() { result <- s.Server.Shutdown(ctx) }()
	var err error
	select {
	case err = <-result:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		p.Logger.Warn("lifecycle: closing the remaining connections; event streams should end at uwsgi.Draining",
			"addr", s.Addr, "cause", errors.Join(err, s.Server.Close()))
	}
}
