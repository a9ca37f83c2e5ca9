package config

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"
)

// The syntax is parsed here because gopkg.in/ini.v1 cannot be configured for it. That library drops text after
// a section header or a closing backquote, takes a bracket in a comment for the end of the header, and lets an
// unclosed backquote consume later lines. Its errors have no line number, and quote values, which may be secrets.

const (
	spacePattern   = `[\s\p{Zs}]`
	commentPattern = `(?:` + spacePattern + `+[#;].*)?$`
)

var (
	sectionLine = regexp.MustCompile(`^\[([^\[\]]*)\]` + spacePattern + `*(?:[#;].*)?$`)
	keyLine     = regexp.MustCompile(`^([\pL\pN_][\pL\pM\pN_./-]*)` + spacePattern + `*[=:]` + spacePattern + `*(.*)$`)
	// valueAndComment has one group each for a double-quoted, a single-quoted and an unquoted value.
	valueAndComment = regexp.MustCompile(`^(?:[#;](?:` + spacePattern + `.*)?|"([^"]*)"|'([^']*)'|([^"'“”„‘’` + "`" + `].*?)??)` + commentPattern)

	lineEndings = strings.NewReplacer("\r\n", "\n", "\r", "\n")
)

func readFile(path string) (map[string]section, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("config: %w", err)
	}
	sections, err := parseFile(text)
	if err != nil {
		return nil, fmt.Errorf("config: %s: %w", path, err)
	}
	return sections, nil
}

// parseFile returns the sections of an INI file. Section names and keys are in lower case.
func parseFile(text []byte) (map[string]section, error) {
	if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("the file is not UTF-8 text; save it as UTF-8")
	}
	p := parser{sections: map[string]section{}, sectionName: generalSection}
	for i, line := range strings.Split(lineEndings.Replace(string(text)), "\n") {
		if err := p.parseLine(line); err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
	}
	return p.sections, nil
}

// A parser collects the sections of one file. Its errors never quote a value.
type parser struct {
	sections    map[string]section
	sectionName string // of the section that the next key belongs to
}

func (p *parser) parseLine(line string) error {
	// Concatenated files can have a byte-order mark each.
	line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff"))
	switch {
	case line == "" || line[0] == '#' || line[0] == ';':
		return nil
	case line[0] == '[':
		return p.parseSectionHeader(line)
	default:
		return p.parseKeyValue(line)
	}
}

func (p *parser) parseSectionHeader(line string) error {
	match := sectionLine.FindStringSubmatch(line)
	if match == nil || strings.TrimSpace(match[1]) == "" {
		return errors.New("a section header must be [name], followed by at most a comment")
	}
	p.sectionName = strings.ToLower(strings.TrimSpace(match[1]))
	if p.sectionName == "default" {
		// It is not created while it has no keys, so that it does not make Upload clear the general section.
		p.sectionName = generalSection
		return nil
	}
	p.ensureSection()
	return nil
}

func (p *parser) parseKeyValue(line string) error {
	match := keyLine.FindStringSubmatch(line)
	if match == nil {
		return errors.New("expected key = value with a key of one word, a [section], or a comment after # or ;")
	}
	groups := valueAndComment.FindStringSubmatch(match[2])
	if groups == nil {
		return fmt.Errorf(`the value of %s starts with a quote, so all of it must be enclosed in "double" or 'single' straight quotes`, match[1])
	}
	key, value := strings.ToLower(match[1]), strings.Join(groups[1:], "") // at most one group has matched
	values := p.ensureSection()
	if previous, isDuplicate := values[key]; isDuplicate && previous != value {
		return fmt.Errorf("[%s] has two different values for %s", p.sectionName, key)
	}
	values[key] = value
	return nil
}

// ensureSection returns the current section, which it creates if necessary.
func (p *parser) ensureSection() section {
	if p.sections[p.sectionName] == nil {
		p.sections[p.sectionName] = section{}
	}
	return p.sections[p.sectionName]
}
