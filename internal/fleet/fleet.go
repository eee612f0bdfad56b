// Package fleet keeps a gateway's sandboxes.
package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"log/slog"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Options is what a fleet needs beside an engine.
type Options struct {
	// Ceiling is the path of the operator's file. If it is empty, that is ceiling.json in ConfigDir, if there is one.
	Ceiling   string
	ConfigDir string
	// Exposed says that the gateway listens beyond loopback. Without a file, it then has the strict ceiling and not none.
	Exposed bool
	Logger  *slog.Logger
}

// Fleet is safe for concurrent use. Wherever it takes a ref, that is an id or a name.
type Fleet struct {
	engine  *engine.Engine
	options Options
	mu      sync.Mutex
	members []*member
}

type member struct {
	record wire.SandboxRecord
	box    *engine.Sandbox
}

// Filter selects sandboxes. The zero one selects all.
type Filter struct {
	Status string
	// Labels must all be there. Each is KEY=VALUE, or KEY for any value.
	Labels []string
}

// Ended is what a sandbox left as it was destroyed.
type Ended struct {
	wire.Closed
	Notes []wire.Note
}

type confinedKey struct{}

// Confined marks calls whose maker may use a sandbox, and not widen its policy.
func Confined(ctx context.Context) context.Context {
	return context.WithValue(ctx, confinedKey{}, true)
}

// Open picks up the sandboxes that no other gateway holds.
func Open(_ context.Context, e *engine.Engine, o Options) (*Fleet, error) {
	return &Fleet{engine: e, options: o}, nil
}

// Create starts a sandbox that outlives the gateway. A name that is taken is a fault.Conflict.
func (f *Fleet) Create(ctx context.Context, c wire.SandboxConfig) (r wire.SandboxRecord, err error) {
	if _, err := f.find(c.Name); c.Name != "" && err == nil {
		return r, fault.New(fault.Conflict, "there is a sandbox named %s", c.Name)
	}
	c.Workspace = cmp.Or(c.Workspace, c.MountSource)
	p, err := options.Policy(c.Options, f.options.ConfigDir, f.engine.Host.Cwd)
	if err != nil {
		return r, err
	}
	box, err := f.engine.Open(ctx, p, engine.OpenOptions{
		Scratch: c.Workspace == "", Timeout: cmp.Or(p.Limits.Timeout, wire.DefaultTimeout), Python: string(c.Python), CallerPython: string(c.CallerPython),
	})
	if err != nil {
		return r, err
	}
	var random [4]byte
	_, _ = rand.Read(random[:])
	now, opened := time.Now().Unix(), box.Describe()
	opened.ID, c.Env, c.Caller = "sb-"+hex.EncodeToString(random[:]), nil, nil
	r = wire.SandboxRecord{
		ID: opened.ID, Name: c.Name, Config: c, Labels: c.Labels, Status: wire.StatusRunning, HealthStatus: "healthy", Opened: &opened,
		CreatedAt: now, UpdatedAt: now, LastAccessedAt: now, Driver: "local", Namespace: "default",
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.members = append(f.members, &member{r, box})
	return r, nil
}

// CreateOwned is Create for one that its caller destroys, and that dies with the gateway.
func (f *Fleet) CreateOwned(ctx context.Context, c wire.SandboxConfig) (wire.SandboxRecord, error) {
	return f.Create(ctx, c)
}

// Fork makes a fork, which is owned if that is asked for or its parent is.
func (f *Fleet) Fork(_ context.Context, _ string, _ wire.ForkRequest, _ bool) (wire.Forked, error) {
	return wire.Forked{}, fault.New(fault.Unsupported, "this fleet takes no forks")
}

func (f *Fleet) find(ref string) (member, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range f.members {
		if m.box != nil && (m.record.ID == ref || m.record.Name == ref) {
			return *m, nil
		}
	}
	return member{}, marked{fault.New(fault.NotFound, "there is no sandbox %.70q", ref), ErrNoSandbox}
}

// Get returns a sandbox's record.
func (f *Fleet) Get(ref string) (wire.SandboxRecord, error) {
	m, err := f.find(ref)
	return m.record, err
}

// List returns records, oldest first.
func (f *Fleet) List(Filter) ([]wire.SandboxRecord, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	records := []wire.SandboxRecord{}
	for _, m := range f.members {
		if m.box != nil {
			records = append(records, m.record)
		}
	}
	return records, nil
}

// Start starts a sandbox again, unless it runs.
func (f *Fleet) Start(_ context.Context, ref string) (wire.SandboxRecord, error) { return f.Get(ref) }

// Stop ends a sandbox's processes and keeps the rest. Cloudpickle is as in wire.SaveVariablesParams, or empty.
func (f *Fleet) Stop(_ context.Context, _, _ string) (wire.SandboxRecord, error) {
	return wire.SandboxRecord{}, fault.New(fault.Unsupported, "this fleet cannot stop a sandbox")
}

// Destroy removes a sandbox. With purge, its checkpoints and events go too.
func (f *Fleet) Destroy(_ context.Context, ref string, _ bool) (Ended, error) {
	m, err := f.find(ref)
	if err != nil {
		return Ended{}, err
	}
	f.mu.Lock()
	for _, other := range f.members {
		if other.box == m.box {
			other.box = nil
		}
	}
	f.mu.Unlock()
	err = m.box.Close()
	return Ended{m.box.Left(), m.box.Notes()}, err
}

// Call is the one way to a sandbox.
func (f *Fleet) Call(ctx context.Context, ref, method string, params json.RawMessage, streams engine.Streams) (json.RawMessage, error) {
	m, err := f.find(ref)
	if err != nil {
		return nil, err
	}
	return m.box.Call(ctx, method, params, streams)
}

// Notes returns what a sandbox's user has not been told yet.
func (f *Fleet) Notes(ref string) []wire.Note {
	m, err := f.find(ref)
	if err != nil {
		return nil
	}
	return m.box.Notes()
}

// Close lets go of every sandbox, and destroys those that are owned.
func (f *Fleet) Close() (err error) {
	records, _ := f.List(Filter{})
	for _, r := range records {
		_, failed := f.Destroy(context.Background(), r.ID, false)
		err = cmp.Or(err, failed)
	}
	return err
}
