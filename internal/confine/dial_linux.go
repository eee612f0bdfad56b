package confine

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
)

var errNotInside = errors.New("no process of the sandbox listens there")

// Dial connects to a Unix socket at which one of the sandbox's processes listens.
// If its backlog is full, the error is EAGAIN.
//
// The name is the sandbox's choice. So it is resolved with a command's rights, and
// the thread that commands are forked from connects: what keeps them from the
// host's sockets, be it Landlock or the trap, then holds for this too.
func (s *Sandbox) Dial(name string) (_ *os.File, err error) {
	file := -1
	defer func() { closeFD(file) }()
	if err := s.Cover(); err != nil {
		return nil, err
	}
	if err := s.AsCommand(func() (err error) {
		if file, err = openBelow("/", name, unix.RESOLVE_IN_ROOT|unix.RESOLVE_NO_MAGICLINKS); err != nil {
			return err
		}
		if s.contained { // the thread that connects has no more rights than this one
			return nil
		}
		return unix.Faccessat2(file, "", unix.W_OK, unix.AT_EMPTY_PATH|unix.AT_EACCESS)
	}); err != nil {
		return nil, err
	}
	// Only the guest binds in the file system of its own sockets, some of which lead to the host.
	var st, own unix.Stat_t
	if err := errors.Join(unix.Fstat(file, &st), unix.Stat(view.OwnDir, &own)); err != nil {
		return nil, err
	} else if st.Dev == own.Dev && !s.contained {
		return nil, errNotInside
	}
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	done := make(chan error)
	s.spawner.work <- func() {
		var err error
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			err = unix.Connect(socket, &unix.SockaddrUnix{Name: "/proc/self/fd/" + strconv.Itoa(file)})
		}
		done <- err
	}
	if err := <-done; err != nil {
		closeFD(socket)
		return nil, err
	}
	return os.NewFile(uintptr(socket), name), nil
}

// listensAt reports whether the socket with that inode is one of the plan's.
func (s *Sandbox) listensAt(inode uint32) bool {
	for _, fd := range s.Sockets {
		var st unix.Stat_t
		if unix.Fstat(fd, &st) == nil && uint32(st.Ino) == inode {
			return true
		}
	}
	return false
}
