package confine

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/procfs"
)

// maxConnecting bounds the guest's threads that may wait in connect.
const maxConnecting = 1024

// trap makes commands' connections for them, so that it can refuse those to the
// host's Unix sockets. It never lets the kernel go on with a call that it has
// looked at: another thread could have changed the address or the descriptor.
type trap struct {
	listener int
	hostNet  bool // the host's sockets share our network namespace
	slots    chan struct{}

	mu sync.Mutex
	// unanswered holds the attempts whose caller has not had the result. One that
	// a signal interrupted calls again, and must not be told "already connected".
	unanswered map[attempt]func() error
}

type attempt struct {
	socket  uint64 // inode
	address string
}

// notification is the kernel's struct seccomp_notif.
type notification struct {
	id         uint64
	tid, flags uint32
	call, arch uint32
	ip         uint64
	args       [6]uint64
}

// response is the kernel's struct seccomp_notif_resp.
type response struct {
	id    uint64
	value int64
	errno int32
	flags uint32
}

func newTrap(listener int, hostNet bool) *trap {
	return &trap{listener: listener, hostNet: hostNet, slots: make(chan struct{}, maxConnecting), unanswered: map[attempt]func() error{}}
}

func (t *trap) ioctl(request uintptr, arg unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(t.listener), request, uintptr(arg)); errno != 0 {
		return errno
	}
	return nil
}

func (t *trap) serve() {
	defer closeFD(t.listener) // from then on connect fails
	for {
		n := new(notification)
		if err := t.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(n)); errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENOENT) {
			continue
		} else if err != nil {
			return
		}
		select {
		case t.slots <- struct{}{}:
			go func() { t.handle(n); <-t.slots }()
		default:
			t.answer(n, unix.EAGAIN)
		}
	}
}

// answer reports whether the caller was still waiting.
func (t *trap) answer(n *notification, err error) bool {
	r := &response{id: n.id}
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		r.errno = -int32(errno)
	} else if err != nil {
		r.errno = -int32(unix.EACCES)
	}
	return t.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(r)) == nil
}

func (t *trap) handle(n *notification) {
	socket, address, err := t.fetch(n)
	if err != nil {
		t.answer(n, err)
		return
	}
	defer closeFD(socket)
	var st unix.Stat_t
	if err := unix.Fstat(socket, &st); err != nil {
		t.answer(n, err)
		return
	}
	key := attempt{st.Ino, string(address)}
	t.mu.Lock()
	result, again := t.unanswered[key]
	if !again {
		if len(t.unanswered) > 2*maxConnecting {
			clear(t.unanswered) // their callers gave up
		}
		result = sync.OnceValue(func() error { return t.connect(int(n.tid), socket, address) })
		t.unanswered[key] = result
	}
	t.mu.Unlock()

	// The lock is held from the answer on, or a caller that tries again at once could get it twice.
	err = result()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.answer(n, err) {
		delete(t.unanswered, key)
	}
}

// fetch copies the caller's socket and address.
func (t *trap) fetch(n *notification) (socket int, address []byte, err error) {
	size := int32(n.args[2])
	if size < 2 || size > 128 {
		return -1, nil, unix.EINVAL
	}
	address = make([]byte, size)
	local := []unix.Iovec{{Base: &address[0], Len: uint64(size)}}
	if got, err := unix.ProcessVMReadv(int(n.tid), local, []unix.RemoteIovec{{Base: uintptr(n.args[1]), Len: int(size)}}, 0); err != nil || got != int(size) {
		return -1, nil, unix.EFAULT
	}
	pid, err := procfs.Leader(int(n.tid))
	if err != nil {
		return -1, nil, err
	}
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return -1, nil, err
	}
	defer closeFD(process)
	// If the call is still waiting, those ids were its caller's all along.
	if err := t.ioctl(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&n.id)); err != nil {
		return -1, nil, err
	}
	socket, err = unix.PidfdGetfd(process, int(int32(n.args[0])), 0)
	return socket, address, err
}

func (t *trap) connect(tid, socket int, address []byte) error {
	if binary.NativeEndian.Uint16(address) != unix.AF_UNIX || len(address) == 2 {
		return rawConnect(socket, address)
	}
	name := address[2:]
	if name[0] == 0 {
		if t.hostNet {
			if err := t.checkInside(func(l listener) bool { return bytes.Equal(l.name, name) }); err != nil {
				return err
			}
		}
		return rawConnect(socket, address)
	}
	name, _, _ = bytes.Cut(name, []byte{0})
	file, err := openAs(tid, string(name))
	if err != nil {
		return err
	}
	defer closeFD(file)
	device, inode, err := procfs.Inode(file)
	if err != nil {
		return err
	}
	if err := t.checkInside(func(l listener) bool { return l.device == device && l.inode == uint32(inode) }); err != nil {
		return err
	}
	// By descriptor, so that it is the very file that was checked.
	return unix.Connect(socket, &unix.SockaddrUnix{Name: "/proc/self/fd/" + strconv.Itoa(file)})
}

func rawConnect(socket int, address []byte) error {
	if _, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(socket), uintptr(unsafe.Pointer(&address[0])), uintptr(len(address))); errno != 0 {
		return errno
	}
	return nil
}

// openAs opens a path as the thread tid would find it.
func openAs(tid int, name string) (int, error) {
	own := fmt.Sprintf("/proc/%d/", tid)
	if rest, ok := strings.CutPrefix(name, "/proc/self/"); ok {
		name = own + rest
	} else if !strings.HasPrefix(name, "/") {
		name = own + "cwd/" + name
	}
	return unix.Open(name, unix.O_PATH|unix.O_CLOEXEC, 0)
}

// checkInside returns nil if some sockets listen on an address and all are the
// sandbox's. A host's socket is refused as a dead one is: programs then clean up
// and carry on as they should, and it cannot be told from one anyway.
func (t *trap) checkInside(matches func(listener) bool) error {
	all, err := listeners()
	if err != nil {
		return fmt.Errorf("list sockets: %v", err) //nolint:errorlint // its errno is not the caller's
	}
	found := false
	for _, l := range all {
		if matches(l) {
			if found = true; t.hostNet && !procfs.HoldsSocket(l.socket) {
				return unix.EACCES
			}
		}
	}
	if !found {
		return unix.ECONNREFUSED
	}
	return nil
}
