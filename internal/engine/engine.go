package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Config is what an engine works with.
type Config struct {
	StateDir string // absolute
	Driver   driver.Driver
	// Containers are the other drivers, by name. Only redoubtd has any.
	Containers map[string]driver.Containers
	// Host describes the caller. The engine adds what it knows itself.
	Host view.Host
	// Notify, if set, is told what the user should know and did not ask. The text
	// may hold names that a sandbox chose.
	Notify func(text string)
	// Waiting, if set, is told in its place what a slow start is waiting for. A lasting sandbox's notes come only afterwards.
	Waiting func(text string)
	// Alarm, if set, is told of each file that a run created and that could make the host run code.
	Alarm func(Alarm)
	// Progress, if set, follows each scan, and is called with nil at its end.
	Progress func(*wire.ScanProgress)
}

// Engine runs commands in sandboxes and keeps their history.
type Engine struct {
	Config

	mu    sync.Mutex // guards opening these two
	db    *eventlog.DB
	store *checkpoint.Store

	kindred *kindred
}

// New returns an engine. It opens nothing until it is needed.
func New(config Config) *Engine {
	e := &Engine{Config: config, kindred: new(kindred)}
	e.Host.Own = append(e.Host.Own, e.StateDir)
	e.Host.Homes = filepath.Join(e.StateDir, "homes")
	e.Host.Remembered = e.remembered
	return e
}

// Close releases the state folder.
func (e *Engine) Close() (err error) {
	if e.store != nil {
		err = e.store.Close()
	}
	if e.db != nil {
		err = errors.Join(err, e.db.Close())
	}
	return err
}

// openLog makes e.db usable.
func (e *Engine) openLog() (err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.db == nil {
		e.db, err = eventlog.Open(e.StateDir)
	}
	return err
}

// openStore makes e.db and e.store usable.
func (e *Engine) openStore() (err error) {
	if err := e.openLog(); err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.store == nil {
		e.store, err = checkpoint.Open(e.StateDir, e.db.For("")) // forks share it
	}
	return err
}

func (e *Engine) notify(format string, args ...any) {
	if e.Notify != nil {
		e.Notify(fmt.Sprintf(format, args...))
	}
}

// Workspace validates a policy and returns its workspace's real path, which is
// what history is kept under.
func (e *Engine) Workspace(p policy.Policy) (string, error) {
	if err := p.Validate(); err != nil {
		return "", err
	}
	if p.Bare != nil {
		return view.BareWorkspace(e.Host.Cwd, p.Workspace)
	}
	return view.Workspace(e.Host.Cwd, p.Workspace)
}

// View returns what a sandbox with this policy would see.
func (e *Engine) View(p policy.Policy) (*view.View, error) {
	if err := p.Validate(); err != nil {
		return nil, err
	}
	return view.Build(p, e.Host)
}

// Enforced starts a sandbox with this policy, and returns what was in force there.
func (e *Engine) Enforced(ctx context.Context, p policy.Policy) (driver.Enforced, error) {
	_, enforced, err := e.Examine(ctx, p)
	return enforced, err
}

// Examine is Enforced, and also returns what that sandbox saw.
func (e *Engine) Examine(ctx context.Context, p policy.Policy) (*view.View, driver.Enforced, error) {
	var purpose entry
	workspace, err := e.Workspace(p)
	if err != nil {
		return nil, driver.Enforced{}, err
	} else if goesApart(p) {
		purpose.apart = cmp.Or(workdir(p), workspace)
	}
	box, err := e.startFor(ctx, p, purpose)
	if err != nil {
		return nil, driver.Enforced{}, err
	}
	return box.View(), box.Enforced(), box.Close()
}

// followInterval is how often Follow looks for events from other processes.
const followInterval = 200 * time.Millisecond

// eventsAtOnce keeps a long log out of memory.
const eventsAtOnce = 500

// Events passes the events that f selects to each, oldest first. With follow it
// goes on with new ones until ctx ends.
func (e *Engine) Events(ctx context.Context, f eventlog.Filter, follow bool, each func(eventlog.Event) error) error {
	if err := e.openLog(); err != nil {
		return err
	}
	for f.First = eventsAtOnce; ; {
		events, err := e.db.Events(f)
		if err != nil {
			return err
		}
		for _, event := range events {
			if err := each(event); err != nil {
				return err
			}
			f.After = event.ID
		}
		more := f.Last == 0 && len(events) == f.First
		if f.Last = 0; more {
			continue
		} else if !follow {
			return nil
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(followInterval):
		}
	}
}

// Check verifies the whole store.
func (e *Engine) Check(ctx context.Context) (*checkpoint.Report, error) {
	if err := e.openStore(); err != nil {
		return nil, err
	}
	return e.store.Check(ctx)
}

// Size returns the bytes that the store takes.
func (e *Engine) Size() (int64, error) {
	if err := e.openStore(); err != nil {
		return 0, err
	}
	return e.store.Size()
}

// Log returns the database, which lasts until the engine is closed.
func (e *Engine) Log() (*eventlog.DB, error) {
	if err := e.openLog(); err != nil {
		return nil, err
	}
	return e.db, nil
}
