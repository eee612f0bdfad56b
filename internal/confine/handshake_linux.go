package confine

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// GuestName is the name with which the host starts the guest.
const GuestName = "redoubt-guest"

// The descriptors that it starts with.
const (
	guestFD  = 3 + iota // their socket
	kinFD               // if it is Lasting, a Kin on which the host introduces its forks
	parentFD            // if it is Nested, a Kin to its parent's guest
)

// maxCgroups is one for each controller that has a limit.
const maxCgroups = 3

// Send gives a guest its setup, and the files through which commands join their
// cgroups. The guest replies on a wire.Stream once it has entered the sandbox.
func Send(conn *os.File, setup Setup, cgroups []*os.File) error {
	var fds []int
	for _, f := range cgroups {
		fds = append(fds, int(f.Fd()))
	}
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	// The socket is empty, so one byte cannot block.
	if closed := raw.Control(func(fd uintptr) { err = unix.Sendmsg(int(fd), []byte{0}, rights, nil, unix.MSG_NOSIGNAL) }); closed != nil {
		return closed
	} else if err != nil {
		return err
	}
	return wire.NewStream(conn).Send(wire.Request, setup.encode())
}

// Receive is the guest's side of Send. It also returns the connection.
func Receive() (conn *os.File, setup Setup, cgroups []int, err error) {
	rights := make([]byte, unix.CmsgSpace(4*maxCgroups))
	_, n, _, _, err := unix.Recvmsg(guestFD, make([]byte, 1), rights, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return nil, setup, nil, fmt.Errorf("no connection to the host: %w", err)
	}
	if messages, _ := unix.ParseSocketControlMessage(rights[:n]); len(messages) > 0 {
		if cgroups, err = unix.ParseUnixRights(&messages[0]); err != nil {
			return nil, setup, nil, err
		}
	}
	if err := unix.SetNonblock(guestFD, true); err != nil {
		return nil, setup, nil, err
	}
	conn = os.NewFile(guestFD, "host")
	_, data, err := wire.NewStream(conn).Receive()
	if err == nil {
		setup, err = decodeSetup(data)
	}
	return conn, setup, cgroups, err
}
