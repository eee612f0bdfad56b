package confine

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/confine/seccomp"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/procfs"
)

// Command is a program to start.
type Command struct {
	Path      string
	Argv, Env []string
	Dir       string
	// Stdio are descriptors, all above 2, that stay the caller's to close.
	Stdio [3]int
	// Extra, if not 0, is one more, which becomes the command's descriptor 3.
	Extra int
	// Terminal makes Stdio[0] the command's controlling terminal.
	Terminal bool
}

// Process is a started command.
type Process struct {
	// PID is the guest's child, which the caller must reap. It exits as the command does.
	PID int
	// Group is the command's process group.
	Group int
	// Tag marks the command and all that it starts.
	Tag procfs.Tag
	// Statuses, for a command with a terminal, delivers each of its wait
	// statuses as four bytes: any stops, and then its end.
	Statuses *os.File
}

// Spawn starts a confined command. If the program cannot be run, the error is a
// *fs.PathError.
func (s *Sandbox) Spawn(cmd Command) (*Process, error) {
	if s.spawner == nil {
		return nil, fault.New(fault.Invalid, "this sandbox runs no commands")
	}
	if err := s.detached(); err != nil {
		return nil, err
	}
	if s.contained {
		return s.spawnTagged(func() (*Process, error) { return s.spawn(cmd) })
	}
	return s.spawn(cmd)
}

func (s *Sandbox) spawn(cmd Command) (*Process, error) {
	var p *Process
	done := make(chan error)
	s.spawner.work <- func() {
		var err error
		p, err = s.spawner.spawn(cmd)
		done <- err
	}
	err := <-done
	return p, err
}

// spawner owns the one thread that is restricted as commands are. They inherit
// its Landlock domain, so they can reach each other's sockets, and its filter,
// so one listener serves them all.
type spawner struct {
	Setup
	box       *Sandbox
	cgroups   []int
	openFiles unix.Rlimit
	work      chan func()
}

func newSpawner(setup Setup, box *Sandbox, cgroups []int) *spawner {
	return &spawner{Setup: setup, box: box, cgroups: cgroups, work: make(chan func())}
}

// serve restricts its thread, reports how that went, and then forks on request.
func (s *spawner) serve(rootReady <-chan struct{}, restricted chan<- error) {
	runtime.LockOSThread() // never unlocked, so that nothing else runs here
	err := s.restrict()
	if <-rootReady; err == nil {
		if err = restrictLandlock(s.LandlockABI, s.Plan.Sockets); err != nil {
			err = fault.New(fault.Unsupported, "cannot apply Landlock: %w", err)
		}
	}
	if restricted <- err; err == nil {
		for work := range s.work {
			work()
		}
	}
}

func (s *spawner) restrict() error {
	if s.Network != policy.NetHost && s.Contained == nil {
		if err := raiseLoopback(s.Network.Proxied()); err != nil {
			return fault.New(fault.Unsupported, "cannot set up the sandbox's loopback: %w", err)
		}
	}
	var err error
	s.openFiles, err = CallersOpenFiles()
	if err := errors.Join(err, s.narrowCPUs(), s.dropPrivileges()); err != nil {
		return fault.New(fault.Unsupported, "cannot give up privileges: %w", err)
	}
	program, err := seccomp.Compile(runtime.GOARCH, seccomp.Options{
		TrapConnect: s.trapsConnect(), TrapListen: s.LocalBinding && s.relaysTCP() || s.nurses(),
		NoUnixDatagrams: s.GuardsSockets(), FixCPUs: s.Unenforced.CPUs > 0, NoLinks: s.Plan.NoLinks,
		KeepDumpable: s.Lasting || s.Contained != nil, KeepTag: s.Contained != nil,
		TrapTCP: s.tethers() || s.nurses(), OnlyTCP: s.tethers(), TrapBind: s.nurses(),
	})
	if err != nil {
		return fault.New(fault.Unsupported, "%w", err)
	}
	// Before Linux 5.16 a filter also turns on costly defences against speculation, unless told not to.
	flags := uintptr(unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW)
	if s.trapsConnect() {
		flags |= unix.SECCOMP_FILTER_FLAG_NEW_LISTENER
	}
	if s.relaysTCP() && s.LandlockABI > 0 { // which shows that this is Linux 5.19 or later
		// A signal must not send the caller off to use its socket while the trap still talks on it.
		flags |= unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	}
	fprog := unix.SockFprog{Len: uint16(len(program)), Filter: (*unix.SockFilter)(unsafe.Pointer(&program[0]))}
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&fprog)))
	if errno == unix.EINVAL && !s.trapsConnect() { // gVisor knows no such flag
		_, _, errno = unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&fprog)))
	}
	switch {
	case errno == unix.EBUSY && s.Contained != nil:
		return fault.New(fault.Unsupported, "cannot hold the sandbox's network rules: the container's runtime already traps system calls").
			WithHint("choose another runtime")
	case errno == unix.EBUSY && s.relaysTCP():
		return fault.New(fault.Unsupported, "cannot relay the sandbox's connections: something around Redoubt already traps system calls").
			WithHint("run Redoubt outside that container or sandbox")
	case errno == unix.EBUSY:
		return fault.New(fault.Unsupported, "cannot guard the host's Unix sockets: something around Redoubt already traps system calls").
			WithHint("run Redoubt outside that container or sandbox, or on a kernel with Landlock %d", abiResolveUnix)
	case errno != 0:
		return fault.New(fault.Unsupported, "cannot apply the system call filter: %w", errno).
			WithHint("use a kernel built with CONFIG_SECCOMP_FILTER")
	case s.trapsConnect():
		go newTrap(int(listener), s.Setup, s.box).serve()
	}
	return nil
}

