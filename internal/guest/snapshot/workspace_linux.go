package snapshot

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// Workspace is a folder that can be saved and restored. Between calls it keeps
// only its journal: the host holds the tree and the stat cache.
type Workspace struct {
	// Processes, if set, lists those whose mappings the journal looks at.
	Processes func() []int
	// Masks, if set, is a path on the file system whose files cover hidden ones. A cover
	// moves with the folder that it is in, to where no list of hidden paths has it.
	Masks string

	dir     string
	journal journal

	// Tests replace these to stand in for other file systems, a full disk and a low limit.
	openUnnamed func(dir int) (int, error)
	pwrite      func(fd int, data []byte, offset int64) (int, error)
	addWatch    func(fd int, path string, events uint32) (int, error)
}

// New returns the workspace at an absolute path. It does no I/O.
func New(dir string) *Workspace {
	return &Workspace{dir: dir, openUnnamed: openUnnamed, pwrite: unix.Pwrite, addWatch: unix.InotifyAddWatch}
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
