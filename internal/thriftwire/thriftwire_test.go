package thriftwire

import (
	"bytes"
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/testbed"
)

const seedCount = 400

func forEachFormat(t *testing.T, test func(t *testing.T, format Format)) {
	t.Helper()
	for name, format := range formatsByName {
		t.Run(name, func(t *testing.T) { test(t, format) })
	}
}

func encodeWithApache(t testing.TB, format Format, m message) []byte {
	t.Helper()
	memory := thrift.NewTMemoryBuffer()
	testbed.RequireNoError(t, m.write(newApacheProtocol(format, memory)))
	return memory.Bytes()
}

func decodeMessage(format Format, input []byte, limits Limits) (m message, declared int, err error) {
	c := GetCodec(limits)
	defer c.Release()
	p := reader{TProtocol: c.Open(format, input)}
	m, err = p.readMessage()
	return m, p.declaredCount, err
}

func TestCodecMatchesApacheEncoding(t *testing.T) {
	forEachFormat(t, func(t *testing.T, format Format) {
		for seed := range uint64(seedCount) {
			m := newRandomMessage(seed)
			expected := encodeWithApache(t, format, m)
			c := GetCodec(testLimits)
			testbed.RequireNoError(t, m.write(c.Open(format, nil)))
			if !bytes.Equal(c.Output(), expected) {
				t.Fatalf("seed %d: wrote\n%.300q, expected\n%.300q", seed, c.Output(), expected)
			}
			p := c.Open(format, expected)
			_, _, _, err := p.ReadMessageBegin(ctx)
			err = errors.Join(err, p.Skip(ctx, thrift.STRUCT))
			if err != nil || c.pos != len(expected) {
				t.Fatalf("seed %d: skipped %d of %d bytes: %v", seed, c.pos, len(expected), err)
			}
			c.Release()
			got, _, err := decodeMessage(format, expected, testLimits)
			clear(expected)
			if err != nil || !reflect.DeepEqual(got, m) {
				t.Fatalf("seed %d: read a different value, with error %v", seed, err)
			}
		}
	})
}

func TestScannerResumesAtEveryOffset(t *testing.T) {
	forEachFormat(t, func(t *testing.T, format Format) {
		var s Scanner
		for seed := range uint64(seedCount / 4) {
			input := encodeWithApache(t, format, newRandomMessage(seed))
			s.Reset()
			for offset := range input {
				if _, err := s.Scan(format, input[:offset], testLimits); !errors.Is(err, ErrIncomplete) {
					t.Fatalf("seed %d: %d of %d bytes returned %v", seed, offset, len(input), err)
				}
			}
			if size, err := s.Scan(format, slices.Concat(input, input), testLimits); size != len(input) || err != nil {
				t.Fatalf("seed %d: size %d with error %v, expected %d", seed, size, err, len(input))
			}
		}
	})
}

func newCall(fields ...value) message {
	return message{MessageHeader{"m", thrift.CALL, 1}, value{Type: thrift.STRUCT, Children: fields}}
}

func TestMaxDepthIsExact(t *testing.T) {
	forEachFormat(t, func(t *testing.T, format Format) {
		v := value{Type: thrift.STRUCT}
		for range 10 {
			v = value{Type: thrift.LIST, Element: v.Type, Children: []value{v}}
		}
		input := encodeWithApache(t, format, newCall(v, v))
		for depth, rejected := range map[int]bool{11: true, 12: false} {
			limits := Limits{MaxMessageBytes: testLimits.MaxMessageBytes, MaxDepth: depth}
			if _, _, err := decodeMessage(format, input, limits); (err != nil) != rejected {
				t.Errorf("reading with depth %d: %v", depth, err)
			}
			if _, err := new(Scanner).Scan(format, input, limits); (err != nil) != rejected && format != JSON {
				t.Errorf("scanning with depth %d: %v", depth, err)
			}
		}
	})
}

func TestNestedContainersShareElementBudget(t *testing.T) {
	const head = "\x82\x21\x01\x01m\x19"
	input := []byte(head + strings.Repeat("\xf9\xe8\x07", 50) + strings.Repeat("\x00", 1000)) // lists of 1,000 lists
	if _, declared, err := decodeMessage(Compact, input, testLimits); err == nil || declared > len(input) {
		t.Fatalf("%d bytes declared %d elements, with error %v", len(input), declared, err)
	}
}

func TestScannerRejectsDeclaredSizeEarly(t *testing.T) {
	for name, field := range map[string]string{"string": "\x18\x80\x80\x80\x01", "list": "\x19\xf3\x80\x80\x80\x01"} {
		if _, err := new(Scanner).Scan(Compact, []byte("\x82\x21\x01\x01m"+field), testLimits); !errors.Is(err, ErrTooLarge) {
			t.Errorf("a %s of 2 MiB returned %v", name, err)
		}
	}
}

func TestJSONReadsInfinityAtEveryOffset(t *testing.T) {
	for padding := 4030; padding < 4100; padding++ {
		m := newCall(value{Type: thrift.STRING, Text: strings.Repeat("a", padding)},
			value{Type: thrift.DOUBLE, Bits: int64(math.Float64bits(math.Inf(1)))})
		if got, _, err := decodeMessage(JSON, encodeWithApache(t, JSON, m), testLimits); err != nil || !reflect.DeepEqual(got, m) {
			t.Fatalf("after %d bytes: %v", padding, err)
		}
	}
}

