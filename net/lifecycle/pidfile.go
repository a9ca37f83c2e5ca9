package lifecycle

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
)

func formatPIDLine() string { return strconv.Itoa(os.Getpid()) + "\n" }

// writePIDFile renames a temporary file, so that a reader never sees an empty file.
func (p *process) writePIDFile() error {
	if p.PIDFile == "" {
		return nil
	}
	tempFile, err := os.CreateTemp(filepath.Dir(p.PIDFile), filepath.Base(p.PIDFile))
	if err == nil {
		defer os.Remove(tempFile.Name())
		_, err = tempFile.WriteString(formatPIDLine())
		// A monitor may run as another user.
		err = errors.Join(err, tempFile.Chmod(0o644), tempFile.Close())
		if err == nil {
			err = os.Rename(tempFile.Name(), p.PIDFile)
		}
	}
	if err != nil {
		return fmt.Errorf("cannot write the pid file %s: %w", p.PIDFile, err)
	}
	return nil
}

// removePIDFile keeps a file that another process has written since.
func (p *process) removePIDFile() {
	if text, err := os.ReadFile(p.PIDFile); err == nil && string(text) == formatPIDLine() {
		_ = os.Remove(p.PIDFile) // a stale file is harmless
	}
}
