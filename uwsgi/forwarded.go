package uwsgi

import (
	"bytes"
	"fmt"
	"iter"
	"log/slog"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/baton/baton/internal/http1"
)

// resolveClient returns the address of the client that made a request, and whether it used TLS.
func (p *peerInfo) resolveClient(c *config, rawHeader []byte, h *http1.HeaderSection) (addr string, secure bool) {
	addr, secure = p.remote, p.tls != nil
	if !p.trusted {
		return addr, secure
	}
	// Each proxy appends the address of its peer. So the entries are trustworthy from the last
	// one back to the first that is not a trusted proxy, inclusive.
	hopCount := 0
	for entry := range reverseListValues(rawHeader, h, "x-forwarded-for") {
		hopAddr, trusted, err := c.proxies.resolveHop(string(entry))
		if err != nil {
			c.logWarning("uwsgi: using a proxy's address as the client's",
				slog.String("proxy", addr), slog.String("error", err.Error()))
			break
		}
		addr, hopCount = hopAddr, hopCount+1
		if !trusted {
			break
		}
	}
	// Proxies that append to X-Forwarded-Proto add one entry for each entry of X-Forwarded-For.
	for entry := range reverseListValues(rawHeader, h, "x-forwarded-proto") {
		secure = http1.EqualFold(entry, "https") || http1.EqualFold(entry, "wss")
		hopCount--
		if hopCount <= 0 {
			break
		}
	}
	return addr, secure
}

// resolveHop converts an entry of X-Forwarded-For to the form of http.Request.RemoteAddr.
func (t *trustedProxies) resolveHop(entry string) (addr string, trusted bool, err error) {
	if strings.HasPrefix(entry, "unix:") { // nginx's $remote_addr on a unix socket
		return unixPeer, t.unix, nil
	}
	ip, err := parseBracketedAddr(entry)
	var port uint64
	// A port follows an IPv4 address, a bracketed IPv6 address, or a full one with no brackets.
	if colon := strings.LastIndexByte(entry, ':'); err != nil && colon > 0 {
		port, err = strconv.ParseUint(entry[colon+1:], 10, 16)
		if err == nil {
			ip, err = parseBracketedAddr(entry[:colon])
		}
	}
	if err != nil {
		return "", false, fmt.Errorf("X-Forwarded-For has %.80q, which is not an IP address", entry)
	}
	ip = ip.Unmap().WithZone("") // the zone names an interface of another host
	return netip.AddrPortFrom(ip, uint16(port)).String(), t.contains(ip), nil
}

func parseBracketedAddr(text string) (netip.Addr, error) {
	if len(text) > 2 && text[0] == '[' && text[len(text)-1] == ']' {
		text = text[1 : len(text)-1]
	}
	return netip.ParseAddr(text)
}

// reverseListValues yields the non-empty entries of a comma-separated header, from its end, without quotes.
func reverseListValues(rawHeader []byte, h *http1.HeaderSection, name string) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for _, f := range slices.Backward(h.Fields) {
			if !http1.EqualFold(http1.SliceSpan(rawHeader, f.Name), name) {
				continue
			}
			for list := http1.SliceSpan(rawHeader, f.Value); len(list) > 0; {
				comma := bytes.LastIndexByte(list, ',')
				entry := bytes.Trim(list[comma+1:], " \t\"")
				if len(entry) > 0 && !yield(entry) {
					return
				}
				list = list[:max(comma, 0)]
			}
		}
	}
}

// appearsProxied reports whether a request has the version or the fields of one from a proxy. Any client can imitate those.
func appearsProxied(rawHeader []byte, h *http1.HeaderSection) bool {
	return h.Minor == 0 || hasForwardingHeader(rawHeader, h) || hasNginxFieldOrder(rawHeader, h)
}

// hasForwardingHeader reports whether a request has a header that proxies add.
func hasForwardingHeader(rawHeader []byte, h *http1.HeaderSection) bool {
	for _, name := range [...]string{"x-forwarded-for", "x-forwarded-proto", "x-forwarded-host", "x-real-ip", "forwarded", "via"} {
		if _, count := h.Lookup(rawHeader, name); count > 0 {
			return true
		}
	}
	return false
}

// hasNginxFieldOrder recognises a proxy_pass that sends HTTP/1.1 and adds no header, as a bare one does since nginx
// 1.29.7. nginx writes Host, "Connection: close" and Content-Length itself, ahead of the client's fields. Clients put
// User-Agent before the last two.
func hasNginxFieldOrder(rawHeader []byte, h *http1.HeaderSection) bool {
	hasName := func(f http1.Field, name string) bool {
		return http1.EqualFold(http1.SliceSpan(rawHeader, f.Name), name)
	}
	next := slices.IndexFunc(h.Fields, func(f http1.Field) bool { return hasName(f, "host") }) + 1
	if next == 0 || !slices.ContainsFunc(h.Fields[next:], func(f http1.Field) bool { return hasName(f, "user-agent") }) {
		return false
	}
	return hasName(h.Fields[next], "content-length") || h.Close && hasName(h.Fields[next], "connection")
}
