package http2

import (
	"bytes"
	"errors"
	"slices"

	"golang.org/x/net/http2/hpack"

	"github.com/baton/baton/internal/buffer"
)

const (
	// A header block may have one CONTINUATION frame for each minFragmentBytes of its size, and maxSmallFragments more.
	minFragmentBytes  = 1 << 10
	maxSmallFragments = 32

	// These limit Decoder.recent, which an idle connection retains.
	maxRecentFields     = 24
	maxRecentFieldBytes = 256
)

// A Decoder decodes the header blocks of one direction of a connection.
type Decoder struct {
	hpack        *hpack.Decoder
	maxListBytes int
	hasInput     bool  // hpack refers to the last block
	emitted      Field // the last that hpack has decoded
	// recent has the fields of earlier blocks, by position. Consecutive messages mostly repeat their fields, and nginx and
	// nghttp2 send many as literals, each of which hpack would decode and allocate again. Any change of the table empties them.
	recent []decodedField
}

// A decodedField is a valid field and its representation, which is empty for none.
type decodedField struct {
	representation []byte
	field          Field
}

// Init must be called first, with the settings that were sent to the peer. d must not be copied afterwards.
func (d *Decoder) Init(local Settings) {
	d.hpack, d.maxListBytes = hpack.NewDecoder(DefaultHeaderTableSize, func(f Field) { d.emitted = f }), int(min(local.MaxHeaderListSize, MaxWindowBytes/2))
	// The peer may use the default size until it has received the settings.
	d.hpack.SetAllowedMaxDynamicTableSize(max(local.HeaderTableSize, DefaultHeaderTableSize))
}

// DecodeBlock decodes the block that starts with the HEADERS frame first, into h. input is what follows first, and
// continuationBytes is the size of the CONTINUATION frames in it. If the block is incomplete, d is unchanged.
func (d *Decoder) DecodeBlock(h *Header, first *Frame, input []byte, maxFrameBytes int) (continuationBytes int, isComplete bool, err *Error) {
	block := first.Payload
	if !first.Has(FlagEndHeaders) {
		continuationBytes, err = d.scanContinuations(first, input, maxFrameBytes)
		if continuationBytes == 0 {
			return 0, false, err
		}
		joined := joinFragments(block, input[:continuationBytes])
		defer joined.Release()
		block = joined.B
	}
	if cause := d.decodeFields(h, block); cause != nil {
		return 0, false, NewConnError(CodeCompression, "the header block of stream %d is invalid: %v", first.StreamID, cause)
	}
	return continuationBytes, true, nil
}

// decodeFields returns only the errors of HPACK.
func (d *Decoder) decodeFields(h *Header, block []byte) error {
	h.Reset()
	for position := 0; len(block) > 0 && h.err == nil && !h.IsTooLarge; {
		// No representation is a prefix of another.
		if position < len(d.recent) {
			if entry := &d.recent[position]; len(entry.representation) > 0 && bytes.HasPrefix(block, entry.representation) {
				h.addField(entry.field, d.maxListBytes)
				block, position = block[len(entry.representation):], position+1
				continue
			}
		}
		representation := block[:measureRepresentation(block)]
		block = block[len(representation):]
		if isTableSizeUpdate(representation[0]) && position > 0 {
			return errors.New("a table size update follows a field")
		}
		if err := d.decodeRepresentations(representation); err != nil {
			return err
		}
		if !isTableSizeUpdate(representation[0]) {
			d.addEmittedField(h, representation, position)
			position++
		}
	}
	if len(block) == 0 {
		return nil
	}
	// The section is rejected, and the rest only updates the table.
	d.forgetRecent()
	d.hpack.SetEmitEnabled(false)
	defer d.hpack.SetEmitEnabled(true)
	return d.decodeRepresentations(block)
}

// decodeRepresentations passes p to hpack as if it were a whole block.
func (d *Decoder) decodeRepresentations(p []byte) error {
	if changesTable(p[0]) {
		d.forgetRecent()
	}
	d.hasInput = true
	if _, err := d.hpack.Write(p); err != nil {
		return err
	}
	return d.hpack.Close()
}

func (d *Decoder) forgetRecent() {
	for i := range d.recent {
		d.recent[i] = decodedField{representation: d.recent[i].representation[:0]}
	}
	d.recent = d.recent[:0]
}

func (d *Decoder) addEmittedField(h *Header, representation []byte, position int) {
	f := d.emitted
	d.emitted = Field{}
	h.err = checkField(f)
	if h.err != nil {
		return
	}
	h.addField(f, d.maxListBytes)
	if position < maxRecentFields && len(representation) <= maxRecentFieldBytes && !changesTable(representation[0]) {
		if position >= len(d.recent) {
			d.recent = slices.Grow(d.recent, position+1-len(d.recent))[:position+1]
		}
		d.recent[position] = decodedField{append(d.recent[position].representation[:0], representation...), f}
	}
}

// scanContinuations returns the size of the frames that complete a block, or zero if input lacks the last.
func (d *Decoder) scanContinuations(first *Frame, input []byte, maxFrameBytes int) (totalBytes int, err *Error) {
	// Up to twice the limit, a block is decoded so that only its stream fails.
	maxBlockBytes, blockBytes := max(2*d.maxListBytes, DefaultMaxFrameBytes), len(first.Payload)
	for frameCount := 1; ; frameCount++ {
		var f Frame
		size, err := f.Parse(input[totalBytes:], maxFrameBytes)
		totalBytes, blockBytes = totalBytes+size, blockBytes+f.Length
		switch {
		case size == 0:
			return 0, err
		case f.Type != FrameContinuation || f.StreamID != first.StreamID:
			return 0, NewConnError(CodeProtocol, "a %v frame of stream %d interrupts the header block of stream %d", f.Type, f.StreamID, first.StreamID)
		case blockBytes > maxBlockBytes:
			return 0, NewConnError(CodeEnhanceYourCalm, "a header block exceeds %d bytes, and SETTINGS_MAX_HEADER_LIST_SIZE is %d", maxBlockBytes, d.maxListBytes)
		case frameCount > maxSmallFragments+blockBytes/minFragmentBytes:
			return 0, NewConnError(CodeEnhanceYourCalm, "a header block of %d bytes has %d CONTINUATION frames", blockBytes, frameCount)
		case f.Has(FlagEndHeaders):
			return totalBytes, nil
		}
	}
}

func joinFragments(first, continuations []byte) *buffer.Buffer {
	joined := buffer.Get(len(first) + len(continuations))
	joined.B = append(joined.B, first...)
	for len(continuations) > 0 {
		var f Frame
		size, _ := f.Parse(continuations, MaxFrameBytes) // scanContinuations has checked it
		joined.B, continuations = append(joined.B, f.Payload...), continuations[size:]
	}
	return joined
}

// staticBlock is a header block that does not use the dynamic table.
var staticBlock = []byte{0x82}

// ReleaseInput drops hpack's reference to the last block, with which an idle connection would retain a whole read buffer.
func (d *Decoder) ReleaseInput() {
	if d.hasInput {
		_ = d.decodeRepresentations(staticBlock) // it fails only after DecodeBlock has
		d.hasInput = false
	}
}
