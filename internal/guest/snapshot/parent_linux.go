package snapshot

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// parent is an open folder whose names are being changed.
type parent struct {
	path    string
	fd      int
	mode    uint32
	widened bool // mode has to be put back
}

// openParent opens a folder and, if its mode is all that keeps this process
// from changing it, widens that until close.
func openParent(dir int, path string) (*parent, status, error) {
	fd, err := openBeneath(dir, path, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return nil, status{}, asConflict(err)
	}
	st, err := statAt(fd, "")
	if err != nil {
		release(fd)
		return nil, st, err
	}
	p := &parent{path: path, fd: fd, mode: st.mode}
	if st.mode&unix.S_IRWXU != unix.S_IRWXU &&
		unix.Faccessat2(fd, ".", unix.R_OK|unix.W_OK|unix.X_OK, unix.AT_EACCESS) != nil {
		p.widened = setMode(fd, st.mode|unix.S_IRWXU) == nil // if not, the step will say what was refused
	}
	return p, st, nil
}

func (p *parent) close() error {
	defer release(p.fd)
	if p.widened {
		if err := setMode(p.fd, p.mode); err != nil {
			return fmt.Errorf("make %q read-only again: %w", p.path, err)
		}
	}
	return nil
}

// enter returns the folder that holds path, open until leave, and the name in it.
func (a *applier) enter(path string) (dir int, name string, err error) {
	above, name := splitPath(path)
	if a.parent != nil && a.parent.path == above {
		return a.parent.fd, name, nil
	}
	if err := a.leave(); err != nil {
		return -1, "", err
	}
	var st status
	if a.parent, st, err = openParent(a.root, above); err != nil {
		return -1, "", err
	}
	return a.parent.fd, name, a.disk.note(a.parent.fd, &st)
}

func (a *applier) leave() error {
	p := a.parent
	if p == nil {
		return nil
	}
	a.parent = nil
	return p.close()
}

// removeFolder removes a folder that earlier steps have emptied of all that was
// saved. Sockets hold no bytes and are in no tree, so they go with it.
func (a *applier) removeFolder(dir int, name string) error {
	err := unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
	if !isAny(err, unix.ENOTEMPTY, unix.EEXIST) {
		return asConflict(err)
	}
	p, _, err := openParent(dir, name)
	if err != nil {
		return err
	}
	if err := errors.Join(removeSockets(p.fd), p.close()); err != nil {
		return err
	}
	return asConflict(unix.Unlinkat(dir, name, unix.AT_REMOVEDIR))
}

// removeSockets empties a folder if it holds nothing else.
func removeSockets(dir int) error {
	fd, err := openToRead(dir, ".", unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer release(fd)
	names, err := readNames(fd)
	if err != nil {
		return err
	}
	for _, name := range names {
		st, err := statAt(dir, name)
		if err != nil {
			return asConflict(err)
		}
		if st.format != unix.S_IFSOCK {
			return conflict(fmt.Sprintf("it holds %q, which is not in the checkpoint", name))
		}
	}
	for _, name := range names {
		if err := unix.Unlinkat(dir, name, 0); err != nil {
			return asConflict(err)
		}
	}
	return nil
}
