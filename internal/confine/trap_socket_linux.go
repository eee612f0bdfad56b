package confine

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// maxNursed bounds the sockets that have been made and not yet used. Past it the oldest cannot be relayed.
const maxNursed = 1024

// nursery has a copy of each new TCP socket, for a trap that cannot borrow its caller's.
// A copy would keep a socket open, so it is taken out before that is bound or connected.
type nursery struct {
	mu     sync.Mutex
	copies map[uint64]int // by inode
	order  [maxNursed]uint64
	next   int
}

func (n *nursery) put(socket int) {
	var st unix.Stat_t
	_ = unix.Fstat(socket, &st) // cannot fail on a new socket
	n.mu.Lock()
	defer n.mu.Unlock()
	if oldest, ok := n.copies[n.order[n.next]]; ok {
		closeFD(oldest)
		delete(n.copies, n.order[n.next])
	}
	if n.copies == nil {
		n.copies = map[uint64]int{}
	}
	n.copies[st.Ino], n.order[n.next], n.next = socket, st.Ino, (n.next+1)%maxNursed
}

// take returns the copy of a call's first argument, which the caller must close, or -1.
func (n *nursery) take(call *notification) int {
	var st unix.Stat_t
	if unix.Stat(fmt.Sprintf("/proc/%d/fd/%d", call.tid, int32(call.args[0])), &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFSOCK {
		return -1
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	socket, ok := n.copies[st.Ino]
	if !ok {
		return -1
	}
	delete(n.copies, st.Ino)
	return socket
}

// addition is the kernel's struct seccomp_notif_addfd.
type addition struct {
	id                        uint64
	flags, from, to, newFlags uint32
}

// makeSocket makes a TCP socket in its caller's place, and answers. The filter has
// checked the arguments, and as they are no pointers, nobody can change them.
func (t *trap) makeSocket(n *notification) {
	kind := int(int32(n.args[1]))
	socket, err := unix.Socket(int(int32(n.args[0])), kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.answer(n, err)
		return
	}
	if t.Contained.Tether {
		err = tether(socket)
	}
	if err == nil {
		// Its caller can be heard of again only once this has returned.
		err = t.undisturbed(unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&addition{
			id: n.id, flags: unix.SECCOMP_ADDFD_FLAG_SEND, from: uint32(socket), newFlags: uint32(kind & unix.SOCK_CLOEXEC),
		}))
	}
	if err == nil && t.nurses() {
		t.nursery.put(socket)
		return
	}
	if closeFD(socket); err != nil && !errors.Is(err, unix.ENOENT) {
		t.answer(n, err)
	}
}

// triageNursed is triage for a trap that cannot borrow. It guards no Unix socket, so the kernel may always go on.
func (t *trap) triageNursed(n *notification, call string) (work func(), err error) {
	socket := t.nursery.take(n)
	switch {
	case socket < 0:
		return nil, errGoOn
	case call == "connect":
		if address, err := readAddress(n); err == nil && t.mayRelay(parseInet(address)) {
			return func() {
				err := t.connectTCP(socket, address, parseInet(address))
				closeFD(socket)
				t.answer(n, err)
			}, nil
		}
	}
	closeFD(socket)
	return nil, errGoOn
}
