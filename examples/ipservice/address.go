package main

import (
	"encoding/binary"
	"net/netip"

	"github.com/baton/baton/examples/ipservice/iplookup"
)

func encodeAddress(addr netip.Addr) *iplookup.Address {
	b := addr.AsSlice()
	if addr.Is4() {
		return &iplookup.Address{V4: new(int32(binary.BigEndian.Uint32(b)))}
	}
	return &iplookup.Address{V6: &iplookup.IPv6{
		High: int64(binary.BigEndian.Uint64(b[:8])),
		Low:  int64(binary.BigEndian.Uint64(b[8:])),
	}}
}

// decodeAddress returns the IDL's InvalidAddress exception unless exactly one field of a is set.
func decodeAddress(a *iplookup.Address) (netip.Addr, error) {
	switch {
	case a == nil || (a.V4 == nil && a.V6 == nil): // a is nil if the caller omitted the argument
		return netip.Addr{}, &iplookup.InvalidAddress{Reason: "the address is empty: set v4 or v6"}
	case a.V4 != nil && a.V6 != nil:
		return netip.Addr{}, &iplookup.InvalidAddress{Reason: "the address has both v4 and v6: set only one"}
	case a.V4 != nil:
		var b [4]byte
		binary.BigEndian.PutUint32(b[:], uint32(*a.V4))
		return netip.AddrFrom4(b), nil
	default:
		var b [16]byte
		binary.BigEndian.PutUint64(b[:8], uint64(a.V6.High))
		binary.BigEndian.PutUint64(b[8:], uint64(a.V6.Low))
		return netip.AddrFrom16(b), nil
	}
}
