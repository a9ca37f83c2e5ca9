package listen

import (
	"fmt"
	"net/netip"
	"strings"
)

// InferNetwork returns "unix" if addr contains a slash or starts with "@", and otherwise "tcp".
func InferNetwork(addr string) string {
	if strings.Contains(addr, "/") || strings.HasPrefix(addr, "@") {
		return "unix"
	}
	return "tcp"
}

// checkAddr reports the errors in addr that the kernel would report obscurely, or not at all.
func checkAddr(network, addr string) error {
	var reason string
	_, parseErr := netip.ParseAddrPort(addr)
	switch {
	case strings.HasPrefix(addr, "unix:") || strings.Contains(addr, "://"):
		reason = "it takes no scheme"
	case network == "unix" && parseErr == nil:
		reason = "it is a TCP address"
	case network != "unix" && InferNetwork(addr) == "unix":
		reason = "it is a unix socket's path"
	case network != "unix" && addr != "" && !strings.Contains(addr, ":"):
		reason = "missing port"
	default:
		return nil
	}
	return fmt.Errorf(`listen %s %s: %s: write "127.0.0.1:8000" for TCP, and "/run/app.sock" or "./app.sock" for a unix socket`, network, addr, reason)
}
