package confine

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
)

// These are the bare system calls: go-landlock restricts every thread of a
// process, and the guest must stay outside the domain that its spawner is in.

// LandlockABI returns the version of Landlock that a sandbox can use, but no
// more than limit. It is 0 if there is none.
func LandlockABI(limit int) int {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0
	}
	return UsableABI(int(abi), limit)
}

// restrictLandlock puts the calling thread into a Landlock domain. A domain that
// handles any right to files also forbids mounting, and tracing what is outside.
func restrictLandlock(abi int, sockets []view.Socket) error {
	if abi == 0 {
		return nil
	}
	attr := unix.LandlockRulesetAttr{Handled_access_fs: unix.LANDLOCK_ACCESS_FS_REFER | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK}
	if abi >= abiScopes {
		attr.Scoped = unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET | unix.LANDLOCK_SCOPE_SIGNAL
	}
	if abi >= abiResolveUnix {
		// Granted only for the guest's stand-ins, which leaves the sockets that commands have bound.
		attr.Handled_access_fs |= unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
	}
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return errno
	}
	defer closeFD(int(ruleset))
	if err := grantLandlock(ruleset, "/", unix.LANDLOCK_ACCESS_FS_REFER); err != nil {
		return err
	}
	if abi >= abiResolveUnix {
		for _, socket := range sockets {
			if err := grantLandlock(ruleset, socket.Path, unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX); err != nil {
				return err
			}
		}
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

func grantLandlock(ruleset uintptr, name string, access uint64) error {
	fd, err := openPath(unix.AT_FDCWD, name)
	if err != nil {
		return err
	}
	defer closeFD(fd)
	rule := unix.LandlockPathBeneathAttr{Allowed_access: access, Parent_fd: int32(fd)}
	if _, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
