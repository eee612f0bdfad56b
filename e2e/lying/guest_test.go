//go:build linux

// Package lying tests the host against a guest that lies. That guest runs in the
// test's own process, behind the driver's interface, and runs no command.
package lying

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/guest/inspect"
	"github.com/redoubt-sandbox/redoubt/internal/guest/snapshot"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// lie takes the place of a handler.
type lie func(g *guest, s *wire.Stream) (any, error)

// plot is a lie, and the call at which it is told.
type plot struct {
	method string
	spared atomic.Int32 // how many calls of the method are served honestly first
	lie    lie
	told   chan struct{}
}

// fakeDriver starts guests that are honest until there is a plot.
type fakeDriver struct {
	driver.Driver
	plot    atomic.Pointer[plot]
	running atomic.Int32
}

func (d *fakeDriver) arm(method string, spared int32, l lie) *plot {
	p := &plot{method: method, lie: l, told: make(chan struct{})}
	p.spared.Store(spared)
	d.plot.Store(p)
	return p
}

func (d *fakeDriver) Start(_ context.Context, spec driver.Spec) (driver.Guest, error) {
	v, err := view.Build(spec.Policy, spec.Host)
	if err != nil {
		return nil, err
	}
	return d.start(v, v.Workspace)
}

func (d *fakeDriver) start(v *view.View, files string) (driver.Guest, error) {
	near, far := net.Pipe()
	g := &guest{driver: d, view: v, files: files, workspace: snapshot.New(files), line: &line{Conn: far, ended: make(chan struct{})}}
	var err error
	if g.conn, err = wire.Dial(near); err != nil {
		return nil, err
	}
	if g.host, err = wire.Accept(g.line); err != nil {
		return nil, err
	}
	d.running.Add(1)
	g.serving.Go(func() { _ = g.host.Serve(g.table()) })
	return g, nil
}

type guest struct {
	driver    *fakeDriver
	view      *view.View
	files     string
	workspace *snapshot.Workspace
	conn      *wire.Conn
	host      *wire.Host
	line      *line
	serving   sync.WaitGroup
	closing   sync.Once
}

// command is what every command does.
func (g *guest) command() error {
	return errors.Join(os.WriteFile(filepath.Join(g.files, "work"), []byte("changed"), 0o644), os.WriteFile(filepath.Join(g.files, ".mcp.json"), nil, 0o644))
}

func (g *guest) table() wire.Handlers {
	table := wire.Handlers{}
	wire.Scan.Handle(table, g.workspace.Scan)
	wire.Apply.Handle(table, g.workspace.Apply)
	wire.Changed.Handle(table, g.workspace.Changed)
	wire.Inspect.Handle(table, inspect.Inspect)
	table.HandleIfSaved(g.workspace.Differs)
	staged := func(_ json.RawMessage, s *wire.Stream) (any, error) {
		_ = s.Send(wire.Started, nil)
		_, _, err := s.Receive()
		return nil, err
	}
	table[wire.Pause.Name], table[wire.Resume.Name] = staged, staged
	for _, name := range []string{
		wire.Configure.Name, wire.Keep.Name, wire.Park.Name, wire.DropStates.Name, wire.UnpinState.Name,
		wire.ListFiles.Name, wire.RunCell.Name, wire.Control.Name, wire.Drain.Name,
	} {
		table[name] = func(json.RawMessage, *wire.Stream) (any, error) { return nil, nil }
	}
	for _, name := range []string{wire.Exec.Name, wire.RunCommand.Name} {
		table[name] = func(json.RawMessage, *wire.Stream) (any, error) { return nil, g.command() }
	}
	for name, honest := range table {
		table[name] = func(params json.RawMessage, s *wire.Stream) (any, error) {
			if p := g.driver.plot.Load(); p != nil && p.method == name && p.spared.Add(-1) < 0 && g.driver.plot.CompareAndSwap(p, nil) {
				close(p.told)
				return p.lie(g, s)
			}
			return honest(params, s)
		}
	}
	return table
}

func (g *guest) Conn() *wire.Conn          { return g.conn }
func (g *guest) View() *view.View          { return g.view }
func (g *guest) Enforced() driver.Enforced { return driver.Enforced{Driver: "fake"} }
func (g *guest) Usage() driver.Usage       { return driver.Usage{} }
func (g *guest) Outdated() bool            { return false }
func (g *guest) Detach()                   { _ = g.Close() }
func (g *guest) Retire() error             { return g.Close() }

// Explain knows no more than the local driver does.
func (g *guest) Explain(err error) error {
	if errors.Is(err, wire.ErrLost) {
		return wire.ErrLost
	}
	return err
}

func (g *guest) Fork(_ context.Context, _ bool, _ string, folders func() (view.Fork, error)) (driver.Guest, error) {
	f, err := folders()
	if err != nil {
		return nil, err
	}
	return g.driver.start(g.view.Fork(f), f.Files)
}

func (g *guest) Close() error {
	g.closing.Do(func() {
		_, _ = g.line.Close(), g.conn.Close()
		g.serving.Wait()
		g.host.Wait(patience)
		g.workspace.Close()
		g.driver.running.Add(-1)
	})
	return nil
}

// line is the guest's end of the connection. It can say what package wire would not.
type line struct {
	net.Conn
	frozen atomic.Bool
	mangle atomic.Pointer[func(frame []byte) []byte] // for the write that has the marker
	ended  chan struct{}
	once   sync.Once
}

const marker = "mangle this"

func (l *line) Read(b []byte) (int, error) {
	n, err := l.Conn.Read(b)
	if l.frozen.Load() {
		<-l.ended
		return 0, net.ErrClosed
	}
	return n, err
}

func (l *line) Write(b []byte) (int, error) {
	if l.frozen.Load() {
		<-l.ended
	} else if mangle := l.mangle.Load(); mangle != nil && bytes.HasSuffix(b, []byte(marker)) {
		_, err := l.Conn.Write((*mangle)(bytes.Clone(b)))
		return len(b), err
	}
	return l.Conn.Write(b)
}

func (l *line) Close() error {
	l.once.Do(func() { close(l.ended) })
	return l.Conn.Close()
}
