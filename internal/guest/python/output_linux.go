package python

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/capture"
	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const maxBacklog = 64 << 10

// backlog holds the output that belongs to no running cell.
type backlog struct {
	mu   sync.Mutex
	kept *capture.Buffer
}

func (b *backlog) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.kept == nil {
		b.kept = capture.New(maxBacklog)
	}
	return b.kept.Write(data)
}

func (b *backlog) take() (text string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.kept != nil {
		text, b.kept = b.kept.String(), nil
	}
	return text
}

// output is a kernel's stdout and stderr. They are read for as long as any process holds them.
type output struct {
	pipes      [2]*pipe
	background *backlog
}

// newOutput also returns the ends to write to, which the caller must close.
func newOutput(background *backlog) (o *output, theirs [2]int, err error) {
	o = &output{background: background}
	for i := range o.pipes {
		var fds [2]int
		if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
			confine.CloseAll(theirs[:i])
			return nil, theirs, fmt.Errorf("make a pipe: %w", err)
		}
		o.pipes[i], theirs[i] = &pipe{file: pollable(fds[0], "output"), sink: background}, fds[1]
		go o.pipes[i].pump()
	}
	return o, theirs, nil
}

// inodes lets a kernel tell these pipes from others, whatever their descriptors have become.
func (o *output) inodes() (list []byte) {
	for _, p := range o.pipes {
		var stat unix.Stat_t
		withFD(p.file, func(fd int) { _ = unix.Fstat(fd, &stat) })
		list = binary.BigEndian.AppendUint64(list, stat.Ino)
	}
	return list
}

// attach gives a cell what is written from now on.
func (o *output) attach(stdout, stderr io.Writer) {
	o.pipes[0].redirect(stdout)
	o.pipes[1].redirect(stderr)
}

// detach gives the cell all that has been written, and no more.
func (o *output) detach() { o.attach(o.background, o.background) }

type pipe struct {
	file *os.File

	mu   sync.Mutex // held from a read until the sink has its bytes
	sink io.Writer
}

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

func (p *pipe) pump() {
	defer p.file.Close()
	conn, err := p.file.SyscallConn()
	if err != nil {
		return
	}
	_ = conn.Read(func(fd uintptr) (ended bool) {
		for {
			p.mu.Lock()
			n, err := p.move(int(fd))
			p.mu.Unlock()
			if n <= 0 && !errors.Is(err, unix.EINTR) {
				return !errors.Is(err, unix.EAGAIN)
			}
		}
	})
}

// move passes on one read's worth. The caller holds mu.
func (p *pipe) move(fd int) (int, error) {
	buffer := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buffer)
	n, err := unix.Read(fd, buffer[:])
	if n > 0 {
		_, _ = p.sink.Write(buffer[:n])
	}
	return n, err
}

// redirect first gives the old sink what waits in the pipe. It counts that
// beforehand, so that a writer that never stops cannot hold it up.
func (p *pipe) redirect(sink io.Writer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	withFD(p.file, func(fd int) {
		for left, _ := unix.IoctlGetInt(fd, unix.TIOCINQ); left > 0; {
			n, _ := p.move(fd)
			if n <= 0 {
				return
			}
			left -= n
		}
	})
	p.sink = sink
}

// relay keeps one stream of a cell's and, unless stream is nil, sends it to the host as it comes. A slow reader slows the cell down.
type relay struct {
	kind   wire.Kind
	kept   *capture.Buffer
	recent *wire.Recent
	stream *wire.Stream
}

func (r relay) Write(data []byte) (int, error) {
	_, _ = r.kept.Write(data) // never fails
	if r.recent.Add(r.kind, data); r.stream == nil {
		return len(data), nil
	}
	return len(data), r.stream.Send(r.kind, data)
}
