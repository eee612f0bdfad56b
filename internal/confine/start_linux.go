package confine

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// PIDReport is the size of what a nested guest first writes to its socket: its
// process id as the host sees it, in decimal, and then zeros.
const PIDReport = 16

// guestCapabilities hold only within the guest's own namespaces.
var guestCapabilities = []uintptr{
	unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_SETPCAP, // to build the sandbox
	unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, // to save and restore the user's locked files
	unix.CAP_NET_BIND_SERVICE, // to listen on ports that no command can take
	unix.CAP_SYS_PTRACE,       // to see processes that made themselves undumpable
}

// namespaces returns the clone flags for a guest.
func namespaces(network policy.Network) uintptr {
	flags := uintptr(unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS)
	if network != policy.NetHost {
		flags |= unix.CLONE_NEWNET
	}
	return flags
}

// Start starts a guest in new namespaces, and returns the id of that child. The
// files are its descriptors from 0 on, of which the first two must be /dev/null.
//
// There is no parent-death signal, which would follow the thread that started
// the guest: it exits when its connection ends, unless it is kept.
func Start(program string, files []int, network policy.Network) (pid int, err error) {
	sc := &script{namespaces: namespaces(network)}
	release, err := sc.pass(files)
	defer release()
	if err != nil {
		return 0, err
	}
	if pid, err = sc.runGuest(program); err != nil && pid > 0 {
		_, _ = unix.Wait4(pid, nil, 0, nil)
		return 0, err
	}
	return pid, err
}

// StartNested is Start for a guest whose user and PID namespaces are inside those
// of another, which parent is a pidfd of. Only there can one of that sandbox's
// processes follow. The new guest becomes the other's child, and dies with it.
func StartNested(program string, parent int, files []int, network policy.Network) error {
	sc := new(script)
	sc.add("enter the parent's namespaces", unix.SYS_SETNS, uintptr(parent), unix.CLONE_NEWUSER|unix.CLONE_NEWPID)
	release, err := sc.pass(files)
	defer release()
	if err != nil {
		return err
	}
	// A process can make a PID namespace only inside the one that it is in, which
	// takes a fork after setns. The second one's child is left to the parent guest.
	sc.add("fork", unix.SYS_CLONE, uintptr(unix.SIGCHLD))
	sc.add("make namespaces", unix.SYS_CLONE, uintptr(unix.SIGCHLD)|namespaces(network))

	here, report := unix.AT_FDCWD, pointer(sc, new([PIDReport]byte))
	sc.add("find the process id", unix.SYS_READLINKAT, uintptr(here), sc.text("/proc/self"), report, PIDReport)
	sc.add("report the process id", unix.SYS_WRITE, guestFD, report, PIDReport)
	pid, err := sc.runGuest(program)
	if pid > 0 {
		go func() { _, _ = unix.Wait4(pid, nil, 0, nil) }()
	}
	return err
}

// pass leaves the child these descriptors and no other. A pipe or a lock that the
// host had inherited would stay open for as long as the guest lives.
func (sc *script) pass(files []int) (release func(), err error) {
	var copies []int
	release = func() { CloseAll(copies) }
	for to, fd := range files {
		high, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, len(files)) // out of each other's way
		if err != nil {
			return release, err
		}
		copies = append(copies, high)
		sc.add("pass a descriptor", unix.SYS_DUP3, uintptr(high), uintptr(to), 0)
	}
	sc.closeFrom(len(files))
	return release, nil
}

// runGuest adds what a child does once it has its namespaces, and runs the script.
func (sc *script) runGuest(program string) (pid int, err error) {
	// Without a controlling terminal, nothing inside can open the user's.
	sc.add("start a session", unix.SYS_SETSID)
	// The caller's user and group are the only ones inside, even if the caller is root.
	sc.writeOwn("setgroups", "deny")
	sc.writeOwn("uid_map", fmt.Sprintf("%d %[1]d 1", os.Geteuid()))
	sc.writeOwn("gid_map", fmt.Sprintf("%d %[1]d 1", os.Getegid()))
	sc.add("set up stdio", unix.SYS_DUP3, 1, 0, 0)

	var sets [2]unix.CapUserData
	for _, capability := range guestCapabilities {
		set := &sets[capability/32]
		set.Permitted |= 1 << (capability % 32)
		set.Effective, set.Inheritable = set.Permitted, set.Permitted
	}
	sc.add("keep capabilities", unix.SYS_CAPSET, pointer(sc, &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}), pointer(sc, &sets))
	for _, capability := range guestCapabilities {
		sc.add("keep capabilities", unix.SYS_PRCTL, unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_RAISE, capability)
	}
	openFiles, err := CallersOpenFiles()
	if err != nil {
		return 0, err
	}
	sc.add("limit open files", unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NOFILE, pointer(sc, &openFiles), 0)
	sc.exec(program, []string{GuestName}, nil)

	runtime.LockOSThread() // for its signal mask
	defer runtime.UnlockOSThread()
	p, err := sc.run(false)
	if p == nil {
		return 0, err
	}
	return p.PID, err
}

// writeOwn writes to one of the child's files in /proc, by way of descriptor 0.
func (sc *script) writeOwn(file, text string) {
	here := unix.AT_FDCWD
	sc.add("write "+file, unix.SYS_CLOSE, 0) // so that this is the number that it gets
	sc.add("write "+file, unix.SYS_OPENAT, uintptr(here), sc.text("/proc/self/"+file), unix.O_WRONLY)
	sc.add("write "+file, unix.SYS_WRITE, 0, sc.text(text), uintptr(len(text)))
}
