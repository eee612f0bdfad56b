package snapshot

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// restart repeats a call that a signal interrupted. FUSE and SMB report that
// even though Go's signal handlers ask the kernel to restart.
func restart[T any](call func() (T, error)) (T, error) {
	for {
		if v, err := call(); !errors.Is(err, unix.EINTR) {
			return v, err
		}
	}
}

// isAny reports whether err is one of the error numbers.
func isAny(err error, numbers ...unix.Errno) bool {
	if err == nil {
		return false
	}
	errno, ok := errors.AsType[unix.Errno](err)
	return ok && slices.Contains(numbers, errno)
}

// isGone reports whether a path no longer leads to what was seen there.
func isGone(err error) bool { return isAny(err, unix.ENOENT, unix.ENOTDIR, unix.ELOOP, unix.ENXIO) }

// isRefused reports whether something exists that this process may not read:
// by its permissions, for want of an encryption key, or under another's lease.
func isRefused(err error) bool {
	return isAny(err, unix.EACCES, unix.EPERM, unix.ENOKEY, unix.EWOULDBLOCK)
}

// release closes a descriptor whose closing has nothing to report.
func release(fd int) { _ = unix.Close(fd) }

func openAt(dir int, name string, flags int, mode uint32) (int, error) {
	return restart(func() (int, error) { return unix.Openat(dir, name, flags|unix.O_CLOEXEC, mode) })
}

// openBeneath opens a path below dir without following any symlink.
func openBeneath(dir int, path string, flags int) (int, error) {
	how := unix.OpenHow{
		Flags:   uint64(flags | unix.O_NOFOLLOW | unix.O_CLOEXEC),
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	}
	fd, err := restart(func() (int, error) { return unix.Openat2(dir, path, &how) })
	if isAny(err, unix.ENOSYS) {
		return openStepwise(dir, path, flags)
	}
	return fd, err
}

// openStepwise is openBeneath for kernels and container runtimes without openat2.
func openStepwise(dir int, path string, flags int) (int, error) {
	name, rest, more := strings.Cut(path, "/")
	if name == ".." {
		return -1, unix.EXDEV
	}
	if !more {
		return openAt(dir, name, flags|unix.O_NOFOLLOW, 0)
	}
	next, err := openAt(dir, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return -1, err
	}
	defer release(next)
	return openStepwise(next, rest, flags)
}

// openToRead opens a file or folder so as to leave no trace, and not to hang if
// a FIFO has taken its place.
func openToRead(dir int, path string, flags int) (int, error) {
	flags |= unix.O_RDONLY | unix.O_NONBLOCK | unix.O_NOCTTY
	fd, err := openBeneath(dir, path, flags|unix.O_NOATIME)
	if isAny(err, unix.EPERM) { // only the owner may keep the access time
		return openBeneath(dir, path, flags)
	}
	return fd, err
}

// procPath names an open file, for the calls that take no O_PATH descriptor.
func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// splitPath returns the folder and the name of a workspace-relative path.
func splitPath(path string) (dir, name string) {
	if i := strings.LastIndexByte(path, '/'); i >= 0 {
		return path[:i], path[i+1:]
	}
	return ".", path
}

// inode identifies a file, whatever its names.
type inode struct{ dev, ino uint64 }

// status is what matters here of a stat.
type status struct {
	inode
	format    uint32 // the S_IFMT bits
	mode      uint32 // the others
	names     uint64 // in the workspace or not
	size      int64
	allocated int64 // size, less the holes
	mtime     tree.Time
	ctime     int64 // in nanoseconds
}

// statAt describes a name in dir, or with no name the open file itself.
func statAt(dir int, name string) (status, error) {
	var st unix.Stat_t
	_, err := restart(func() (struct{}, error) {
		if name == "" {
			return struct{}{}, unix.Fstat(dir, &st)
		}
		return struct{}{}, unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW)
	})
	sec, nsec := st.Mtim.Unix()
	return status{
		inode:     inode{st.Dev, st.Ino},
		format:    st.Mode & unix.S_IFMT,
		mode:      st.Mode &^ unix.S_IFMT,
		names:     uint64(st.Nlink), //nolint:unconvert // it has 32 bits on arm64
		size:      st.Size,
		allocated: min(st.Size, st.Blocks*512),
		mtime:     tree.Time{Sec: sec, Nsec: nsec},
		ctime:     st.Ctim.Nano(),
	}, err
}

func (st *status) linked() bool { return st.names > 1 }

// kind returns Omitted for what a tree cannot hold.
func (st *status) kind() tree.Kind {
	switch st.format {
	case unix.S_IFREG:
		return tree.File
	case unix.S_IFDIR:
		return tree.Dir
	case unix.S_IFLNK:
		return tree.Symlink
	case unix.S_IFIFO:
		return tree.FIFO
	}
	return tree.Omitted
}

// sameVersion reports whether two looks at a file show no sign of a change.
func (st *status) sameVersion(other *status) bool {
	return st.inode == other.inode && st.size == other.size && st.mtime == other.mtime && st.ctime == other.ctime
}

// readNames returns the names in an open folder, sorted.
func readNames(fd int) ([]string, error) {
	var buf [32 << 10]byte
	var names []string
	for {
		n, err := restart(func() (int, error) { return unix.Getdents(fd, buf[:]) })
		if err != nil {
			return nil, err
		}
		if n == 0 {
			// A folder that changes while it is read can show a name twice.
			slices.Sort(names)
			return slices.Compact(names), nil
		}
		_, _, names = unix.ParseDirent(buf[:n], -1, names)
	}
}

func readLink(dir int, name string) (string, error) {
	var buf [unix.PathMax]byte
	n, err := restart(func() (int, error) { return unix.Readlinkat(dir, name, buf[:]) })
	if isAny(err, unix.EINVAL) {
		err = unix.ENOENT // the symlink is gone, and something else has its name
	}
	return string(buf[:max(n, 0)]), err
}

// readAt fills buf, or as much of it as the file has from offset on.
func readAt(fd int, buf []byte, offset int64) ([]byte, error) {
	for filled := 0; filled < len(buf); {
		n, err := restart(func() (int, error) { return unix.Pread(fd, buf[filled:], offset+int64(filled)) })
		if err != nil || n == 0 {
			return buf[:filled], err
		}
		filled += n
	}
	return buf, nil
}

// skipHole returns the first offset, from offset up to end, that may hold data.
func skipHole(fd int, offset, end int64) int64 {
	next, err := unix.Seek(fd, offset, unix.SEEK_DATA)
	switch {
	case isAny(err, unix.ENXIO):
		return end
	case err != nil: // the file system cannot say, so the zeros have to be read
		return offset
	}
	return min(max(next, offset), end)
}
