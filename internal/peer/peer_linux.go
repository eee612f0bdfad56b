package peer

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// relayMark starts the name of a file that a process holds if it connects on a sandbox's behalf. See egress.
const relayMark = "/memfd:redoubt-"

// Check returns nil only if the other end is a process of this user that is
// outside every sandbox, whoever started that. Otherwise it says why not.
func Check(conn net.Conn) error {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return errors.New("it is not on this machine")
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var verdict error
	err = raw.Control(func(fd uintptr) {
		if remote, ok := conn.RemoteAddr().(*net.TCPAddr); ok {
			verdict = checkTCP(int(fd), remote.AddrPort(), conn.LocalAddr().(*net.TCPAddr).AddrPort())
		} else {
			verdict = checkUnix(int(fd))
		}
	})
	return cmp.Or(err, verdict)
}

func checkUnix(fd int) error {
	who, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return err
	} else if int(who.Uid) != os.Geteuid() {
		return errOtherUser
	}
	p, ok := openUnconfined(int(who.Pid))
	if !ok {
		return errConfined
	}
	defer p.close()
	if _, ok := p.ownFiles(); !ok {
		return errConfined
	}
	// If the one that connected still lives, its number has not gone to another.
	// Before Linux 6.5 that cannot be asked; but no sandbox sees a gateway's socket unless it is granted.
	handle, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PEERPIDFD)
	if errors.Is(err, unix.ENOPROTOOPT) {
		return nil
	} else if err != nil {
		return errConfined
	}
	defer unix.Close(handle)
	if unix.PidfdSendSignal(handle, 0, nil, 0) != nil {
		return errConfined
	}
	return nil
}

// process is an open folder of /proc. It stays that process's, even if the number is given again.
type process int

func (p process) close() { _ = unix.Close(int(p)) }

func (p process) link(name string) string {
	var target [64]byte // a longer one matters only by its start
	n, _ := unix.Readlinkat(int(p), name, target[:])
	return string(target[:max(n, 0)])
}

// openUnconfined opens a process if it is this user's, and in our own PID and user namespaces.
// Every sandbox has others, and nothing can leave those.
func openUnconfined(pid int) (process, bool) {
	fd, err := unix.Open("/proc/"+strconv.Itoa(pid), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, false
	}
	p := process(fd)
	shares := func(namespace string) bool {
		ours, err := os.Readlink("/proc/self/" + namespace)
		return err == nil && p.link(namespace) == ours
	}
	var st unix.Stat_t
	if unix.Fstat(fd, &st) == nil && int(st.Uid) == os.Geteuid() && shares("ns/pid") && shares("ns/user") {
		return p, true
	}
	p.close()
	return 0, false
}

// ownFiles returns what each of a process's descriptors leads to, unless it is a relay.
// That takes its mark before it connects and never drops it, so it is in any list that has the socket.
func (p process) ownFiles() (targets []string, ok bool) {
	fd, err := unix.Openat(int(p), "fd", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, false
	}
	dir := os.NewFile(uintptr(fd), "fd")
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	for _, name := range names {
		target := p.link("fd/" + name)
		if strings.HasPrefix(target, relayMark) {
			return nil, false
		}
		targets = append(targets, target)
	}
	return targets, err == nil
}

// lastHolder is looked at first: some clients connect anew for each call.
var lastHolder atomic.Int64

// findHolder looks for an unconfined process that has a socket open for itself.
func findHolder(inode uint32) error {
	socket := fmt.Sprintf("socket:[%d]", inode)
	holds := func(pid int) bool {
		p, ok := openUnconfined(pid)
		if !ok {
			return false
		}
		defer p.close()
		files, ok := p.ownFiles()
		return ok && slices.Contains(files, socket)
	}
	if holds(int(lastHolder.Load())) {
		return nil
	}
	proc, err := os.Open("/proc")
	if err != nil {
		return err
	}
	defer proc.Close()
	names, err := proc.Readdirnames(-1)
	for _, name := range slices.Backward(names) { // the newest first
		if pid, err := strconv.Atoi(name); err == nil && holds(pid) {
			lastHolder.Store(int64(pid))
			return nil
		}
	}
	return cmp.Or(err, errConfined)
}
