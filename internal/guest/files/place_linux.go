package files

import (
	"errors"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/procfs"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// maxLinks is the kernel's own limit on the links in one path.
const maxLinks = 40

// place is a name in an open folder. Nothing needs to have that name yet.
type place struct {
	dir  int
	name string
	path string // absolute, and free of links
}

func (p place) close() { release(p.dir) }

// release closes a descriptor whose closing has nothing to report.
func release(fd int) { _ = unix.Close(fd) }

// procPath names an open file, for the calls that take no descriptor.
func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func openAt(dir int, name string, flags int, mode uint32, resolve uint64) (int, error) {
	how := unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Mode: uint64(mode), Resolve: resolve | unix.RESOLVE_NO_MAGICLINKS}
	for {
		// FUSE and SMB report interruptions, and a rename elsewhere can upset RESOLVE_BENEATH.
		if fd, err := procfs.Open(dir, name, &how); !errors.Is(err, unix.EINTR) && (resolve == 0 || !errors.Is(err, unix.EAGAIN)) {
			return fd, err
		}
	}
}

func readLink(dir int, name string) (string, error) {
	var buf [unix.PathMax]byte
	n, err := unix.Readlinkat(dir, name, buf[:])
	return string(buf[:max(n, 0)]), err
}

// locate finds a caller's path. With follow, a link at its end is followed too,
// even to where nothing is. The caller closes the place.
func (f *Files) locate(name wire.Text, follow bool) (place, error) {
	text, err := f.absolute(name)
	if err != nil {
		return place{}, err
	}
	for range maxLinks {
		p, err := f.locateName(text)
		if err != nil || !follow {
			return p, err
		}
		target, err := readLink(p.dir, p.name)
		if err != nil {
			return p, nil // not a link; whoever uses the place learns what it is
		}
		if p.close(); path.IsAbs(target) {
			text = target
		} else {
			text = path.Dir(p.path) + "/" + target
		}
	}
	return place{}, unix.ELOOP
}

// split separates a path's last name from its folder, cleaning neither.
func split(text string) (dir, name string) {
	dir, name = path.Split(strings.TrimRight(text, "/"))
	if name == "" || name == "." || name == ".." {
		return text, "."
	}
	return dir, name
}

func (f *Files) locateName(text string) (place, error) {
	parent, name := split(text)
	dir, err := openAt(unix.AT_FDCWD, parent, unix.O_PATH|unix.O_DIRECTORY, 0, 0)
	if err != nil {
		return place{}, f.unreachable(text, err)
	}
	return f.placeIn(dir, name)
}

// placeIn takes over an open folder, and returns the place of a name in it.
func (f *Files) placeIn(dir int, name string) (place, error) {
	resolved, err := readLink(unix.AT_FDCWD, procPath(dir))
	p := place{dir, name, path.Join(resolved, name)}
	if err == nil {
		err = guard(p)
	}
	if err == nil && foreignProc(dir, resolved) {
		err = errGuest
	}
	if err == nil && f.hidden(resolved) && f.hidden(p.path) {
		err = at(p.path, errHidden)
	}
	if err != nil {
		p.close()
		return place{}, err
	}
	return p, nil
}

// unreachable explains why the folder of a path could not be opened.
func (f *Files) unreachable(text string, cause error) error {
	target := resolveLoosely(text)
	switch {
	case f.hidden(target):
		return at(target, errHidden)
	case errors.Is(cause, unix.ENOENT):
		return at(target, errNoFolder)
	}
	return at(target, cause)
}

// resolveLoosely follows the links in a path for as far as it exists. It serves
// only to say which rule applies, and gives no access.
func resolveLoosely(text string) string {
	resolved, rest, links := "/", text, 0
	for rest != "" {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := path.Join(resolved, name)
		if strings.HasPrefix(next, "/proc/") {
			return path.Join(next, rest)
		}
		target, err := os.Readlink(next)
		if err != nil || links == maxLinks {
			resolved = next
			continue
		}
		if links, rest = links+1, target+"/"+rest; path.IsAbs(target) {
			resolved = "/"
		}
	}
	return resolved
}

