package thriftwire

import (
	"context"
	"reflect"
	"runtime"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"
)

var allocationSink any

func TestEstimateBytesCoversGoMaps(t *testing.T) {
	layout := (&Schema{layouts: map[reflect.Type]*Layout{}}).addLayout(reflect.TypeFor[map[int32]string]())
	// A map of 897 has just doubled, and one of 114,000 splits its tables as it fills.
	for _, count := range []int{897, 7000, 114_000, 115_000} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		entries := make(map[int32]string, count)
		for key := range int32(count) {
			entries[key] = ""
		}
		allocationSink = entries
		runtime.ReadMemStats(&after)
		if allocated, estimate := int64(after.TotalAlloc-before.TotalAlloc), layout.estimateBytes(int64(count)); allocated > estimate {
			t.Errorf("%d entries allocated %d bytes, expected at most %d", count, allocated, estimate)
		}
	}
}

type userService struct{}

func (userService) GetUser(context.Context) (string, error) { return "", nil }
func (userService) Notify(context.Context) error            { return nil }

type wrappingProcessor struct {
	thrift.TProcessor
	handler any
}

func TestNewProcessorSchemaFindsNestedHandlers(t *testing.T) {
	multiplexed := thrift.NewTMultiplexedProcessor()
	outer := &wrappingProcessor{TProcessor: multiplexed}
	multiplexed.RegisterProcessor("Users", &wrappingProcessor{handler: userService{}})
	multiplexed.RegisterDefault(outer) // a cycle
	schema := NewProcessorSchema(outer)
	for name, expected := range map[string]bool{"Users:get_user": true, "getUser": true, "notify": false, "unknown": false} {
		if schema.ReturnsValue(name) != expected {
			t.Errorf("ReturnsValue(%q) is %t", name, !expected)
		}
	}
}
