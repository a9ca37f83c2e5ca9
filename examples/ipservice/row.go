package main

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/baton/baton/examples/ipservice/iplookup"
)

const csvHeader = "range,key_id,key,value_id,value"

var columns = strings.Split(csvHeader, ",")

// A row assigns one value of one key to a range.
type row struct {
	prefix     netip.Prefix
	key, value iplookup.Term
}

// trimFields removes surrounding spaces, and the empty trailing fields with which spreadsheets pad a row.
func trimFields(fields []string) []string {
	for i := range fields {
		fields[i] = strings.TrimSpace(fields[i])
	}
	for len(fields) > 0 && fields[len(fields)-1] == "" {
		fields = fields[:len(fields)-1]
	}
	return fields
}

// isHeader requires the column names in order, since rows with swapped columns would parse without an error.
func isHeader(fields []string) bool {
	return slices.EqualFunc(fields, columns, func(field, column string) bool {
		return strings.EqualFold(strings.ReplaceAll(field, " ", "_"), column)
	})
}

func parseRow(fields []string) (r row, err error) {
	if err := validateRecord(fields); err != nil {
		return row{}, err
	}
	r.prefix, err = parseRange(fields[0])
	if err != nil {
		return row{}, err
	}
	r.key, err = parseTerm("key", fields[1], fields[2])
	if err != nil {
		return row{}, err
	}
	r.value, err = parseTerm("value", fields[3], fields[4])
	if err != nil {
		return row{}, err
	}
	return r, nil
}

// validateRecord checks the encoding, the separators and the number of fields.
func validateRecord(fields []string) error {
	line := strings.Join(fields, ",")
	switch {
	case !utf8.ValidString(line) || strings.Contains(line, "\x00"):
		return errors.New("the text is not UTF-8: save the file as CSV in UTF-8")
	case strings.Contains(line, "\r"):
		return errors.New("a line ends in CR alone: save the file with LF or CRLF line ends")
	case strings.Contains(line, "\n"):
		return errors.New("a quoted field contains a line break: keep each row on one line")
	case strings.Contains(fields[0], ";"):
		return errors.New("the fields are separated by semicolons: use commas")
	case strings.Contains(fields[0], "\t"):
		return errors.New("the fields are separated by tabs: use commas")
	case !strings.ContainsAny(line, "0123456789"):
		return fmt.Errorf("%.60q is neither a row nor the header %s: correct it, or start it with # to skip it", line, csvHeader)
	case len(fields) < len(columns):
		return fmt.Errorf("%.60q has no %s: a row is %s, and a comment starts with #", line, columns[len(fields)], csvHeader)
	case len(fields) > len(columns):
		return fmt.Errorf("the row has %d fields: it must be %s, with quotes around a name that contains a comma", len(fields), csvHeader)
	}
	return nil
}

func parseRange(text string) (netip.Prefix, error) {
	cidr := text
	if addr, err := netip.ParseAddr(text); err == nil {
		cidr += "/" + strconv.Itoa(addr.BitLen())
	}
	prefix, err := netip.ParsePrefix(cidr)
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("range %.60q is neither an address nor a prefix such as 192.0.2.0/24 or 2001:db8::/32", text)
	}
	// Either the address or the length may be wrong, so reject the range instead of masking it.
	if prefix != prefix.Masked() {
		return netip.Prefix{}, fmt.Errorf("range %q has bits set past its length: write %s, or a longer length", text, prefix.Masked())
	}
	// table.find unmaps its address, so it would never match an IPv4-mapped range.
	if addr := prefix.Addr(); addr.Is4In6() {
		return netip.PrefixFrom(addr.Unmap(), prefix.Bits()-96), nil
	}
	return prefix, nil
}

func parseTerm(column, id, name string) (iplookup.Term, error) {
	n, err := strconv.ParseInt(id, 10, 32)
	if err != nil {
		return iplookup.Term{}, fmt.Errorf("%s_id %.60q is not an integer that fits in an i32", column, id)
	}
	if name == "" {
		return iplookup.Term{}, fmt.Errorf("%s is empty: give it a name", column)
	}
	return iplookup.Term{ID: int32(n), Name: name}, nil
}
