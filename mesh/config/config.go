// Package config reads a component's settings from layers. From the highest, they are its own
// INI file, the shared INI file, the central store's section for it, and the store's general
// section. In a file too, the component's section is above the general one.
package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/baton/baton/mesh/coord"
)

// generalSection is the section for every component. Keys before a file's first section belong to it.
const generalSection = "general"

// Options select the layers. A layer whose field is set must be readable, and the others are skipped.
type Options struct {
	// Component is the name of the component's section.
	Component string
	// File is the path of the component's own INI file.
	File string
	// SharedFile is the path of the INI file that several components read.
	SharedFile string
	// Node provides access to the central store.
	Node *coord.Node
}

// Settings are the values of the layers at the time of Load. They are safe for concurrent use.
type Settings struct{ byKey map[string]setting }

type setting struct{ value, source string }

// A section maps keys to values.
type section map[string]string

// Load reads the layers. opts may be nil.
func Load(ctx context.Context, opts *Options) (*Settings, error) {
	opts = cmp.Or(opts, &Options{})
	s, names := &Settings{map[string]setting{}}, []string{generalSection}
	if opts.Component != "" {
		names = append(names, strings.ToLower(opts.Component))
	}
	for i := 0; opts.Node != nil && i < len(names); i++ {
		values, err := downloadSection(ctx, opts.Node, names[i])
		if err != nil {
			return nil, fmt.Errorf("config: reading the store [%s]: %w", names[i], err)
		}
		s.applyLayer(values, "the store", names[i])
	}
	for _, path := range []string{opts.SharedFile, opts.File} {
		if path == "" {
			continue
		}
		sections, err := readFile(path)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			s.applyLayer(sections[name], path, name)
		}
	}
	return s, nil
}

func (s *Settings) applyLayer(values section, layerName, name string) {
	for key, value := range values {
		s.byKey[strings.ToLower(key)] = setting{value, layerName + " [" + name + "]"}
	}
}

// Source returns the layer that sets key, such as "app.ini [general]", "the store [worker]" or "the default".
func (s *Settings) Source(key string) string {
	return cmp.Or(s.byKey[strings.ToLower(key)].source, "the default")
}

// A Value is a type that a setting can have.
type Value interface {
	string | bool | int | int64 | float64 | time.Duration
}

// Get returns the value of key, ignoring case, or fallback if no layer has it. A value that is not a T is an error.
func (s *Settings) Get[T Value](key string, fallback T) (value T, err error) {
	found, ok := s.byKey[strings.ToLower(key)]
	if !ok {
		return fallback, nil
	}
	switch target := any(&value).(type) {
	case *string:
		*target = found.value
	case *bool:
		*target, err = parseBool(found.value)
	case *int:
		*target, err = strconv.Atoi(found.value)
	case *int64:
		*target, err = strconv.ParseInt(found.value, 10, 64)
	case *float64:
		*target, err = strconv.ParseFloat(found.value, 64)
		if math.IsNaN(*target) || math.IsInf(*target, 0) && err == nil {
			err = strconv.ErrSyntax
		}
	case *time.Duration:
		*target, err = time.ParseDuration(found.value)
	}
	if err != nil {
		var zero T
		return zero, fmt.Errorf("config: %s in %s is %.100q, which is not a valid %T: %w", key, found.source, found.value, value, cmp.Or(errors.Unwrap(err), err))
	}
	return value, nil
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "1", "true", "yes", "on":
		return true, nil
	case "0", "false", "no", "off":
		return false, nil
	default:
		return false, errors.New("expected true, yes, on or 1, or false, no, off or 0")
	}
}