func TestJSONRejectsInvalidStrings(t *testing.T) {
	for _, text := range []string{`a\x`, `\u12g4`, "a\x01"} {
		if m, _, err := decodeMessage(JSON, []byte(`[1,"m",1,1,{"1":{"str":"`+text+`"}}]`), testLimits); err == nil {
			t.Errorf("%q was read as %q", text, m.Body.Children[0].Text)
		}
	}
}

func TestOpenHeaderFrameRejectsNestedZlib(t *testing.T) {
	memory, twice := thrift.NewTMemoryBuffer(), []thrift.THeaderTransformID{thrift.TransformZlib, thrift.TransformZlib}
	testbed.RequireNoError(t, newCall().write(thrift.NewTHeaderProtocolConf(memory, &thrift.TConfiguration{THeaderTransforms: twice})))
	frame, err := OpenHeaderFrame(memory.Bytes(), testLimits)
	frame.Release()
	if err == nil {
		t.Fatal("the frame was opened")
	}
}

func TestDetectEnvelope(t *testing.T) {
	for input, expected := range map[string]Envelope{
		"\x80": {Binary, Unframed}, "\x82": {Compact, Unframed}, "[": {JSON, Unframed}, "\x00\x00\x00\x04p": {Binary, Unframed},
		"\x00\x00\x00\x20\x80": {Binary, Framed}, "\x01\x00\x00\x20\x82": {Compact, Framed},
		"\x00\x00\x00\x20[": {JSON, Framed}, "\x00\x00\x00\x20\x00": {Binary, Framed}, "\x00\x00\x00\x20\x0f": {Framing: THeader},
	} {
		if got, err := DetectEnvelope([]byte(input)); got != expected || err != nil {
			t.Errorf("%q returned %v and %v, expected %v", input, got, err, expected)
		}
		if _, err := DetectEnvelope([]byte(input[:len(input)-1])); !errors.Is(err, ErrIncomplete) {
			t.Errorf("the start of %q returned %v", input, err)
		}
	}
	for _, garbage := range []string{"P", "POST / HTTP/1.1", "\x00\x01\x02\x03\x04", `{"a":1}`, "\xff"} {
		if _, err := DetectEnvelope([]byte(garbage)); err == nil || errors.Is(err, ErrIncomplete) {
			t.Errorf("%q returned %v", garbage, err)
		}
	}
}

// FuzzMessage checks that the reader enforces its limits, and agrees with the scanner and with Apache.
func FuzzMessage(f *testing.F) {
	for seed := range uint64(10) {
		for _, format := range formatsByName {
			f.Add(encodeWithApache(f, format, newRandomMessage(seed)))
		}
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		e, err := DetectEnvelope(input)
		if err != nil || e.Framing != Unframed {
			return
		}
		got, declared, err := decodeMessage(e.Format, input, testLimits)
		size, scanErr := new(Scanner).Scan(e.Format, input, testLimits)
		if declared > len(input) {
			t.Fatalf("%d bytes declared %d elements", len(input), declared)
		}
		if e.Format == JSON || len(input) > testLimits.MaxMessageBytes {
			return
		}
		if isComplete := scanErr == nil && size == len(input); isComplete != (err == nil) {
			t.Fatalf("the reader returned %v; the scanner returned %d of %d bytes and %v", err, size, len(input), scanErr)
		}
		apacheReader := reader{TProtocol: newApacheProtocol(e.Format, &thrift.TMemoryBuffer{Buffer: bytes.NewBuffer(input)})}
		if expected, apacheErr := apacheReader.readMessage(); err == nil && apacheErr == nil && !reflect.DeepEqual(got, expected) {
			t.Fatalf("read %+v, and Apache read %+v", got, expected)
		}
	})
}

func FuzzHeaderFrame(f *testing.F) {
	for _, transforms := range [][]thrift.THeaderTransformID{nil, {thrift.TransformZlib}} {
		memory := thrift.NewTMemoryBuffer()
		p := thrift.NewTHeaderProtocolConf(memory, &thrift.TConfiguration{THeaderTransforms: transforms})
		p.SetWriteHeader("name", "value")
		testbed.RequireNoError(f, newCall(value{Type: thrift.STRING, Text: strings.Repeat("a", 900)}).write(p))
		f.Add(memory.Bytes())
	}
	limits := Limits{MaxMessageBytes: 1000, MaxDepth: 8}
	f.Fuzz(func(t *testing.T, input []byte) {
		if e, err := DetectEnvelope(input); err != nil || e.Framing != THeader || e.CheckComplete(input, limits) != nil {
			return
		}
		frame, err := OpenHeaderFrame(input, limits)
		defer frame.Release()
		if err != nil {
			return
		}
		if n := len(frame.Message()); n > limits.MaxMessageBytes {
			t.Fatalf("the frame expanded to %d bytes", n)
		}
		if reply, err := frame.WrapReply([]byte("reply")); err != nil || (Envelope{Framing: THeader}).CheckComplete(reply, testLimits) != nil {
			t.Fatalf("the reply is %q, with error %v", reply, err)
		}
	})
}
