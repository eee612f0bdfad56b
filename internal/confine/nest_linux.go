package confine

import (
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// PIDReport is the size of what a nested guest first writes to its socket: its
// process id as the host sees it, in decimal, and then zeros.
const PIDReport = 16

// StartNested is syscall.ForkExec for a guest whose user and PID namespaces are
// inside those of another, which parent is a pidfd of. Only there can one of that
// sandbox's processes follow. All else is the host's to begin with, as for any guest.
//
// The new guest becomes the other's child, and dies with it. The files are its
// descriptors from 0 on, and attr is what Namespaces returned.
func StartNested(program string, parent int, files []uintptr, attr *syscall.SysProcAttr) error {
	sc := new(script)
	sc.add("enter the parent's namespaces", unix.SYS_SETNS, uintptr(parent), unix.CLONE_NEWUSER|unix.CLONE_NEWPID)
	for to, fd := range files {
		high, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, len(files)) // out of each other's way
		if err != nil {
			return err
		}
		defer closeFD(high)
		sc.add("pass a descriptor", unix.SYS_DUP3, uintptr(high), uintptr(to), 0)
	}
	sc.closeFrom(len(files))
	// A process can make a PID namespace only inside the one that it is in, which
	// takes a fork after setns. The second one's child is left to the parent guest.
	sc.add("fork", unix.SYS_CLONE, uintptr(unix.SIGCHLD))
	sc.add("make namespaces", unix.SYS_CLONE, uintptr(unix.SIGCHLD)|attr.Cloneflags)
	sc.add("start a session", unix.SYS_SETSID)

	here := unix.AT_FDCWD
	pid := pointer(sc, new([PIDReport]byte))
	sc.add("find the process id", unix.SYS_READLINKAT, uintptr(here), sc.text("/proc/self"), pid, PIDReport)
	sc.add("report the process id", unix.SYS_WRITE, guestFD, pid, PIDReport)
	for file, id := range map[string]int{"uid_map": os.Geteuid(), "gid_map": os.Getegid()} {
		line := fmt.Sprintf("%d %d 1", id, id)
		sc.add("write "+file, unix.SYS_CLOSE, 0) // so that this is the number that it gets
		sc.add("write "+file, unix.SYS_OPENAT, uintptr(here), sc.text("/proc/self/"+file), unix.O_WRONLY)
		sc.add("write "+file, unix.SYS_WRITE, 0, sc.text(line), uintptr(len(line)))
	}
	sc.add("set up stdio", unix.SYS_DUP3, 1, 0, 0)

	var sets [2]unix.CapUserData
	for _, capability := range attr.AmbientCaps {
		set := &sets[capability/32]
		set.Permitted |= 1 << (capability % 32)
		set.Effective, set.Inheritable = set.Permitted, set.Permitted
	}
	sc.add("keep capabilities", unix.SYS_CAPSET, pointer(sc, &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}), pointer(sc, &sets))
	for _, capability := range attr.AmbientCaps {
		sc.add("keep capabilities", unix.SYS_PRCTL, unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_RAISE, capability)
	}
	sc.exec(program, []string{GuestName}, nil)

	runtime.LockOSThread() // for its signal mask
	defer runtime.UnlockOSThread()
	p, err := sc.run(false)
	if p != nil && p.PID > 0 {
		go func() { _, _ = unix.Wait4(p.PID, nil, 0, nil) }()
	}
	return err
}
