package confine

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// These ask the kernel which sockets listen, by sock_diag(7).

const tcpListen = 10 // the state of any listening socket

// listener is a listening Unix socket.
type listener struct {
	socket        uint32 // its own inode
	name          []byte
	device, inode uint32 // of the file that it is bound to
}

// CanListSockets returns an error if this kernel cannot say which Unix sockets
// are the sandbox's own. The trap then refuses to connect to any by path.
func CanListSockets() error {
	diag, err := openDiag()
	if err != nil {
		return err
	}
	defer closeFD(diag)
	_, err = listeners(diag)
	return err
}

func openDiag() (int, error) {
	return unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
}

// openDiagBeside is openDiag in the network namespace of a socket, which may be a fork's.
func openDiagBeside(socket int) (diag int, err error) {
	ns, err := unix.IoctlRetInt(socket, unix.SIOCGSKNS)
	if errors.Is(err, unix.EPERM) {
		return openDiag() // only the host's is not ours to ask about, and then we share it
	} else if err != nil {
		return -1, err
	}
	defer closeFD(ns)
	var its, ours unix.Stat_t
	if err := errors.Join(unix.Fstat(ns, &its), unix.Stat("/proc/thread-self/ns/net", &ours)); err != nil {
		return -1, err
	} else if its.Ino == ours.Ino {
		return openDiag()
	}
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		err := unix.Setns(ns, unix.CLONE_NEWNET)
		if err == nil {
			diag, err = openDiag()
		}
		done <- err
	}()
	err = <-done
	return diag, err
}

// dump sends a request, and passes each socket's description to each, which may keep it.
func dump(diag int, request any, each func([]byte)) error {
	header := unix.NlMsghdr{Len: uint32(unix.SizeofNlMsghdr + binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST | unix.NLM_F_DUMP}
	data, _ := binary.Append(nil, binary.NativeEndian, header)
	data, err := binary.Append(data, binary.NativeEndian, request)
	if err != nil {
		return err
	}
	if _, err := unix.Write(diag, data); err != nil {
		return err
	}
	buffer := make([]byte, 8<<10) // the kernel sends no more at a time to one who reads no more
	for {
		n, from, err := unix.Recvfrom(diag, buffer, 0)
		if err != nil {
			return err
		}
		if sender, ok := from.(*unix.SockaddrNetlink); !ok || sender.Pid != 0 {
			continue // only the kernel's word counts
		}
		messages, err := syscall.ParseNetlinkMessage(slices.Clone(buffer[:n]))
		if err != nil {
			return err
		}
		for _, m := range messages {
			switch {
			case m.Header.Type == unix.SOCK_DIAG_BY_FAMILY:
				each(m.Data)
			case m.Header.Type == unix.NLMSG_DONE && binary.NativeEndian.Uint32(m.Data) == 0:
				return nil
			default:
				return errors.New("the kernel cannot list sockets: it has no unix_diag or tcp_diag")
			}
		}
	}
}

func listeners(diag int) (all []listener, err error) {
	const showName, showVFS = 1, 2
	request := struct { // a struct unix_diag_req
		family, protocol    uint8
		_                   uint16
		states, inode, show uint32
		cookie              [2]uint32
	}{family: unix.AF_UNIX, states: 1 << tcpListen, show: showName | showVFS}
	err = dump(diag, request, func(data []byte) { all = append(all, parseListener(data)) })
	return all, err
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

// ListeningPorts returns, in order, the TCP ports that can be connected to at 127.0.0.1 or ::1.
func ListeningPorts() (ports []uint16, err error) {
	diag, err := openDiag()
	if err != nil {
		return nil, err
	}
	defer closeFD(diag)
	for family, size := range map[uint8]int{unix.AF_INET: 4, unix.AF_INET6: 16} {
		request := struct { // a struct inet_diag_req_v2
			family, protocol uint8
			_                uint16
			states           uint32
			_                [48]byte
		}{family: family, protocol: unix.IPPROTO_TCP, states: 1 << tcpListen}
		err := dump(diag, request, func(data []byte) { // a struct inet_diag_msg
			if address, _ := netip.AddrFromSlice(data[8 : 8+size]); isLocalhost(address.Unmap()) {
				ports = append(ports, binary.BigEndian.Uint16(data[4:]))
			}
		})
		if err != nil {
			return nil, err
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports), nil
}
