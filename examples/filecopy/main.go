// Filecopy copies a file with disk tasks, several chunks at a time. It writes a temporary file, and renames
// that to the target only when it is complete and synced.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"syscall"

	"github.com/baton/baton/dispatcher"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("filecopy: ")
	chunkBytes := flag.Int("chunk", 1<<20, "the `bytes` in each read and write, up to 64 MiB")
	inFlight := flag.Int("inflight", 4, "the `number` of chunks that are copied at once, up to 64")
	flag.Parse()
	if flag.NArg() != 2 || *chunkBytes < 1 || *chunkBytes > 64<<20 || *inFlight < 1 || *inFlight > 64 {
		fmt.Fprintln(os.Stderr, "usage: filecopy [flags] SOURCE TARGET")
		flag.PrintDefaults()
		os.Exit(2)
	}
	if err := run(flag.Arg(0), flag.Arg(1), *chunkBytes, *inFlight); err != nil {
		log.Fatal(err)
	}
}

func run(sourcePath, targetPath string, chunkBytes, inFlight int) error {
	d, err := dispatcher.New(nil)
	if err != nil {
		return err
	}
	defer d.Close()
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	d.OnSignal(func(os.Signal) { cancel(errors.New("interrupted")) }, os.Interrupt, syscall.SIGTERM)

	// Without O_NONBLOCK, opening a named pipe would block before validatePaths could reject it.
	source, err := os.OpenFile(sourcePath, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := validatePaths(source, targetPath)
	if err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(targetPath))
	if err != nil {
		return err
	}
	defer dir.Close()
	tempFile, err := os.CreateTemp(dir.Name(), ".filecopy-*")
	if err != nil {
		return err
	}

	c := copier{dispatcher: d, source: source, target: tempFile, size: info.Size(), ctx: ctx, cancel: cancel}
	err = errors.Join(tempFile.Chmod(info.Mode().Perm()), c.run(chunkBytes, inFlight), tempFile.Close())
	if err == nil {
		err = os.Rename(tempFile.Name(), targetPath)
	}
	if err != nil {
		return fmt.Errorf("%s is unchanged: %w", targetPath, errors.Join(err, os.Remove(tempFile.Name())))
	}
	// The rename is durable only after the directory is synced.
	return dir.Sync()
}

// validatePaths returns the FileInfo of source, or an error if it cannot safely be copied to targetPath.
func validatePaths(source *os.File, targetPath string) (os.FileInfo, error) {
	info, err := source.Stat()
	if err != nil {
		return nil, err
	}
	targetInfo, err := os.Lstat(targetPath)
	switch {
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file", source.Name())
	case errors.Is(err, os.ErrNotExist):
	case err != nil:
		return nil, err
	case !targetInfo.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file, so it is not replaced", targetPath)
	case os.SameFile(info, targetInfo):
		return nil, fmt.Errorf("%s and %s are the same file", source.Name(), targetPath)
	}
	return info, nil
}
