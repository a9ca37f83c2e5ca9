package thriftwire

import (
	"context"
	"iter"
	"maps"
	"reflect"
	"strconv"
	"strings"
	"sync"

	"github.com/apache/thrift/lib/go/thrift"
)

// A Layout describes what generated code allocates to decode one struct or container type. The encoded size
// does not show that: an empty struct is one byte on the wire, whatever its Go size.
type Layout struct {
	kind reflect.Kind // Struct, Slice or Map
	// selfBytes is the size of a struct, or of one slot of a container.
	selfBytes int64
	// optionalBytes is the size of a struct's largest optional field that is allocated separately.
	optionalBytes int64
	// fields holds a struct's struct and container fields, by field id.
	fields map[int16]*Layout
	// members holds the nested types that have no field id: elements, keys, values and a method's parameters.
	members []*Layout
}

// defaultLayouts apply where the Go type is unknown, as with a hand-written processor.
var defaultLayouts = map[reflect.Kind]*Layout{
	reflect.Struct: {kind: reflect.Struct, selfBytes: 512, optionalBytes: 16},
	reflect.Slice:  {kind: reflect.Slice, selfBytes: 24},
	reflect.Map:    {kind: reflect.Map, selfBytes: 48},
}

var defaultMaxBytesPerByte = computeMaxBytesPerByte(maps.Values(defaultLayouts))

// A Schema holds the layouts of a processor's methods, or of one result struct.
type Schema struct {
	layouts         map[reflect.Type]*Layout
	methods         map[string]*method // by normalizeName; nil for a result struct
	result          *Layout
	maxBytesPerByte int64
}

// A method merges the handler methods that have one normalized name.
type method struct {
	arguments Layout
	hasVoid   bool
}

// NewProcessorSchema finds the handlers inside processor by reflection. thrift.WrapProcessor
// replaces only a processor's functions, so it does not hide them.
func NewProcessorSchema(processor thrift.TProcessor) *Schema {
	s := &Schema{layouts: map[reflect.Type]*Layout{}, methods: map[string]*method{}}
	s.findHandlers(reflect.ValueOf(processor), map[reflect.Value]bool{})
	s.maxBytesPerByte = computeMaxBytesPerByte(maps.Values(s.layouts))
	return s
}

var resultSchemas sync.Map // reflect.Type to *Schema

// GetResultSchema returns the schema of a reply that is decoded into result.
func GetResultSchema(result thrift.TStruct) *Schema {
	t := reflect.TypeOf(result)
	if cached, ok := resultSchemas.Load(t); ok {
		return cached.(*Schema)
	}
	s := &Schema{layouts: map[reflect.Type]*Layout{}}
	s.result = s.addLayout(t)
	s.maxBytesPerByte = computeMaxBytesPerByte(maps.Values(s.layouts))
	resultSchemas.Store(t, s)
	return s
}

// ReturnsValue reports whether the named method is known to have a result, which no oneway has.
func (s *Schema) ReturnsValue(methodName string) bool {
	m := s.methods[normalizeName(methodName)]
	return m != nil && !m.hasVoid
}

// getRootLayout returns the layout of a message's outermost struct, or nil if it is unknown.
func (s *Schema) getRootLayout(methodName string) *Layout {
	if m := s.methods[normalizeName(methodName)]; m != nil {
		return &m.arguments
	}
	return s.result
}

// normalizeName maps a method's names in the IDL ("Service:get_user") and in Go ("GetUser") to one key.
func normalizeName(name string) string {
	name = name[strings.Index(name, thrift.MULTIPLEXED_SEPARATOR)+1:]
	return strings.ToLower(strings.ReplaceAll(name, "_", ""))
}

// findHandlers follows only the fields that hold processors, since other state may be changing.
func (s *Schema) findHandlers(v reflect.Value, visited map[reflect.Value]bool) {
	if visited[v] { // processors may refer to each other
		return
	}
	visited[v] = true
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		s.findHandlers(v.Elem(), visited)
	case reflect.Map, reflect.Slice:
		for _, element := range v.Seq2() {
			s.findHandlers(element, visited)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if holdsProcessor(field.Type) {
				s.findHandlers(value, visited)
			} else if field.Name == "handler" && value.Kind() == reflect.Interface && !value.IsNil() {
				s.addMethods(value.Elem().Type())
			}
		}
	default:
	}
}

