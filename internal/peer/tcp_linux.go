package peer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

var errGone = errors.New("its connection is not open on this machine")

// checkTCP checks the other end of the socket fd, which has the address from.
func checkTCP(fd int, from, to netip.AddrPort) error {
	if !from.Addr().Unmap().IsLoopback() || !to.Addr().Unmap().IsLoopback() {
		return errors.New("it did not come by loopback")
	}
	theirs, err := lookUp(from, to)
	if err != nil {
		return err
	} else if int(theirs.UID) != os.Geteuid() {
		return errOtherUser
	}
	if err := findHolder(theirs.Inode); err != nil {
		return err
	}
	// It had that inode all through the search. And as our end was never reset,
	// no later connection can have taken over the two addresses.
	again, err := lookUp(from, to)
	if err != nil || again.ID.Cookie != theirs.ID.Cookie || again.Inode != theirs.Inode {
		return errGone
	}
	if ours, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err != nil || ours.State != unix.BPF_TCP_ESTABLISHED {
		return errGone
	}
	return nil
}

// socketID is a struct inet_diag_sockid. Its ports are big-endian.
type socketID struct {
	SourcePort, TargetPort [2]byte
	Source, Target         [16]byte
	Interface              uint32
	Cookie                 [2]uint32
}

// description is a struct inet_diag_msg.
type description struct {
	Family, State, Timer, Retransmits uint8
	ID                                socketID
	Expires, ReadQueue, WriteQueue    uint32
	UID, Inode                        uint32
}

// lookUp asks sock_diag(7) for the one connected socket that has these addresses.
func lookUp(from, to netip.AddrPort) (found description, err error) {
	request := struct { // a header, and a struct inet_diag_req_v2
		Header           unix.NlMsghdr
		Family, Protocol uint8
		_                uint16
		States           uint32
		ID               socketID
	}{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, ID: socketID{Cookie: [2]uint32{^uint32(0), ^uint32(0)}}} // any cookie
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	if from.Addr().Unmap().Is4() {
		request.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(request.ID.SourcePort[:], from.Port())
	binary.BigEndian.PutUint16(request.ID.TargetPort[:], to.Port())
	copy(request.ID.Source[:], from.Addr().Unmap().AsSlice())
	copy(request.ID.Target[:], to.Addr().Unmap().AsSlice())
	data, err := binary.Append(nil, binary.NativeEndian, request)
	if err != nil {
		return found, err
	}

	diag, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return found, fmt.Errorf("the kernel cannot describe sockets: %w", err)
	}
	defer unix.Close(diag)
	if _, err := unix.Write(diag, data); err != nil {
		return found, err
	}
	reply := make([]byte, 1024)
	n, sender, err := unix.Recvfrom(diag, reply, unix.MSG_DONTWAIT) // the kernel answered during the write
	if err != nil {
		return found, err
	}
	if kernel, ok := sender.(*unix.SockaddrNetlink); !ok || kernel.Pid != 0 || n < unix.SizeofNlMsghdr ||
		binary.NativeEndian.Uint16(reply[4:]) != unix.SOCK_DIAG_BY_FAMILY {
		return found, fmt.Errorf("%w, or the kernel has no tcp_diag", errGone)
	}
	// Where no such socket is, the kernel describes a listener on that port instead.
	if _, err := binary.Decode(reply[unix.SizeofNlMsghdr:n], binary.NativeEndian, &found); err != nil || found.State != unix.BPF_TCP_ESTABLISHED || found.Inode == 0 {
		return found, errGone
	}
	return found, nil
}
