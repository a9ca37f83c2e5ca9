package http1

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
)

// padHeaderSection returns a header section of size bytes that starts with prefix.
func padHeaderSection(prefix string, size int) []byte {
	return []byte(prefix + "A: " + strings.Repeat("x", size-len(prefix)-7) + "\r\n\r\n")
}

func TestParsersEnforceMaxBytes(t *testing.T) {
	for maxBytes, size := range map[int]int{0: 64 << 10, -1: 64 << 10, 100: 100, 10 << 20: 10 << 20} {
		for excess, expected := range []error{nil, ErrHeaderTooLarge} {
			var p ResponseParser
			p.Limits.MaxBytes = maxBytes
			requestErr := p.ParseRequest(padHeaderSection(postPrefix, size+excess))
			_, _, responseErr := p.FindHeader(padHeaderSection("HTTP/1.1 200 OK\r\n", size+excess))
			if !errors.Is(requestErr, expected) || !errors.Is(responseErr, expected) {
				t.Errorf("MaxBytes %d, size %d: errors = %v and %v, expected %v", maxBytes, size+excess, requestErr, responseErr, expected)
			}
		}
	}
}

func TestMayBeCompleteRequestsTwoParsesOfSegmentedInput(t *testing.T) {
	limits, data, parseCount := Limits{MaxBytes: 1 << 20}, padHeaderSection(postPrefix, 1<<20), 0
	for i := range data {
		if limits.MayBeComplete(data[:i+1], i) {
			parseCount++
		}
	}
	if parseCount != 2 {
		t.Fatalf("parse count = %d, expected 2: for the first byte and the last", parseCount)
	}
}

func TestParseRequestEnforcesMaxValueCount(t *testing.T) {
	for count, expected := range map[int]error{4: nil, 5: ErrHeaderTooLarge} {
		for _, input := range []string{
			postPrefix + strings.Repeat("A: 1, 2\r\n", count-1) + "\r\n",
			postPrefix + "Trailer: A" + strings.Repeat(",B", count-1) + "\r\n" + chunkedHeader + "0\r\n\r\n",
			postPrefix + chunkedHeader + "0\r\n" + strings.Repeat("A: 1\r\n", count) + "\r\n",
		} {
			h := HeaderSection{Limits: Limits{MaxValueCount: 4}}
			err := h.ParseRequest([]byte(input))
			if err == nil {
				body := h.RequestBody()
				_, err = body.Skip([]byte(input[h.Size:]), nil)
			}
			if !errors.Is(err, expected) {
				t.Errorf("%q: error = %v, expected %v", input, err, expected)
			}
		}
	}
}

func TestOnInterimReceivesResponsesAndCanExemptThemFromMaxBytes(t *testing.T) {
	input := []byte("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: x\r\n\r\nHTTP/1.1 200 OK\r\n\r\n")
	var p ResponseParser
	p.Limits.MaxBytes = 40
	if _, _, err := p.FindHeader(input); !errors.Is(err, ErrHeaderTooLarge) {
		t.Fatalf("without OnInterim: error = %v, expected ErrHeaderTooLarge", err)
	}
	var received []string
	p.OnInterim = func(head []byte) error {
		link, _ := p.Lookup(head, "link")
		received, p.InterimBytes = append(received, fmt.Sprintf("%d%s", p.Status, link)), 0
		return nil
	}
	p.Reset()
	if _, _, err := p.FindHeader(input); err != nil || p.Status != 200 || !slices.Equal(received, []string{"100", "103x"}) {
		t.Fatalf("error = %v, status = %d, interim responses = %q", err, p.Status, received)
	}
	hookErr := errors.New("hook error")
	p.OnInterim = func([]byte) error { return hookErr }
	if _, _, err := p.FindHeader(input); !errors.Is(err, hookErr) {
		t.Fatalf("error = %v, expected that of OnInterim", err)
	}
}
