package confine

import (
	"errors"
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

func unixSockets(n int) (fds []int, err error) {
	fds = make([]int, n)
	for i := range fds {
		if fds[i], err = unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0); err != nil {
			return nil, err
		}
	}
	return fds, nil
}

// writeOwn sets up a network of the sandbox's own, makes the plan's files, and binds sockets to the paths of the plan's.
func (b *rootBuilder) writeOwn(sockets []int) error {
	if b.Network != policy.NetHost && !b.FilesOnly {
		// The setting is the namespace's. Where /proc/sys is read-only, servers need a high port, as they would outside.
		_ = os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
	}
	for _, file := range b.Plan.Files {
		if dir := path.Dir(file.Path); dir != view.OwnDir {
			made, err := makePath(b.root, dir, true)
			if err != nil {
				return err
			}
			closeFD(made)
		}
		fd, err := unix.Openat(b.root, inside(file.Path), unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o644)
		if err != nil {
			return err
		}
		f := os.NewFile(uintptr(fd), file.Path)
		_, err = f.WriteString(file.Text)
		if err := errors.Join(err, f.Close()); err != nil {
			return err
		}
	}
	for i, socket := range b.Plan.Sockets {
		// There is no bindat.
		address := &unix.SockaddrUnix{Name: fmt.Sprintf("/proc/self/fd/%d%s", b.root, socket.Path)}
		if err := errors.Join(unix.Bind(sockets[i], address), unix.Listen(sockets[i], unix.SOMAXCONN)); err != nil {
			return fmt.Errorf("stand in for %s: %w", socket.Target, err)
		}
	}
	return nil
}

// raiseLoopback brings up the only interface. With second, it gets one more
// address: asked for AI_ADDRCONFIG, glibc takes 127.0.0.1 alone to mean no IPv4.
func raiseLoopback(second bool) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer closeFD(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	if err := unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request); err != nil || !second {
		return err
	}
	if request, err = unix.NewIfreq("lo:1"); err != nil {
		return err
	}
	return errors.Join(request.SetInet4Addr([]byte{127, 0, 0, 2}), unix.IoctlIfreq(fd, unix.SIOCSIFADDR, request))
}