// dropPrivileges makes sure that no program this thread's children run gains a
// capability: not from a file, not by inheritance, and not for being root.
func (s *spawner) dropPrivileges() error {
	if s.Contained != nil { // it has none, and with this no program gets more than its parent had
		return unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
	}
	for capability := uintptr(0); ; capability++ {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) && capability > 0 {
			break
		} else if err != nil {
			return err
		}
	}
	const noRootLocked = 1<<0 | 1<<1 // SECBIT_NOROOT and its lock
	return errors.Join(
		unix.Prctl(unix.PR_SET_SECUREBITS, noRootLocked, 0, 0, 0),
		unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0),
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
	)
}

// CallersOpenFiles returns the limit on open files that this process was started with.
// Go raises it at start, and reveals the old one only by putting it back before an exec,
// even a failed one. So the first call must come while few files are open.
var CallersOpenFiles = sync.OnceValues(func() (first unix.Rlimit, _ error) {
	var raised unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &raised); err != nil {
		return first, err
	}
	_ = syscall.Exec("", nil, nil)
	err := errors.Join(unix.Getrlimit(unix.RLIMIT_NOFILE, &first), unix.Setrlimit(unix.RLIMIT_NOFILE, &raised))
	return first, err
})

// narrowCPUs keeps this thread, and so every command, on as many CPUs as the
// limit rounds up to. It starts at an arbitrary one, to spread sandboxes out.
func (s *spawner) narrowCPUs() error {
	if s.Unenforced.CPUs == 0 {
		return nil
	}
	var allowed, chosen unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return err
	}
	var cpus []int
	for cpu := 0; len(cpus) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	first := rand.IntN(len(cpus))
	for i := range min(len(cpus), int(math.Ceil(s.Unenforced.CPUs))) {
		chosen.Set(cpus[(first+i)%len(cpus)])
	}
	return unix.SchedSetaffinity(0, &chosen)
}

func (s *spawner) spawn(cmd Command) (*Process, error) {
	if s.Contained != nil {
		return s.script(cmd).run(cmd.Terminal)
	}
	if err := unix.Unshare(unix.CLONE_NEWUTS); err != nil {
		return nil, fmt.Errorf("make a namespace for the command: %w", err)
	}
	tag, err := procfs.ThreadTag()
	if err != nil {
		return nil, err
	}
	p, err := s.script(cmd).run(cmd.Terminal)
	if err != nil {
		tag.Close()
		return nil, err
	}
	p.Tag = tag
	return p, nil
}

// script lists what a child does between fork and exec.
func (s *spawner) script(cmd Command) *script {
	sc := new(script)
	sc.add("start a session", unix.SYS_SETSID)
	noCapabilities := []uintptr{
		pointer(sc, &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}), pointer(sc, &[2]unix.CapUserData{}),
	}
	sc.add("drop capabilities", unix.SYS_CAPSET, noCapabilities...)
	if cmd.Terminal {
		sc.add("take the terminal", unix.SYS_IOCTL, uintptr(cmd.Stdio[0]), unix.TIOCSCTTY, 0)
		sc.forkAgain()
		sc.add("start a process group", unix.SYS_SETPGID, 0, 0)
		sc.add("go to the foreground", unix.SYS_IOCTL, uintptr(cmd.Stdio[0]), unix.TIOCSPGRP, pointer(sc, &sc.self))
	}
	for _, fd := range s.cgroups {
		sc.add("join the cgroup", unix.SYS_WRITE, uintptr(fd), sc.text("0"), 1)
	}
	for to, fd := range cmd.Stdio {
		sc.add("set up stdio", unix.SYS_DUP3, uintptr(fd), uintptr(to), 0)
	}
	first := len(cmd.Stdio)
	if cmd.Extra != 0 {
		sc.add("pass a descriptor", unix.SYS_DUP3, uintptr(cmd.Extra), uintptr(first), 0)
		first++
	}
	// Now, and not on exec: by way of /proc/self/fd, the folder or the program
	// could otherwise be in one of the guest's mounts that have no covers.
	sc.closeFrom(first)
	sc.add("change to "+cmd.Dir, unix.SYS_CHDIR, sc.text(cmd.Dir))
	sc.add("limit open files", unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NOFILE, pointer(sc, &s.openFiles), 0)
	if limit, ok := s.processLimit(); ok {
		sc.add("limit processes", unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NPROC, pointer(sc, &limit), 0)
	}
	sc.exec(cmd.Path, cmd.Argv, cmd.Env)
	return sc
}

// processLimit returns the RLIMIT_NPROC for commands. The kernel counts the
// tasks of each user namespace apart, the guest's threads among them.
func (s *spawner) processLimit() (limit unix.Rlimit, ok bool) {
	if s.Unenforced.Pids == 0 || s.Contained != nil || unix.Getrlimit(unix.RLIMIT_NPROC, &limit) != nil {
		return limit, false
	}
	threads, _ := runtime.ThreadCreateProfile(nil)
	n := min(limit.Cur, uint64(s.Unenforced.Pids+threads))
	return unix.Rlimit{Cur: n, Max: n}, true
}
