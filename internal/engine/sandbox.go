package engine

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// sandbox is a running guest, and the scope of its checkpoints.
type sandbox struct {
	driver.Guest
	engine    *Engine
	policy    policy.Policy
	workspace string // the key that history is kept under, which for a fork is not View().Workspace
	scope     wire.ScanParams
	net       *network
}

func (e *Engine) start(ctx context.Context, p policy.Policy, filesOnly bool) (*sandbox, error) {
	return e.startFor(ctx, p, entry{filesOnly: filesOnly})
}

func (e *Engine) startFor(ctx context.Context, p policy.Policy, purpose entry) (*sandbox, error) {
	// Only what exists can be hidden, and the database may be opened at this very moment.
	if err := os.MkdirAll(e.StateDir, 0o700); err != nil {
		return nil, cmp.Or(e.openLog(), err)
	}
	spec := driver.Spec{Policy: p, Host: e.Host, Kept: purpose.kept, Apart: purpose.apart, Fork: purpose.fork, Early: purpose.unsaved}
	if spec.Host.FilesOnly = purpose.filesOnly; purpose.filesOnly {
		spec.Policy = onHost(p)
		spec.Policy.Network, spec.Policy.Reach = policy.NetNone, policy.Reach{}
	}
	keys, err := loadKeys(spec.Policy, &spec.Host)
	if err != nil {
		return nil, err
	}
	guest, err := e.startGuest(ctx, spec)
	if err != nil {
		return nil, err
	}
	s := &sandbox{Guest: guest, engine: e, policy: p, workspace: guest.View().Workspace, scope: wire.ScanParams{
		Hidden: guest.View().HiddenInWorkspace(), Exclude: p.Checkpoints.Exclude,
		MaxFiles: p.Checkpoints.MaxFiles, MaxSize: p.Checkpoints.MaxSize,
	}}
	s.net = newNetwork(s, spec.Policy, keys)
	return s, nil
}

// Close kills everything in the sandbox, and ends its connections.
func (s *sandbox) Close() error {
	err := s.Guest.Close()
	s.net.close()
	return err
}

// Explain knows better than a driver why a guest is lost, if the host gave it up.
func (s *sandbox) Explain(err error) error {
	if failure := s.Conn().Failure(); failure != nil && errors.Is(err, wire.ErrLost) {
		return failure
	}
	return s.Guest.Explain(err)
}

// usage is what a cgroup had counted at one moment.
type usage struct {
	driver.Usage
	at time.Time
}

// Usage marks the present, to tell later what has been refused since.
func (s *sandbox) Usage() usage { return usage{s.Guest.Usage(), time.Now()} }

// inherit also leaves out what an earlier checkpoint did. A secret that one run
// hid must not reach the store because the undo was given no flag.
func (s *sandbox) inherit(cp *checkpoint.Checkpoint) {
	s.scope.Hidden = union(s.scope.Hidden, cp.Hidden)
	s.scope.Exclude = union(s.scope.Exclude, cp.Exclude)
}

func union(a, b []string) []string {
	all := slices.Concat(a, b)
	slices.Sort(all)
	return slices.Compact(all)
}

// recorder runs in the transaction that commits a checkpoint.
type recorder func(*eventlog.Tx, *checkpoint.Checkpoint) error

// save makes an automatic checkpoint.
func (s *sandbox) save(ctx context.Context, label string, also recorder) (*checkpoint.Checkpoint, error) {
	return s.saveWith(ctx, checkpoint.SaveOptions{Label: label, Auto: true, Scan: s.scope, Also: also})
}

func (s *sandbox) saveWith(ctx context.Context, o checkpoint.SaveOptions) (*checkpoint.Checkpoint, error) {
	e := s.engine
	if err := e.openStore(); err != nil {
		return nil, err
	}
	o.Workspace, o.Quota, o.MinFree = s.workspace, s.policy.Checkpoints.Quota, s.policy.Checkpoints.MinFree
	o.Sandbox = e.db.Sandbox()
	if e.Progress != nil {
		o.Progress = func(p wire.ScanProgress) { e.Progress(&p) }
		defer e.Progress(nil)
	}
	cp, err := e.store.Save(ctx, s.Conn(), o)
	if fault.Is(err, fault.NoSpace) {
		if freed, _ := e.tryCollect(ctx); freed.BytesFreed > 0 {
			cp, err = e.store.Save(ctx, s.Conn(), o)
		}
	}
	return cp, s.Explain(err)
}

// roots returns the workspace folder of each checkpoint.
func (e *Engine) roots(checkpoints ...*checkpoint.Checkpoint) (roots []*tree.Entry, err error) {
	roots = make([]*tree.Entry, len(checkpoints))
	for i, cp := range checkpoints {
		if roots[i], err = e.store.Loader().Root(cp.Root); err != nil {
			return nil, err
		}
	}
	return roots, nil
}

// compare lists what differs between two checkpoints.
func (e *Engine) compare(ctx context.Context, from, to *checkpoint.Checkpoint) ([]tree.Change, error) {
	changes, _, err := e.compareWithGaps(ctx, from, to)
	return changes, err
}

func (e *Engine) compareWithGaps(ctx context.Context, from, to *checkpoint.Checkpoint) (changes, gaps []tree.Change, err error) {
	release, err := e.store.Hold(ctx)
	if err != nil {
		return nil, nil, err
	}
	defer release()
	roots, err := e.roots(from, to)
	if err != nil {
		return nil, nil, err
	}
	return e.store.Loader().DiffWithGaps(roots[0], roots[1])
}

// find returns the workspace's checkpoints of those names.
func (e *Engine) find(workspace string, refs ...string) (found []*checkpoint.Checkpoint, err error) {
	found = make([]*checkpoint.Checkpoint, len(refs))
	for i, ref := range refs {
		if found[i], err = e.store.Find(workspace, ref); err != nil {
			return nil, err
		}
	}
	return found, nil
}
