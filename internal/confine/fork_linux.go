package confine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// script is a list of system calls for a forked child. Package syscall's own
// fork cannot join a cgroup v1, set a limit or drop capabilities, and a helper
// program would double the time to start a command.
//
// The child is a copy of one thread of a Go program. It must not allocate, grow
// its stack or take a signal, so all its arguments are prepared beforehand.
type script struct {
	steps []step
	// namespaces are the clone flags of those that the child starts in.
	namespaces uintptr
	// second is the step before which the child forks again, or 0.
	second int
	// self is the process id of the child that goes on from there.
	self     int32
	program  string
	invalid  error
	keep     []any // what the steps point to
	failures int   // where the child writes a failed step and its errno
	statuses int   // where the leader writes the command's id and wait statuses
}

type step struct {
	what string
	call uintptr
	args [4]uintptr
}

func (sc *script) add(what string, call uintptr, args ...uintptr) {
	s := step{what: what, call: call}
	copy(s.args[:], args)
	sc.steps = append(sc.steps, s)
}

// pointer makes p an argument. Keeping it moves it to the heap, where it stays put.
func pointer[T any](sc *script, p *T) uintptr {
	sc.keep = append(sc.keep, p)
	return uintptr(unsafe.Pointer(p))
}

func (sc *script) text(s string) uintptr {
	if strings.Contains(s, "\x00") {
		sc.invalid = fault.New(fault.Invalid, "an argument or a variable contains a NUL byte")
	}
	return pointer(sc, &append([]byte(s), 0)[0])
}

func (sc *script) texts(list []string) uintptr {
	pointers := make([]uintptr, len(list)+1)
	for i, s := range list {
		pointers[i] = sc.text(s)
	}
	return pointer(sc, &pointers[0])
}

// forkAgain leaves a leader behind in the session. The kernel ignores Ctrl-Z for
// a process group with no parent in its session, as nobody could continue it.
func (sc *script) forkAgain() { sc.second = len(sc.steps) }

// closeFrom closes the descriptors from first on, but for the one that reports a failure.
func (sc *script) closeFrom(first int) {
	sc.add("close descriptors", unix.SYS_CLOSE_RANGE, uintptr(first))
	sc.add("close descriptors", unix.SYS_CLOSE_RANGE, 0, math.MaxInt32)
}

// spareFailures completes the steps of closeFrom.
func (sc *script) spareFailures() error {
	i := slices.IndexFunc(sc.steps, func(s step) bool { return s.call == unix.SYS_CLOSE_RANGE })
	if i < 0 {
		return nil
	}
	// Below that it would be overwritten, or leave the first range empty.
	if least := int(sc.steps[i].args[0]) + 1; sc.failures < least {
		high, err := unix.FcntlInt(uintptr(sc.failures), unix.F_DUPFD_CLOEXEC, least)
		if closeFD(sc.failures); err != nil {
			return err
		}
		sc.failures = high
	}
	sc.steps[i].args[1], sc.steps[i+1].args[0] = uintptr(sc.failures-1), uintptr(sc.failures+1)
	return nil
}

func (sc *script) exec(program string, argv, env []string) {
	sc.program = program
	defaultAction := pointer(sc, new([4]uint64))
	for sig := range catchable {
		sc.add("reset signals", unix.SYS_RT_SIGACTION, uintptr(sig), defaultAction, 0, 8)
	}
	sc.add("unblock signals", unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, pointer(sc, new(uint64)), 0, 8)
	sc.add("run", unix.SYS_EXECVE, sc.text(program), sc.texts(argv), sc.texts(env))
}

// run forks, and returns once the child runs its program or has failed to.
func (sc *script) run(withLeader bool) (*Process, error) {
	if sc.invalid != nil {
		return nil, sc.invalid
	}
	failures, err := pipe(&sc.failures)
	if err != nil {
		return nil, err
	}
	defer failures.Close()
	if err := sc.spareFailures(); err != nil {
		return nil, err
	}
	p := new(Process)
	if withLeader {
		if p.Statuses, err = pipe(&sc.statuses); err != nil {
			closeFD(sc.failures)
			return nil, err
		}
	}
	p.PID, err = sc.forkQuietly()
	p.Group = p.PID
	if closeFD(sc.failures); withLeader {
		closeFD(sc.statuses)
	}
	if err == nil {
		err = sc.outcome(failures)
	}
	if err == nil && withLeader {
		var group int32
		err = binary.Read(p.Statuses, binary.NativeEndian, &group)
		p.Group = int(group)
	}
	if err != nil && withLeader {
		_ = p.Statuses.Close()
	}
	return p, err
}

