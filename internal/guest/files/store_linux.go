package files

import (
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// swapFrom is the size from which a file is better swapped for its new version
// than written over, which would take long enough to be seen or cut short.
const swapFrom = 16 << 20

var buffers = sync.Pool{New: func() any { return new([pieceSize]byte) }}

// asItIs is for a file that needs no adjusting.
func asItIs(int) error { return nil }

// openOld opens the file that a write would change, or returns nil if there is
// none. Its mode and its mount decide here, as they would for a command.
// A link that is to be followed has been by now, so one that is left is to be replaced.
func (f *Files) openOld(p place) (old *os.File, link bool, err error) {
	old, st, err := f.open(p, unix.S_IFREG, unix.O_WRONLY)
	if link = format(&st) == unix.S_IFLNK; link || errors.Is(err, unix.ENOENT) {
		return nil, link, nil
	}
	return old, false, err
}

// store makes content that of the file at a place, once all of it has come. A
// new file gets perm, under the umask. Adjust is given the file that will stay.
func (f *Files) store(p place, content io.Reader, perm uint32, adjust func(fd int) error) (int64, error) {
	// A refusal should come before the content does.
	old, _, err := f.openOld(p)
	if err != nil {
		return 0, err
	} else if old != nil {
		_ = old.Close()
	}
	draft, err := f.newDraft(p, perm, old != nil)
	if err != nil {
		return 0, at(p.path, err)
	}
	defer draft.Close()
	buf := buffers.Get().(*[pieceSize]byte)
	defer buffers.Put(buf)
	size, err := io.CopyBuffer(struct{ io.Writer }{draft}, content, buf[:]) // a file would bring a smaller buffer of its own
	if err == nil && old != nil && size >= swapFrom {
		err = draft.Sync() // or a power cut could keep the swap and lose the content
	}
	if err != nil {
		return 0, at(p.path, err)
	}
	f.changing.Lock()
	defer f.changing.Unlock()
	return size, at(p.path, f.publish(p, draft, size, perm, adjust))
}

// newDraft opens a file with no name: beside its place if possible, so that it
// can simply be given one.
func (f *Files) newDraft(p place, perm uint32, replacing bool) (*os.File, error) {
	const flags = unix.O_TMPFILE | unix.O_RDWR
	fd, err := openAt(p.dir, ".", flags, perm, 0)
	// A file may be writable in a folder that is not, and NFS has no such files.
	if errors.Is(err, unix.EOPNOTSUPP) || replacing && (errors.Is(err, unix.EACCES) || errors.Is(err, unix.EROFS)) {
		if fd, err = openAt(unix.AT_FDCWD, f.home, flags, perm, 0); err != nil {
			fd, err = openAt(unix.AT_FDCWD, "/tmp", flags, perm, 0)
		}
		if errors.Is(err, unix.EOPNOTSUPP) { // gVisor has them nowhere
			fd, err = unix.MemfdCreate("draft", unix.MFD_CLOEXEC)
		}
	}
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), p.path), nil
}

func (f *Files) publish(p place, draft *os.File, size int64, perm uint32, adjust func(fd int) error) error {
	old, link, err := f.openOld(p)
	if link {
		err = unix.Unlinkat(p.dir, p.name, 0)
	}
	if err != nil {
		return err
	} else if old == nil {
		return create(p, draft, size, perm, adjust)
	}
	defer old.Close()
	if err := adjust(int(old.Fd())); err != nil {
		return err
	}
	// Linux cannot link over a name, and renaming would need a temporary one.
	if size >= swapFrom && canStandIn(draft, old) && unix.Unlinkat(p.dir, p.name, 0) == nil {
		return create(p, draft, size, perm, asItIs)
	}
	if err := writeOver(old, draft, size); err != nil {
		return err
	}
	return old.Close() // where NFS reports a failed write
}

// create names a draft or, if that is on another mount, copies it.
func create(p place, draft *os.File, size int64, perm uint32, adjust func(fd int) error) error {
	if err := adjust(int(draft.Fd())); err != nil {
		return err
	}
	err := unix.Linkat(unix.AT_FDCWD, procPath(int(draft.Fd())), p.dir, p.name, unix.AT_SYMLINK_FOLLOW)
	if !errors.Is(err, unix.EXDEV) {
		return err
	}
	fd, err := openAt(p.dir, p.name, unix.O_CREAT|unix.O_EXCL|unix.O_WRONLY, perm, 0)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), p.path)
	if err := errors.Join(adjust(fd), writeOver(file, draft, size), file.Close()); err != nil {
		_ = unix.Unlinkat(p.dir, p.name, 0)
		return err
	}
	return nil
}

// canStandIn gives draft the mode of old, and reports whether nothing would be
// lost by swapping them: no other name, no owner, no extended attribute.
func canStandIn(draft, old *os.File) bool {
	var was, is unix.Stat_t
	if unix.Fstat(int(old.Fd()), &was) != nil || unix.Fstat(int(draft.Fd()), &is) != nil {
		return false
	}
	if n, _ := unix.Flistxattr(int(old.Fd()), nil); n > 0 {
		return false
	}
	return was.Nlink == 1 && was.Dev == is.Dev && was.Uid == is.Uid && was.Gid == is.Gid &&
		unix.Fchmod(int(draft.Fd()), was.Mode&0o777) == nil
}

// writeOver changes a file's content in place, which keeps its links, owner and
// attributes. It takes the room that it needs before it destroys anything.
func writeOver(file *os.File, content io.ReaderAt, size int64) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	shared := min(size, info.Size())
	copyRange := func(from, to int64) error {
		_, err := io.Copy(io.NewOffsetWriter(file, from), io.NewSectionReader(content, from, to-from))
		return err
	}
	if err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, shared); errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return err // for its holes
	}
	if err := copyRange(shared, size); err != nil {
		return errors.Join(err, file.Truncate(info.Size()))
	}
	if err := copyRange(0, shared); err != nil {
		return err
	}
	return file.Truncate(size)
}
