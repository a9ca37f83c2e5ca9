package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

type note struct {
	ID          string   `json:"id"`
	Text        string   `json:"text"`
	Attachments []string `json:"attachments"`
}

// A store has no in-memory state, and modifies files only by renaming and appending. The old and the new
// process can therefore share it during a restart, without a lock.
//
//	notes/ID              a note's text
//	attachments/ID/NAME
//	drafts/               files that are still being written
//	events                a line of JSON for each change
type store struct{ dir string }

var validName = regexp.MustCompile(`^\w[\w.-]{0,99}$`)

func defaultDataDir() string {
	if dir := os.Getenv("STATE_DIRECTORY"); dir != "" {
		return dir // systemd's StateDirectory
	}
	if dir := os.Getenv("XDG_STATE_HOME"); dir != "" {
		return filepath.Join(dir, "baton-notes")
	}
	if home, err := os.UserHomeDir(); err == nil {
		return filepath.Join(home, ".local", "state", "baton-notes")
	}
	return filepath.Join(os.TempDir(), fmt.Sprint("baton-notes-", os.Getuid()))
}

func openStore(dir string) (*store, error) {
	s := &store{dir}
	for _, name := range []string{"notes", "attachments", "drafts"} {
		if err := os.MkdirAll(s.joinPath(name), 0o700); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *store) joinPath(parts ...string) string {
	return filepath.Join(s.dir, filepath.Join(parts...))
}

func validateNames(names ...string) error {
	for _, name := range names {
		if !validName.MatchString(name) {
			return badRequestError(fmt.Sprintf("invalid name %.100q: it must be up to 100 letters, digits, dots and dashes, and start with a letter or digit", name))
		}
	}
	return nil
}

func (s *store) createNote(text string) (note, error) {
	// The id starts with the time, so that a directory listing is in creation order.
	id := fmt.Sprintf("%016x-%.8s", time.Now().UnixNano(), rand.Text())
	if err := s.writeAtomically(s.joinPath("notes", id), strings.NewReader(text)); err != nil {
		return note{}, err
	}
	return note{ID: id, Text: text, Attachments: []string{}}, s.appendEvent(event{Note: id})
}

func (s *store) getNote(id string) (note, error) {
	if err := validateNames(id); err != nil {
		return note{}, err
	}
	text, err := os.ReadFile(s.joinPath("notes", id))
	if err != nil {
		return note{}, err
	}
	found := note{ID: id, Text: string(text), Attachments: []string{}}
	entries, err := os.ReadDir(s.joinPath("attachments", id))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return note{}, err
	}
	for _, entry := range entries {
		found.Attachments = append(found.Attachments, entry.Name())
	}
	return found, nil
}

func (s *store) listNotes() ([]note, error) {
	entries, err := os.ReadDir(s.joinPath("notes"))
	notes := make([]note, len(entries))
	for i := 0; err == nil && i < len(entries); i++ {
		notes[i], err = s.getNote(entries[i].Name())
	}
	return notes, err
}

func (s *store) saveAttachment(id, name string, content io.Reader) error {
	if err := validateNames(id, name); err != nil {
		return err
	}
	if _, err := os.Stat(s.joinPath("notes", id)); err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(s.joinPath("attachments", id), 0o700), syncDir(s.joinPath("attachments"))); err != nil {
		return err
	}
	if err := s.writeAtomically(s.joinPath("attachments", id, name), content); err != nil {
		return err
	}
	return s.appendEvent(event{Note: id, Attachment: name})
}

func (s *store) openAttachment(id, name string) (*os.File, error) {
	if err := validateNames(id, name); err != nil {
		return nil, err
	}
	return os.Open(s.joinPath("attachments", id, name))
}

// writeAtomically creates or replaces the file at path with a rename, and returns once it is durable.
func (s *store) writeAtomically(path string, content io.Reader) error {
	tempFile, err := os.CreateTemp(s.joinPath("drafts"), "")
	if err != nil {
		return err
	}
	defer os.Remove(tempFile.Name())
	defer tempFile.Close()
	if _, err := io.Copy(tempFile, content); err != nil {
		return err
	}
	if err := tempFile.Sync(); err != nil {
		return err
	}
	if err := os.Rename(tempFile.Name(), path); err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
