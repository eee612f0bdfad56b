package confine

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// rootBuilder assembles the sandbox's file system. On error its descriptors are
// left to the exit that follows.
type rootBuilder struct {
	Setup
	root   int
	own    int // the mount that OwnDir is in
	covers *covers
}

// buildRoot replaces the process's file system with the planned one, and gives
// box its covers and descriptors. The caller must then dropOldRoot.
func buildRoot(setup Setup, box *Sandbox) (err error) {
	// Private, so that what the host mounts later does not appear, writable, in a read-only grant.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fault.New(fault.Unsupported, "cannot mount in a user namespace: %w", err)
	}
	if name := setup.Plan.Hostname; name != "" {
		if err := unix.Sethostname([]byte(name)); err != nil {
			return fmt.Errorf("set the host name: %w", err)
		}
	}
	if setup.Plan.Overlay.At != "" {
		if box.Upper, err = mountOverlay(setup.Plan.Overlay); err != nil {
			return err
		}
	}
	if setup.Lasting {
		if box.uncovered, err = keepUncovered(setup.Plan.Source); err != nil {
			return fmt.Errorf("mount %s: %w", setup.Plan.Workspace, err)
		}
	}
	b := &rootBuilder{Setup: setup}
	if err := b.found(box); err != nil {
		return fault.New(fault.Unsupported, "cannot make the sandbox's root: %w", err)
	}
	if b.covers, err = newCovers(b.root); err != nil {
		return fmt.Errorf("make the masks: %w", err)
	}
	box.covers = b.covers
	if err := b.mountProc(); err != nil {
		return fault.New(fault.Unsupported, "cannot mount a /proc for the sandbox: %w", err)
	}
	if !setup.FilesOnly {
		if err := b.furnish(); err != nil {
			return fmt.Errorf("make /dev: %w", err)
		}
	}
	if err := b.writeOwn(box.Sockets); err != nil {
		return fmt.Errorf("fill %s: %w", view.OwnDir, err)
	}
	for _, m := range setup.Plan.Mounts {
		if err := b.mount(m); err != nil {
			return fmt.Errorf("mount %s: %w", m.Path, err)
		}
	}
	for _, link := range setup.Plan.Links {
		if err := b.link(link); err != nil {
			return fmt.Errorf("link %s: %w", link.Path, err)
		}
	}
	if err := errors.Join(b.covers.sealMasks(), seal(b.root), seal(b.own), pivot(b.root)); err != nil {
		return fault.New(fault.Unsupported, "cannot enter the sandbox's root: %w", err)
	}
	return nil
}

// found mounts the root folder. A live fork has its parent's, which has all the
// mount points already, and another file system for what is its own.
func (b *rootBuilder) found(box *Sandbox) (err error) {
	if !b.Nested {
		b.root, err = newRoot(newFS("tmpfs", inert, "mode=0755"))
		b.own = b.root
		return err
	}
	if b.root, err = newRoot(box.inherit()); err != nil {
		return err
	}
	if b.own, err = newFS("tmpfs", inert, "mode=0755"); err != nil {
		return err
	}
	return place(b.root, b.own, view.OwnDir, false)
}

