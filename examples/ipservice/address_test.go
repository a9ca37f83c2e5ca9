package main

import (
	"net/netip"
	"testing"

	"github.com/baton/baton/examples/ipservice/iplookup"
)

func TestAddressEncodingIsBigEndianAndSigned(t *testing.T) {
	for text, wire := range map[string]*iplookup.Address{
		"0.0.0.0":                   {V4: new(int32(0))},
		"192.0.2.1":                 {V4: new(int32(-1073741311))},
		"2001:db8::1":               {V6: &iplookup.IPv6{High: 0x20010db8 << 32, Low: 1}},
		"fc00::ffff:ffff:ffff:fffe": {V6: &iplookup.IPv6{High: -4 << 56, Low: -2}},
	} {
		addr := netip.MustParseAddr(text)
		if got := encodeAddress(addr); !got.Equals(wire) {
			t.Errorf("encodeAddress(%s) = %v, expected %v", addr, got, wire)
		}
		if got, err := decodeAddress(wire); got != addr || err != nil {
			t.Errorf("decodeAddress(%v) = %s, %v; expected %s", wire, got, err, addr)
		}
	}
}
