package snapshot

import (
	"fmt"
	"io"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// source returns the verified bytes of the extent at an offset of a file.
type source func(x tree.Extent, offset int64) ([]byte, error)

func openUnnamed(dir int) (int, error) { return openAt(dir, ".", unix.O_TMPFILE|unix.O_WRONLY, 0o600) }

// createFile writes a file under no name, and names it once it is whole. Linux
// cannot link over a name, so for an instant there is none; renaming instead
// would need a temporary name, which a crash would leave in the user's folder.
func (a *applier) createFile(dir int, name string, s *tree.Step, from source) error {
	if a.disk.disposable { // which is quicker, and nobody looks until it is all done
		return a.createInPlace(dir, name, s, from)
	}
	fd, err := a.openUnnamed(dir)
	if isAny(err, unix.EOPNOTSUPP, unix.EISDIR, unix.EINVAL) {
		return a.createInPlace(dir, name, s, from)
	}
	if err != nil {
		return err
	}
	defer release(fd)
	if err := a.fill(fd, s.New, from); err != nil {
		return err
	}
	if err := a.vacate(dir, name, s.Old); err != nil {
		return err
	}
	return asConflict(unix.Linkat(unix.AT_FDCWD, procPath(fd), dir, name, unix.AT_SYMLINK_FOLLOW))
}

// createInPlace is createFile for file systems without O_TMPFILE. If it is cut
// short, the file's mode tells the next restore that it is unfinished.
func (a *applier) createInPlace(dir int, name string, s *tree.Step, from source) error {
	if err := a.vacate(dir, name, s.Old); err != nil {
		return err
	}
	fd, err := openAt(dir, name, unix.O_CREAT|unix.O_EXCL|unix.O_WRONLY, tree.PartialMode)
	if err != nil {
		return asConflict(err)
	}
	if err := a.fill(fd, s.New, from); err != nil {
		release(fd)
		return err
	}
	return unix.Close(fd) // where NFS reports a failed write
}

// fill gives an empty file the contents, time and mode of e.
func (a *applier) fill(fd int, e *tree.Entry, from source) error {
	var offset, written int64
	for _, x := range e.Extents {
		if !x.Digest.IsZero() {
			data, err := from(x, offset)
			if err != nil {
				return err
			}
			if err := a.writeAt(fd, data, offset); err != nil {
				return fmt.Errorf("write: %w", err)
			}
			written = offset + x.Size
		}
		offset += x.Size
	}
	if written < offset {
		if err := unix.Ftruncate(fd, offset); err != nil {
			return fmt.Errorf("extend to %d bytes: %w", offset, err)
		}
	}
	if err := setTime(fd, e.MTime); err != nil {
		return err
	}
	// The mode comes last: it marks the file as finished, and a write clears set-id bits.
	if err := setMode(fd, e.Mode); err != nil {
		return err
	}
	return a.disk.flushFile(fd)
}

func (a *applier) writeAt(fd int, data []byte, offset int64) error {
	for len(data) > 0 {
		n, err := restart(func() (int, error) { return a.pwrite(fd, data, offset) })
		if err != nil {
			return err
		}
		if n == 0 {
			return io.ErrShortWrite
		}
		data, offset = data[n:], offset+int64(n)
	}
	return nil
}

// link makes name another name of the step's source or, where the kernel will
// not have that, a copy of it.
func (a *applier) link(dir int, name string, s *tree.Step) error {
	changed := func() error { return conflict(fmt.Sprintf("its hard link %q is no longer as it was saved", s.Source)) }
	src, err := openBeneath(a.root, s.Source, unix.O_PATH)
	if isGone(err) {
		return changed()
	} else if err != nil {
		return err
	}
	defer release(src)
	st, err := statAt(src, "")
	if err != nil {
		return err
	}
	if st.kind() != tree.File || st.size != s.New.Size() {
		return changed()
	}

	rest := *s
	// Asking first lets the old file stay until its replacement is whole.
	if mountOf(src) == mountOf(dir) {
		if err := a.vacate(dir, name, s.Old); err != nil {
			return err
		}
		err := unix.Linkat(unix.AT_FDCWD, procPath(src), dir, name, unix.AT_SYMLINK_FOLLOW)
		if !isAny(err, unix.EXDEV, unix.EMLINK, unix.EPERM, unix.EOPNOTSUPP) {
			return asConflict(err)
		}
		rest.Old = nil
	}
	fd, err := openAt(unix.AT_FDCWD, procPath(src), unix.O_RDONLY, 0)
	if err != nil {
		return fmt.Errorf("copy %q: %w", s.Source, err)
	}
	defer release(fd)
	return a.createFile(dir, name, &rest, func(x tree.Extent, offset int64) ([]byte, error) {
		data, err := a.read(fd, x.Size, offset)
		if err == nil && !fills(data, x) {
			err = changed()
		}
		return data, err
	})
}

// mountOf identifies the mount of an open file. It is 0 for all before Linux 5.8.
func mountOf(fd int) uint64 {
	var st unix.Statx_t
	_ = unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &st)
	return st.Mnt_id
}
