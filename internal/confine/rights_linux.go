package confine

import (
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// threadPatience is how long a thread without privileges waits for more work.
const threadPatience = 10 * time.Second

// AsCommand runs work on a thread that has no capabilities, so that the modes
// of files hold for it as for a command. Any number may run side by side.
//
// Goroutines that work starts are privileged again. And the thread is still
// part of the guest, whose entries in /proc are open to it: work must refuse
// those itself, and resolve paths with RESOLVE_NO_MAGICLINKS.
func (s *Sandbox) AsCommand(work func() error) error {
	if s.contained { // where no thread has any
		return work()
	}
	done := make(chan error, 1)
	task := func() { done <- work() }
	select {
	case s.idleThreads <- task:
		return <-done
	default:
	}
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0]); err != nil {
			done <- fmt.Errorf("give up capabilities: %w", err)
			return
		}
		for {
			task()
			select {
			case task = <-s.idleThreads:
			case <-time.After(threadPatience):
				return
			}
		}
	}()
	return <-done
}
