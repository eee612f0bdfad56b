package confine

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/procfs"
)

// connectLocal connects to an address that is not the internet's, unless it is
// one of the host's Unix sockets. It does so without the guest's capabilities,
// which would open a socket whatever its mode, and netlink's groups.
func (t *trap) connectLocal(tid, socket int, address []byte) error {
	name := address[2:]
	switch {
	case binary.NativeEndian.Uint16(address) != unix.AF_UNIX || len(name) == 0:
	case name[0] != 0:
		name, _, _ = bytes.Cut(name, []byte{0})
		return t.connectPath(tid, socket, string(name))
	case t.Network == policy.NetHost:
		if err := t.checkInside(socket, func(l listener) bool { return bytes.Equal(l.name, name) }); err != nil {
			return err
		}
	}
	return t.box.AsCommand(func() error { return rawConnect(socket, address) })
}

func (t *trap) connectPath(tid, socket int, name string) error {
	file, err := openAs(tid, name)
	if err != nil {
		return err
	}
	defer closeFD(file)
	device, inode, err := inodeAs(tid, file)
	if err != nil {
		return err
	}
	if err := t.checkInside(socket, func(l listener) bool { return l.device == device && l.inode == uint32(inode) }); err != nil {
		return err
	}
	// By descriptor, so that it is the very file that was checked.
	return t.box.AsCommand(func() error {
		return unix.Connect(socket, &unix.SockaddrUnix{Name: "/proc/self/fd/" + strconv.Itoa(file)})
	})
}

// openAs opens a path as the thread tid would find it, in its own root.
func openAs(tid int, name string) (int, error) {
	own := fmt.Sprintf("/proc/%d/", tid)
	if rest, ok := strings.CutPrefix(name, "/proc/self/"); ok {
		return unix.Open(own+rest, unix.O_PATH|unix.O_CLOEXEC, 0) // a way round the limit on a socket's path
	}
	if !strings.HasPrefix(name, "/") {
		if fd, err := openBelow(own+"cwd", name, unix.RESOLVE_BENEATH); !errors.Is(err, unix.EXDEV) {
			return fd, err
		}
		cwd, err := os.Readlink(own + "cwd")
		if err != nil {
			return -1, err
		}
		name = cwd + "/" + name
	}
	return openBelow(own+"root", name, unix.RESOLVE_IN_ROOT)
}

func openBelow(start, name string, resolve uint64) (int, error) {
	dir, err := unix.Open(start, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer closeFD(dir)
	for tries := 0; ; tries++ { // a rename anywhere makes the kernel unsure of a ".."
		fd, err := procfs.Open(dir, name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: resolve})
		if !errors.Is(err, unix.EAGAIN) || tries == 100 {
			return fd, err
		}
	}
}

// inodeAs returns the kernel's own numbers for the file behind one of our descriptors,
// on a mount that the thread tid sees. On btrfs and overlayfs, stat gives others.
func inodeAs(tid, fd int) (device uint32, inode uint64, err error) {
	info, err := os.ReadFile("/proc/self/fdinfo/" + strconv.Itoa(fd))
	if err != nil {
		return 0, 0, err
	}
	mounts, err := os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", tid))
	if err != nil {
		return 0, 0, err
	}
	var mount string
	var parent, major, minor uint32
	_, rest, _ := strings.Cut(string(info), "\nmnt_id:")
	if _, err := fmt.Sscanf(rest, "%s\nino: %d", &mount, &inode); err != nil {
		return 0, 0, fmt.Errorf("describe descriptor %d: %w", fd, err)
	}
	_, line, _ := strings.Cut("\n"+string(mounts), "\n"+mount+" ")
	if _, err := fmt.Sscanf(line, "%d %d:%d", &parent, &major, &minor); err != nil {
		return 0, 0, fmt.Errorf("find the mount of descriptor %d: %w", fd, err)
	}
	return major<<20 | minor, inode, nil
}

// checkInside returns nil if some sockets listen on an address and all are the
// sandbox's. A host's socket is refused as a dead one is: programs then clean up
// and carry on as they should, and it cannot be told from one anyway.
func (t *trap) checkInside(socket int, matches func(listener) bool) error {
	var all []listener
	diag, err := openDiagBeside(socket)
	if err == nil {
		all, err = listeners(diag)
		closeFD(diag)
	}
	if err != nil {
		return fmt.Errorf("list sockets: %v", err) //nolint:errorlint // its errno is not the caller's
	}
	found := false
	for _, l := range all {
		if matches(l) {
			if found = true; t.Network == policy.NetHost && !t.box.listensAt(l.socket) && !procfs.HoldsSocket(l.socket) {
				return unix.EACCES
			}
		}
	}
	if !found {
		return unix.ECONNREFUSED
	}
	return nil
}
