package files

import (
	"archive/tar"
	"cmp"
	"errors"
	"io"
	"path"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Mkdir serves fs.mkdir.
func (f *Files) Mkdir(in wire.MkdirParams, _ *wire.Stream) (_ struct{}, err error) {
	if err := f.KeepWithin(in.Within, in.Path); err != nil {
		return struct{}{}, err
	}
	defer f.report(&err, "make the folder", in.Path)
	p, _, err := f.locateFolder(in.Path, in.Parents, in.Parents)
	if errors.Is(err, errMakeFolder) {
		missing, _ := errors.AsType[*targetError](err)
		missing.cause = errMakeParents
	} else if err == nil {
		p.close()
	}
	return struct{}{}, err
}

// locateFolder makes a folder, and returns its place.
func (f *Files) locateFolder(name wire.Text, parents, mayExist bool) (p place, undo func(), err error) {
	p, undoParents, err := f.locateNew(name, parents)
	if err != nil {
		return p, nil, err
	}
	if f.hidden(p.path) {
		err = errHidden
	} else if err = unix.Mkdirat(p.dir, p.name, 0o777); err == nil {
		return p, func() { _ = unix.Rmdir(p.path); undoParents() }, nil
	} else if st, _ := p.stat(); mayExist && format(&st) == unix.S_IFDIR {
		return p, undoParents, nil
	}
	p.close()
	undoParents()
	return p, nil, at(p.path, err)
}

// locateLoose finds something that is about to lose its name, and makes sure
// beforehand that all of it can: a removal must not stop half-way at a rule.
func (f *Files) locateLoose(name wire.Text) (p place, err error) {
	if p, err = f.locate(name, false); err != nil {
		return p, err
	}
	switch mount := f.mountWithin(p.path); {
	case p.path == f.workspace:
		err = fault.New(fault.Invalid, "it is the workspace itself").WithHint("name what is in it")
	case p.name == ".":
		err = fault.New(fault.Invalid, "the path ends in a dot").WithHint("give the folder's own name")
	case mount != "":
		err = at(mount, errFixed)
	}
	if err != nil {
		p.close()
	}
	return p, err
}

// Remove serves fs.remove.
func (f *Files) Remove(in wire.RemoveParams, s *wire.Stream) (_ struct{}, err error) {
	if err := f.keepWithin(in.Within, in.Path, false); err != nil {
		return struct{}{}, err
	}
	defer f.report(&err, "remove", in.Path)
	p, err := f.locateLoose(in.Path)
	if err != nil {
		return struct{}{}, err
	}
	defer p.close()
	if in.Recursive {
		return struct{}{}, f.removeAll(p, s.Yield)
	}
	st, err := p.stat()
	if err == nil {
		err = unlink(&node{place: p, st: st})
	}
	return struct{}{}, at(p.path, err)
}

func unlink(n *node) error {
	if format(&n.st) == unix.S_IFDIR {
		return unix.Unlinkat(n.dir, n.name, unix.AT_REMOVEDIR)
	}
	return unix.Unlinkat(n.dir, n.name, 0)
}

func (f *Files) removeAll(p place, yield func() error) error {
	w := walker{Files: f, yield: yield, leave: unlink, visit: func(n *node) error {
		if format(&n.st) == unix.S_IFDIR {
			return nil
		}
		return unlink(n)
	}}
	return w.walk(p, ".")
}

// Move serves fs.move.
func (f *Files) Move(in wire.MoveParams, s *wire.Stream) (_ struct{}, err error) {
	if err := cmp.Or(f.keepWithin(in.Within, in.Source, false), f.keepWithin(in.Within, in.Target, false)); err != nil {
		return struct{}{}, err
	}
	defer f.report(&err, "move "+printable.Argument(string(in.Source))+" to", in.Target)
	from, err := f.locateLoose(in.Source)
	if err != nil {
		return struct{}{}, err
	}
	defer from.close()
	if _, err := from.stat(); err != nil {
		return struct{}{}, err
	}
	if err := writable(from); err != nil {
		return struct{}{}, err
	}
	to, err := f.locate(in.Target, false)
	if err != nil {
		return struct{}{}, err
	}
	defer to.close()
	if err = rename(from, to, in.Overwrite); errors.Is(err, unix.EXDEV) {
		err = f.moveAcross(from, to, in.Overwrite, s.Yield)
	}
	switch {
	case errors.Is(err, unix.EEXIST) && !in.Overwrite:
		err = fault.New(fault.Conflict, "the target exists").WithHint("set overwrite to replace it")
	case errors.Is(err, unix.EINVAL):
		err = fault.New(fault.Invalid, "a folder cannot go into itself")
	}
	return struct{}{}, at(to.path, err)
}

// writable asks whether names can be made and removed beside a place.
func writable(p place) error {
	return at(p.path, unix.Faccessat(p.dir, ".", unix.W_OK|unix.X_OK, 0))
}

func rename(from, to place, overwrite bool) error {
	if !overwrite {
		if err := unix.Renameat2(from.dir, from.name, to.dir, to.name, unix.RENAME_NOREPLACE); !errors.Is(err, unix.EINVAL) {
			return err
		}
		if _, err := to.stat(); err == nil { // NFS does not know the flag
			return unix.EEXIST
		}
	}
	return unix.Renameat(from.dir, from.name, to.dir, to.name)
}

// moveAcross copies to another mount, and removes the source once all of it is there.
func (f *Files) moveAcross(from, to place, overwrite bool, yield func() error) error {
	source, err := from.stat()
	if err != nil {
		return err
	}
	old, err := to.stat()
	existed, folder := err == nil, format(&source) == unix.S_IFDIR
	switch {
	case !existed:
	case !overwrite:
		return unix.EEXIST
	case old.Dev == source.Dev && old.Ino == source.Ino:
		return fault.New(fault.Invalid, "they are the same file")
	case f.mountWithin(to.path) != "":
		return at(f.mountWithin(to.path), errFixed)
	case folder:
		if err := unix.Unlinkat(to.dir, to.name, unix.AT_REMOVEDIR); err != nil {
			return err
		}
	}
	u := &unpacker{Files: f, root: to.dir, path: path.Dir(to.path), faithful: true}
	if _, err = f.pack(from, yield, true, func(h *tar.Header, content io.Reader) error {
		h.Name = path.Join(to.name, h.Name)
		return u.put(h, content)
	}); err == nil {
		err = u.finish()
	}
	keepOn := func() error { return nil }
	if err != nil {
		if folder && len(u.folders) > 0 {
			_ = f.removeAll(to, keepOn) // the source still has it all
		}
		return err
	}
	return f.removeAll(from, keepOn)
}
