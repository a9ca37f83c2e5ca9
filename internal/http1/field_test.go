package http1

import (
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/baton/baton/internal/clock"
)

func TestByteClassesMatchNetHTTP(t *testing.T) {
	for c := range 256 {
		s := string([]byte{byte(c)})
		isToken := httpguts.ValidHeaderFieldName(s)
		if IsToken(s) != isToken || IsLowerCaseToken(s) != (isToken && s == strings.ToLower(s)) || IsHost(s) != httpguts.ValidHostHeader(s) {
			t.Errorf("for %q, IsToken is %t, IsLowerCaseToken %t and IsHost %t", s, IsToken(s), IsLowerCaseToken(s), IsHost(s))
		}
	}
}

// A byte's neighbours in a word must not change its result, through a carry or a borrow.
func TestIndexControlFindsEachControlCharacterAtEachIndex(t *testing.T) {
	const size = 19 // two words and a remainder
	for _, filler := range []string{" ", "~", "\t", "\x80", "\xff"} {
		for c := range 256 {
			for index := range size {
				value := []byte(strings.Repeat(filler, size))
				value[index] = byte(c)
				expected := index
				if httpguts.ValidHeaderFieldValue(string(value)) {
					expected = size
				}
				if got := indexControl(value, 0); got != expected {
					t.Fatalf("indexControl(%q) = %d, expected %d", value, got, expected)
				}
			}
		}
	}
}

func TestLiteralPathIsSetOnlyIfNetURLWouldNotChangeIt(t *testing.T) {
	for c := range 256 {
		target := "/a" + string([]byte{byte(c)}) + "41?q=%zz"
		request := []byte("GET " + target + " HTTP/1.1\r\nHost: h\r\n\r\n")
		var h HeaderSection
		err := h.ParseRequest(request)
		u, urlErr := url.ParseRequestURI(target)
		if isValid := urlErr == nil && c != ' '; (err == nil) != isValid {
			t.Fatalf("ParseRequest of %q returned %v, and net/url %v", target, err, urlErr)
		}
		expected := ""
		if err == nil && u.RawPath == "" && u.EscapedPath() == u.Path {
			expected = u.Path
		}
		if got := string(SliceSpan(request, h.LiteralPath)); got != expected {
			t.Errorf("LiteralPath of %q is %q, expected %q", target, got, expected)
		}
	}
}

func TestHeaderBuilderKeepsRepeatedAndSimilarNamesApart(t *testing.T) {
	names := []string{"X-Aa", "X-Ba", "Y", "X-Aa", "X-Ba", "X-Aa"} // the first two share a bit of nameFilter
	builder, expected := NewHeaderBuilder(len(names)), http.Header{}
	for i, name := range names {
		builder.Add(name, digits[i:])
		expected.Add(name, digits[i:])
	}
	if !reflect.DeepEqual(builder.Header, expected) {
		t.Errorf("the header is %v, expected %v", builder.Header, expected)
	}
}

func TestDateCacheExpiresByTheClockAfterAnOldInstant(t *testing.T) {
	var cache DateCache
	start, startSecond := clock.Now(), time.Now().Truncate(time.Second)
	date, err := http.ParseTime(cache.GetValue(1))
	if err != nil || date.Before(startSecond) || date.After(time.Now()) {
		t.Errorf("the date is %v (%v), expected the current time", date, err)
	}
	line := cache.current.Load()
	if line.expiry <= start || line.expiry > clock.Now().Add(time.Second) {
		t.Errorf("the line expires after %v, expected at most 1s", line.expiry.Sub(start))
	}
	cache.GetValue(line.expiry)
	if cache.current.Load() == line {
		t.Error("the line was used at its expiry")
	}
}
