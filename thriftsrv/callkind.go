package thriftsrv

import (
	"context"
	"reflect"
	"strings"
	"sync"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/thriftwire"
)

// A callKind specifies whether the client waits for a reply. A method's kind starts as kindUnknown. It becomes
// kindOneway when a call ends with no output, and kindTwoWay, which is final, when a call produces a reply.
type callKind uint8

const (
	kindUnknown callKind = iota
	kindOneway
	kindTwoWay
)

// callKindCache records which methods are oneway, because Apache's Go client sends a oneway with the message
// type CALL. It probes generated code, and infers the other kinds from completed calls. It is safe for
// concurrent use.
type callKindCache struct{ byName sync.Map }

// probeFunctions calls each selected function with truncated arguments. Decoding fails before the method runs,
// and only a two-way function writes an exception. Middleware sees a failed call.
func (k *callKindCache) probeFunctions(ctx context.Context, p thrift.TProcessor, isSelected func(string, thrift.TProcessorFunction) bool) {
	defer func() { _ = recover() }() // middleware may panic, and a processor may lack ProcessorMap
	for name, function := range p.ProcessorMap() {
		if !isSelected(name, function) {
			continue
		}
		in, out := thrift.NewTMemoryBuffer(), thrift.NewTMemoryBuffer()
		in.WriteByte(thrift.STRUCT) // a field that ends before its id
		_, _ = function.Process(ctx, 0, thrift.NewTBinaryProtocolConf(in, nil), thrift.NewTBinaryProtocolConf(out, nil))
		switch {
		case in.Len() > 0: // middleware rejected the call before decoding
		case out.Len() > 0:
			k.byName.Store(name, kindTwoWay)
		default:
			k.byName.Store(name, kindOneway)
		}
	}
}

// isGeneratedFunction recognises the type that Apache's compiler generates for a function:
// calculatorProcessorAdd is a struct with one interface field, named handler.
func isGeneratedFunction(_ string, function thrift.TProcessorFunction) bool {
	t := reflect.TypeOf(function)
	if t.Kind() != reflect.Pointer {
		return false
	}
	t = t.Elem()
	return t.Kind() == reflect.Struct && strings.Contains(t.Name(), "Processor") && t.NumField() == 1 &&
		t.Field(0).Name == "handler" && t.Field(0).Type.Kind() == reflect.Interface
}

func (k *callKindCache) getKind(header thriftwire.MessageHeader) callKind {
	if header.Type == thrift.ONEWAY {
		return kindOneway
	}
	known, _ := k.byName.Load(header.Name)
	kind, _ := known.(callKind)
	return kind
}

// getCallKind also uses the handler's signature, so that only a void method can have kindUnknown.
func (p *socketProtocol) getCallKind(header thriftwire.MessageHeader) callKind {
	kind := p.kinds.getKind(header)
	if kind == kindUnknown && p.schema.ReturnsValue(header.Name) {
		return kindTwoWay
	}
	return kind
}

// recordKind infers a method's kind from replyType, which is zero if there was no reply. An exception is
// ignored, since middleware may have written it.
func (k *callKindCache) recordKind(header thriftwire.MessageHeader, replyType thrift.TMessageType) {
	switch known := k.getKind(header); {
	case replyType == thrift.REPLY && known != kindTwoWay:
		k.byName.Store(header.Name, kindTwoWay)
	case replyType == 0 && known == kindUnknown:
		k.byName.Store(header.Name, kindOneway)
	}
}
