package confine

import (
	"cmp"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// The bounds of one message of a Kin.
const (
	maxKinData = 128 << 10
	maxKinFDs  = 16
)

// Kin is a socket for messages that carry descriptors, which the multiplexed
// connection cannot. One joins the host to each lasting guest, and one that guest
// to each of its live forks. No command ever holds one.
type Kin struct{ file *os.File }

// NewKin returns one end, and the descriptor of the other, which the caller must close.
func NewKin() (*Kin, int, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, -1, err
	}
	return asKin(pair[0]), pair[1], nil
}

func asKin(fd int) *Kin { return &Kin{polled(fd, "kin")} }

// Close ends any Receive at both ends.
func (k *Kin) Close() { _ = k.file.Close() }

// Send sends a message, which must not be empty. The descriptors stay the caller's.
func (k *Kin) Send(data []byte, fds ...int) error {
	conn, err := k.file.SyscallConn()
	if err != nil {
		return err
	}
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	closed := conn.Write(func(fd uintptr) bool {
		err = unix.Sendmsg(int(fd), data, rights, nil, unix.MSG_NOSIGNAL)
		return !errors.Is(err, unix.EAGAIN)
	})
	return cmp.Or(closed, err)
}

// Receive returns the next message, or io.EOF. The caller must close the descriptors.
func (k *Kin) Receive() (data []byte, fds []int, err error) {
	rights := make([]byte, unix.CmsgSpace(4*maxKinFDs))
	var n, size, flags int
	if err := whenReadable(k.file, func(fd int) (err error) {
		// Asking for the size first keeps a buffer out of every guest that only waits.
		if n, _, err = unix.Recvfrom(fd, nil, unix.MSG_PEEK|unix.MSG_TRUNC); err == nil {
			data = make([]byte, min(n, maxKinData))
			n, size, flags, _, err = unix.Recvmsg(fd, data, rights, unix.MSG_CMSG_CLOEXEC)
		}
		return err
	}); err != nil {
		return nil, nil, err
	}
	if messages, _ := unix.ParseSocketControlMessage(rights[:size]); len(messages) > 0 {
		fds, err = unix.ParseUnixRights(&messages[0])
	}
	switch {
	case flags&(unix.MSG_TRUNC|unix.MSG_CTRUNC) != 0:
		err = unix.EMSGSIZE
	case n == 0:
		err = io.EOF
	}
	if err != nil {
		CloseAll(fds)
		return nil, nil, err
	}
	return data[:n], fds, nil
}

// CloseAll closes descriptors that have no unwritten data to lose.
func CloseAll(fds []int) {
	for _, fd := range fds {
		closeFD(fd)
	}
}
