package files

import (
	"errors"
	"io/fs"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// node is something that a walk has come to.
type node struct {
	place
	rel string // from the start of the walk, which itself is "."
	st  unix.Stat_t
}

// walker visits a tree by name, following no link.
type walker struct {
	*Files
	// yield is called at each step. It ends the walk if the caller has given up.
	yield func() error
	// visit comes before a folder's contents, and may return fs.SkipDir.
	visit func(*node) error
	// locked, if set, is told of a folder that cannot be entered, which is then no failure.
	locked func(*node)
	// leave, if set, comes after a folder's contents.
	leave func(*node) error
}

func (w *walker) walk(p place, rel string) error {
	if err := w.yield(); err != nil {
		return err
	}
	st, err := p.stat()
	if errors.Is(err, unix.ENOENT) && rel != "." {
		return nil // it has gone since its folder was read
	} else if err != nil {
		return err
	}
	n := &node{p, rel, st}
	if err = w.visit(n); errors.Is(err, fs.SkipDir) {
		return nil
	} else if err == nil && format(&st) == unix.S_IFDIR {
		err = w.descend(n)
	}
	return at(p.path, err)
}

func (w *walker) descend(n *node) error {
	dir, _, err := w.open(n.place, unix.S_IFDIR, unix.O_RDONLY)
	if err == nil {
		defer dir.Close()
		err = unix.Faccessat(int(dir.Fd()), ".", unix.X_OK, 0) // it may be readable and no more
	}
	switch {
	case err == nil:
	case n.rel == ".":
		return err
	case errors.Is(err, unix.ENOENT):
		return nil
	case w.locked != nil && (errors.Is(err, unix.EACCES) || errors.Is(err, errHidden) || errors.Is(err, errGuest)):
		w.locked(n)
		return nil
	default:
		return err
	}
	names, err := dir.Readdirnames(-1)
	if err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		child := place{int(dir.Fd()), name, path.Join(n.path, name)}
		if len(child.path) >= unix.PathMax {
			return unix.ENAMETOOLONG // which also bounds the depth, and the open folders
		}
		if guard(child) != nil {
			continue
		}
		if err := w.walk(child, path.Join(n.rel, name)); err != nil {
			return err
		}
	}
	if w.leave != nil {
		return w.leave(n)
	}
	return nil
}