// pipe returns the reading end of a new pipe, and stores the writing end.
func pipe(w *int) (*os.File, error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	*w = fds[1]
	return os.NewFile(uintptr(fds[0]), "pipe"), nil
}

func (sc *script) outcome(failures io.Reader) error {
	var failure [2]int32
	if err := binary.Read(failures, binary.NativeEndian, &failure); errors.Is(err, io.EOF) {
		return nil // exec closed the pipe
	} else if err != nil {
		return err
	}
	if int(failure[0]) == len(sc.steps)-1 {
		return &fs.PathError{Op: "run", Path: sc.program, Err: unix.Errno(failure[1])}
	}
	if step := sc.steps[failure[0]]; step.call == unix.SYS_CHDIR {
		return fault.New(fault.NotFound, "%s: %w", step.what, unix.Errno(failure[1])).WithHint("name a folder that the sandbox can enter")
	}
	return fmt.Errorf("%s: %w", sc.steps[failure[0]].what, unix.Errno(failure[1]))
}

// forkQuietly forks with all signals blocked, so that no handler of Go's runs in the child.
func (sc *script) forkQuietly() (int, error) {
	var all, before unix.Sigset_t
	all.Val[0] = math.MaxUint64
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &before); err != nil {
		return 0, err
	}
	pid, errno := sc.clone()
	runtime.KeepAlive(sc)
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil); err != nil || errno == 0 {
		return int(pid), err
	}
	return 0, fmt.Errorf("fork: %w", errno)
}

//go:nosplit
//go:norace
func raw(call, a, b, c, d uintptr) (uintptr, unix.Errno) {
	result, _, errno := unix.RawSyscall6(call, a, b, c, d, 0, 0)
	return result, errno
}

// fork returns only in the parent.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (sc *script) fork() (uintptr, unix.Errno) {
	pid, errno := raw(unix.SYS_CLONE, uintptr(unix.SIGCHLD)|sc.namespaces, 0, 0, 0)
	if pid != 0 || errno != 0 {
		return pid, errno
	}
	var failure [2]int32
	for i := 0; i < len(sc.steps) && errno == 0; i++ {
		failure[0] = int32(i)
		if i == sc.second && i > 0 {
			if pid, errno = raw(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0); errno != 0 {
				break
			} else if pid != 0 {
				sc.lead(pid)
			}
			pid, _ = raw(unix.SYS_GETPID, 0, 0, 0, 0)
			sc.self = int32(pid)
		}
		s := &sc.steps[i]
		if pid, errno = raw(s.call, s.args[0], s.args[1], s.args[2], s.args[3]); s.call == unix.SYS_CLONE && pid != 0 && errno == 0 {
			sc.handOver(pid, s.args[0]&unix.CLONE_NEWPID == 0)
		}
	}
	failure[1] = int32(errno)
	_, _ = raw(unix.SYS_WRITE, uintptr(sc.failures), uintptr(unsafe.Pointer(&failure)), 8, 0)
	for {
		_, _ = raw(unix.SYS_EXIT_GROUP, 127, 0, 0, 0)
	}
}

// handOver exits, as a step has forked and the child takes the rest.
//
//go:nosplit
//go:norace
func (sc *script) handOver(child uintptr, reap bool) {
	if reap {
		_, _ = raw(unix.SYS_CLOSE_RANGE, 0, math.MaxInt32, 0, 0)
		_, _ = raw(unix.SYS_WAIT4, child, 0, 0, 0)
	}
	for {
		_, _ = raw(unix.SYS_EXIT_GROUP, 0, 0, 0, 0)
	}
}

// lead reports the command's id and each of its wait statuses, then exits.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (sc *script) lead(pid uintptr) {
	out := uintptr(sc.statuses)
	_, _ = raw(unix.SYS_CLOSE_RANGE, 0, out-1, 0, 0)
	_, _ = raw(unix.SYS_CLOSE_RANGE, out+1, math.MaxInt32, 0, 0)
	word := uint32(pid)
	for running := true; ; running = word&0xff == 0x7f {
		_, _ = raw(unix.SYS_WRITE, out, uintptr(unsafe.Pointer(&word)), 4, 0)
		if !running {
			break
		}
		if _, errno := raw(unix.SYS_WAIT4, pid, uintptr(unsafe.Pointer(&word)), unix.WUNTRACED, 0); errno != 0 {
			break
		}
	}
	for {
		_, _ = raw(unix.SYS_EXIT_GROUP, 0, 0, 0, 0)
	}
}
