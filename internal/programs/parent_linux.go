package programs

import (
	"os"

	"golang.org/x/sys/unix"
)

// OnParentExit calls f once the process that started this one has ended, whatever
// becomes of its threads. If the kernel cannot tell, it never does.
func OnParentExit(f func()) {
	fd, err := unix.PidfdOpen(os.Getppid(), 0)
	if err != nil {
		return
	}
	_ = unix.SetNonblock(fd, true) // cannot fail on a new descriptor
	parent := os.NewFile(uintptr(fd), "parent")
	go func() {
		defer parent.Close()
		raw, err := parent.SyscallConn()
		if err == nil && raw.Read(func(fd uintptr) bool {
			n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			return n > 0
		}) == nil {
			f()
		}
	}()
}
