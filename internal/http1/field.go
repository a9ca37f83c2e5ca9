package http1

import "math/bits"

// ByteSeq is a string or a byte slice, so that callers need no conversion.
type ByteSeq interface{ ~string | ~[]byte }

const (
	digits       = "0123456789"
	lowerLetters = "abcdefghijklmnopqrstuvwxyz"
	upperLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	tokenSymbols = "!#$%&'*+-.^_`|~"
)

var (
	tokenBytes          = newByteSet(digits + lowerLetters + upperLetters + tokenSymbols)
	lowerCaseTokenBytes = newByteSet(digits + lowerLetters + tokenSymbols)
	hostBytes           = newByteSet(digits + lowerLetters + upperLetters + "!$%&'()*+,-.:;=[]_~")
)

// A byteSet is indexed by a byte, so a test of membership is one load with no bounds check.
type byteSet [256]bool

func newByteSet(members string) (set byteSet) {
	for i := range len(members) {
		set[members[i]] = true
	}
	return set
}

// skipMembers returns the index of the first byte at or after i that is not in set, or len(s).
func skipMembers[T ByteSeq](set *byteSet, s T, i int) int {
	for uint(i) < uint(len(s)) && set[s[i]] {
		i++
	}
	return i
}

// IsHost reports whether s is a valid value of a Host header.
func IsHost[T ByteSeq](s T) bool { return skipMembers(&hostBytes, s, 0) == len(s) }

// IsToken reports whether s is a valid method or field name.
func IsToken[T ByteSeq](s T) bool { return len(s) > 0 && skipMembers(&tokenBytes, s, 0) == len(s) }

// IsLowerCaseToken is IsToken for a name that may have no upper-case letter.
func IsLowerCaseToken(s string) bool {
	return len(s) > 0 && skipMembers(&lowerCaseTokenBytes, s, 0) == len(s)
}

// isValueByte reports whether c is valid in a field value: a tab, or not a control character.
func isValueByte(c byte) bool { return c >= ' ' && c != 0x7f || c == '\t' }

// IsValue reports whether s is a valid field value.
func IsValue(s string) bool { return indexControl(s, 0) == len(s) }

// indexControl returns the index of the first byte at or after i that is invalid in a
// field value, or len(s). It tests eight bytes at a time.
func indexControl[T ByteSeq](s T, i int) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; i <= len(s)-8; i += 8 {
		b := s[i : i+8]
		word := uint64(b[0]) | uint64(b[1])<<8 | uint64(b[2])<<16 | uint64(b[3])<<24 |
			uint64(b[4])<<32 | uint64(b[5])<<40 | uint64(b[6])<<48 | uint64(b[7])<<56
		// The lowest bit of found is in the first byte that is not printable ASCII.
		if found := ((word - ' '*ones) | (word + ones)) & highs; found != 0 {
			i += bits.TrailingZeros64(found) / 8
			if !isValueByte(s[i]) {
				return i
			}
			i -= 7 // the next word starts after that byte
		}
	}
	for i < len(s) && isValueByte(s[i]) {
		i++
	}
	return i
}

// HasToken reports whether the comma-separated list contains lowerToken, ignoring case.
func HasToken[T ByteSeq](list T, lowerToken string) bool {
	for start, i := 0, 0; i <= len(list); i++ {
		if i == len(list) || list[i] == ',' {
			if item := trimWhitespace(list, start, i); EqualFold(list[item.start:item.end], lowerToken) {
				return true
			}
			start = i + 1
		}
	}
	return false
}

// trimWhitespace returns the span of s[start:end] without leading and trailing spaces and tabs.
func trimWhitespace[T ByteSeq](s T, start, end int) Span {
	for start < end && (s[start] == ' ' || s[start] == '\t') {
		start++
	}
	for start < end && (s[end-1] == ' ' || s[end-1] == '\t') {
		end--
	}
	return Span{int32(start), int32(end)}
}

// AppendField appends a header line. name must be a token. Control characters in value
// are replaced with spaces, so that value cannot end the line or the header section.
func AppendField(dst []byte, name, value string) []byte {
	dst = AppendValidField(dst, name, value)
	start := len(dst) - len(value) - len("\r\n")
	for i := indexControl(value, 0); i < len(value); i = indexControl(value, i+1) {
		dst[start+i] = ' '
	}
	return dst
}

// AppendValidField is AppendField for a value that passes IsValue.
func AppendValidField(dst []byte, name, value string) []byte {
	return append(append(append(append(dst, name...), ':', ' '), value...), '\r', '\n')
}

// EqualFold reports whether s equals name, ignoring the case of ASCII letters.
func EqualFold[T ByteSeq](s T, name string) bool {
	return len(s) == len(name) && equalFoldASCII(s, name)
}

func equalFoldASCII[T ByteSeq](s T, name string) bool {
	for i := range len(name) {
		if s[i] != name[i] && ToLower(s[i]) != ToLower(name[i]) {
			return false
		}
	}
	return true
}

var lowerCase, upperCase = newCaseTable(upperLetters, lowerLetters), newCaseTable(lowerLetters, upperLetters)

// newCaseTable maps each byte of from to the byte of to at the same index, and every other byte to itself.
func newCaseTable(from, to string) (table [256]byte) {
	for c := range table {
		table[c] = byte(c)
	}
	for i := range len(from) {
		table[from[i]] = to[i]
	}
	return table
}

// ToLower returns c in lower case, if it is an ASCII letter.
func ToLower(c byte) byte { return lowerCase[c] }

// ToUpper returns c in upper case, if it is an ASCII letter.
func ToUpper(c byte) byte { return upperCase[c] }

// ParseLength parses a Content-Length: digits only, and less than 10^18.
func ParseLength[T ByteSeq](s T) (n int64, ok bool) {
	for i := range len(s) {
		digit := s[i] - '0'
		if digit > 9 || n >= 1e17 {
			return 0, false
		}
		n = n*10 + int64(digit)
	}
	return n, len(s) > 0
}
