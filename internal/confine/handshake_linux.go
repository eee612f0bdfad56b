package confine

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/flat"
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

// Send gives a guest its setup, the files through which commands join their cgroups, and
// if it is Kept, its door. The guest replies on a wire.Stream once it has entered the sandbox.
func Send(conn *os.File, setup Setup, cgroups []*os.File, door *os.File) error {
	var fds []int
	for _, f := range cgroups {
		fds = append(fds, int(f.Fd()))
	}
	if setup.Kept {
		fds = append(fds, int(door.Fd()))
	}
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	// The socket is empty, so one byte cannot block.
	if err := control(conn, func(fd int) error { return unix.Sendmsg(fd, []byte{0}, rights, nil, unix.MSG_NOSIGNAL) }); err != nil {
		return err
	}
	return wire.NewStream(conn).Send(wire.Request, flat.Encode(&setup))
}

// Handed is what a guest gets from its first host.
type Handed struct {
	Conn    *os.File
	Setup   Setup
	Cgroups []int
	Kin     *Kin  // nil unless it is Lasting
	Door    *Door // nil unless it is Kept
}

// Receive is the guest's side of Send.
func Receive() (h Handed, err error) {
	rights := make([]byte, unix.CmsgSpace(4*(maxCgroups+1)))
	_, n, _, _, err := unix.Recvmsg(guestFD, make([]byte, 1), rights, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return h, fmt.Errorf("no connection to the host: %w", err)
	}
	if messages, _ := unix.ParseSocketControlMessage(rights[:n]); len(messages) > 0 {
		if h.Cgroups, err = unix.ParseUnixRights(&messages[0]); err != nil {
			return h, err
		}
	}
	h.Conn = polled(guestFD, "host")
	_, data, err := wire.NewStream(h.Conn).Receive()
	if err == nil {
		err = flat.Decode(data, &h.Setup)
	}
	if h.Setup.Lasting {
		h.Kin = asKin(kinFD)
	}
	if last := len(h.Cgroups) - 1; h.Setup.Kept && last >= 0 {
		h.Cgroups, h.Door = h.Cgroups[:last], &Door{polled(h.Cgroups[last], doorName)}
	}
	return h, err
}

// polled takes over a socket, which then takes no thread to wait for.
func polled(fd int, name string) *os.File {
	_ = unix.SetNonblock(fd, true) // cannot fail on a socket
	return os.NewFile(uintptr(fd), name)
}
