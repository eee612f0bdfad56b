package bridge

import (
	"os"

	"golang.org/x/sys/unix"
)

// pollShutdown reports a client that has shut down its sending half, and still reads.
const pollShutdown = unix.POLLRDHUP

// onParentExit calls f once the process that started this one has ended, whatever
// becomes of its threads. The control socket may not say so: a forked child can hold it open.
func onParentExit(f func()) {
	fd, err := unix.PidfdOpen(os.Getppid(), 0)
	if err != nil {
		return // the control socket is then the only sign
	}
	parent := adopt(fd)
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
