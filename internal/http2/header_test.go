package http2_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/net/http2/hpack"

	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/http2"
)

const maxListBytes = 64 << 10

func newCodec() (*http2.Encoder, *http2.Decoder) {
	encoder, decoder, settings := new(http2.Encoder), new(http2.Decoder), http2.GetDefaultSettings()
	settings.MaxHeaderListSize = maxListBytes
	encoder.Init(http2.DefaultHeaderTableSize)
	decoder.Init(settings)
	return encoder, decoder
}

// decodeFrames returns a nil header if the block is incomplete.
func decodeFrames(decoder *http2.Decoder, frames []byte) (*http2.Header, *http2.Error) {
	var first http2.Frame
	size, err := first.Parse(frames, http2.DefaultMaxFrameBytes)
	if size == 0 {
		return nil, err
	}
	header := new(http2.Header)
	if _, isComplete, err := decoder.DecodeBlock(header, &first, frames[size:], http2.DefaultMaxFrameBytes); !isComplete {
		return nil, err
	}
	return header, nil
}

func TestHeaderBlocksRoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	encoder, decoder := newCodec()
	for range 2000 {
		var fields []http2.Field
		for range 1 + random.IntN(8) {
			fields = append(fields, http2.NewField(fmt.Sprint("X-Name-", len(fields)), "repeated"))
			if random.IntN(20) == 0 {
				fields = append(fields, http2.NewField(fmt.Sprint("X-Name-", random.IntN(2000)), strings.Repeat("~", random.IntN(1<<random.IntN(16)))))
			}
		}
		if random.IntN(50) == 0 {
			encoder.SetTableSize(random.Uint32N(http2.DefaultHeaderTableSize))
		}
		length := random.Int64N(1<<random.IntN(50)) - 1
		frames := encoder.AppendBlock([]byte("kept"), 1, 0, fields, length, http2.DefaultMaxFrameBytes)[len("kept"):]
		if length != http1.NoLength {
			fields = append(fields, http2.Field{Name: "content-length", Value: strconv.FormatInt(length, 10)})
		}
		if header, err := decodeFrames(decoder, frames[:random.IntN(len(frames))]); header != nil || err != nil {
			t.Fatalf("a prefix of a block gave %v and %v, expected an incomplete block", header, err)
		}
		header, err := decodeFrames(decoder, frames)
		if err != nil || !slices.Equal(header.Fields, fields) || header.ContentLength != length {
			t.Fatalf("decoding gave %.300v and %v, expected %.300v", fmt.Sprint(header), err, fmt.Sprint(fields))
		}
		decoder.ReleaseInput()
	}
}

func TestNewFieldKeepsTextAsText(t *testing.T) {
	if field := http2.NewField("X-Name", "\n a\r\nb\x00c\t"); field != (http2.Field{Name: "x-name", Value: "a  b c"}) {
		t.Fatalf("the field is %v", field)
	}
}

func TestDecodeBlockLimitsContinuations(t *testing.T) {
	for expected, fragmentBytes := range map[string]int{"has 33 CONTINUATION frames": 0, "SETTINGS_MAX_HEADER_LIST_SIZE is 65536": 16 << 10} {
		frames := http2.AppendFrame(nil, http2.FrameHeaders, 0, 1, nil)
		frames = append(frames, bytes.Repeat(http2.AppendFrame(nil, http2.FrameContinuation, 0, 1, make([]byte, fragmentBytes)), 40)...)
		_, decoder := newCodec()
		if _, err := decodeFrames(decoder, frames); err == nil || err.Code != http2.CodeEnhanceYourCalm || !strings.Contains(err.Reason, expected) {
			t.Errorf("decoding returned %v, expected ENHANCE_YOUR_CALM with %q", err, expected)
		}
	}
}

// checkRequestText requires that ConvertRequest agrees with the parser, and that no accepted block can add or remove a line of the HTTP/1.1 text.
func checkRequestText(t *testing.T, block []byte) (isAccepted bool) {
	_, decoder := newCodec()
	header, _ := decodeFrames(decoder, http2.AppendFrame(nil, http2.FrameHeaders, http2.FlagEndHeaders, 1, block))
	if header == nil || header.IsTooLarge || header.CheckRequest() != nil {
		return false
	}
	var built, parsed http1.HeaderSection
	text, err := header.ConvertRequest(&built, nil)
	if parseErr := parsed.ParseRequest(text); (err == nil) != (parseErr == nil) {
		t.Fatalf("converting to %q returned %v, and parsing that returned %v", text, err, parseErr)
	}
	if err != nil {
		return false
	}
	if !reflect.DeepEqual(built, parsed) {
		t.Fatalf("converting to %q gave %+v, and parsing that gave %+v", text, built, parsed)
	}
	expectedCount := 1 + len(slices.DeleteFunc(slices.Clone(header.Fields), func(f http2.Field) bool { return f.Name == "cookie" || f.Name == "host" }))
	if slices.ContainsFunc(header.Fields, func(f http2.Field) bool { return f.Name == "cookie" }) {
		expectedCount++
	}
	if parsed.Size != len(text) || len(parsed.Fields) != expectedCount || parsed.Length != header.ContentLength || parsed.Chunked {
		t.Fatalf("the fields %v became %q, which was parsed as %+v", header.Fields, text, parsed)
	}
	return true
}

