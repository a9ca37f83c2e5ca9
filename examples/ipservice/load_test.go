package main

import (
	"reflect"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"

	"github.com/baton/baton/internal/testbed"
)

const validRow = "192.0.2.0/24,1,city,1,Sankt Björn\n"

func encodeRowAsUTF16(t *testing.T, order unicode.Endianness, bomPolicy unicode.BOMPolicy) string {
	t.Helper()
	text, err := unicode.UTF16(order, bomPolicy).NewEncoder().String(validRow)
	testbed.RequireNoError(t, err)
	return text
}

func TestParseTableAcceptsCSVVariants(t *testing.T) {
	expected := mustParseTable(t, validRow)
	for name, text := range map[string]string{
		"CRLF":               strings.ReplaceAll(validRow, "\n", "\r\n"),
		"no final newline":   strings.TrimSpace(validRow),
		"BOM":                "\ufeff" + validRow,
		"UTF-16LE":           encodeRowAsUTF16(t, unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE":           encodeRowAsUTF16(t, unicode.BigEndian, unicode.UseBOM),
		"blank rows":         "\n  \n,,,,\n" + validRow + "\n",
		"spaces":             " " + strings.ReplaceAll(validRow, ",", " , "),
		"quotes":             `"192.0.2.0/24", "1","city","1","Sankt Björn"`,
		"padding":            strings.ReplaceAll(validRow, "\n", ",,\n"),
		"header":             "Range,Key ID,Key,Value ID,Value\n" + validRow,
		"concatenated files": csvHeader + "\n" + validRow + csvHeader + "\n" + validRow,
		"comment":            "# a \"note\n" + validRow,
	} {
		t.Run(name, func(t *testing.T) {
			if !reflect.DeepEqual(mustParseTable(t, text), expected) {
				t.Errorf("parseTable(%q) differs from the table of validRow", text)
			}
		})
	}
}

func TestParseTableErrorNamesFileLineAndCause(t *testing.T) {
	for _, c := range []struct{ row, expected string }{
		{"192.0.2.0/33,1,city,2,x", `range "192.0.2.0/33" is neither`},
		{"192.0.2.0-192.0.2.9,1,city,2,x", "is neither an address nor a prefix"},
		{"fe80::1%eth0,1,city,2,x", "is neither an address nor a prefix"},
		{"192.0.2.1/24,1,city,2,x", "write 192.0.2.0/24"},
		{"::ffff:192.0.2.0/24,1,city,2,x", "bits set past its length"},
		{"::1,1.0,city,2,x", `key_id "1.0" is not an integer`},
		{"::1,1,city,2147483648,x", `value_id "2147483648" is not`},
		{"::1,1,,2,x", "key is empty"},
		{"::1,1,city,2,", "has no value:"},
		{"::1,1,city,2,Example, Ltd", "quotes around a name"},
		{"::1,1,town,2,x", `key_id 1 is "town" here but "city" on line 2`},
		{"::1,1,city,1,x", `value_id 1 is "x" here but "Sankt Bj\u00f6rn" on line 2`},
		{"::1;1;city;2;x,y", "semicolons"},
		{"::1\t1\tcity\t2\tx", "tabs"},
		{"::1,1,city,2,x\r::2,1,city,2,x", "CR alone"},
		{"::1,1,city,2,\"x\"\r::2,1,city,2,x", "CR alone"},
		{"::1,1,city,2,Bj\xf6rn", "not UTF-8"},
		{encodeRowAsUTF16(t, unicode.LittleEndian, unicode.IgnoreBOM), "not UTF-8"},
		{"::1,1,city,2,\"x\n::2,1,city,2,x", `missing "`},
		{"::1,1,city,2,\"x\n::2,1,city,2,x\"", "keep each row on one line"},
		{"range,value_id,value,key_id,key", "nor the header " + csvHeader},
	} {
		_, err := parseTable("t.csv", strings.NewReader("\n"+validRow+c.row+"\n"))
		if err == nil || !strings.HasPrefix(err.Error(), "t.csv:3: ") || !strings.Contains(err.Error(), c.expected) {
			t.Errorf("row %q: error = %v, expected t.csv:3 and %q", c.row, err, c.expected)
		}
	}
}

func TestParseTableRejectsEmptyTable(t *testing.T) {
	for _, text := range []string{"", csvHeader + "\n"} {
		if _, err := parseTable("t.csv", strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), "no rows") {
			t.Errorf("parseTable(%q): error = %v, expected \"no rows\"", text, err)
		}
	}
}

func FuzzParseTable(f *testing.F) {
	for _, seed := range []string{defaultTable, validRow, "\ufeff::ffff:0:0/96,-1,k,+1,v,,\r\n", "\xff\xfe:\x00:\x00", `a;"b`} {
		f.Add(seed)
	}
	locationPattern := regexp.MustCompile(`^t\.csv(:[1-9]\d*: |: the table has no rows)`)
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := parseTable("t.csv", strings.NewReader(text))
		if err != nil {
			if !locationPattern.MatchString(err.Error()) {
				t.Fatalf("the error has no file name and line number: %v", err)
			}
			return
		}
		for prefix, attributes := range parsed.ranges {
			if prefix != prefix.Masked() || prefix.Addr().Is4In6() || len(parsed.find(prefix.Addr())) == 0 {
				t.Fatalf("no lookup can match the prefix %s", prefix)
			}
			if formatted := formatAttributes(attributes); !utf8.ValidString(formatted) || strings.Count(formatted, "\n") != len(attributes) {
				t.Fatalf("%s has a name that is not one line of UTF-8: %q", prefix, formatted)
			}
		}
	})
}
