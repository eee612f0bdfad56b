package shell

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// maxDrain bounds what is relayed after a command ends: more than a pipe holds,
// so that a child which goes on writing cannot keep the call open.
const maxDrain = 2 << 20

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
}

func newStdio(p wire.ExecParams) (*stdio, error) {
	s := &stdio{outputs: map[wire.Kind]*os.File{}, unread: -1}
	var err error
	if p.Terminal != nil {
		err = s.openTerminal(*p.Terminal)
	} else {
		err = errors.Join(s.openInput(), s.openOutput(wire.Stdout, 1))
	}
	if s.child[2] = s.child[1]; err == nil && !p.JoinStderr {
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

func (s *stdio) openInput() (err error) {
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
	slave, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC)
	if errno != 0 {
		return errno
	}
	s.child[0], s.child[1], s.unread = int(slave), int(slave), int(slave)
	if modes, err := unix.IoctlGetTermios(int(slave), unix.TCGETS); err == nil {
		modes.Iflag |= unix.IUTF8 // so that backspace erases a whole character
		_ = unix.IoctlSetTermios(int(slave), unix.TCSETS, modes)
	}
	return s.resize(size)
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

// relay connects the started command to the stream. The channel is closed if
// the host hangs up.
func (s *stdio) relay(stream *wire.Stream) <-chan struct{} {
	s.closeTheirs()
	for kind, f := range s.outputs {
		s.pumps.Go(func() { pump(f, kind, stream) })
	}
	abandoned := make(chan struct{})
	go func() {
		defer close(abandoned)
		for {
			kind, data, err := stream.Receive()
			switch {
			case err != nil:
				return
			case kind == wire.Stdin:
				s.writing.Lock()
				n, _ := s.input.Write(data) // fails only once the command has ended
				s.written += int64(n)
				s.writing.Unlock()
			case kind == wire.End && s.terminal == nil:
				_ = s.input.Close()
			}
		}
	}()
	return abandoned
}

// pump relays one output until it ends or its deadline passes, and then what is waiting in it.
func pump(f *os.File, kind wire.Kind, stream *wire.Stream) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := f.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		} else if err != nil || stream.Send(kind, buffer[:n]) != nil {
			return
		}
	}
	_ = withFD(f, func(fd int) error {
		for left := maxDrain; left > 0; {
			n, err := unix.Read(fd, buffer)
			if n <= 0 || stream.Send(kind, buffer[:n]) != nil {
				return err
			}
			left -= n
		}
		return nil
	})
}

// closeOutput gives the command the broken pipe that its real reader gave the host.
func (s *stdio) closeOutput(kind wire.Kind) {
	if f := s.outputs[kind]; f != nil {
		_ = f.Close()
	}
}

// finish relays the rest of the output, and returns how much input was read.
func (s *stdio) finish() int64 {
	for _, f := range s.outputs {
		_ = f.SetReadDeadline(time.Now())
	}
	s.pumps.Wait()
	if s.unread < 0 {
		return 0
	}
	_ = s.input.SetWriteDeadline(time.Now()) // makes a write in progress give up
	s.writing.Lock()
	defer s.writing.Unlock()
	left, _ := unix.IoctlGetInt(s.unread, unix.TIOCINQ)
	return s.written - int64(left)
}

func (s *stdio) closeTheirs() {
	for _, fd := range s.theirs {
		_ = unix.Close(fd)
	}
	s.theirs = nil
}

// close lets go of everything. What children in the background still write is
// thrown away, so that they neither block nor die of a broken pipe.
func (s *stdio) close() {
	s.closeTheirs()
	if s.unread >= 0 {
		_ = unix.Close(s.unread)
	}
	if s.input != s.terminal {
		_ = s.input.Close()
	}
	for _, f := range s.outputs {
		go func() {
			_ = f.SetReadDeadline(time.Time{})
			_, _ = io.Copy(io.Discard, f)
			_ = f.Close()
		}()
	}
}
