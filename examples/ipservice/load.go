package main

import (
	_ "embed"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/baton/baton/examples/ipservice/iplookup"
)

//go:embed ranges.csv
var defaultTable string

// encoding/csv also reports a wrong separator or line ending as a quote error.
const quoteErrorHint = `quote whole fields, write a quote in one as "", separate them with commas (not semicolons or tabs), ` +
	"and end lines with LF or CRLF (not CR alone)"

// loadTable reads the file at path, or the embedded table if path is empty.
func loadTable(path string) (*table, error) {
	if path == "" {
		return parseTable("ranges.csv", strings.NewReader(defaultTable))
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return parseTable(path, file)
}

// parseTable reads a table in CSV format. name is the file name in error messages.
func parseTable(name string, input io.Reader) (*table, error) {
	// Spreadsheets start UTF-8 and UTF-16 files with a byte order mark.
	records := csv.NewReader(transform.NewReader(input, unicode.BOMOverride(transform.Nop)))
	records.Comment = '#'
	records.FieldsPerRecord = -1
	records.TrimLeadingSpace = true

	b := tableBuilder{pairsByPrefix: map[netip.Prefix][]keyValue{}, keys: termRegistry[int32]{}, values: termRegistry[valueID]{}}
	for {
		record, err := records.Read()
		if err == io.EOF {
			break
		}
		if parseErr, ok := errors.AsType[*csv.ParseError](err); ok {
			return nil, fmt.Errorf("%s:%d: %w: %s", name, parseErr.StartLine, parseErr.Err, quoteErrorHint)
		}
		if err != nil {
			return nil, err
		}
		line, _ := records.FieldPos(0)
		if err := b.addRecord(record, line); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", name, line, err)
		}
	}
	if len(b.pairsByPrefix) == 0 {
		return nil, fmt.Errorf("%s: the table has no rows: write lines of %s, each terminated by LF or CRLF", name, csvHeader)
	}
	return newTable(b.pairsByPrefix), nil
}

// A tableBuilder accumulates the rows of a table.
type tableBuilder struct {
	pairsByPrefix map[netip.Prefix][]keyValue
	keys          termRegistry[int32]
	values        termRegistry[valueID]
}

// A valueID includes the key's id, because value ids are unique only within a key.
type valueID struct{ key, value int32 }

func (b *tableBuilder) addRecord(record []string, line int) error {
	fields := trimFields(record)
	if len(fields) == 0 || isHeader(fields) {
		return nil
	}
	r, err := parseRow(fields)
	if err != nil {
		return err
	}
	key, err := b.keys.intern(r.key.ID, r.key, line)
	if err != nil {
		return fmt.Errorf("key_id %w", err)
	}
	value, err := b.values.intern(valueID{r.key.ID, r.value.ID}, r.value, line)
	if err != nil {
		return fmt.Errorf("value_id %w", err)
	}
	b.pairsByPrefix[r.prefix] = append(b.pairsByPrefix[r.prefix], keyValue{key, value})
	return nil
}

// A termRegistry interns terms by id, so that an id has the same name in every response.
type termRegistry[ID comparable] map[ID]*termDefinition

type termDefinition struct {
	term iplookup.Term
	line int
}

func (g termRegistry[ID]) intern(id ID, term iplookup.Term, line int) (*iplookup.Term, error) {
	first, ok := g[id]
	if !ok {
		first = &termDefinition{term, line}
		g[id] = first
	}
	if first.term != term {
		// %+q escapes non-ASCII characters, which distinguishes names that look identical.
		return nil, fmt.Errorf("%d is %+q here but %+q on line %d: give each id one name", term.ID, term.Name, first.term.Name, first.line)
	}
	return &first.term, nil
}
