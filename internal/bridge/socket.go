package bridge

import (
	"context"
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/programs"
)

// accept passes on each socket that arrives, until control closes or ctx ends.
func accept(ctx context.Context, control *os.File, each func(*os.File)) error {
	if kind, err := unix.GetsockoptInt(int(control.Fd()), unix.SOL_SOCKET, unix.SO_TYPE); err != nil || kind != unix.SOCK_STREAM {
		return fault.New(fault.Invalid, "stdin is not a client's socket").WithHint("the Python SDK and the Go client start this command themselves; see docs/protocol.md")
	}
	syscall.ForkLock.RLock()
	fd, err := unix.Dup(int(control.Fd()))
	if err == nil {
		control = adopt(fd)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return err
	}
	defer control.Close()
	defer context.AfterFunc(ctx, func() { _ = control.SetDeadline(time.Now()) })()
	// The control socket may not say so: a forked child can hold it open.
	programs.OnParentExit(func() { _ = control.SetDeadline(time.Now()) })
	raw, err := control.SyscallConn()
	if err != nil {
		return err
	}
	rights := make([]byte, unix.CmsgSpace(4))
	for {
		var n int
		var sockets []*os.File
		if raw.Read(func(fd uintptr) bool {
			// No guest may start between here and adopt: it would inherit a client's connection.
			syscall.ForkLock.RLock()
			defer syscall.ForkLock.RUnlock()
			var size int
			n, size, _, _, err = unix.Recvmsg(int(fd), make([]byte, 1), rights, 0)
			messages, _ := unix.ParseSocketControlMessage(rights[:max(size, 0)])
			for _, message := range messages {
				fds, _ := unix.ParseUnixRights(&message)
				for _, fd := range fds {
					sockets = append(sockets, adopt(fd))
				}
			}
			return !errors.Is(err, unix.EAGAIN)
		}) != nil || n <= 0 && !errors.Is(err, unix.EINTR) {
			return nil
		}
		for _, socket := range sockets {
			each(socket)
		}
	}
}

// adopt returns a file that deadlines work on.
func adopt(fd int) *os.File {
	unix.CloseOnExec(fd)
	_ = unix.SetNonblock(fd, true) // if it is no socket, the first read says so
	return os.NewFile(uintptr(fd), "client")
}

// hungUp reports whether the client has closed its end, without reading what it sent first.
func hungUp(conn Conn) (closed bool) {
	if secured, ok := conn.(interface{ NetConn() net.Conn }); ok {
		conn = secured.NetConn()
	}
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	return err != nil || raw.Control(func(fd uintptr) {
		fds := []unix.PollFd{{Fd: int32(fd), Events: pollShutdown}}
		n, _ := unix.Poll(fds, 0)
		closed = n > 0 && fds[0].Revents&(unix.POLLHUP|unix.POLLERR|pollShutdown) != 0
	}) != nil || closed
}
