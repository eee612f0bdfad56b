package local

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// vacatePatience bounds the wait for a guest to end its commands.
const vacatePatience = 10 * time.Second

// nest is a guest's place among those that are nested in each other.
type nest struct {
	parent *guest       // nil unless it is nested
	pidfd  int          // of one that is nested or attached to, and so not our child; 0 until it is known
	kin    *confine.Kin // nil unless it is lasting

	mu      sync.Mutex // guards the rest
	nested  int        // how many are, in this one
	retired bool
	dead    bool // its id may be another process's
}

func (g *guest) Fork(ctx context.Context, nested bool, kept string, folders func() (view.Fork, error)) (driver.Guest, error) {
	f := &guest{spec: g.spec, program: g.program}
	if f.spec.Kept = kept; nested {
		// The owner of a user namespace has every capability in those nested in it. Only
		// Landlock keeps this sandbox's commands from a new guest, and so from the host's files.
		if g.enforced.Landlock == 0 {
			return nil, fmt.Errorf("%w: that needs Landlock, and Linux 5.19 or later", driver.ErrNoNesting)
		}
		if g.Outdated() {
			return nil, fmt.Errorf("%w: another build of Redoubt started the sandbox that has them", driver.ErrNoNesting)
		}
		g.mu.Lock()
		if !g.retired && !g.dead {
			g.nested, f.parent = g.nested+1, g
		}
		if g.mu.Unlock(); f.parent == nil {
			return nil, fmt.Errorf("%w: the sandbox that had them is closed", driver.ErrNoNesting)
		}
	}
	return f.start(ctx, func() error {
		ready, err := folders()
		if err != nil {
			return err
		}
		f.view = g.view.Fork(ready)
		return driver.PrepareHome(f.view)
	})
}

// spawnNested starts the guest inside its parent's, and introduces the two.
func (g *guest) spawnNested(files []int) error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer confine.CloseAll(pair[:])
	parent, err := g.parent.handle()
	if err == nil {
		defer unix.Close(parent)
		err = confine.StartNested(g.program, parent, append(files, pair[1]), g.spec.Policy.Network)
	}
	if errors.Is(err, unix.ENOSPC) {
		err = errors.New("the kernel nests no more namespaces, as at the 32nd fork of a fork")
	}
	if err == nil {
		err = g.parent.kin.Send([]byte{0}, pair[0])
	}
	if err != nil {
		return fmt.Errorf("%w: %w", driver.ErrNoNesting, err)
	}
	defer g.expectAnswer()()
	report := make([]byte, confine.PIDReport)
	if _, err := io.ReadFull(g.socket, report); err != nil {
		return err
	}
	if g.pid, err = strconv.Atoi(string(bytes.TrimRight(report, "\x00"))); err != nil {
		return err
	}
	// It now waits for its setup, so the id is still its own.
	pidfd, err := unix.PidfdOpen(g.pid, 0)
	if err == nil {
		g.pidfd = pidfd
	}
	return err
}

// expectAnswer bounds the wait for a guest that is nested. Before Landlock 6, its parent's commands can stop it.
func (g *guest) expectAnswer() (answered func()) {
	if g.parent == nil {
		return func() {}
	}
	_ = g.socket.SetDeadline(time.Now().Add(wire.AnswerPatience))
	return func() { _ = g.socket.SetDeadline(time.Time{}) }
}

// handle returns a pidfd, which the caller must close.
func (g *guest) handle() (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.dead:
		return -1, unix.ESRCH
	case g.pidfd != 0:
		return unix.FcntlInt(uintptr(g.pidfd), unix.F_DUPFD_CLOEXEC, 0)
	}
	return unix.PidfdOpen(g.pid, 0)
}

// Retire leaves the guest as process 1 for as long as any fork is nested in its PID namespace.
func (g *guest) Retire() error {
	g.mu.Lock()
	g.retired = true
	kept := g.spec.Kept != ""
	needed := g.nested > 0 || kept // another host may have made its forks
	g.mu.Unlock()
	if needed {
		ctx, cancel := context.WithTimeout(context.Background(), vacatePatience)
		defer cancel()
		// Its commands must end, even at the price of its forks. Or the last of those has just closed it.
		if _, err := wire.Vacate.Do(ctx, g.conn, struct{}{}); err == nil {
			if kept { // it exits by itself after the last
				_ = g.cgroup.Close() // as in Close
				g.Detach()
			}
			return nil
		}
	}
	return g.Close()
}

// shut begins a Close.
func (g *guest) shut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.dead = true
}

// leaveNest ends a Close, and closes a retired parent that was waiting only for this fork.
func (g *guest) leaveNest() {
	if g.kin != nil {
		g.kin.Close()
	}
	if p := g.parent; p != nil {
		p.mu.Lock()
		p.nested--
		last := p.nested == 0 && p.retired
		if p.mu.Unlock(); last {
			_ = p.Close() // its owner has gone
		}
	}
}
