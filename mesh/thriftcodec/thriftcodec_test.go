package thriftcodec_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/examples/ipservice/iplookup"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/internal/thriftwire"
	"github.com/baton/baton/mesh"
	"github.com/baton/baton/mesh/thriftcodec"
)

func TestCodecMatchesApacheAndRejectsTruncatedBody(t *testing.T) {
	expected := &iplookup.Attribute{Key: &iplookup.Term{ID: 1, Name: "city"}, Values: []*iplookup.Term{{ID: 2, Name: "Łódź"}}}
	for codec, protocol := range map[mesh.Codec]thrift.TProtocolFactory{
		thriftcodec.Codec{}: thrift.NewTBinaryProtocolFactoryConf(nil), thriftcodec.Codec{Compact: true}: thrift.NewTCompactProtocolFactoryConf(nil),
	} {
		apacheBytes, err := thrift.NewTSerializerPoolSizeFactory(64, protocol).Write(t.Context(), expected)
		testbed.RequireNoError(t, err)
		if encoded, err := codec.Marshal(&expected); err != nil || !bytes.Equal(encoded, apacheBytes) {
			t.Errorf("got %q, %v; expected %q", encoded, err, apacheBytes)
		}
		var pointer *iplookup.Attribute
		var value iplookup.Attribute
		for n := range apacheBytes {
			if codec.Unmarshal(apacheBytes[:n], &pointer) == nil {
				t.Errorf("%d bytes decoded", n)
			}
		}
		testbed.RequireNoError(t, codec.Unmarshal(apacheBytes, &pointer))
		testbed.RequireNoError(t, codec.Unmarshal(apacheBytes, &value))
		clear(apacheBytes)
		if !pointer.Equals(expected) || !value.Equals(expected) {
			t.Errorf("got %v and %v", pointer, value)
		}
		if _, err := codec.Marshal(new(int)); err == nil {
			t.Error("an int was encoded")
		}
	}
}

// A wideList decodes as generated code does. Each element allocates 4 KiB, even if it is empty.
type wideList struct {
	thrift.TStruct
	Items []*wideItem `thrift:"items,1"`
}

type wideItem struct {
	thrift.TStruct
	Padding [4 << 10]byte
}

func (l *wideList) Read(ctx context.Context, p thrift.TProtocol) error {
	_, _ = p.ReadStructBegin(ctx) // these errors recur below
	_, _, _, _ = p.ReadFieldBegin(ctx)
	_, count, err := p.ReadListBegin(ctx)
	for ; err == nil && count > 0; count-- {
		_, err = p.ReadStructBegin(ctx)
		l.Items = append(l.Items, new(wideItem))
		_, _, _, _ = p.ReadFieldBegin(ctx)
		_ = p.ReadStructEnd(ctx)
	}
	return err
}

func TestUnmarshalRejectsExcessiveExpansion(t *testing.T) {
	for count, expected := range map[uint32]error{100: nil, 60_000: thriftwire.ErrExpansion} {
		header := binary.BigEndian.AppendUint32([]byte{thrift.LIST, 0, 1, thrift.STRUCT}, count)
		err := thriftcodec.Codec{}.Unmarshal(append(header, make([]byte, count+1)...), new(wideList))
		if !errors.Is(err, expected) {
			t.Errorf("%d empty structs: got %v, expected %v", count, err, expected)
		}
	}
}