func newRandomRequestBlock(random *rand.Rand) []byte {
	names := []string{"cookie", "host", "content-length", "transfer-encoding", "x-a", "X-A", "x:a", "x\r\nb", "", "te", ":path"}
	values := []string{"", "a", "5", "chunked", "a\r\nb: c", " a ", "a\x00", "/ HTTP/1.1", "/p?q"}
	fields := []http2.Field{{Name: ":method", Value: "GET"}, {Name: ":scheme", Value: "http"}, {Name: ":path", Value: "/"}, {Name: ":authority", Value: "a"}}
	if random.IntN(3) == 0 {
		fields[random.IntN(len(fields))].Value = values[random.IntN(len(values))]
	}
	for range random.IntN(4) {
		fields = append(fields, http2.Field{Name: names[random.IntN(len(names))], Value: values[random.IntN(len(values))]})
	}
	encoder, _ := newCodec()
	return encoder.AppendBlock(nil, 1, 0, fields, http1.NoLength, http2.DefaultMaxFrameBytes)[http2.FrameHeaderBytes:]
}

func TestRequestTextHasExactlyTheRequestsFields(t *testing.T) {
	random, acceptedCount := rand.New(rand.NewPCG(7, 8)), 0
	for range 5000 {
		if checkRequestText(t, newRandomRequestBlock(random)) {
			acceptedCount++
		}
	}
	if acceptedCount < 1000 {
		t.Fatalf("only %d of 5000 requests were accepted", acceptedCount)
	}
}

func FuzzRequestBlock(f *testing.F) {
	random := rand.New(rand.NewPCG(9, 10))
	for range 50 {
		f.Add(newRandomRequestBlock(random))
	}
	f.Fuzz(func(t *testing.T, block []byte) { checkRequestText(t, block) })
}

// checkAgainstHPACK requires that a sequence of blocks has the fields that hpack alone gives, whatever the Decoder has cached.
func checkAgainstHPACK(t *testing.T, blocks [][]byte) (comparedCount int) {
	_, decoder := newCodec()
	reference := hpack.NewDecoder(http2.DefaultHeaderTableSize, nil)
	for _, block := range blocks {
		header, err := decodeFrames(decoder, http2.AppendFrame(nil, http2.FrameHeaders, http2.FlagEndHeaders, 1, block))
		expected, referenceErr := reference.DecodeFull(block)
		if err != nil && strings.Contains(err.Reason, "follows a field") || referenceErr != nil && strings.Contains(referenceErr.Error(), "MUST occur at the beginning") {
			break // hpack accepts a late update of an empty table, and rejects two leading updates
		}
		if err == nil && errors.Is(referenceErr, hpack.ErrInvalidHuffman) && header.CheckTrailer() != nil {
			break // the rest of a rejected section is decoded only where it changes the table
		}
		if (err == nil) != (referenceErr == nil) {
			t.Fatalf("decoding %x returned %v, and hpack returned %v", block, err, referenceErr)
		}
		if err != nil {
			break
		}
		if header.CheckTrailer() == nil {
			if !slices.Equal(header.Fields, expected) {
				t.Fatalf("decoding %x gave %v, expected %v", block, header.Fields, expected)
			}
			comparedCount++
		}
	}
	return comparedCount
}

func newRandomBlocks(random *rand.Rand) (blocks [][]byte) {
	var output bytes.Buffer
	encoder := hpack.NewEncoder(&output)
	for range 30 {
		if random.IntN(10) == 0 {
			encoder.SetMaxDynamicTableSize(random.Uint32N(400))
		}
		for position := range 1 + random.IntN(4) {
			name := []string{"x-a", "accept", "x-b", "cookie", "Invalid"}[(position+random.IntN(12)/11)%5]
			_ = encoder.WriteField(hpack.HeaderField{Name: name, Value: strings.Repeat("ab", random.IntN(3)*random.IntN(2)*50), Sensitive: position%2 == 1})
		}
		blocks = append(blocks, bytes.Clone(output.Bytes()))
		output.Reset()
	}
	return blocks
}

func TestDecoderAgreesWithHPACK(t *testing.T) {
	random, comparedCount := rand.New(rand.NewPCG(13, 14)), 0
	for range 300 {
		blocks := newRandomBlocks(random)
		block := blocks[20+random.IntN(10)]
		block[random.IntN(len(block))] = byte(random.Uint32())
		comparedCount += checkAgainstHPACK(t, blocks)
	}
	if comparedCount < 3000 {
		t.Fatalf("only %d blocks were compared", comparedCount)
	}
}

func FuzzDecoder(f *testing.F) {
	const separator = "\xff\xfe"
	f.Add(bytes.Join(newRandomBlocks(rand.New(rand.NewPCG(15, 16)))[:8], []byte(separator)))
	f.Fuzz(func(t *testing.T, input []byte) {
		checkAgainstHPACK(t, bytes.Split(input[:min(len(input), http2.DefaultMaxFrameBytes)], []byte(separator)))
	})
}
