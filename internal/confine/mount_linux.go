package confine

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/procfs"
)

// These wrap the kernel's descriptor-based mount calls. No path is ever resolved
// through a symbolic link: the plan has none, so one could only have been put
// there since, by someone who wants a mount to land elsewhere.

const (
	inert    = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	readOnly = unix.MOUNT_ATTR_RDONLY
)

// openPath opens name, taken from dir. A final link is opened, not followed.
func openPath(dir int, name string) (int, error) {
	return procfs.Open(dir, name, &unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_NO_SYMLINKS,
	})
}

// inside returns a path of the sandbox relative to its root.
func inside(name string) string { return "." + name }

// gone reports whether openPath failed because the path is not as it was planned.
func gone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

// identity says what a descriptor refers to.
type identity struct {
	mode  uint16
	mount uint64
	root  bool // it is the root of that mount
	known bool // the kernel says whether it is
}

func identify(fd int) (identity, error) {
	var st unix.Statx_t
	err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE|unix.STATX_MNT_ID, &st)
	const root = unix.STATX_ATTR_MOUNT_ROOT
	return identity{st.Mode & unix.S_IFMT, st.Mnt_id, st.Attributes&root != 0, st.Attributes_mask&root != 0}, err
}

// cloneTree returns a detached copy of the mounts at fd, with attrs added to each.
func cloneTree(fd int, attrs uint64) (int, error) {
	tree, err := unix.OpenTree(fd, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH|unix.AT_RECURSIVE)
	if err != nil || attrs == 0 {
		return tree, err
	}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: attrs}); err != nil {
		closeFD(tree)
		return -1, err
	}
	return tree, nil
}

// clonePath is cloneTree for a path, taken from dir.
func clonePath(dir int, name string, attrs uint64) (int, error) {
	fd, err := openPath(dir, name)
	if err != nil {
		return -1, err
	}
	defer closeFD(fd)
	return cloneTree(fd, attrs)
}

// newFS returns a detached mount of a new file system. Options are KEY=VALUE, or FLAG.
func newFS(kind string, attrs int, options ...string) (int, error) {
	fs, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer closeFD(fs)
	for _, option := range options {
		if key, value, ok := strings.Cut(option, "="); ok {
			err = unix.FsconfigSetString(fs, key, value)
		} else {
			err = unix.FsconfigSetFlag(fs, key)
		}
		if err != nil {
			return -1, fmt.Errorf("%s: %w", option, err)
		}
	}
	if err := unix.FsconfigCreate(fs); err != nil {
		return -1, err
	}
	return unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, attrs)
}

// attach mounts tree on target. The descriptor tree then refers to that mount.
func attach(tree, target int) error {
	return unix.MoveMount(tree, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// overmount mounts a copy of target, with attrs added, on target.
func overmount(target int, attrs uint64) error {
	tree, err := cloneTree(target, attrs)
	if err != nil {
		return err
	}
	defer closeFD(tree)
	return attach(tree, target)
}

// seal makes one mount read-only, and not those below it.
func seal(fd int) error {
	return unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: readOnly})
}

// create makes an empty folder or file.
func create(dir int, name string, folder bool) error {
	if folder {
		return unix.Mkdirat(dir, name, 0o755)
	}
	return unix.Mknodat(dir, name, unix.S_IFREG|0o644, 0)
}

// makePath opens an absolute path below root, creating what is missing of it.
// It is only for the sandbox's own folders. One of those outlasts the sandbox,
// so an earlier command may have left something else in the way, which is moved.
func makePath(root int, name string, folder bool) (int, error) {
	fd, err := openPath(root, inside(name))
	if err == nil {
		id, err := identify(fd)
		if err == nil && id.mode != unix.S_IFLNK && folder == (id.mode == unix.S_IFDIR) {
			return fd, nil
		}
		closeFD(fd)
	} else if !gone(err) {
		return -1, err
	}
	slash := strings.LastIndexByte(name, '/')
	parent, blocked, base := root, err == nil, name[slash+1:]
	if slash > 0 {
		if parent, err = makePath(root, name[:slash], true); err != nil {
			return -1, err
		}
		defer closeFD(parent)
	}
	if blocked {
		if err := unix.Renameat(parent, base, parent, base+".moved"); err != nil {
			return -1, fmt.Errorf("move %s out of the way: %w", name, err)
		}
	}
	// Another sandbox with the same home may be starting too.
	if err := create(parent, base, folder); err != nil && !errors.Is(err, unix.EEXIST) {
		return -1, err
	}
	return openPath(parent, base)
}
