package packages

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/lease"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Each install makes a new set of packages. The tree that it replaces is shelved
// until the folder closes, so a checkpoint need only name its set. Trees share
// their files, and nothing writes to those.

func (c *contents) set() wire.PackageSet {
	set := wire.PackageSet{ID: rand.Text(), Packages: c.packages()}
	for _, p := range set.Packages {
		if c.dists[p.Name].fromURL {
			set.FromURL = append(set.FromURL, p.Name)
		}
	}
	return set
}

const shelfPrefix = "shelved-"

func (f *Folder) shelf(set wire.PackageSet) string {
	return filepath.Join(f.dir, shelfPrefix+cmp.Or(set.ID, "empty"))
}

// replace mounts the tree in dir, and shelves the present one. The caller holds mu.
func (f *Folder) replace(dir string, set wire.PackageSet) error {
	if err := f.label(dir, set); err != nil {
		return err
	}
	shelf := f.shelf(f.current)
	if err := os.Rename(dir, shelf); err != nil {
		return err
	}
	if err := exchange(shelf, f.tree()); err != nil {
		return errors.Join(err, os.Rename(shelf, dir))
	}
	f.current = set
	return nil
}

// Current names what is installed now.
func (f *Folder) Current() wire.PackageSet {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.current
}

// Follow lets Select take the sets of another folder, and of those that it follows, while they are open.
func (f *Folder) Follow(parent *Folder) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.parent = parent
}

// Select makes an earlier set the current one, at one instant. If its files are
// no longer to be had, the error is a fault.NotFound.
func (f *Folder) Select(ctx context.Context, set wire.PackageSet) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if set.ID == f.current.ID {
		return nil
	}
	dir := f.shelf(set)
	_, err := os.Lstat(dir)
	for from := f.parent; from != nil && errors.Is(err, fs.ErrNotExist); {
		from, err = from.lend(ctx, set, dir)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return fault.New(fault.NotFound, "they went with the sandbox that installed them")
	} else if err != nil {
		return err
	}
	return f.replace(dir, set)
}

// lend links a set's tree into dir, and returns the next folder to ask.
func (f *Folder) lend(ctx context.Context, set wire.PackageSet, dir string) (*Folder, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	tree := f.shelf(set)
	if set.ID == f.current.ID {
		tree = f.tree()
	}
	files, err := readContents(tree)
	if err == nil {
		if err = files.link(ctx, dir); err != nil {
			err = errors.Join(err, lease.RemoveAll(dir))
		}
	}
	return f.parent, err
}

// Reinstall replaces what is installed by the versions that a set names. If it
// fails, the folder is as it was.
func (f *Folder) Reinstall(ctx context.Context, r Request, set wire.PackageSet) error {
	if len(set.FromURL) > 0 { // an index may have something else under that name
		return fault.New(fault.Unsupported, "%s came from a URL, which is not recorded", set.FromURL[0])
	}
	for _, p := range set.Packages {
		r.Requirements = append(r.Requirements, fmt.Sprintf("%s==%s", p.Name, p.Version))
	}
	before := f.Current()
	err := f.Select(ctx, wire.PackageSet{})
	if err == nil {
		_, err = f.Install(ctx, r)
	}
	if err != nil {
		return errors.Join(err, f.Select(ctx, before))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if slices.Equal(f.current.Packages, set.Packages) {
		f.current = set // so that the next restore finds it here
		return f.label(f.tree(), set)
	}
	return nil
}
