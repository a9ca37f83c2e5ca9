package http1

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
)

const (
	// maxRequestFramingBytes limits a request's chunk-size line, and also its trailer section.
	maxRequestFramingBytes = 4000
	// maxResponseChunkLineBytes is net/http's limit on a chunk-size line, with its CR LF.
	maxResponseChunkLineBytes = 4097
	// maxResponseTrailerBytes limits a response's trailer section. net/http's limit is its read buffer size.
	maxResponseTrailerBytes = 64 << 10
	// maxChunkOverheadBytes limits Body.overhead.
	maxChunkOverheadBytes = 16 << 10
	// LastChunk ends a chunked body. The trailers and an empty line follow it.
	LastChunk = "0\r\n"
)

// AppendChunkSize appends the chunk-size line for a chunk of n bytes.
func AppendChunkSize(dst []byte, n int) []byte {
	return append(strconv.AppendInt(dst, int64(n), 16), '\r', '\n')
}

// getMaxFramingBytes returns the limit on the chunk-size line or trailer section that comes next.
func (b *Body) getMaxFramingBytes() int {
	switch {
	case !b.isResponse:
		return maxRequestFramingBytes
	case b.state == chunkTrailers:
		return maxResponseTrailerBytes
	default:
		return maxResponseChunkLineBytes
	}
}

// parseFraming consumes the chunk framing at the start of input, up to the next data byte
// or the end of the body.
func (b *Body) parseFraming(input []byte) (consumed int, err error) {
	for b.remaining == 0 && b.state != bodyDone {
		var n int
		maxBytes := b.getMaxFramingBytes()
		switch rest := input[consumed:min(len(input), consumed+maxBytes)]; b.state {
		case chunkSize:
			n, err = b.parseChunkSize(rest)
		case chunkEnd:
			n, err = b.parseChunkEnd(rest)
		default:
			n, err = b.parseTrailers(rest)
		}
		if err != nil {
			if errors.Is(err, ErrIncomplete) {
				if len(input)-consumed < maxBytes {
					return consumed, nil
				}
				err = fmt.Errorf("a chunk-size line or the trailer section exceeds %d bytes", maxBytes)
			}
			return consumed, fmt.Errorf("malformed chunked body: %w", err)
		}
		consumed += n
	}
	return consumed, nil
}

func (b *Body) parseChunkSize(input []byte) (int, error) {
	end, err := findLineEnd(input, 0)
	if err != nil && b.isResponse && !errors.Is(err, ErrIncomplete) {
		b.ambiguous = true
		end, err = findLineEndAfterControl(input)
	}
	if err != nil {
		return 0, err
	}
	size, digits := uint64(0), 0
	for ; digits < min(end, 16) && decodeHexDigit(input[digits]) >= 0; digits++ {
		size = size<<4 | uint64(decodeHexDigit(input[digits]))
	}
	if digits == 0 || size >= maxDataBytes || digits < end && input[digits] != ';' {
		// In a response, net/http accepts any 64-bit size, and whitespace after it.
		suffix := bytes.TrimRight(input[digits:end], " \t")
		if !b.isResponse || digits == 0 || len(suffix) > 0 && suffix[0] != ';' {
			return 0, fmt.Errorf("invalid chunk size %.40q", input[:end])
		}
		b.ambiguous, size = true, min(size, maxDataBytes)
	}
	overhead := max(int64(b.overhead)+int64(end+2)-16-2*int64(size), 0)
	// net/http does not apply the limit to the last chunk.
	if overhead > maxChunkOverheadBytes && (size > 0 || !b.isResponse) {
		return 0, fmt.Errorf("chunk framing overhead of %d bytes exceeds the limit of %d", overhead, maxChunkOverheadBytes)
	}
	b.state, b.remaining, b.overhead = chunkData, int64(size), int32(overhead)
	if size == 0 {
		b.state = chunkTrailers
	}
	return end + 2, nil
}

// findLineEndAfterControl is findLineEnd for a line that may contain control characters other than CR and LF.
func findLineEndAfterControl(input []byte) (int, error) {
	end := bytes.IndexAny(input, "\r\n")
	if end < 0 {
		return 0, ErrIncomplete
	}
	return findLineEnd(input, end)
}

func (b *Body) parseChunkEnd(input []byte) (int, error) {
	if len(input) < 2 {
		return 0, ErrIncomplete
	}
	if string(input[:2]) != "\r\n" {
		return 0, fmt.Errorf("chunk data is followed by %q, expected CR LF", input[:2])
	}
	b.state = chunkSize
	return 2, nil
}

func (b *Body) parseTrailers(input []byte) (size int, err error) {
	var fields []Field
	switch {
	case len(input) >= 2 && string(input[:2]) == "\r\n":
		size = 2
	case b.isResponse:
		fields, size, err = b.parseResponseTrailers(input)
	default:
		fields, size, err = parseFields(nil, input, 0)
		if err == nil {
			err = CheckValueCount(len(fields), int(b.maxTrailerCount))
		}
	}
	if err != nil {
		return 0, err
	}
	b.state = bodyDone
	if len(fields) > 0 {
		b.trailers = bytes.Clone(input[:size])
	}
	return size, nil
}

func (b *Body) parseResponseTrailers(input []byte) (fields []Field, size int, err error) {
	if !(Limits{MaxBytes: maxResponseTrailerBytes}).MayBeComplete(input, int(b.scannedBytes)) {
		b.scannedBytes = int32(len(input))
		return nil, 0, ErrIncomplete
	}
	var section HeaderSection
	err = section.parseResponseFields(input, 0)
	if errors.Is(err, ErrIncomplete) { // any other error must recur in the next call
		b.scannedBytes = int32(len(input))
	}
	b.ambiguous = b.ambiguous || section.ambiguous
	return section.Fields, section.Size, err
}
