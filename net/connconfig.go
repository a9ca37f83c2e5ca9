package net

import (
	"cmp"
	"crypto/tls"
	"errors"
	"log/slog"
	stdnet "net"
	"time"

	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/internal/throttle"
)

// A connConfig is the configuration shared by the streams of one listener, or of one dial, with defaults resolved.
// A stream with a bridge or a proxyState has its own copy, which keeps conn small for all others.
type connConfig struct {
	owner     connOwner
	addr      stdnet.Addr
	tcp       bool
	dialed    bool
	usesPeek  bool // see input.peekedBytes
	tlsConfig *tls.Config
	bridge    *bridge     // nil for a kernel socket
	proxy     *proxyState // nil without Server.ProxyProtocol

	handler          Handler
	onOpen           func(Stream) error
	onClose          func(Stream)
	isTrustedProxy   func(stdnet.Addr) bool
	logger           *slog.Logger
	errorLog         *throttle.Log
	keepAliveSeconds int // seconds; zero for none
	maxInput         int
	memory           *inputMemory // nil for a dialled stream
	maxOutput        int
	messageTimeout   time.Duration
	handshakeTimeout time.Duration
	idleTimeout      time.Duration
	writeTimeout     time.Duration
	lingerTimeout    time.Duration
	closeGrace       time.Duration
	idleGrace        time.Duration
	clientFirst      bool
}

// A connOwner is a Server or a Dialer.
type connOwner interface {
	// isStopping reports whether streams are to close as soon as they are idle.
	isStopping() bool
	// untrackConn is called once for each stream, after its close.
	untrackConn(c *conn)
}

const (
	defaultMaxOutput     = 1 << 20
	defaultWriteTimeout  = time.Minute
	defaultLingerTimeout = 30 * time.Second
)

func resolveKeepAlive(setting time.Duration) int {
	const maxSeconds = 32767 // the maximum of TCP_KEEPIDLE on Linux
	if setting < 0 {
		return 0
	}
	return int(min(max(cmp.Or(setting, 15*time.Second)/time.Second, 1), maxSeconds))
}

func (config *connConfig) setTCPOptions(fd int) error {
	return errors.Join(sys.SetNoDelay(fd), sys.SetKeepAlive(fd, config.keepAliveSeconds))
}

// discardSocket closes a descriptor that was not registered, and any bridge.
func (config *connConfig) discardSocket(fd int) {
	if config.bridge != nil {
		config.bridge.beginClose(closeKindReset, 0)
	}
	sys.Close(fd)
}
