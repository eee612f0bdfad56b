package python

import (
	"bufio"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// link is the guest's end of a socket to an interpreter, living or parked.
type link struct {
	socket *os.File
	reader *bufio.Reader
}

// newLink also returns the other end, which the caller must close.
func newLink() (l link, theirs int, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return l, 0, err
	}
	for _, fd := range pair {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 1<<20) // only for speed
	}
	l.socket = pollable(pair[0], "kernel")
	l.reader = bufio.NewReader(l.socket)
	return l, pair[1], nil
}

// channel returns a stream for one call, so that the buffer of a large frame does not outlast it.
func (l link) channel() *wire.Stream {
	return wire.NewStream(struct {
		io.Reader
		io.Writer
	}{l.reader, l.socket})
}

// pass sends a frame, and then one byte that carries descriptors.
func (l link) pass(kind wire.Kind, data []byte, fds ...int) error {
	err := l.channel().Send(kind, data)
	if err == nil {
		withFD(l.socket, func(fd int) {
			for err = unix.EINTR; errors.Is(err, unix.EINTR); {
				err = unix.Sendmsg(fd, []byte{0}, unix.UnixRights(fds...), nil, unix.MSG_NOSIGNAL)
			}
		})
	}
	return err
}

// askSenders has Linux say who sends each byte from now on, or stop saying so.
func (l link) askSenders(on int) {
	withFD(l.socket, func(fd int) { _ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PASSCRED, on) })
}

// signed reads one byte, and returns the id of the process that sent it.
func (l link) signed(patience time.Duration) (mark byte, pid int, err error) {
	_ = l.socket.SetReadDeadline(time.Now().Add(patience))
	conn, err := l.socket.SyscallConn()
	if err != nil {
		return 0, 0, err
	}
	// With room for nothing but the credentials, descriptors that come along are dropped.
	data, control := make([]byte, 1), make([]byte, unix.CmsgSpace(unix.SizeofUcred))
	var n, controlSize int
	var readErr error
	if err := conn.Read(func(fd uintptr) bool {
		n, controlSize, _, _, readErr = unix.Recvmsg(int(fd), data, control, unix.MSG_CMSG_CLOEXEC)
		return !errors.Is(readErr, unix.EAGAIN)
	}); err != nil {
		return 0, 0, err
	} else if readErr != nil || n == 0 {
		return 0, 0, io.EOF
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:controlSize]); len(messages) > 0 {
		if sender, err := unix.ParseUnixCredentials(&messages[0]); err == nil {
			return data[0], int(sender.Pid), nil
		}
	}
	return 0, 0, errGarbled
}

// hangUp ends any read or write, and asks an idle kernel to exit.
func (l link) hangUp() {
	withFD(l.socket, func(fd int) { _ = unix.Shutdown(fd, unix.SHUT_RDWR) })
}

// pollable wraps a descriptor so that to wait for it takes no thread.
func pollable(fd int, name string) *os.File {
	_ = unix.SetNonblock(fd, true) // cannot fail on a new descriptor
	return os.NewFile(uintptr(fd), name)
}

// withFD does nothing if the file is closed.
func withFD(f *os.File, use func(fd int)) {
	if conn, err := f.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { use(int(fd)) })
	}
}
