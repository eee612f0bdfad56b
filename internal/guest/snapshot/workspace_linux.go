package snapshot

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// Workspace is a folder that can be saved and restored. It keeps no state
// between calls: the host holds the cache.
type Workspace struct {
	dir string

	// Tests replace these to stand in for other file systems and a full disk.
	openUnnamed func(dir int) (int, error)
	pwrite      func(fd int, data []byte, offset int64) (int, error)
}

// New returns the workspace at an absolute path. It does no I/O.
func New(dir string) *Workspace {
	return &Workspace{dir: dir, openUnnamed: openUnnamed, pwrite: unix.Pwrite}
}

// open returns the descriptor from which every other path is resolved.
func (w *Workspace) open() (int, error) {
	fd, err := openAt(unix.AT_FDCWD, w.dir, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return -1, fmt.Errorf("open the workspace %q: %w", w.dir, err)
	}
	return fd, nil
}

func (w *Workspace) withRoot(work func(root int) error) error {
	root, err := w.open()
	if err != nil {
		return err
	}
	defer release(root)
	return work(root)
}
