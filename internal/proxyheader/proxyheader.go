// Package proxyheader parses the header of HAProxy's PROXY protocol, versions 1 and 2, from input that arrives in
// pieces. It does no I/O.
package proxyheader

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

const (
	v1Signature = "PROXY "
	v1MaxBytes  = 107 // including CRLF

	v2Signature   = "\r\n\r\n\x00\r\nQUIT\n"
	v2FixedBytes  = 16 // the signature, command, family and length
	unixPathBytes = 108
)

// The values of the version 2 header's command byte, and of the high half of its family byte.
const (
	commandLocal, commandProxy = 0x20, 0x21

	familyUnspecified, familyIPv4, familyIPv6, familyUnix = 0, 1, 2, 3
)

// v2AddressBytes is the size of the address block of each family.
var v2AddressBytes = [...]int{familyUnspecified: 0, familyIPv4: 2*4 + 4, familyIPv6: 2*16 + 4, familyUnix: 2 * unixPathBytes}

// A Header has the addresses of the proxy's client connection, each a *net.TCPAddr or a *net.UnixAddr. Both are nil
// for LOCAL, UNKNOWN and an unspecified family.
type Header struct{ Source, Destination net.Addr }

// A Parser parses one header. The zero value is ready.
type Parser struct {
	prefix    [v2FixedBytes + 2*unixPathBytes]byte // the start of the header; TLVs beyond it are not kept
	byteCount int                                  // the bytes consumed so far
}

// HasInput reports whether any byte has been consumed.
func (p *Parser) HasInput() bool { return p.byteCount > 0 }

// Parse takes the next input, and returns how much of it belongs to the header. If header and err are nil, that is
// all of it, and more is needed. Otherwise Parse must not be called again.
func (p *Parser) Parse(input []byte) (consumed int, header *Header, err error) {
	previousCount := p.byteCount
	copy(p.prefix[min(previousCount, len(p.prefix)):], input)
	p.byteCount += len(input)
	prefix := p.prefix[:min(p.byteCount, len(p.prefix))]
	var size int
	switch {
	case matchesSignature(prefix, v1Signature):
		size, header, err = parseV1(prefix)
	case matchesSignature(prefix, v2Signature):
		size, header, err = parseV2(prefix, p.byteCount)
	default:
		// Only the signature's length is quoted, since a request may hold secrets.
		err = fmt.Errorf("the input begins with %q, which is not a PROXY protocol header", prefix[:min(len(prefix), len(v2Signature))])
	}
	if header == nil {
		return len(input), nil, err
	}
	return size - previousCount, header, nil
}

// matchesSignature reports whether prefix agrees with signature for the length of the shorter.
func matchesSignature(prefix []byte, signature string) bool {
	n := min(len(prefix), len(signature))
	return string(prefix[:n]) == signature[:n]
}

// parseV1 returns a nil header and no error if the line is incomplete.
func parseV1(prefix []byte) (size int, _ *Header, _ error) {
	size = bytes.IndexByte(prefix[:min(len(prefix), v1MaxBytes)], '\n') + 1
	switch {
	case size == 0 && len(prefix) < v1MaxBytes:
		return 0, nil, nil
	case size == 0:
		return 0, nil, fmt.Errorf("the PROXY protocol v1 header exceeds %d bytes", v1MaxBytes)
	}
	line, hasCRLF := strings.CutSuffix(string(prefix[:size]), "\r\n")
	fields := strings.Split(line, " ")
	switch {
	case !hasCRLF:
		return 0, nil, fmt.Errorf("the PROXY protocol v1 header %q does not end in CRLF", line)
	case fields[1] == "UNKNOWN":
		return size, new(Header), nil
	case len(fields) != 6 || fields[1] != "TCP4" && fields[1] != "TCP6":
		return 0, nil, fmt.Errorf("the PROXY protocol v1 header %q is not TCP4 or TCP6 with two addresses and two ports", line)
	}
	var addrs [2]net.Addr
	for i := range addrs {
		ipText, portText := fields[2+i], fields[4+i]
		ip, ipErr := netip.ParseAddr(ipText)
		if ipErr != nil || ip.Is4() != (fields[1] == "TCP4") || ip.Zone() != "" {
			return 0, nil, fmt.Errorf("the PROXY protocol v1 header has the invalid %s address %q", fields[1], ipText)
		}
		port, portErr := strconv.ParseUint(portText, 10, 16)
		if portErr != nil || len(portText) > 1 && portText[0] == '0' {
			return 0, nil, fmt.Errorf("the PROXY protocol v1 header has the invalid port %q", portText)
		}
		addrs[i] = newTCPAddr(ip, uint16(port))
	}
	return size, &Header{addrs[0], addrs[1]}, nil
}

// parseV2 returns a nil header and no error if byteCount, the input so far, is less than the header's size.
func parseV2(prefix []byte, byteCount int) (size int, _ *Header, _ error) {
	if len(prefix) < v2FixedBytes {
		return 0, nil, nil
	}
	const maxTransport = 2 // unspecified, stream and datagram
	command, family, transport := prefix[12], int(prefix[13]>>4), prefix[13]&0xf
	length := int(binary.BigEndian.Uint16(prefix[14:]))
	switch {
	case command == commandLocal:
		family = familyUnspecified
	case command != commandProxy:
		return 0, nil, fmt.Errorf("the PROXY protocol v2 header has the invalid version and command %#02x", command)
	case family > familyUnix || transport > maxTransport:
		return 0, nil, fmt.Errorf("the PROXY protocol v2 header has the invalid family and transport %#02x", prefix[13])
	case transport == 0:
		family = familyUnspecified
	case length < v2AddressBytes[family]:
		return 0, nil, fmt.Errorf("the PROXY protocol v2 header has length %d, and its addresses need %d bytes", length, v2AddressBytes[family])
	}
	size = v2FixedBytes + length
	if byteCount < size {
		return 0, nil, nil
	}
	return size, decodeV2Addresses(family, prefix[v2FixedBytes:][:v2AddressBytes[family]]), nil
}

func decodeV2Addresses(family int, block []byte) *Header {
	switch family {
	case familyUnspecified:
		return new(Header)
	case familyUnix:
		return &Header{decodeUnixAddr(block[:unixPathBytes]), decodeUnixAddr(block[unixPathBytes:])}
	}
	ips, ports := block[:len(block)-4], block[len(block)-4:]
	source, _ := netip.AddrFromSlice(ips[:len(ips)/2])
	destination, _ := netip.AddrFromSlice(ips[len(ips)/2:])
	return &Header{newTCPAddr(source, binary.BigEndian.Uint16(ports)), newTCPAddr(destination, binary.BigEndian.Uint16(ports[2:]))}
}

func newTCPAddr(ip netip.Addr, port uint16) net.Addr {
	return net.TCPAddrFromAddrPort(netip.AddrPortFrom(ip.Unmap(), port))
}

// decodeUnixAddr writes an abstract or empty name with "@", as package net does.
func decodeUnixAddr(path []byte) net.Addr {
	name, _, _ := strings.Cut(string(path[1:]), "\x00")
	if path[0] == 0 {
		return &net.UnixAddr{Net: "unix", Name: "@" + name}
	}
	return &net.UnixAddr{Net: "unix", Name: string(path[:1]) + name}
}
