package main

import (
	"fmt"
	"math/rand"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/quick"

	"github.com/baton/baton/internal/testbed"
)

func mustParseTable(t *testing.T, text string) *table {
	t.Helper()
	parsed, err := parseTable("t.csv", strings.NewReader(text))
	testbed.RequireNoError(t, err)
	return parsed
}

func expectAttributes(t *testing.T, ranges *table, addr, expected string) {
	t.Helper()
	if got := strings.TrimSpace(formatAttributes(ranges.find(netip.MustParseAddr(addr)))); got != expected {
		t.Errorf("find(%s) = %q, expected %q", addr, got, expected)
	}
}

func TestFindTreatsMappedAddressesAsIPv4(t *testing.T) {
	ranges := mustParseTable(t, "192.0.2.0/24,1,k,1,plain\n::ffff:198.51.100.0/120,1,k,2,mapped\n::/0,1,k,3,six\n")
	for addr, expected := range map[string]string{
		"::ffff:192.0.2.1":    "k (1): plain (1)",
		"198.51.100.1":        "k (1): mapped (2)",
		"::ffff:198.51.100.1": "k (1): mapped (2)",
		"::192.0.2.1":         "k (1): six (3)",
		"203.0.113.1":         "no match",
		"::ffff:203.0.113.1":  "no match",
	} {
		expectAttributes(t, ranges, addr, expected)
	}
}

func TestFindMergesRowsSortedByID(t *testing.T) {
	ranges := mustParseTable(t, "::1,2,b,2,y\n::1,1,a,1,z\n::/0,3,c,1,wider\n::1/128,2,b,1,x\n::1,2,b,2,y\n")
	expectAttributes(t, ranges, "::1", "a (1): z (1)\n  b (2): x (1), y (2)")
}

// randomAddr sets few bits, so that ranges often nest and addresses often match.
func randomAddr(r *rand.Rand) netip.Addr {
	b := make([]byte, []int{4, 16}[r.Intn(2)])
	for range r.Intn(4) {
		b[r.Intn(len(b))] |= 1 << r.Intn(8)
	}
	addr, _ := netip.AddrFromSlice(b)
	return addr
}

// findByLinearScan returns the indexes of the longest prefixes that contain addr.
func findByLinearScan(prefixes []netip.Prefix, addr netip.Addr) (indexes []int32) {
	maxBits := -1
	for i, prefix := range prefixes {
		if !prefix.Contains(addr) || prefix.Bits() < maxBits {
			continue
		}
		if prefix.Bits() > maxBits {
			maxBits, indexes = prefix.Bits(), nil
		}
		indexes = append(indexes, int32(i))
	}
	return indexes
}

func TestFindMatchesLinearScan(t *testing.T) {
	matchesScan := func(seed int64) bool {
		r := rand.New(rand.NewSource(seed))
		prefixes := make([]netip.Prefix, 1+r.Intn(60))
		var text strings.Builder
		for i := range prefixes {
			addr := randomAddr(r)
			prefixes[i] = netip.PrefixFrom(addr, r.Intn(addr.BitLen()+1)).Masked()
			rangeText := prefixes[i].String()
			if addr.Is4() && r.Intn(4) == 0 {
				rangeText = fmt.Sprintf("::ffff:%s/%d", prefixes[i].Addr(), 96+prefixes[i].Bits())
			}
			fmt.Fprintf(&text, "%s,1,row,%d,name\n", rangeText, i)
		}
		ranges := mustParseTable(t, text.String())
		for range 100 {
			addr := randomAddr(r)
			expected := findByLinearScan(prefixes, addr)
			if r.Intn(4) == 0 {
				addr = netip.AddrFrom16(addr.As16())
			}
			var got []int32
			for _, attribute := range ranges.find(addr) {
				for _, value := range attribute.Values {
					got = append(got, value.ID)
				}
			}
			if !slices.Equal(got, expected) {
				t.Logf("find(%s) = rows %v, expected %v, in the table\n%s", addr, got, expected, &text)
				return false
			}
		}
		return true
	}
	testbed.RequireNoError(t, quick.Check(matchesScan, &quick.Config{MaxCount: 300, Rand: rand.New(rand.NewSource(1))}))
}