func holdsProcessor(t reflect.Type) bool {
	if t.Kind() == reflect.Map || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	return t.Implements(reflect.TypeFor[thrift.TProcessor]())
}

func (s *Schema) addMethods(handler reflect.Type) {
	for goMethod := range handler.Methods() {
		signature := goMethod.Type // its first parameter is the receiver
		if signature.NumIn() < 2 || signature.In(1) != reflect.TypeFor[context.Context]() {
			continue
		}
		name := normalizeName(goMethod.Name)
		if s.methods[name] == nil {
			s.methods[name] = &method{arguments: Layout{kind: reflect.Struct}}
		}
		m := s.methods[name]
		m.hasVoid = m.hasVoid || signature.NumOut() < 2
		for i := 2; i < signature.NumIn(); i++ {
			s.addMember(&m.arguments, signature.In(i))
		}
	}
}

func (s *Schema) addMember(parent *Layout, t reflect.Type) {
	member := s.addLayout(t)
	if member != nil {
		parent.members = append(parent.members, member)
	}
}

// addLayout returns nil if t is neither a Thrift struct nor a container.
func (s *Schema) addLayout(t reflect.Type) *Layout {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if s.layouts[t] != nil || defaultLayouts[t.Kind()] == nil {
		return s.layouts[t]
	}
	if t.Kind() == reflect.Struct && !reflect.PointerTo(t).Implements(reflect.TypeFor[thrift.TStruct]()) {
		return nil
	}
	layout := &Layout{kind: t.Kind()}
	s.layouts[t] = layout // before its members, since t may be recursive
	switch t.Kind() {
	case reflect.Slice:
		layout.selfBytes = int64(t.Elem().Size())
		s.addMember(layout, t.Elem())
	case reflect.Map:
		const alignment, controlBytes = 8, 1
		layout.selfBytes = int64((t.Key().Size()+t.Elem().Size()+alignment-1)/alignment*alignment + controlBytes)
		s.addMember(layout, t.Key())
		s.addMember(layout, t.Elem())
	default:
		layout.selfBytes, layout.fields = int64(t.Size()), map[int16]*Layout{}
		for field := range t.Fields() {
			s.addField(layout, field)
		}
	}
	return layout
}

// addField reads the field's id from a tag such as `thrift:"name,1,required"`.
func (s *Schema) addField(parent *Layout, field reflect.StructField) {
	_, options, _ := strings.Cut(field.Tag.Get("thrift"), ",")
	idText, _, _ := strings.Cut(options, ",")
	id, err := strconv.ParseInt(idText, 10, 16)
	if err != nil {
		s.addMember(parent, field.Type) // a go.tag annotation has replaced the tag
	} else {
		parent.fields[int16(id)] = s.addLayout(field.Type)
	}
	if field.Type.Kind() == reflect.Pointer && field.Type.Elem().Kind() != reflect.Struct {
		parent.optionalBytes = max(parent.optionalBytes, int64(field.Type.Elem().Size()))
	}
}

// computeMaxBytesPerByte bounds what one byte of a message can allocate.
func computeMaxBytesPerByte(layouts iter.Seq[*Layout]) int64 {
	var maxStructBytes, maxSlotBytes int64
	for layout := range layouts {
		if layout.kind == reflect.Struct {
			maxStructBytes = max(maxStructBytes, layout.estimateBytes(1))
		} else {
			maxSlotBytes = max(maxSlotBytes, layout.selfBytes)
		}
	}
	// A byte is at most one struct, and one element of a container. An element costs most in a map of one.
	return maxStructBytes + (&Layout{kind: reflect.Map, selfBytes: maxSlotBytes}).estimateBytes(1)
}

// estimateBytes returns an upper bound on the allocations for one struct, or for a container of count elements.
func (l *Layout) estimateBytes(count int64) int64 {
	if l.kind != reflect.Map {
		return roundUpAllocation(count * l.selfBytes)
	}
	// A Go map has at least one group of slots, and its load factor and power-of-two sizes leave most slots empty.
	const headerBytes, groupSlots, slotsPerEntry = 48, 8, 3
	if count == 0 {
		return headerBytes
	}
	return headerBytes + roundUpAllocation(max(groupSlots, slotsPerEntry*count)*l.selfBytes)
}

// roundUpAllocation covers the allocator's size classes.
func roundUpAllocation(size int64) int64 {
	if size <= 16 {
		return (size + 7) &^ 7
	}
	return size + size/4 + 8
}
