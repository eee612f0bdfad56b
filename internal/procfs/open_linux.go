package procfs

import (
	"errors"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Open is openat2. gVisor lacks that, so in a container it may open the file plainly, and then ask
// where that led. A link in /proc is followed then: a contained guest holds no folder that commands lack.
func Open(dir int, name string, how *unix.OpenHow) (int, error) {
	fd, err := unix.Openat2(dir, name, how)
	if !errors.Is(err, unix.ENOSYS) || !byLimit.Load() {
		return fd, err
	}
	if fd, err = unix.Openat(dir, name, int(how.Flags), uint32(how.Mode)); err != nil {
		return -1, err
	}
	if how.Resolve&unix.RESOLVE_NO_SYMLINKS != 0 && pathOf(fd) != plainPath(dir, name) {
		err = unix.ELOOP
	} else if how.Resolve&unix.RESOLVE_BENEATH != 0 && !strings.HasPrefix(pathOf(fd)+"/", strings.TrimSuffix(pathOf(dir), "/")+"/") {
		err = unix.EXDEV
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// plainPath returns where a name leads if there is no link in it.
func plainPath(dir int, name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(pathOf(dir), name)
}

func pathOf(fd int) string {
	name, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
	return name
}
