package confine

import (
	"errors"
	"math"
	"net"
	"os"
	"path"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Survey looks at the container around the guest, and refuses one in which nothing could be enforced.
func Survey() (Facts, error) {
	facts := Facts{Version: wire.GuestVersion, Env: os.Environ(), Landlock: LandlockABI(math.MaxInt), Traps: canTrap(), Borrows: canBorrow()}
	facts.OwnsHome = unix.Access(os.Getenv("HOME"), unix.W_OK) == nil && os.Getenv("HOME") != "/"
	interfaces, err := net.Interfaces()
	facts.Networked = err != nil || slices.ContainsFunc(interfaces, func(i net.Interface) bool {
		return i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0
	})
	facts.Tethers = facts.Networked && canTether() && errors.Is(unix.Access(os.Args[0], unix.R_OK), unix.EACCES) // see SealDoor

	var held [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &held[0]); err != nil || held[0].Permitted|held[1].Permitted != 0 {
		return facts, fault.New(fault.Unsupported, "the container has capabilities").WithHint("have whatever adds them to containers leave Redoubt's alone")
	}
	// The door is this program, and runs without the commands' restrictions.
	if !isReadOnly(os.Args[0]) || !isReadOnly(path.Dir(os.Args[0])) {
		return facts, fault.New(fault.Unsupported, "commands could replace %s", os.Args[0]).WithHint("mount its folder read-only")
	}
	if err := unix.CloseRange(math.MaxInt32, math.MaxInt32, 0); err != nil {
		return facts, fault.New(fault.Unsupported, "the container lacks the system call close_range: %w", err).WithHint("use a newer runtime, or another one")
	}
	return facts, nil
}

// isReadOnly tries a change that would do nothing: gVisor does not say so in statfs.
func isReadOnly(name string) bool {
	var st unix.Stat_t
	return unix.Stat(name, &st) == nil && errors.Is(unix.Chmod(name, st.Mode&0o7777), unix.EROFS)
}

func canTrap() bool {
	action := uint32(unix.SECCOMP_RET_USER_NOTIF)
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_GET_ACTION_AVAIL, 0, uintptr(unsafe.Pointer(&action)))
	return errno == 0
}

// canBorrow is false under the usual seccomp profiles of Docker and containerd.
func canBorrow() bool {
	self, err := unix.PidfdOpen(os.Getpid(), 0)
	if err != nil {
		return false
	}
	defer closeFD(self)
	copied, err := unix.PidfdGetfd(self, self, 0)
	closeFD(copied)
	return err == nil
}

func canTether() bool {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer closeFD(socket)
	return tether(socket) == nil && errors.Is(unix.BindToDevice(socket, ""), unix.EPERM)
}

// tether binds a socket to the loopback. Anyone may do that once, and to change it takes a capability.
func tether(socket int) error { return unix.BindToDevice(socket, "lo") }