// guard refuses the entries in /proc of the guest, and of all in its forks. The
// kernel hides the guests' from commands, and never from one of this guest's threads.
func guard(p place) error {
	rest, ok := strings.CutPrefix(p.path, "/proc/")
	if !ok {
		return nil
	}
	id, _, _ := strings.Cut(rest, "/")
	if _, err := strconv.Atoi(id); err != nil {
		return nil
	}
	// Each thread has a folder there too, though no listing shows it.
	if err := unix.Access("/proc/self/task/"+id, unix.F_OK); !errors.Is(err, unix.ENOENT) {
		return errGuest
	}
	ours, _ := readLink(unix.AT_FDCWD, "/proc/self/ns/pid")
	if theirs, err := readLink(unix.AT_FDCWD, "/proc/"+id+"/ns/pid"); err == nil && theirs == ours || errors.Is(err, unix.ENOENT) {
		return nil
	}
	return errGuest
}

func (p place) stat() (st unix.Stat_t, err error) {
	err = unix.Fstatat(p.dir, p.name, &st, unix.AT_SYMLINK_NOFOLLOW)
	return st, at(p.path, err)
}

func format(st *unix.Stat_t) uint32 { return st.Mode & unix.S_IFMT }

// open opens what is at a place, provided that it has the wanted format. It
// looks first, as merely opening a device or a named pipe can have effects.
func (f *Files) open(p place, want uint32, flags int) (*os.File, unix.Stat_t, error) {
	var st unix.Stat_t
	if f.hidden(p.path) {
		return nil, st, at(p.path, errHidden)
	}
	handle, err := openAt(p.dir, p.name, unix.O_PATH|unix.O_NOFOLLOW, 0, 0)
	if err != nil {
		return nil, st, at(p.path, err)
	}
	defer release(handle)
	if err := unix.Fstat(handle, &st); err != nil {
		return nil, st, err
	}
	if format(&st) != want {
		return nil, st, wrongKind(&st, want)
	}
	if foreignProc(handle, p.path) {
		return nil, st, errGuest
	}
	// Without O_NONBLOCK, a command's lease on the file would hold this up.
	fd, err := unix.Open(procPath(handle), flags|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, st, at(p.path, err)
	}
	return os.NewFile(uintptr(fd), p.path), st, nil
}

// foreignProc reports whether a file is in a /proc that came along with a
// grant. There the guest has a number that guard cannot know.
func foreignProc(fd int, name string) bool {
	var fs unix.Statfs_t
	return unix.Fstatfs(fd, &fs) == nil && fs.Type == unix.PROC_SUPER_MAGIC && !strings.HasPrefix(name+"/", "/proc/")
}

// openPath is locate and open, for reading.
func (f *Files) openPath(name wire.Text, want uint32) (*os.File, unix.Stat_t, error) {
	p, err := f.locate(name, true)
	if err != nil {
		return nil, unix.Stat_t{}, err
	}
	defer p.close()
	return f.open(p, want, unix.O_RDONLY)
}

// locateFile is locate for a file that is about to be written. If the write
// fails, undo removes the folders that were made for it.
func (f *Files) locateFile(name wire.Text, createDirs bool) (p place, undo func(), err error) {
	if strings.HasSuffix(string(name), "/") {
		return p, nil, unix.EISDIR
	}
	return f.locateNew(name, createDirs)
}

func (f *Files) locateNew(name wire.Text, createDirs bool) (p place, undo func(), err error) {
	undo = func() {}
	if p, err = f.locate(name, true); !errors.Is(err, errNoFolder) {
		return p, undo, err
	}
	missing, _ := errors.AsType[*targetError](err)
	if !createDirs {
		return p, undo, at(missing.target, errMakeFolder)
	}
	if undo, err = f.makeFolders(path.Dir(missing.target)); err != nil {
		return p, undo, at(missing.target, err)
	}
	if p, err = f.locate(name, true); err != nil {
		undo()
	}
	return p, undo, err
}

// makeFolders makes a resolved path a folder, with those above it.
func (f *Files) makeFolders(name string) (undo func(), err error) {
	undoAbove := func() {}
	p, err := f.locateName(name)
	if errors.Is(err, errNoFolder) {
		if undoAbove, err = f.makeFolders(path.Dir(name)); err != nil {
			return nil, err
		}
		p, err = f.locateName(name)
	}
	if err == nil {
		err = unix.Mkdirat(p.dir, p.name, 0o777)
		p.close()
	}
	switch {
	case errors.Is(err, unix.EEXIST):
		return undoAbove, nil
	case err != nil:
		undoAbove()
		return nil, err
	}
	return func() { _ = unix.Rmdir(name); undoAbove() }, nil // one that has been filled meanwhile stays
}
