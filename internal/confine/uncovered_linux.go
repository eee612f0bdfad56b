package confine

import (
	"errors"
	"fmt"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// uncovered is the workspace as a restore needs it.
type uncovered struct {
	root  int // a mount that is attached nowhere, and so has no covers
	start func() error
	work  chan func()
	// workspace is all that a container has. Its covers stay.
	workspace string
}

// keepUncovered must be called while the host's file system is still there.
func keepUncovered(source string) (*uncovered, error) {
	root, err := clonePath(unix.AT_FDCWD, source, inert)
	u := &uncovered{root: root, work: make(chan func())}
	u.start = sync.OnceValue(func() error {
		ready := make(chan error)
		go u.serve(ready)
		return <-ready
	})
	return u, err
}

// Uncovered runs work with a descriptor of the workspace in which nothing is
// masked, protected or pinned. Commands must be paused from before it until the
// next Cover, as the kernel drops the cover of each file that work replaces.
//
// Only work's own thread can replace such a file. Goroutines that it starts get EBUSY.
func (s *Sandbox) Uncovered(work func(root int) error) error {
	u := s.uncovered
	if u == nil {
		return fault.New(fault.Invalid, "only a lasting sandbox restores its own files")
	}
	if s.contained {
		root, err := openPath(unix.AT_FDCWD, u.workspace)
		if err != nil {
			return err
		}
		defer closeFD(root)
		return work(root)
	}
	if err := errors.Join(s.detached(), u.start()); err != nil {
		return err
	}
	done := make(chan error)
	u.work <- func() { done <- work(u.root) }
	return <-done
}

func (u *uncovered) serve(ready chan<- error) {
	runtime.LockOSThread() // never unlocked, so that nothing else runs here
	if err := leaveMounts(); err != nil {
		ready <- fmt.Errorf("make a mount namespace to restore from: %w", err)
		return
	}
	close(ready)
	for work := range u.work {
		work()
	}
}

// leaveMounts moves the calling thread to a mount namespace that has only /proc.
// The kernel refuses to replace a mount point of the caller's own namespace, by any path.
func leaveMounts() error {
	if err := unix.Unshare(unix.CLONE_FS | unix.CLONE_NEWNS); err != nil {
		return err
	}
	root, err := newRoot(newFS("tmpfs", inert))
	if err != nil {
		return err
	}
	defer closeFD(root)
	proc, err := clonePath(unix.AT_FDCWD, "/proc", 0)
	if err != nil {
		return err
	}
	defer closeFD(proc)
	if err := place(root, proc, "/proc", true); err != nil {
		return err
	}
	if err := pivot(root); err != nil {
		return err
	}
	return dropOldRoot()
}
