package zmtp

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	stdnet "net"
	"strings"

	"github.com/baton/baton/internal/listen"
	"github.com/baton/baton/net"
)

type endpoint struct{ scheme, network, addr string }

func parseEndpoint(text string) (e endpoint, err error) {
	e.scheme, e.addr, _ = strings.Cut(text, "://")
	switch e.scheme {
	case "ipc":
		e.network = "unix"
		if e.addr == "" {
			err = errors.New("the path is empty")
		}
	case "tcp", "tls":
		e.network = "tcp"
		_, _, err = stdnet.SplitHostPort(e.addr)
	default:
		err = errors.New("the scheme must be tcp://, ipc:// or tls://")
	}
	if err != nil {
		return e, fmt.Errorf("zmtp: invalid endpoint %q: %w", text, err)
	}
	return e, nil
}

// Bind listens on an endpoint, and returns it with the assigned port. The host "*" selects every interface,
// and the port "*" or 0 selects a free port.
func (s *Socket) Bind(address string) (string, error) {
	var bound string
	e, err := parseEndpoint(address)
	if err != nil {
		return "", err
	}
	server := &net.Server{
		Dispatcher: s.dispatcher, Logger: s.opts.Logger, MaxConns: s.opts.MaxConns, MaxInput: -1, MaxOutput: -1, MessageTimeout: -1,
		MaxMemory: -1, // it would close a peer that inputBudget pauses
		OnOpen:    func(stream net.Stream) error { return s.acceptConn(stream, bound) },
	}
	if e.scheme == "tls" {
		server.TLSConfig = s.opts.TLSConfig
		if server.TLSConfig == nil || !listen.HasCertificate(server.TLSConfig) {
			return "", fmt.Errorf("zmtp: binding %s requires Options.TLSConfig with a certificate: set Certificates or GetCertificate", address)
		}
		server.HandshakeTimeout = s.opts.HandshakeTimeout
	}
	// Serve would report a closed dispatcher only after Bind has returned.
	if err := s.dispatcher.Go(func() {}); err != nil {
		return "", cmp.Or(s.errIfClosed(), fmt.Errorf("zmtp: binding %s on Options.Dispatcher: %w", address, err))
	}
	if host, port, _ := stdnet.SplitHostPort(e.addr); e.network == "tcp" {
		e.addr = stdnet.JoinHostPort(strings.TrimPrefix(host, "*"), strings.Replace(port, "*", "0", 1))
	}
	sock, err := listen.Stream(e.network, e.addr, s.opts.SocketMode, s.opts.SocketGroup)
	if err != nil {
		return "", fmt.Errorf("zmtp: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closeContext.Err() != nil {
		sock.Discard()
		return "", ErrClosed
	}
	bound, s.servers = e.scheme+"://"+sock.Addr.String(), append(s.servers, server)
	s.goroutines.Go(func() {
		if err := server.Serve(sock.Listener()); !errors.Is(err, net.ErrServerClosed) {
			s.opts.Logger.Error("zmtp: listener failed", "endpoint", address, "error", err)
		}
	})
	return bound, nil
}

// acceptConn starts the handshake. It rejects a connection with a plain close, after which libzmq reconnects.
func (s *Socket) acceptConn(stream net.Stream, bound string) error {
	err := s.startHandshake(stream, bound, nil)
	if err == nil {
		return nil
	}
	if !errors.Is(err, ErrClosed) {
		s.warnings.Warn(s.opts.Logger, "zmtp: connection rejected", slog.String("endpoint", bound), slog.String("error", err.Error()))
	}
	return net.ErrDone
}
