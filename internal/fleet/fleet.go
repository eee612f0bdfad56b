// Package fleet keeps a gateway's sandboxes: their names and records, when they
// expire, and the operator's ceiling over them.
//
//	f, err := fleet.Open(ctx, e, fleet.Options{ConfigDir: dir})
//	defer f.Close() // its sandboxes live on, for the next to pick up
//	record, err := f.Create(ctx, wire.SandboxConfig{Name: "build"})
//	result, err := f.Call(ctx, "build", "shell.exec", params, engine.Streams{})
//
// Any number of fleets may share a state folder. All see every record. One at a
// time holds a sandbox, and hands it over when another is called for it.
package fleet

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// Options is what a fleet needs beside an engine.
type Options struct {
	// Ceiling is the path of the operator's file. If it is empty, that is ceiling.json in ConfigDir, if there is one.
	Ceiling   string
	ConfigDir string
	// Policy, if set, is the absolute path of the policy file to use in place of the one in ConfigDir.
	Policy string
	// Exposed says that the gateway listens beyond loopback. Without a file, it then has the strict ceiling and not none.
	Exposed bool
	// Workspace, which is absolute, is where relative paths start. If the operator named it, it is Offered,
	// and the strict ceiling lets it be written. A file's does only if it says so.
	Workspace string
	Offered   bool
	// Container is laid over the policy file's, for a request that names no other driver.
	Container policy.Container
	// Warm is how many containers to keep ready for a request that asks for nothing.
	Warm int
	// Lazy picks up only the sandboxes that are asked for, as suits a single command.
	Lazy   bool
	Logger *slog.Logger
}

// Fleet is safe for concurrent use. Wherever it takes a ref, that is an id or a name.
type Fleet struct {
	engine  *engine.Engine
	db      *eventlog.DB
	options Options
	ceiling *policy.Ceiling // or nil
	desk    *desk

	life    context.Context // ends as it starts to close
	end     context.CancelFunc
	chores  sync.WaitGroup
	closing func() error

	// moving has the families that are being taken or handed over: see guard. That comes before any member's turn.
	moving sync.Map
	// passed are the sandboxes that it has said it cannot pick up.
	passed sync.Map

	mu      sync.Mutex // guards these two
	members map[string]*member
	names   map[string]*member
}

// sweepInterval is how often a fleet looks for sandboxes whose gateway has gone.
const sweepInterval = 2 * time.Second

// Open picks up the sandboxes that no other gateway holds. The engine must outlast the fleet.
func Open(ctx context.Context, e *engine.Engine, o Options) (*Fleet, error) {
	f := &Fleet{options: o, members: map[string]*member{}, names: map[string]*member{}}
	f.options.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	var err error
	if f.engine, err = e.For(e.Host.Cwd, e.Host.Env, nil); err != nil {
		return nil, err
	}
	if f.db, err = e.Log(); err != nil {
		return nil, err
	}
	if err := f.loadCeiling(); err != nil {
		return nil, err
	}
	if f.desk, err = openDesk(f.path("gateways")); err != nil {
		return nil, err
	}
	f.life, f.end = context.WithCancel(context.WithoutCancel(ctx))
	f.closing = sync.OnceValue(f.close)
	f.chores.Go(func() { f.desk.listen(f.life, f.handOver) })
	if o.Lazy {
		return f, nil
	}
	if err := f.sweep(ctx); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	if err := f.tendContainers(); err != nil { // after the sweep, which forgets the guests that have ended
		return nil, errors.Join(err, f.Close())
	}
	f.chores.Go(func() {
		for f.pause(f.life, sweepInterval) == nil {
			f.complain("", "look for sandboxes to pick up", f.sweep(f.life))
		}
	})
	return f, nil
}

var errClosed = fault.New(fault.Closed, "the gateway is shutting down").WithHint("try again once one runs")

// pause waits, unless ctx or the fleet ends.
func (f *Fleet) pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-f.life.Done():
		return errClosed
	case <-ctx.Done():
		return cancelled()
	}
}

func cancelled() error { return fault.New(fault.Cancelled, "the call was cancelled") }

// complain logs the failure of something that nobody asked for.
func (f *Fleet) complain(id, action string, err error) {
	if err != nil && !errors.Is(err, errClosed) {
		f.options.Logger.Warn("cannot "+action, "sandbox", id, "error", err.Error(), "hint", fault.From(err).Hint)
	}
}

// Close destroys the sandboxes that are owned, and lets go of the others. It ends their calls.
func (f *Fleet) Close() error { return f.closing() }

func (f *Fleet) close() error {
	f.end()
	f.chores.Wait()
	families := map[string][]*member{}
	for _, m := range f.held(func(*member) bool { return true }) {
		if m.lock(context.Background()) == nil {
			families[m.Family] = append(families[m.Family], m)
		}
	}
	return errors.Join(sideBySide(slices.Collect(maps.Values(families)), func(family []*member) (err error) {
		for _, m := range slices.Backward(family) {
			if m.Owned {
				_, failed := f.destroy(context.Background(), m, "was destroyed, as its gateway ended", false)
				err = errors.Join(err, failed)
			}
		}
		return errors.Join(err, f.letGo(family, ""))
	}), f.desk.close())
}

// held returns some of the members, oldest first.
func (f *Fleet) held(wanted func(*member) bool) []*member {
	f.mu.Lock()
	defer f.mu.Unlock()
	list := slices.DeleteFunc(slices.Collect(maps.Values(f.members)), func(m *member) bool { return !wanted(m) })
	slices.SortFunc(list, func(a, b *member) int { return a.seen().Created.Compare(b.seen().Created) })
	return list
}

// sideBySide does work on a few items at a time: most of it is waiting for guests and the disk.
func sideBySide[T any](items []T, work func(T) error) error {
	errs, room := make([]error, len(items)), make(chan struct{}, 8)
	var working sync.WaitGroup
	for i, item := range items {
		room <- struct{}{}
		working.Go(func() { errs[i] = work(item); <-room })
	}
	working.Wait()
	return errors.Join(errs...)
}
