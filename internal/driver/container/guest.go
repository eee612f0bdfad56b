package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/flat"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/programs"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// settlePatience is how long a runtime may take to learn that a container, whose connection has ended, has too.
const settlePatience = time.Second

type guest struct {
	ticket
	driver *Driver
	view   *view.View
	kept   string
	conn   atomic.Pointer[wire.Conn]

	mu     sync.Mutex // guards closed, and changes of conn
	closed bool
}

func currentBuild() string {
	program, _ := programs.FindGuest() // without it no container starts
	return programs.Build(program)
}

// dial reads the guest's greeting, has talk go on from there, and then starts the protocol.
func (g *guest) dial(ctx context.Context, talk func(*wire.Stream, confine.Facts) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, greetingPatience, fault.New(fault.TimedOut, "the container's guest does not answer"))
	defer cancel()
	raw, err := g.driver.Backend.Dial(ctx, g.ID)
	if err != nil {
		return fmt.Errorf("%w: %w", wire.ErrLost, err)
	}
	spare := context.AfterFunc(ctx, func() { _ = raw.Close() })
	stream := wire.NewStream(raw)
	var facts confine.Facts
	if err = stream.Greeting(&facts); err == nil && facts.Version != wire.GuestVersion {
		err = driver.OtherRelease(fmt.Errorf("its guest has version %d of the protocol, and not %d", facts.Version, wire.GuestVersion))
	} else if err == nil {
		err = talk(stream, facts)
	}
	if !spare() {
		err = context.Cause(ctx)
	}
	if err == nil {
		err = g.adopt(raw)
	}
	if err != nil {
		_ = raw.Close()
	}
	return err
}

func (g *guest) adopt(raw io.ReadWriteCloser) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return driver.ErrEnded
	}
	conn, err := wire.Dial(raw)
	if err != nil {
		return err
	}
	if old := g.conn.Swap(conn); old != nil {
		go old.Close()
	}
	return nil
}

// enter sends a new guest its setup, and waits until that is in force.
func (g *guest) enter(ctx context.Context, t *terms) error {
	return g.Explain(g.dial(ctx, func(stream *wire.Stream, facts confine.Facts) (err error) {
		if facts.Entered {
			return fault.New(fault.Conflict, "the container %s is another sandbox's", g.ID)
		}
		g.view.Settle(facts.Env, facts.OwnsHome)
		var setup confine.Setup
		if setup, g.ticket.Enforced, err = t.agree(g.driver, g.view, facts); err != nil {
			return err
		}
		if err := stream.Send(wire.Request, flat.Encode(&setup)); err != nil {
			return fmt.Errorf("%w: %w", wire.ErrLost, err)
		}
		var python view.Interpreter
		if err = stream.Greeting(&python); err == nil {
			g.view.UsePython(python)
		}
		return err
	}))
}

// Redial implements driver.Redialer.
func (g *guest) Redial(ctx context.Context) error {
	err := g.dial(ctx, func(_ *wire.Stream, facts confine.Facts) error {
		if !facts.Entered {
			return &endedError{"it was started again, without its sandbox"}
		}
		return nil
	})
	if errors.Is(err, wire.ErrLost) {
		if ended := g.whyEnded(ctx); ended != "" {
			return &endedError{ended}
		}
	}
	return err
}

// endedError is driver.ErrEnded with a reason.
type endedError struct{ why string }

func (e *endedError) Error() string { return "its container has ended: " + e.why }
func (e *endedError) Unwrap() error { return driver.ErrEnded }

// whyEnded returns "" if the container still runs, or nobody can tell.
func (g *guest) whyEnded(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, backendPatience)
	defer cancel()
	for deadline := time.Now().Add(settlePatience); ; time.Sleep(settlePatience / 20) {
		if ended, err := g.driver.Backend.Inspect(ctx, g.ID); ended != "" || err != nil || time.Now().After(deadline) {
			return printable.Line(ended)
		}
	}
}

func (g *guest) Conn() *wire.Conn          { return g.conn.Load() }
func (g *guest) View() *view.View          { return g.view }
func (g *guest) Enforced() driver.Enforced { return g.ticket.Enforced }

// Usage is nothing: the guest reads its container's cgroup, and reports in each result.
func (g *guest) Usage() driver.Usage { return driver.Usage{} }

func (g *guest) Explain(err error) error {
	g.mu.Lock()
	closed := g.closed
	if g.mu.Unlock(); !errors.Is(err, wire.ErrLost) || closed {
		return err
	}
	if ended := g.whyEnded(context.Background()); ended != "" {
		return fmt.Errorf("%w: its container has ended: %s", wire.ErrLost, ended)
	}
	return err
}

func (g *guest) Fork(context.Context, bool, string, func() (view.Fork, error)) (driver.Guest, error) {
	return nil, fmt.Errorf("%w: a container's fork is another container", driver.ErrNoNesting)
}

func (g *guest) Outdated() bool { return g.kept != "" && g.Build != currentBuild() }

// shut reports whether this is the first time.
func (g *guest) shut() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	first := !g.closed
	g.closed = true
	return first
}

func (g *guest) hangUp() {
	if conn := g.Conn(); conn != nil {
		_ = conn.Close()
	}
}

func (g *guest) Detach() {
	if g.shut() {
		g.hangUp()
	}
}

func (g *guest) Retire() error { return g.Close() }

func (g *guest) Close() (err error) {
	if !g.shut() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), backendPatience)
	defer cancel()
	// Should the backend fail, its commands have ended all the same, and it exits by itself.
	if conn := g.Conn(); conn != nil {
		quick, cancel := context.WithTimeout(ctx, settlePatience)
		defer cancel()
		_, _ = wire.Vacate.Do(quick, conn, struct{}{})
	}
	if g.hangUp(); g.ID != "" {
		if err = g.driver.Backend.Remove(ctx, g.ID); err != nil {
			err = fmt.Errorf("remove the container %s: %w", g.ID, err)
		}
	}
	return cmp.Or(err, removeFolder(g.Folder))
}
