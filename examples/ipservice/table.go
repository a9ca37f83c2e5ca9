package main

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/baton/baton/examples/ipservice/iplookup"
)

// A keyValue is one value of one key. Terms are interned, so equal terms have equal pointers.
type keyValue struct{ key, value *iplookup.Term }

// A table finds the longest prefix that contains an address. It is immutable, so it is safe for concurrent
// use.
type table struct {
	ranges map[netip.Prefix][]*iplookup.Attribute
	// prefixLengths are the lengths in use, longest first. A lookup probes the map once for each, regardless
	// of the number of ranges.
	prefixLengths []int
}

func newTable(pairs map[netip.Prefix][]keyValue) *table {
	t := &table{ranges: make(map[netip.Prefix][]*iplookup.Attribute, len(pairs))}
	var used [129]bool
	for prefix, prefixPairs := range pairs {
		t.ranges[prefix] = groupByKey(prefixPairs)
		used[prefix.Bits()] = true
	}
	for length, inUse := range slices.Backward(used[:]) {
		if inUse {
			t.prefixLengths = append(t.prefixLengths, length)
		}
	}
	return t
}

// groupByKey sorts and deduplicates pairs, so that the result does not depend on row order or repeated rows.
func groupByKey(pairs []keyValue) []*iplookup.Attribute {
	slices.SortFunc(pairs, func(a, b keyValue) int {
		return cmp.Or(cmp.Compare(a.key.ID, b.key.ID), cmp.Compare(a.value.ID, b.value.ID))
	})
	var attributes []*iplookup.Attribute
	var last *iplookup.Attribute
	for _, pair := range slices.Compact(pairs) {
		if last == nil || last.Key != pair.key {
			last = &iplookup.Attribute{Key: pair.key}
			attributes = append(attributes, last)
		}
		last.Values = append(last.Values, pair.value)
	}
	return attributes
}

// find returns the attributes of addr, or nil if no range contains it. Callers must not modify the result.
func (t *table) find(addr netip.Addr) []*iplookup.Attribute {
	// A dual-stack socket reports its IPv4 peers as ::ffff:a.b.c.d.
	addr = addr.Unmap()
	for _, length := range t.prefixLengths {
		prefix, err := addr.Prefix(length)
		if err != nil {
			continue // too long for IPv4
		}
		if attributes, ok := t.ranges[prefix]; ok {
			return attributes
		}
	}
	return nil
}