// newRoot mounts a tree on top of the old root, where absolute paths do not see it.
func newRoot(tree int, err error) (int, error) {
	if err == nil {
		err = unix.MoveMount(tree, "", unix.AT_FDCWD, "/", unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	return tree, err
}

func pivot(root int) error {
	if err := unix.Fchdir(root); err != nil {
		return err
	}
	return unix.PivotRoot(".", ".")
}

// dropOldRoot removes the host's file system, which the pivot left on top of the
// new root. No path leads to it but through "..".
func dropOldRoot() error {
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return fault.New(fault.Unsupported, "cannot let go of the host's root: %w", err)
	}
	return nil
}

func (b *rootBuilder) mount(m view.Mount) error {
	var tree int
	var err error
	switch m.Kind {
	case view.Mask, view.Protect:
		return b.covers.add(m)
	case view.Replace:
		if m.Make {
			if tree, err = makePath(b.root, m.Path, false); err != nil {
				return err
			}
			closeFD(tree)
		}
		return b.covers.add(m)
	case view.Scratch:
		options := []string{"mode=1777"}
		if memory := b.Unenforced.Memory; memory > 0 {
			options = append(options, "size="+strconv.FormatInt(int64(memory), 10))
		}
		tree, err = newFS("tmpfs", inert, options...)
	case view.Device:
		// Read-only stops root from changing the node's mode, and nobody from using it.
		tree, err = clonePath(unix.AT_FDCWD, m.Source, unix.MOUNT_ATTR_NOSUID|readOnly)
	case view.Bind:
		attrs := uint64(inert)
		if !m.Writable {
			attrs |= readOnly
		}
		tree, err = clonePath(unix.AT_FDCWD, m.Source, attrs)
		if m.Optional && gone(err) {
			return nil
		}
	}
	if err != nil {
		return err
	}
	if err := place(b.root, tree, m.Path, m.Make); err != nil || len(m.Pins) == 0 {
		closeFD(tree)
		if m.Kind == view.Scratch && gone(err) {
			return nil // a grant supplies the folder above, and the host has no such folder in it
		}
		return err
	}
	// A folder cannot be renamed while it is a mount point anywhere in the
	// namespace. So the pins go on a copy that nobody sees, under this one. On the
	// visible copy they would make each rename across them fail with EXDEV.
	if err := overmount(tree, 0); err != nil {
		return err
	}
	b.covers.addPins(tree, m)
	return nil
}

// place mounts tree at a path of the sandbox.
func place(root, tree int, name string, makeIt bool) error {
	id, err := identify(tree)
	if err != nil {
		return err
	}
	var target int
	if makeIt {
		target, err = makePath(root, name, id.mode == unix.S_IFDIR)
	} else {
		target, err = openPath(root, inside(name))
	}
	if err != nil {
		return err
	}
	defer closeFD(target)
	return attach(tree, target)
}

func (b *rootBuilder) placeFS(name, kind string, attrs int, options ...string) error {
	tree, err := newFS(kind, attrs, options...)
	if err != nil {
		return err
	}
	defer closeFD(tree)
	return place(b.root, tree, name, true)
}

func (b *rootBuilder) link(link view.Link) error {
	dir := b.root
	if parent := path.Dir(link.Path); parent != "/" {
		var err error
		if dir, err = makePath(b.root, parent, true); err != nil {
			return err
		}
		defer closeFD(dir)
	}
	name := path.Base(link.Path)
	err := unix.Symlinkat(link.Target, dir, name)
	if !errors.Is(err, unix.EEXIST) {
		return err
	}
	// In the private home: our own link of last time, or something of the user's, which stays.
	var old [unix.PathMax]byte
	if n, err := unix.Readlinkat(dir, name, old[:]); err == nil && string(old[:n]) != link.Target {
		return errors.Join(unix.Unlinkat(dir, name, 0), unix.Symlinkat(link.Target, dir, name))
	}
	return nil
}

// mountProc mounts a /proc in which commands see only each other. The kernel
// lets user 0 change settings there without any capability, so for root all
// that is not about a process is read-only or masked.
func (b *rootBuilder) mountProc() error {
	if err := b.placeFS("/proc", "proc", inert|unix.MOUNT_ATTR_NOEXEC, "hidepid=ptraceable"); err != nil || b.FilesOnly {
		return err
	}
	mounts := []view.Mount{{Kind: view.Protect, Path: "/proc/sys"}, {Kind: view.Mask, Path: "/proc/keys"}}
	if os.Geteuid() == 0 {
		more, err := b.rootsProcFiles()
		if err != nil {
			return err
		}
		mounts = append(mounts, more...)
	}
	for _, m := range mounts {
		if err := b.covers.once(m); err != nil {
			return fmt.Errorf("%s: %w", m.Path, err)
		}
	}
	return nil
}

func (b *rootBuilder) rootsProcFiles() ([]view.Mount, error) {
	fd, err := unix.Openat(b.root, "proc", unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	proc := os.NewFile(uintptr(fd), "/proc")
	defer proc.Close()
	names, err := proc.Readdirnames(-1)
	if err != nil {
		return nil, err
	}
	var mounts []view.Mount
	for _, name := range names {
		var st unix.Stat_t
		switch err := unix.Fstatat(fd, name, &st, unix.AT_SYMLINK_NOFOLLOW); {
		case err != nil:
			return nil, err
		case name == "1" || name == "sys" || st.Mode&unix.S_IFMT == unix.S_IFLNK:
		case st.Mode&0o004 == 0:
			mounts = append(mounts, view.Mount{Kind: view.Mask, Path: "/proc/" + name})
		default:
			// Not only what is writable now: an owner can change a mode, and that is machine-wide.
			mounts = append(mounts, view.Mount{Kind: view.Protect, Path: "/proc/" + name})
		}
	}
	return mounts, nil
}

// furnish makes /dev, with terminals of its own.
func (b *rootBuilder) furnish() error {
	for _, device := range view.Devices() {
		if err := b.mount(view.Mount{Kind: view.Device, Path: device, Source: device, Make: true}); err != nil && !gone(err) {
			return fmt.Errorf("%s: %w", device, err)
		}
	}
	if err := b.placeFS("/dev/pts", "devpts", unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOEXEC, "ptmxmode=0666", "mode=0620"); err != nil {
		return fmt.Errorf("/dev/pts: %w", err)
	}
	for name, target := range map[string]string{
		"ptmx": "pts/ptmx", "fd": "/proc/self/fd",
		"stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2",
	} {
		if err := unix.Symlinkat(target, b.root, "dev/"+name); err != nil && !errors.Is(err, unix.EEXIST) {
			return err
		}
	}
	return nil
}
