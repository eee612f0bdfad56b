package shell

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// maxDrain bounds what is relayed after a command ends: more than a pipe holds,
// so that a child which goes on writing cannot keep the call open.
const maxDrain = 2 << 20

const (
	ctrlD         = 4
	ctrlDInterval = 100 * time.Millisecond
)

// stdio is a command's pipes or terminal. It never gets a descriptor of the
// host's: through /proc it could open the file or terminal behind one afresh.
type stdio struct {
	child    [3]int
	theirs   []int // to close once the child has its copies
	input    *os.File
	unread   int // the child's end of its input, kept to see what is left in it; or -1
	outputs  map[wire.Kind]*os.File
	terminal *os.File

	pumps   sync.WaitGroup
	writing sync.Mutex // held while writing input; guards written
	written int64
	typing  sync.Once
}

// layout says which streams a command has.
type layout struct {
	terminal            *wire.Window
	noInput, joinStderr bool
}

func newStdio(l layout) (*stdio, error) {
	s := &stdio{outputs: map[wire.Kind]*os.File{}, unread: -1}
	var err error
	if l.terminal != nil {
		err = s.openTerminal(*l.terminal)
	} else {
		err = errors.Join(s.openInput(l.noInput), s.openOutput(wire.Stdout, 1))
	}
	if s.child[2] = s.child[1]; err == nil && !l.joinStderr {
		err = s.openOutput(wire.Stderr, 2)
	}
	if err != nil {
		s.close()
		return nil, fmt.Errorf("set up the command's stdio: %w", err)
	}
	return s, nil
}

// newPipe returns end ours as a file that deadlines work on, and the other end.
func newPipe(ours int) (*os.File, int, error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, -1, err
	}
	_ = unix.SetNonblock(fds[ours], true) // cannot fail on a new pipe
	return os.NewFile(uintptr(fds[ours]), "pipe"), fds[1-ours], nil
}

func (s *stdio) openInput(none bool) (err error) {
	if none { // not an empty pipe, which makes tools such as ripgrep search that
		if s.child[0], err = unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
			s.theirs = append(s.theirs, s.child[0])
		}
		return err
	}
	s.input, s.unread, err = newPipe(1)
	s.child[0] = s.unread
	return err
}

func (s *stdio) openOutput(kind wire.Kind, fd int) error {
	ours, theirs, err := newPipe(0)
	if err == nil {
		s.outputs[kind], s.child[fd], s.theirs = ours, theirs, append(s.theirs, theirs)
	}
	return err
}

func (s *stdio) openTerminal(size wire.Window) error {
	master, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	s.terminal = os.NewFile(uintptr(master), "terminal")
	s.input, s.outputs[wire.Stdout] = s.terminal, s.terminal
	if err := unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err != nil {
		return err
	}
	slave, err := openPeer(master)
	if err != nil {
		return err
	}
	s.child[0], s.child[1], s.unread = slave, slave, slave
	if modes, err := unix.IoctlGetTermios(slave, unix.TCGETS); err == nil {
		modes.Iflag |= unix.IUTF8 // so that backspace erases a whole character
		_ = unix.IoctlSetTermios(slave, unix.TCSETS, modes)
	}
	return s.resize(size)
}

func openPeer(master int) (int, error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	peer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, flags)
	if errno == 0 {
		return int(peer), nil
	} else if errno != unix.ENOTTY { // as under gVisor
		return -1, errno
	}
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err != nil {
		return -1, err
	}
	return unix.Open("/dev/pts/"+strconv.Itoa(int(number)), flags, 0)
}

func (s *stdio) resize(size wire.Window) error {
	if s.terminal == nil {
		return nil
	}
	return withFD(s.terminal, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
	})
}

func withFD(f *os.File, use func(fd int) error) error {
	conn, err := f.SyscallConn()
	if err != nil {
		return err
	}
	if closed := conn.Control(func(fd uintptr) { err = use(int(fd)) }); closed != nil {
		return closed
	}
	return err
}

// write gives the command input, and fails once that is closed.
func (s *stdio) write(data []byte) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	n, err := s.input.Write(data)
	s.written += int64(n)
	return err
}

// endInput makes the command's reads return nothing. A terminal cannot be
// closed in one direction, and each Ctrl-D ends only one read, so that is
// typed again and again until the command is done.
func (s *stdio) endInput(done <-chan struct{}) {
	if s.terminal == nil {
		_ = s.input.Close()
		return
	}
	s.typing.Do(func() {
		go func() {
			for s.write([]byte{ctrlD}) == nil {
				select {
				case <-done:
					return
				case <-time.After(ctrlDInterval):
				}
			}
		}()
	})
}

// pump passes each output to a sink, until drain. The sink is called from one
// goroutine for each output, and must not keep the data.
func (s *stdio) pump(sink func(wire.Kind, []byte)) {
	s.closeTheirs()
	for kind, f := range s.outputs {
		_ = f.SetReadDeadline(time.Time{})
		s.pumps.Go(func() { pump(f, kind, sink) })
	}
}

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// pump relays one output until it ends or its deadline passes, and then what is waiting in it.
func pump(f *os.File, kind wire.Kind, sink func(wire.Kind, []byte)) {
	buffer := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buffer)
	for {
		n, err := f.Read(buffer[:])
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		} else if err != nil {
			return
		}
		sink(kind, buffer[:n])
	}
	_ = withFD(f, func(fd int) error {
		for left := maxDrain; left > 0; {
			n, err := unix.Read(fd, buffer[:])
			if n <= 0 {
				return err
			}
			sink(kind, buffer[:n])
			left -= n
		}
		return nil
	})
}

// drain passes on what has been written so far, and stops the pumps.
func (s *stdio) drain() {
	for _, f := range s.outputs {
		_ = f.SetReadDeadline(time.Now())
	}
	s.pumps.Wait()
}

// closeOutput gives the command the broken pipe that its real reader gave the host.
func (s *stdio) closeOutput(kind wire.Kind) {
	if f := s.outputs[kind]; f != nil {
		_ = f.Close()
	}
}

// inputRead returns how much of the input has been read, or 0 while a write hides that.
func (s *stdio) inputRead() int64 {
	if !s.writing.TryLock() {
		return 0
	}
	defer s.writing.Unlock()
	left, _ := unix.IoctlGetInt(s.unread, unix.TIOCINQ)
	return s.written - int64(left)
}

// closeInput returns how much of the input was read.
func (s *stdio) closeInput() int64 {
	if s.unread < 0 {
		return 0
	}
	_ = s.input.SetWriteDeadline(time.Now()) // makes a write in progress give up
	s.writing.Lock()
	defer s.writing.Unlock()
	left, _ := unix.IoctlGetInt(s.unread, unix.TIOCINQ)
	if _ = unix.Close(s.unread); s.input != s.terminal {
		_ = s.input.Close()
	}
	s.unread = -1
	return s.written - int64(left)
}

func (s *stdio) closeTheirs() {
	for _, fd := range s.theirs {
		_ = unix.Close(fd)
	}
	s.theirs = nil
}

func (s *stdio) close() {
	s.closeTheirs()
	s.closeInput()
	for _, f := range s.outputs {
		_ = f.Close()
	}
}
