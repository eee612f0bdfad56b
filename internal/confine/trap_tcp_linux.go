package confine

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	// relayPatience is how long a caller waits for a relay that does not answer.
	relayPatience = 30 * time.Second
	// loopbackPatience is how long one that does not block waits to learn whether a
	// port inside listens. Only a server whose backlog is full takes any time.
	loopbackPatience = 100 * time.Millisecond
)

// parseInet reads a struct sockaddr_in or sockaddr_in6. For any other, the result is not valid.
func parseInet(address []byte) netip.AddrPort {
	const shortest6 = 24 // as it was before it had a scope
	var ip netip.Addr
	switch family := binary.NativeEndian.Uint16(address); {
	case family == unix.AF_INET && len(address) >= unix.SizeofSockaddrInet4:
		ip = netip.AddrFrom4([4]byte(address[4:]))
	case family == unix.AF_INET6 && len(address) >= shortest6:
		ip = netip.AddrFrom16([16]byte(address[8:]))
	default:
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(ip.Unmap(), binary.BigEndian.Uint16(address[2:]))
}

// relayAddress returns the relay's address, in the family and spelling of one that parseInet read as to.
func relayAddress(address []byte, to netip.AddrPort) []byte {
	relay := slices.Clone(address)
	binary.BigEndian.PutUint16(relay[2:], wire.RelayPort)
	switch {
	case binary.NativeEndian.Uint16(address) == unix.AF_INET:
		copy(relay[4:], "\x7f\x00\x00\x01")
	case to.Addr().Is4():
		copy(relay[20:], "\x7f\x00\x00\x01")
	default:
		clear(relay[4:])
		relay[23] = 1
	}
	return relay
}

// isLocalhost reports whether an address is one of those that LocalBinding joins to the host's.
func isLocalhost(ip netip.Addr) bool {
	return ip.IsUnspecified() || ip == netip.IPv6Loopback() || ip == netip.AddrFrom4([4]byte{127, 0, 0, 1})
}

// mayRelay reports whether a TCP connection to an address could be one for the relay.
func (s Setup) mayRelay(to netip.AddrPort) bool {
	if isLocalhost(to.Addr()) {
		return s.LocalBinding
	}
	return to.IsValid() && !to.Addr().IsLoopback() && s.Network.Proxied()
}

func (s Setup) leadsNowhere(to netip.AddrPort) bool {
	return to.IsValid() && !s.mayRelay(to) && !to.Addr().IsLoopback() && !to.Addr().IsUnspecified()
}

func isTCP(socket int) bool {
	kind, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_TYPE)
	protocol, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_PROTOCOL)
	return kind == unix.SOCK_STREAM && (protocol == unix.IPPROTO_TCP || protocol == unix.IPPROTO_MPTCP)
}

// connectTCP connects a socket to the relay, tells it where the caller wanted
// to go, and returns its verdict. After a failure the socket is as it was.
func (t *trap) connectTCP(socket int, address []byte, to netip.AddrPort) error {
	relay := relayAddress(address, to)
	if info, err := unix.GetsockoptTCPInfo(socket, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil && info.State != unix.BPF_TCP_CLOSE {
		return rawConnect(socket, relay) // it is in use, and the kernel knows which error that is
	}
	if isLocalhost(to.Addr()) {
		// A server inside comes before the host's.
		if err := connectWithin(socket, address, loopbackPatience); !errors.Is(err, unix.ECONNREFUSED) {
			return err
		}
	}
	flags, err := unix.FcntlInt(uintptr(socket), unix.F_GETFL, 0)
	if err != nil {
		return err
	}
	if err = connectWithin(socket, relay, relayPatience); err == nil {
		err = askRelay(socket, wire.Preamble{To: to, Blocking: flags&unix.O_NONBLOCK == 0})
	} else if errors.Is(err, unix.EINPROGRESS) {
		err = unix.ETIMEDOUT
	}
	if err != nil {
		_ = rawConnect(socket, make([]byte, unix.SizeofSockaddrInet4))    // AF_UNSPEC disconnects,
		_, _ = unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_ERROR) // and leaves an error to clear
	}
	return err
}

// connectWithin connects a socket that may not block. It returns EINPROGRESS if that takes too long.
func connectWithin(socket int, address []byte, patience time.Duration) error {
	err := rawConnect(socket, address)
	if errors.Is(err, unix.EINPROGRESS) && await(socket, unix.POLLOUT, patience) {
		return rawConnect(socket, address) // which now gives the outcome
	}
	return err
}

// await waits for an event in Go's own poller: a thread in poll would keep a
// processor from the relay, which it waits for. The socket cannot go there itself,
// since that would take making it non-blocking for the caller too.
func await(socket int, event int16, patience time.Duration) bool {
	ready := func(uintptr) bool {
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(socket), Events: event}}, 0)
		return n > 0
	}
	if ready(0) {
		return true
	}
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return false
	}
	err = errors.Join(unix.SetNonblock(epoll, true), unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, socket, &unix.EpollEvent{Events: uint32(event)}))
	f := os.NewFile(uintptr(epoll), "epoll")
	defer f.Close()
	raw, rawErr := f.SyscallConn()
	return errors.Join(err, rawErr, f.SetReadDeadline(time.Now().Add(patience))) == nil && raw.Read(ready) == nil
}

func askRelay(socket int, preamble wire.Preamble) error {
	if err := unix.Send(socket, preamble.Encode(), unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT); err != nil {
		return unix.ECONNREFUSED
	}
	if !await(socket, unix.POLLIN, relayPatience) {
		return unix.ETIMEDOUT
	}
	var verdict [1]byte
	_, _, _ = unix.Recvfrom(socket, verdict[:], unix.MSG_DONTWAIT) // no verdict is a refusal
	switch wire.Verdict(verdict[0]) {
	case wire.Connected:
		return nil
	case wire.Denied:
		if !isLocalhost(preamble.To.Addr()) {
			return unix.EACCES // as from a firewall
		}
	case wire.Unreachable:
		return unix.EHOSTUNREACH
	default:
	}
	return unix.ECONNREFUSED
}

// listen holds a TCP server back until the host listens for it too. Any other
// socket is left to the kernel, which notes the caller's credentials in it.
func (t *trap) listen(n *notification) error {
	socket, err := t.fetchSocket(n)
	if err != nil {
		return errGoOn
	}
	defer closeFD(socket)
	if !isTCP(socket) {
		return errGoOn
	}
	if err = unix.Listen(socket, int(int32(n.args[1]))); err == nil && t.box.Listened != nil {
		t.box.Listened()
	}
	return err
}
