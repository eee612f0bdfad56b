package confine

import (
	"cmp"
	"fmt"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// Sandbox is the guest's handle on the sandbox around it.
type Sandbox struct {
	// Unenforced holds the limits that whoever runs commands must watch over.
	Unenforced policy.Limits
	// Sockets are the listening descriptors of the plan's Sockets, for the caller to serve and leave open.
	Sockets []int
	// Listened, if set before any command starts, is called when one has begun to
	// listen on a TCP port under LocalBinding. The command waits for it to return.
	Listened func()
	// Upper is the upper folder of the workspace, if that is an overlay.
	Upper int
	// Parent leads to the guest of the sandbox that this is a live fork of, or is nil.
	Parent *Kin

	uncovered *uncovered
	covers    *covers
	spawner   *spawner
	granting  sync.Mutex        // guards grafts: one host's last grant can meet the next host's first
	grafts    map[string]uint64 // the mount of each path that was granted later
	forks     sync.RWMutex      // shared by each live fork
	// openFiles, unless it is 0, is the limit that a live fork's commands have from its parent.
	openFiles uint64
	// detached waits until the host's file system is gone.
	detached func() error
	// idleThreads takes work for a thread that has only a command's rights.
	idleThreads chan func()

	contained bool
	tagging   sync.Mutex // held from choosing a contained command's tag until it has it
	oom       *os.File   // nil unless the guest counts the kernel's kills
}

// Enter builds the sandbox around the calling process, which must be one that
// Start made, with the calling goroutine locked to its main thread. Each
// command joins the cgroups by writing to those descriptors.
func Enter(setup Setup, cgroups []int) (*Sandbox, error) {
	if os.Getpid() != 1 {
		return nil, fmt.Errorf("the guest must be process 1, not %d", os.Getpid())
	}
	if err := shieldSelf(); err != nil {
		return nil, err
	}
	box := &Sandbox{Unenforced: setup.Unenforced, idleThreads: make(chan func())}
	rootReady, restricted := make(chan struct{}), make(chan error, 1)
	if setup.FilesOnly {
		restricted <- nil
	} else {
		box.spawner = newSpawner(setup, box, cgroups)
		go box.spawner.serve(rootReady, restricted)
	}
	var err error
	if box.Sockets, err = unixSockets(len(setup.Plan.Sockets)); err != nil {
		return nil, err
	}
	if err = buildRoot(setup, box); err != nil {
		return nil, err
	}
	close(rootReady)
	// The kernel spends a millisecond of this just waiting, which the host can use.
	box.detached = sync.OnceValue(dropOldRoot)
	go box.detached() //nolint:errcheck // Cover and Spawn return it
	if box.covers.watcher.resting = setup.Kept; !setup.FilesOnly && !setup.Kept {
		box.covers.watch()
	}
	if err = <-restricted; box.openFiles > 0 {
		box.spawner.openFiles.Cur = box.openFiles
	}
	return box, err
}

// Cover covers again what the host has replaced. The sandbox does so by itself
// within moments; Cover is for being sure, and must come before each call.
func (s *Sandbox) Cover() error { return cmp.Or(s.detached(), s.covers.check()) }

// Rest stops watching the covers until the next Cover. Nothing may be at work in the sandbox.
func (s *Sandbox) Rest() { s.covers.rest() }

// Bumped returns the covered paths that commands have run into since the last call.
func (s *Sandbox) Bumped() []string { return s.covers.takeBumped() }

// shieldSelf puts the guest beyond the reach of commands, which run as the same
// user. The kernel drops their SIGKILL and SIGSTOP for process 1, and we ignore
// the rest. Having no handler is not enough: a signal that arrives while one
// thread has it blocked is then fatal after all.
func shieldSelf() error {
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("make the guest undumpable: %w", err)
	}
	ignore := [4]uint64{1} // a struct sigaction with SIG_IGN
	for sig := range catchable {
		// The runtime preempts with the first, and to ignore the second would lose exit statuses.
		if sig == unix.SIGURG || sig == unix.SIGCHLD {
			continue
		}
		if _, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&ignore)), 0, 8, 0, 0); errno != 0 {
			return fmt.Errorf("ignore signal %d: %w", sig, errno)
		}
	}
	return nil
}

// catchable yields each signal whose action can be set.
func catchable(yield func(unix.Signal) bool) {
	for sig := unix.Signal(1); sig <= 64; sig++ {
		if sig != unix.SIGKILL && sig != unix.SIGSTOP && !yield(sig) {
			return
		}
	}
}

// closeFD closes a descriptor that has no unwritten data to lose.
func closeFD(fd int) { _ = unix.Close(fd) }
