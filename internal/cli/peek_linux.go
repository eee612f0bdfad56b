package cli

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"
)

// peek waits for what a pipe or a socket holds, and copies it without taking it out.
func peek(fd int, mode fs.FileMode, p []byte) (n int, err error) {
	through := []int{-1, -1}
	if mode&fs.ModeNamedPipe != 0 {
		if err := unix.Pipe2(through, unix.O_CLOEXEC); err != nil {
			return 0, err
		}
		defer func() { _, _ = unix.Close(through[0]), unix.Close(through[1]) }()
	}
	for {
		_, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1)
		if err == nil && through[0] < 0 {
			n, _, err = unix.Recvfrom(fd, p, unix.MSG_PEEK|unix.MSG_DONTWAIT)
		} else if err == nil {
			var copied int64
			if copied, err = unix.Tee(fd, through[1], len(p), unix.SPLICE_F_NONBLOCK); err == nil && copied > 0 {
				n, err = unix.Read(through[0], p)
			}
		}
		if !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.EAGAIN) {
			return max(n, 0), err
		}
	}
}

// waiting returns how many bytes a pipe or a socket holds, and whether no more will come.
func waiting(fd int) (n int, last bool) {
	fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}
	_, _ = unix.Poll(fds, 0)
	n, _ = unix.IoctlGetInt(fd, unix.TIOCINQ)
	return n, fds[0].Revents&(unix.POLLHUP|unix.POLLRDHUP) != 0
}
