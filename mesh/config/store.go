package config

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/baton/baton/mesh/coord"
)

const (
	keyPrefix   = "mesh/config/"
	storeFormat = 1
)

// storedSection is a section in its JSON encoding in the store.
type storedSection struct {
	Format int     `json:"format"`
	Values section `json:"values"`
}

// Upload replaces each section of the central store that the INI file at path has, and leaves
// the others. If the file has an error, it changes nothing.
func Upload(ctx context.Context, node *coord.Node, path string) error {
	sections, err := readFile(path)
	if err != nil {
		return err
	}
	for name, values := range sections {
		text, _ := json.Marshal(storedSection{storeFormat, values}) // encoding strings cannot fail
		if err := node.Put(ctx, keyPrefix+name, text); err != nil {
			return fmt.Errorf("config: writing the store [%s]: %w", name, err)
		}
	}
	return nil
}

func downloadSection(ctx context.Context, node *coord.Node, name string) (section, error) {
	text, found, err := node.Get(ctx, keyPrefix+name)
	if err != nil || !found {
		return nil, err
	}
	var s storedSection
	err = json.Unmarshal(text, &s)
	if err == nil && s.Format != storeFormat {
		err = fmt.Errorf("the section has format %d, and this release reads only format %d", s.Format, storeFormat)
	}
	return s.Values, err
}
