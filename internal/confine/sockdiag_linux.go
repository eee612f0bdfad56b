package confine

import (
	"encoding/binary"
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// listener is a listening Unix socket, as sock_diag(7) describes it.
type listener struct {
	socket        uint32 // its own inode
	name          []byte
	device, inode uint32 // of the file that it is bound to
}

// CanListSockets returns an error if this kernel cannot say which Unix sockets
// are the sandbox's own. The trap then refuses to connect to any by path.
func CanListSockets() error {
	_, err := listeners()
	return err
}

// listeners returns those of the caller's network namespace.
func listeners() ([]listener, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	defer closeFD(fd)
	const tcpListen, showName, showVFS = 10, 1, 2
	request := struct {
		header           unix.NlMsghdr
		family, protocol uint8
		_                uint16
		states, inode    uint32
		show             uint32
		cookie           [2]uint32
	}{family: unix.AF_UNIX, states: 1 << tcpListen, show: showName | showVFS}
	request.header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST | unix.NLM_F_DUMP}
	data, err := binary.Append(nil, binary.NativeEndian, request)
	if err != nil {
		return nil, err
	}
	if _, err := unix.Write(fd, data); err != nil {
		return nil, err
	}
	var all []listener
	for {
		buffer := make([]byte, 32<<10) // listeners keep slices of it
		n, err := unix.Read(fd, buffer)
		if err != nil {
			return nil, err
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:n])
		if err != nil {
			return nil, err
		}
		for _, m := range messages {
			switch {
			case m.Header.Type == unix.SOCK_DIAG_BY_FAMILY:
				all = append(all, parseListener(m.Data))
			case m.Header.Type == unix.NLMSG_DONE && binary.NativeEndian.Uint32(m.Data) == 0:
				return all, nil
			default:
				return nil, errors.New("the kernel has no unix_diag")
			}
		}
	}
}

// parseListener reads a struct unix_diag_msg and its attributes.
func parseListener(data []byte) listener {
	const headerSize, attrName, attrVFS = 16, 0, 1
	order := binary.NativeEndian
	l := listener{socket: order.Uint32(data[4:])}
	for rest := data[headerSize:]; len(rest) >= unix.SizeofNlAttr; {
		size := int(order.Uint16(rest))
		switch value := rest[unix.SizeofNlAttr:size]; order.Uint16(rest[2:]) {
		case attrName:
			l.name = value
		case attrVFS:
			l.inode, l.device = order.Uint32(value), order.Uint32(value[4:])
		}
		rest = rest[min(len(rest), (size+3)&^3):]
	}
	return l
}
