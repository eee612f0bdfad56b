package packages

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/lease"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Folder holds one sandbox's packages. It is in the state folder, which no
// sandbox can reach, and its owner's lock on it says that it is in use.
type Folder struct {
	state string
	dir   string
	lock  *lease.Folder // nil if it is kept, or closed
	kept  bool
	turn  chan struct{} // held by the one install in progress
	// closed is set by whoever has the turn.
	closed bool

	mu      sync.Mutex // guards the rest, and the trees
	current wire.PackageSet
	parent  *Folder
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
	if f.lock, err = lease.New(foldersDir(f.state)); err != nil {
		return err
	}
	f.dir = f.lock.Path
	if err := f.furnish(); err != nil {
		return errors.Join(err, f.remove())
	}
	return nil
}

func (f *Folder) furnish() (err error) {
	if f.state, err = filepath.EvalSymlinks(f.state); err != nil { // no mount is made through a link
		return err
	}
	return os.MkdirAll(f.site(), 0o755) // Python never looks again at a folder of its path that was missing
}

// Path is what the sandbox mounts: view.PythonRequest.Packages.
func (f *Folder) Path() string { return filepath.Join(f.dir, "mounted") }

func (f *Folder) tree() string { return filepath.Join(f.Path(), view.PackageTree) }
func (f *Folder) site() string { return filepath.Join(f.tree(), view.PackageSite) }

// Close removes the folder unless it is kept, once an install in progress has ended. Cancel that first.
func (f *Folder) Close() error {
	f.turn <- struct{}{}
	defer func() { <-f.turn }()
	if f.closed = true; f.lock == nil {
		return nil
	}
	return f.remove()
}

func (f *Folder) remove() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.lock.Remove()
	f.lock = nil
	return err
}

// Sweep removes the folders of sandboxes whose owners were killed.
func Sweep(state string) {
	for dead := range lease.Expired(foldersDir(state)) {
		_ = dead.Remove() // the next sweep tries again
	}
}
