package confine

import (
	"errors"
	"math"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/confine/seccomp"
	"github.com/redoubt-sandbox/redoubt/internal/procfs"
)

// maxConnecting bounds the guest's threads that may wait in connect.
const maxConnecting = 1024

// trap sees commands' calls of connect. It leads TCP to the relay and, where
// Landlock cannot, refuses the host's Unix sockets.
//
// Another thread can change the address or the descriptor once the trap has
// looked. So it lets the kernel go on only if any connection would be safe: if
// Landlock guards the sockets, as the network namespace guards the rest.
// Otherwise it connects the caller's socket itself.
//
// It also serves the interpreters that have moved to a fork, so it assumes
// nothing about a caller's namespaces.
type trap struct {
	Setup
	box      *Sandbox
	listener int
	slots    chan struct{}
	nursery  nursery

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

// errGoOn is the answer that lets the kernel make the call.
var errGoOn = errors.New("let the kernel go on")

func newTrap(listener int, setup Setup, box *Sandbox) *trap {
	return &trap{Setup: setup, box: box, listener: listener, slots: make(chan struct{}, maxConnecting), unanswered: map[attempt]func() error{}}
}

func (t *trap) ioctl(request uintptr, arg unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(t.listener), request, uintptr(arg)); errno != 0 {
		return errno
	}
	return nil
}

// undisturbed is ioctl with all signals blocked. One would fail an answer, and leave its caller waiting
// for ever; or take back a descriptor on its way, and give the caller descriptor 0 in its place.
func (t *trap) undisturbed(request uintptr, arg unsafe.Pointer) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var all, before unix.Sigset_t
	all.Val[0] = math.MaxUint64
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &before); err != nil {
		return err
	}
	return errors.Join(t.ioctl(request, arg), unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil))
}

func (t *trap) serve() {
	defer closeFD(t.listener) // from then on connect fails
	// Only for speed, since Linux 6.6: the caller and the trap take turns on one CPU.
	_ = unix.IoctlSetInt(t.listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	for {
		n := new(notification)
		if err := t.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(n)); errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENOENT) {
			continue
		} else if err != nil {
			return
		}
		call := seccomp.Trapped(n.arch, n.call)
		if call == "socket" {
			t.makeSocket(n)
			continue
		}
		work, err := t.triage(n, call)
		if err != nil {
			t.answer(n, err)
			continue
		}
		select {
		case t.slots <- struct{}{}:
			go func() { work(); <-t.slots }()
		default:
			t.answer(n, unix.EAGAIN)
		}
	}
}

// triage returns the answer to a call, or else the work that it takes.
func (t *trap) triage(n *notification, call string) (work func(), err error) {
	if t.nurses() {
		return t.triageNursed(n, call)
	}
	if call == "listen" {
		return func() { t.answer(n, t.listen(n)) }, nil
	}
	address, err := readAddress(n)
	if err == nil && t.tethers() && t.leadsNowhere(parseInet(address)) {
		return nil, unix.ENETUNREACH // which is clearer than what the loopback would make of it
	}
	if !t.GuardsSockets() && (err != nil || !t.mayRelay(parseInet(address))) {
		return nil, errGoOn
	}
	return func() { t.handle(n, address) }, err
}

// answer reports whether the caller was still waiting.
func (t *trap) answer(n *notification, err error) bool {
	r := &response{id: n.id}
	if errors.Is(err, errGoOn) {
		r.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	} else if errno, ok := errors.AsType[unix.Errno](err); ok {
		r.errno = -int32(errno)
	} else if err != nil {
		r.errno = -int32(unix.EACCES)
	}
	return t.undisturbed(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(r)) == nil
}

func (t *trap) handle(n *notification, address []byte) {
	socket, err := t.fetchSocket(n)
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

func readAddress(n *notification) ([]byte, error) {
	size := int32(n.args[2])
	if size < 2 || size > 128 {
		return nil, unix.EINVAL
	}
	address := make([]byte, size)
	local := []unix.Iovec{{Base: &address[0], Len: uint64(size)}}
	got, err := unix.ProcessVMReadv(int(n.tid), local, []unix.RemoteIovec{{Base: uintptr(n.args[1]), Len: int(size)}}, 0)
	if errors.Is(err, unix.EPERM) { // by a container's seccomp profile
		got, err = procfs.ReadMemory(int(n.tid), address, int64(n.args[1]))
	}
	if err != nil || got != int(size) {
		return nil, unix.EFAULT
	}
	return address, nil
}

// fetchSocket copies the descriptor that is the call's first argument.
func (t *trap) fetchSocket(n *notification) (int, error) {
	const pidfdThread = unix.O_EXCL
	caller, err := unix.PidfdOpen(int(n.tid), pidfdThread)
	if errors.Is(err, unix.EINVAL) { // before Linux 6.9, only a process has a pidfd
		var pid int
		if pid, err = procfs.Leader(int(n.tid)); err == nil {
			caller, err = unix.PidfdOpen(pid, 0)
		}
	}
	if err != nil {
		return -1, err
	}
	defer closeFD(caller)
	// If the call is still waiting, those ids were its caller's all along.
	if err := t.undisturbed(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&n.id)); err != nil {
		return -1, err
	}
	return unix.PidfdGetfd(caller, int(int32(n.args[0])), 0)
}

func (t *trap) connect(tid, socket int, address []byte) error {
	to := parseInet(address)
	switch {
	case t.mayRelay(to) && isTCP(socket):
		return t.connectTCP(socket, address, to)
	case !t.GuardsSockets():
		return errGoOn
	case to.IsValid():
		return rawConnect(socket, address) // no capability makes a difference to such an address
	}
	return t.connectLocal(tid, socket, address)
}

func rawConnect(socket int, address []byte) error {
	if _, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(socket), uintptr(unsafe.Pointer(&address[0])), uintptr(len(address))); errno != 0 {
		return errno
	}
	return nil
}
