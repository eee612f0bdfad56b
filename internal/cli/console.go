package cli

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// pollMillis is how soon the console notices that it is in the foreground again.
const pollMillis = 100

// console joins a command to our own streams, terminal and signals.
type console struct {
	signals *signals
	// interactive is set if the command has a terminal, for which ours is made raw.
	interactive bool
	keyboard    bool         // stdin is a terminal
	start, next int64        // offsets in stdin if that is a file, or else -1
	shared      *sharedInput // if it is a pipe or a socket
	// onSignal, if set, is told of each signal that is passed on.
	onSignal func(syscall.Signal)

	mu       sync.Mutex // guards the rest, and reading the keyboard
	cooked   *term.State
	detached bool
	stopping bool
	ctrlC    bool // the user has pressed it
}

func newConsole(s *signals) *console {
	c := &console{signals: s, keyboard: term.IsTerminal(0), start: -1}
	if info, err := os.Stdin.Stat(); err == nil && info.Mode().IsRegular() {
		if offset, err := os.Stdin.Seek(0, io.SeekCurrent); err == nil {
			c.start, c.next = offset, offset
		}
	}
	c.interactive = c.keyboard && isTerminal(os.Stdout) && foreground()
	return c
}

// connect fills in a command's streams.
func connect(ctx context.Context, cmd *engine.Command, s *signals) *console {
	c := newConsole(s)
	cmd.Stdin, cmd.Stdout = c, os.Stdout
	if !sameFile(os.Stdout, os.Stderr) {
		cmd.Stderr = os.Stderr
	}
	if info, err := os.Stderr.Stat(); err == nil && info.Mode().IsRegular() {
		cmd.ReportFile, _ = os.Readlink("/proc/self/fd/2")
	}
	if c.interactive {
		cmd.Terminal = window()
	}
	cmd.Attach = func(job *engine.Job) func() {
		if info, err := os.Stdin.Stat(); err == nil && info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0 {
			c.shared = &sharedInput{mode: info.Mode(), consumed: func() (int64, error) { return job.InputRead(ctx) }}
		}
		return c.attach(func(p wire.ControlParams) { _ = job.Control(ctx, p) }, job.Stopped) // it may have just ended
	}
	return c
}

func sameFile(a, b *os.File) bool {
	infoA, errA := a.Stat()
	infoB, errB := b.Stat()
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// foreground reports whether reading the terminal would not stop us.
func foreground() bool {
	group, err := unix.IoctlGetInt(0, unix.TIOCGPGRP)
	return err != nil || int(int32(group)) == syscall.Getpgrp()
}

func window() *wire.Window {
	cols, rows, _ := term.GetSize(1) // a terminal need not have a size
	return &wire.Window{Rows: uint16(rows), Cols: uint16(cols)}
}

// attach gives the terminal and our signals to a command. stopped receives when that is suspended from its own.
func (c *console) attach(control func(wire.ControlParams), stopped <-chan struct{}) (detach func()) {
	c.setStopping(false)
	resume := func() {
		c.setStopping(false)
		control(wire.ControlParams{Resume: true, Window: window()})
	}
	c.signals.redirect(func(sig syscall.Signal) {
		switch sig {
		case syscall.SIGWINCH:
			control(wire.ControlParams{Window: window()})
		case syscall.SIGTSTP:
			control(wire.ControlParams{Suspend: true})
			if c.setStopping(true); !stopSelf() {
				resume()
			}
		case syscall.SIGCONT:
			resume()
		default:
			c.mu.Lock()
			c.ctrlC = c.ctrlC || sig == syscall.SIGINT && ownsTerminal()
			c.mu.Unlock()
			if c.onSignal != nil {
				c.onSignal(sig)
			}
			control(wire.ControlParams{Signal: int(sig)})
		}
	})
	done := make(chan struct{})
	go func() {
		for {
			select {
			case <-stopped:
				_ = syscall.Kill(0, syscall.SIGTSTP) // what our terminal would have done, were it not raw
			case <-done:
				return
			}
		}
	}()
	return func() {
		close(done)
		c.signals.redirect(nil)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.detached = true
		c.adjustTerminal()
	}
}

func (c *console) setStopping(stopping bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopping = stopping
	c.adjustTerminal()
}

// adjustTerminal makes the terminal raw while it is the command's, and puts it back otherwise.
func (c *console) adjustTerminal() {
	raw := c.interactive && !c.detached && !c.stopping && foreground()
	if raw && c.cooked == nil {
		c.cooked, _ = term.MakeRaw(0) // fails only if it has hung up
	} else if !raw && c.cooked != nil {
		_ = term.Restore(0, c.cooked)
		c.cooked = nil
	}
}

// Read reads stdin for the command.
func (c *console) Read(p []byte) (int, error) {
	switch {
	case c.start >= 0:
		n, err := os.Stdin.ReadAt(p, c.next)
		c.next += int64(n)
		return n, err
	case c.shared != nil:
		return c.shared.Read(p)
	case !c.keyboard:
		return os.Stdin.Read(p)
	}
	// Never wait inside a read: what is typed once the command has ended is for the shell.
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: 0, Events: unix.POLLIN}}, pollMillis)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return 0, err
		}
		if n, ours, err := c.readKeys(p, ready > 0); ours {
			return n, err
		} else if ready > 0 {
			_, _ = unix.Poll(nil, pollMillis)
		}
	}
}

func (c *console) readKeys(p []byte, ready bool) (n int, ours bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.adjustTerminal(); c.detached {
		return 0, true, io.EOF
	}
	if again, _ := unix.Poll([]unix.PollFd{{Fd: 0, Events: unix.POLLIN}}, 0); !ready || again <= 0 || c.stopping || !foreground() {
		return 0, false, nil
	}
	n, err = os.Stdin.Read(p)
	c.ctrlC = c.ctrlC || c.cooked != nil && slices.Contains(p[:n], 'C'&0x1f)
	return n, true, err
}

// passOnInterrupt ends us as Ctrl-C ended the command. A shell stops a loop or a
// script only for a child that dies of the signal, not for one that exits with 130.
func (c *console) passOnInterrupt() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctrlC {
		dieOfInterrupt(c.interactive)
	}
}

// giveBack leaves stdin just after what the command read, for the next reader, as far as that can be done.
func (c *console) giveBack(read int64) {
	if c.start >= 0 {
		_, _ = os.Stdin.Seek(c.start+max(read, 0), io.SeekStart)
	} else if c.shared != nil {
		c.shared.take(read, true)
	}
}
