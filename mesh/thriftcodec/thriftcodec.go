// Package thriftcodec lets a mesh port carry the structs that the Thrift compiler generates.
package thriftcodec

import (
	"bytes"
	"context"
	"fmt"
	"reflect"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/thriftwire"
)

// A Codec is a mesh.Codec for a generated struct, or a pointer to one. A body is the
// struct alone, as Apache's serializers write it.
type Codec struct {
	// Compact selects the compact protocol instead of the binary protocol.
	Compact bool
}

func (c Codec) format() thriftwire.Format {
	if c.Compact {
		return thriftwire.Compact
	}
	return thriftwire.Binary
}

// Marshal implements mesh.Codec.
func (c Codec) Marshal(value any) ([]byte, error) {
	s, err := resolveStruct(value, false)
	if err != nil {
		return nil, err
	}
	codec := thriftwire.GetCodec(thriftwire.NewLimits(0, 0))
	defer codec.Release()
	err = s.Write(context.Background(), codec.OpenOutput(c.format()))
	return bytes.Clone(codec.Output()), err
}

// Unmarshal implements mesh.Codec. It applies the default of thriftsrv.Options.MaxExpansion.
func (c Codec) Unmarshal(data []byte, value any) error {
	s, err := resolveStruct(value, true)
	if err != nil {
		return err
	}
	codec := thriftwire.GetCodec(thriftwire.NewLimits(0, 0).WithExpansion(0))
	defer codec.Release()
	protocol := codec.LimitAllocations(codec.Open(c.format(), data), thriftwire.GetResultSchema(s), "", len(data))
	return s.Read(context.Background(), protocol)
}

// resolveStruct returns the struct that value points to, directly or through a second pointer. If allocate is
// true, it first sets that second pointer to a new struct.
func resolveStruct(value any, allocate bool) (thrift.TStruct, error) {
	if v := reflect.ValueOf(value); v.Kind() == reflect.Pointer && v.Elem().Kind() == reflect.Pointer {
		if allocate {
			v.Elem().Set(reflect.New(v.Elem().Type().Elem()))
		}
		value = v.Elem().Interface()
	}
	if s, ok := value.(thrift.TStruct); ok {
		return s, nil
	}
	return nil, fmt.Errorf("thriftcodec: %T is not a generated struct", value)
}
