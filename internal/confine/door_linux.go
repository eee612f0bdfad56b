package confine

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A kept guest has a socket at which later hosts knock. Its first host binds that, in a
// folder that no sandbox reaches. It also has a locked file as its stderr, which so says
// that it lives. Builds meet each other here, so none of this may change.

const (
	doorName = "socket"
	// knockPatience bounds the wait for a host that has connected to say anything.
	knockPatience = 10 * time.Second
)

// Door is that socket.
type Door struct{ file *os.File }

// atDoor has a new socket bound or connected. It goes by a descriptor of
// the folder, whose own path may be longer than a socket's can be.
func atDoor(dir string, use func(fd int, address unix.Sockaddr) error) (*os.File, error) {
	folder, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer closeFD(folder)
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if err := use(fd, &unix.SockaddrUnix{Name: fmt.Sprintf("/proc/self/fd/%d/%s", folder, doorName)}); err != nil {
		closeFD(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), doorName), nil
}

// NewDoor makes the socket in a folder, for Send.
func NewDoor(dir string) (*os.File, error) {
	_ = os.Remove(dir + "/" + doorName) // of an earlier try
	return atDoor(dir, func(fd int, address unix.Sockaddr) error {
		return errors.Join(unix.Bind(fd, address), unix.Listen(fd, 16))
	})
}

// Knock connects to the guest whose door is in a folder, and passes it the other end of a new Kin.
func Knock(dir string, kin int) (*os.File, error) {
	return atDoor(dir, func(fd int, address unix.Sockaddr) error {
		Widen(fd)
		return cmp.Or(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PASSCRED, 1), unix.Connect(fd, address),
			unix.Sendmsg(fd, []byte{0}, unix.UnixRights(kin), nil, unix.MSG_NOSIGNAL))
	})
}

// Admitted waits for the answer to Knock. It returns the guest's process id, by the kernel's
// word, or 0 if that is in a PID namespace that we cannot see.
func Admitted(conn *os.File) (pid int, err error) {
	message, err := receiveByte(conn, unix.SizeofUcred)
	if err != nil {
		return 0, err
	}
	sender, err := unix.ParseUnixCredentials(&message)
	if err != nil {
		return 0, err
	}
	return int(sender.Pid), control(conn, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PASSCRED, 0) })
}

// Admit is the guest's side of Knock.
func (d *Door) Admit(deadline time.Time) (conn *os.File, kin *Kin, err error) {
	var fd int
	if err = cmp.Or(d.file.SetDeadline(deadline), whenReadable(d.file, func(door int) (err error) {
		fd, _, err = unix.Accept4(door, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
		return err
	})); err != nil {
		return nil, nil, err
	}
	Widen(fd)
	conn = os.NewFile(uintptr(fd), "host")
	_ = conn.SetDeadline(time.Now().Add(knockPatience)) // cannot fail on a new socket
	message, err := receiveByte(conn, 4)
	fds, rightsErr := unix.ParseUnixRights(&message)
	if err = cmp.Or(err, rightsErr); err == nil {
		_, err = conn.Write([]byte{0})
	}
	if err = cmp.Or(err, conn.SetDeadline(time.Time{})); err != nil || len(fds) != 1 {
		CloseAll(fds)
		return nil, nil, errors.Join(err, conn.Close(), errors.New("no host was admitted"))
	}
	return conn, asKin(fds[0]), nil
}

// Close tells every later host that the sandbox has ended, though this process may stay.
func (d *Door) Close() {
	_ = d.file.Close()
	_ = unix.Flock(unix.Stderr, unix.LOCK_UN)
}

// Widen gives a connection room for a whole frame, which is only for speed.
func Widen(fd int) { _ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 1<<20) }

// receiveByte reads one byte, and returns the control message of that size which came with it.
func receiveByte(conn *os.File, size int) (none unix.SocketControlMessage, err error) {
	beside, n := make([]byte, unix.CmsgSpace(size)), 0
	if err := whenReadable(conn, func(fd int) (err error) {
		_, n, _, _, err = unix.Recvmsg(fd, make([]byte, 1), beside, unix.MSG_CMSG_CLOEXEC)
		return err
	}); err != nil {
		return none, err
	}
	messages, err := unix.ParseSocketControlMessage(beside[:n])
	if len(messages) == 0 {
		return none, cmp.Or[error](err, unix.ECONNRESET)
	}
	return messages[0], nil
}

// whenReadable calls read until it no longer fails with EAGAIN.
func whenReadable(f *os.File, read func(fd int) error) error {
	conn, err := f.SyscallConn()
	if err != nil {
		return err
	}
	closed := conn.Read(func(fd uintptr) bool {
		err = read(int(fd))
		return !errors.Is(err, unix.EAGAIN)
	})
	return cmp.Or(closed, err)
}

// control lends a file's descriptor, which Fd would make blocking.
func control(f *os.File, use func(fd int) error) error {
	conn, err := f.SyscallConn()
	if err != nil {
		return err
	}
	closed := conn.Control(func(fd uintptr) { err = use(int(fd)) })
	return cmp.Or(closed, err)
}
