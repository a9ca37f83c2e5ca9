package conformance

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/coord/internal/assert"
)

var valueTests = []testCase{
	{"names with special characters are distinct", func(t *testing.T, f fixture) {
		for _, name := range []string{"", "a b", "a%20b", "{a}", "}", "a:b", "a", "%", "\x00\xff"} {
			assert.Equal(t, assert.Must(f.a.Add(f.ctx, name, 2)), 2)
		}
	}},
	{"Get finds an empty value until Delete", func(t *testing.T, f fixture) {
		testbed.RequireNoError(t, f.a.Put(f.ctx, "k", nil))
		assert.Equal(t, fmt.Sprint(f.b.Get(f.ctx, "k")), "[] true <nil>")
		testbed.RequireNoError(t, f.a.Delete(f.ctx, "k"))
		assert.Equal(t, fmt.Sprint(f.b.Get(f.ctx, "k")), "[] false <nil>")
	}},
	{"Add rejects an overflow", func(t *testing.T, f fixture) {
		assert.Must(f.a.Add(f.ctx, "c", math.MaxInt64))
		_, err := f.a.Add(f.ctx, "c", 1)
		assert.Equal(t, strings.Contains(fmt.Sprint(err), "overflow"), true)
		assert.Equal(t, assert.Must(f.b.Add(f.ctx, "c", 0)), math.MaxInt64)
		testbed.RequireNoError(t, f.a.DeleteCounter(f.ctx, "c"))
		assert.Equal(t, assert.Must(f.b.Add(f.ctx, "c", -1)), -1)
	}},
	{"Publish delivers in order while another subscriber is blocked", func(t *testing.T, f fixture) {
		got, latch := make(chan byte, 50), testbed.NewLatch(t)
		assert.Must(f.b.Subscribe(f.ctx, "c", func([]byte) { latch.Wait() }))
		assert.Must(f.b.Subscribe(f.ctx, "c", func(m []byte) { got <- m[0] }))
		for i := range byte(50) {
			testbed.RequireNoError(t, f.a.Publish(f.ctx, "c", []byte{i}))
		}
		for i := range byte(50) {
			assert.Equal(t, testbed.Receive(t, got, "a message"), i)
		}
	}},
}
