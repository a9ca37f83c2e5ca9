package net

import (
	"errors"
	"io"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/baton/baton/internal/proxyheader"
	"github.com/baton/baton/internal/sys"
)

var (
	errProxyHeaderTimeout   = errors.New("no complete PROXY protocol header arrived within HandshakeTimeout")
	errProxyHeaderTruncated = errors.New("the input ended within the PROXY protocol header")
	errProxyWithListen      = errors.New("net: Server.Listen does not support Server.ProxyProtocol: use Serve or ListenAndServe")
)

// A proxyState is what a stream needs under Server.ProxyProtocol.
type proxyState struct {
	parser *proxyheader.Parser                // non-nil while a trusted peer's header is incomplete; only the task uses it
	header atomic.Pointer[proxyheader.Header] // nil unless a header has given addresses
}

// getProxyHeader returns nil unless a PROXY protocol header has replaced the stream's addresses.
func (config *connConfig) getProxyHeader() *proxyheader.Header {
	if config.proxy == nil {
		return nil
	}
	return config.proxy.header.Load()
}

// readProxyHeader returns nil when the header is complete, or if the peer is not trusted to send one. It leaves what
// follows the header in the socket, where TLS and the guard of a unix socket need it.
func (c *conn) readProxyHeader(fd int) error {
	state := c.config.proxy
	if state.parser == nil {
		if !c.config.isTrustedProxy(c.stream().RemoteAddr()) {
			return nil
		}
		state.parser = new(proxyheader.Parser)
	}
	var input [512]byte
	for {
		n, errno := sys.Peek(fd, input[:])
		switch {
		case errno == syscall.EAGAIN:
			return errWouldBlock
		case errno != 0:
			return os.NewSyscallError("read", errno)
		case n == 0 && state.parser.HasInput():
			return errProxyHeaderTruncated
		case n == 0:
			return io.EOF // a TCP health check
		}
		consumed, header, err := state.parser.Parse(input[:n])
		if err != nil {
			return err
		}
		if n, _ := sys.Recv(fd, input[:consumed]); n != consumed {
			return os.NewSyscallError("read", syscall.ECONNRESET) // only a reset discards input that was peeked
		}
		if header != nil {
			state.completeHeader(header)
			return nil
		}
	}
}

func (state *proxyState) completeHeader(header *proxyheader.Header) {
	state.parser = nil
	if header.Source != nil {
		state.header.Store(header)
	}
}
