package uwsgi

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	stdnet "net"
	"net/netip"
	"slices"

	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/net"
)

// unixPeer is the address that net/http gives a client on a unix socket.
const unixPeer = "@"

// A peerInfo describes the other end of an HTTP connection. It is immutable, and is the
// requestMetadata of the connection's requests.
type peerInfo struct {
	remote   string // as in http.Request.RemoteAddr
	local    string // a host and a port, or the path of a unix socket
	tls      *tls.ConnectionState
	trusted  bool // it is in Server.TrustedProxies
	internal bool // it is on a unix socket, or isInternalAddr accepts its address
	isHTTP2  bool
}

func newPeerInfo(c *config, s net.Stream) *peerInfo {
	remote := s.RemoteAddr()
	p := &peerInfo{remote: unixPeer, local: s.LocalAddr().String(), tls: s.ConnectionState(), trusted: c.proxies.containsPeer(remote), internal: true}
	if _, isUnix := remote.(*stdnet.UnixAddr); !isUnix {
		p.remote, p.internal = remote.String(), isInternalAddr(getIP(remote))
	}
	return p
}

// getIP returns the IP address in addr, which may have a listener's own type, or the zero Addr if there is none.
func getIP(addr stdnet.Addr) netip.Addr {
	if tcp, ok := addr.(*stdnet.TCPAddr); ok {
		return tcp.AddrPort().Addr()
	}
	parsed, _ := netip.ParseAddrPort(addr.String())
	return parsed.Addr()
}

// getProto returns the version of a request from p, in the format of http.Request.Proto.
func (p *peerInfo) getProto(h *http1.HeaderSection) string {
	if p.isHTTP2 {
		return http2Proto
	}
	return h.Proto()
}

func (p *peerInfo) getTLSState() *tls.ConnectionState { return p.tls }

func (p *peerInfo) getLocalAddr(c *requestContext) stdnet.Addr {
	if p.remote == unixPeer {
		return &stdnet.UnixAddr{Net: "unix", Name: p.local}
	}
	return c.getServerAddr()
}

// isFrontEnd reports whether a request from p is known to have passed through a proxy, which may be nginx.
func (p *peerInfo) isFrontEnd(rawHeader []byte, h *http1.HeaderSection) bool {
	return p.trusted || p.internal && appearsProxied(rawHeader, h)
}

// sharedAddressSpace is RFC 6598's range, which overlay and pod networks use.
var sharedAddressSpace = netip.MustParsePrefix("100.64.0.0/10")

// isInternalAddr reports whether ip cannot be a host on the public internet.
func isInternalAddr(ip netip.Addr) bool {
	ip = ip.Unmap()
	return ip.IsLoopback() || ip.IsPrivate() || ip.IsLinkLocalUnicast() || sharedAddressSpace.Contains(ip)
}

// allowUWSGIPeer reports whether a TCP peer may connect, and so set REMOTE_ADDR, REMOTE_USER and the other variables.
func (c *config) allowUWSGIPeer(ip netip.Addr) bool {
	if c.proxies.allowsUWSGI(ip) {
		return true
	}
	c.logWarning("uwsgi: connection rejected: if the peer is a front end, add it to Server.TrustedProxies", slog.String("remote", ip.String()))
	return false
}

// allowUWSGISource is allowUWSGIPeer for the source address of a PROXY protocol header. Without it, any
// client of a trusted balancer could set the variables. As for a direct peer, only an IP address is checked.
func (c *config) allowUWSGISource(source stdnet.Addr) bool {
	ip := getIP(source)
	return !ip.IsValid() || c.allowUWSGIPeer(ip)
}

type trustedProxies struct {
	ranges []netip.Prefix
	unix   bool
}

func parseTrustedProxies(entries []string) (t trustedProxies, err error) {
	for _, entry := range entries {
		if entry == "unix" {
			t.unix = true
			continue
		}
		prefix, err := netip.ParsePrefix(entry)
		if err != nil {
			ip, err := netip.ParseAddr(entry)
			if err != nil {
				return t, fmt.Errorf(`uwsgi: Server.TrustedProxies has %q, which is not an IP address, a CIDR range or "unix"`, entry)
			}
			prefix = netip.PrefixFrom(ip, ip.BitLen())
		}
		const mappedPrefixBits = 96
		if prefix.Addr().Is4In6() && prefix.Bits() >= mappedPrefixBits { // peers are compared in their IPv4 form
			prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedPrefixBits)
		}
		t.ranges = append(t.ranges, prefix)
	}
	return t, nil
}

func (t *trustedProxies) contains(ip netip.Addr) bool {
	ip = ip.Unmap().WithZone("")
	return slices.ContainsFunc(t.ranges, func(p netip.Prefix) bool { return p.Contains(ip) })
}

func (t *trustedProxies) containsPeer(peer stdnet.Addr) bool {
	if _, isUnix := peer.(*stdnet.UnixAddr); isUnix {
		return t.unix
	}
	return t.contains(getIP(peer))
}

func (t *trustedProxies) allowsUWSGI(ip netip.Addr) bool {
	if len(t.ranges) == 0 && !t.unix {
		return isInternalAddr(ip)
	}
	return t.contains(ip)
}
