package http2

import (
	"bytes"
	"hash/maphash"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/net/http2/hpack"

	"github.com/baton/baton/internal/http1"
)

// An Encoder encodes the header blocks of one direction of a connection. They must be sent in the order of its calls.
type Encoder struct {
	hpack  *hpack.Encoder
	output sliceWriter // the destination during AppendBlock
	// recent has the fields of earlier blocks that were in a table, by position. Consecutive messages
	// mostly repeat their fields, and hpack searches up to four maps for each. Any change of the table clears it.
	recent [8]indexedField
}

// An indexedField is a field and its representation of one byte, which is zero for none.
type indexedField struct {
	name, value    string
	representation byte
}

type sliceWriter []byte

func (w *sliceWriter) Write(p []byte) (int, error) {
	*w = append(*w, p...)
	return len(p), nil
}

// Init must be called first. The table never exceeds maxTableSize, whatever the peer allows. e must not be copied afterwards.
func (e *Encoder) Init(maxTableSize uint32) {
	e.hpack = hpack.NewEncoder(&e.output)
	e.hpack.SetMaxDynamicTableSizeLimit(maxTableSize)
}

// SetTableSize applies the peer's SETTINGS_HEADER_TABLE_SIZE.
func (e *Encoder) SetTableSize(size uint32) {
	e.hpack.SetMaxDynamicTableSize(size)
	clear(e.recent[:])
}

// appendField appends the field at position in its block to e.output.
func (e *Encoder) appendField(f Field, position int) {
	entry := &e.recent[position%len(e.recent)]
	if entry.representation != 0 && entry.name == f.Name && entry.value == f.Value && !f.Sensitive {
		e.output = append(e.output, entry.representation)
		return
	}
	start := len(e.output)
	_ = e.hpack.WriteField(f) // sliceWriter does not fail
	if first := e.output[start]; !isIndexed(first) {
		clear(e.recent[:])
	} else if len(e.output) == start+1 {
		*entry = indexedField{f.Name, f.Value, first}
	}
}

// AppendBlock appends a HEADERS frame and any CONTINUATION frames. fields must not be empty. A content-length
// follows them, unless contentLength is http1.NoLength. flags may have FlagEndStream.
func (e *Encoder) AppendBlock(dst []byte, streamID uint32, flags Flags, fields []Field, contentLength int64, maxFrameBytes int) []byte {
	frameStart := len(dst)
	e.output = AppendFrameHeader(dst, FrameHeaders, 0, 0, 0) // it is overwritten when the length is known
	for position, f := range fields {
		e.appendField(f, position)
	}
	dst, e.output = e.output, nil
	if contentLength != http1.NoLength {
		dst = appendContentLength(dst, contentLength)
	}
	block := dst[frameStart+FrameHeaderBytes:]
	if len(block) <= maxFrameBytes {
		AppendFrameHeader(dst[:frameStart], FrameHeaders, flags|FlagEndHeaders, streamID, len(block))
		return dst
	}
	block, dst = bytes.Clone(block), dst[:frameStart]
	for frameType := FrameHeaders; len(block) > 0; frameType, flags = FrameContinuation, 0 {
		fragment := block[:min(len(block), maxFrameBytes)]
		block = block[len(fragment):]
		if len(block) == 0 {
			flags |= FlagEndHeaders
		}
		dst = AppendFrame(dst, frameType, flags, streamID, fragment)
	}
	return dst
}

// appendContentLength appends a literal that is not indexed (RFC 7541, section 6.2.2). hpack
// would need a string for each length, and would evict useful entries with it.
func appendContentLength(dst []byte, length int64) []byte {
	const prefixMax, staticIndex = 15, 28
	dst = append(dst, prefixMax, staticIndex-prefixMax, 0)
	start := len(dst)
	dst = strconv.AppendInt(dst, length, 10)
	dst[start-1] = byte(len(dst) - start)
	return dst
}

// NewField returns the field to send for name, which is a token in any case. Control characters in value
// become spaces, and whitespace is trimmed from its ends.
func NewField(name, value string) Field {
	if !http1.IsValue(value) {
		line := http1.AppendField(nil, "", value)
		value = string(line[len(": ") : len(line)-len("\r\n")])
	}
	if n := len(value); n > 0 && (value[0] <= ' ' || value[n-1] <= ' ') {
		value = strings.Trim(value, " \t")
	}
	return Field{Name: toLowerCase(name), Value: value}
}

// maxCachedNameBytes bounds the memory that nameCache retains.
const maxCachedNameBytes = 64

// nameCache has recent results of toLowerCase, so that a response allocates no names. A name may be in either of two adjacent entries.
var (
	nameCache     [1024]atomic.Pointer[cachedName]
	nameCacheSeed = maphash.MakeSeed()
)

type cachedName struct{ original, lowerCase string }

func toLowerCase(name string) string {
	if len(name) > maxCachedNameBytes {
		return strings.ToLower(name)
	}
	index := maphash.String(nameCacheSeed, name) % uint64(len(nameCache))
	first := nameCache[index].Load()
	if first != nil && first.original == name {
		return first.lowerCase
	}
	if second := nameCache[index^1].Load(); second != nil && second.original == name {
		return second.lowerCase
	}
	name = strings.Clone(name) // it may be part of a large string
	entry := &cachedName{name, strings.ToLower(name)}
	if first != nil {
		nameCache[index^1].Store(first)
	}
	nameCache[index].Store(entry)
	return entry.lowerCase
}

// statusTexts has the three digits of each status from 100 on.
var statusTexts = func() string {
	var digits []byte
	for status := int64(100); status <= 999; status++ {
		digits = strconv.AppendInt(digits, status, 10)
	}
	return string(digits)
}()

// NewStatusField returns the :status field for a status of three digits.
func NewStatusField(status int) Field {
	return Field{Name: pseudoFieldNames[pseudoStatus], Value: statusTexts[3*(status-100):][:3]}
}
