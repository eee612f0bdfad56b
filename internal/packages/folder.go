package packages

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
)

// Folder holds one sandbox's packages. It is in the state folder, which no
// sandbox can reach, and its owner's lock on it says that it is in use.
type Folder struct {
	state string
	dir   string
	lock  *os.File
	turn  chan struct{} // held by the one install in progress
}

func foldersDir(state string) string { return filepath.Join(state, "packages", "sandboxes") }

// Open makes an empty folder.
func Open(state string) (*Folder, error) {
	f := &Folder{state: state, turn: make(chan struct{}, 1)}
	if err := f.create(); err != nil {
		return nil, fmt.Errorf("make the sandbox's package folder: %w", err)
	}
	return f, nil
}

func (f *Folder) create() (err error) {
	if err := os.MkdirAll(foldersDir(f.state), 0o700); err != nil {
		return err
	}
	if f.state, err = filepath.EvalSymlinks(f.state); err != nil { // no mount is made through a link
		return err
	}
	// Until it is locked, another process's sweep may take it for a dead one's.
	for range 10 {
		if f.dir, err = os.MkdirTemp(foldersDir(f.state), ""); err != nil {
			return err
		}
		if f.lock, err = claim(f.dir); err != nil {
			continue
		}
		// Python never looks again at a folder of its path that was missing.
		if err = os.MkdirAll(f.site(), 0o755); err != nil {
			return errors.Join(err, f.remove())
		}
		return nil
	}
	return err
}

// claim locks a folder that nobody else has locked or removed.
func claim(dir string) (*os.File, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
		_, err = os.Lstat(dir)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Path is what the sandbox mounts: view.PythonRequest.Packages.
func (f *Folder) Path() string { return filepath.Join(f.dir, "mounted") }

func (f *Folder) tree() string { return filepath.Join(f.Path(), view.PackageTree) }
func (f *Folder) site() string { return filepath.Join(f.tree(), view.PackageSite) }

// Close removes the folder, once an install in progress has ended. Cancel that first.
func (f *Folder) Close() error {
	f.turn <- struct{}{}
	defer func() { <-f.turn }()
	if f.lock == nil {
		return nil
	}
	return f.remove()
}

func (f *Folder) remove() error {
	err := errors.Join(removeAll(f.dir), f.lock.Close())
	f.lock = nil
	return err
}

// Sweep removes the folders of sandboxes whose owners were killed.
func Sweep(state string) {
	entries, _ := os.ReadDir(foldersDir(state)) // there may never have been one
	for _, e := range entries {
		dir := filepath.Join(foldersDir(state), e.Name())
		if lock, err := claim(dir); err == nil {
			_, _ = removeAll(dir), lock.Close() // the next sweep tries again
		}
	}
}

// removeAll also removes what a package's build has made read-only.
func removeAll(dir string) error {
	if err := os.RemoveAll(dir); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	_ = filepath.WalkDir(dir, func(name string, e fs.DirEntry, _ error) error {
		if e != nil && e.IsDir() {
			_ = os.Chmod(name, 0o700) // RemoveAll reports what stays
		}
		return nil
	})
	return os.RemoveAll(dir)
}
