package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/lease"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/rewind"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	// stepCost is the bytes that take as long to write as a file takes to create.
	stepCost = 32 << 10
	// layerCost is the same for starting the sandbox that fills a layer.
	layerCost = 4 << 20
	// maxBorrowed bounds the excluded paths that forks see. Each is a mount.
	maxBorrowed = 256
	// labelLayer is that of the checkpoint which a layer holds.
	labelLayer = "under forks"
)

// layer is a checkpoint written out in the state folder. Forks see it through an
// overlay, and each writes only what its own checkpoint has that is different.
type layer struct {
	dir      string
	holds    *checkpoint.Checkpoint
	excluded []string // the paths that it has an empty stand-in for

	users atomic.Int32 // forks, and the family while it is the newest
	worth int64        // what it cost, less what forks have paid to differ from it
}

func cost(steps []tree.Step) (bytes int64) {
	for i := range steps {
		if bytes += stepCost; steps[i].Op == tree.OpCreate && steps[i].New.Is(tree.File) {
			bytes += steps[i].New.Size()
		}
	}
	return bytes
}

func isExcluded(e *tree.Entry) bool { return e.Is(tree.Omitted) && e.Target == tree.WhyExcluded }

// layerFor returns a layer to let go of, and the steps from that to a checkpoint. It
// writes a new one once the differences have cost as much as that will.
func (f *family) layerFor(ctx context.Context, s *Sandbox, cp *checkpoint.Checkpoint) (*layer, []tree.Step, error) {
	f.layering.Lock()
	defer f.layering.Unlock()
	e, old := s.engine, f.layer
	if old != nil {
		roots, err := e.roots(old.holds, cp)
		if err != nil {
			return nil, nil, err
		}
		steps, gaps, err := rewind.Exact(e.store.Loader(), roots[0], roots[1])
		if err != nil {
			return nil, nil, err
		}
		unbridgeable := slices.ContainsFunc(gaps, func(c tree.Change) bool {
			return c.Old != nil && c.New != nil || isExcluded(c.Old) || isExcluded(c.New)
		})
		if old.worth -= cost(steps); old.worth >= 0 && !unbridgeable {
			old.users.Add(1)
			return old, steps, nil
		}
	}
	l, err := f.newLayer(ctx, s, cp)
	if err != nil {
		return nil, nil, err
	}
	l.users.Add(2)
	if f.layer = l; old != nil {
		old.letGo(e)
	}
	return l, nil, nil
}

func (f *family) newLayer(ctx context.Context, s *Sandbox, cp *checkpoint.Checkpoint) (l *layer, err error) {
	e, l := s.engine, new(layer)
	if l.dir, err = os.MkdirTemp(f.folder.Path, "layer"); err != nil {
		return nil, err
	}
	if l.worth, l.excluded, err = s.writeOut(ctx, s.box.policy, cp, l.dir); err == nil {
		err = e.db.Write(eventlog.Logged, func(tx *eventlog.Tx) (err error) {
			l.holds, err = e.store.Adopt(tx, cp, f.key(), labelLayer, false)
			return err
		})
	}
	if err != nil {
		return nil, errors.Join(err, lease.RemoveAll(l.dir))
	}
	return l, nil
}

// letGo removes the layer after its last user.
func (l *layer) letGo(e *Engine) {
	if l != nil && l.users.Add(-1) == 0 {
		// Whatever stays goes with the family.
		_ = e.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error { return e.store.Drop(tx, []string{l.holds.ID}) })
		_ = lease.RemoveAll(l.dir)
	}
}

// writeOut fills an empty folder with a checkpoint's files, from a sandbox that has
// nothing else. It returns what that cost, and the excluded paths that got a stand-in.
func (s *Sandbox) writeOut(ctx context.Context, own policy.Policy, cp *checkpoint.Checkpoint, dir string) (spent int64, excluded []string, err error) {
	e := &Engine{Config: s.engine.Config, db: s.engine.db, store: s.engine.store}
	roots, err := e.roots(cp)
	if err != nil {
		return 0, nil, err
	}
	empty, load := emptyLike(roots[0], e.store.Loader())
	steps, gaps, err := rewind.Exact(load, empty, roots[0])
	if err != nil {
		return 0, nil, err
	}
	// The stand-ins go between the last file and the first folder's mode and time.
	last := slices.IndexFunc(steps, func(step tree.Step) bool { return step.Op == tree.OpAdjust })
	for _, gap := range gaps {
		if kind := s.family.excludedKind(gap.Path); isExcluded(gap.New) && kind != 0 && len(excluded) < maxBorrowed {
			standIn := &tree.Entry{Name: gap.New.Name, Kind: kind, Mode: 0o700}
			steps = slices.Insert(steps, last, tree.Step{Op: tree.OpCreate, Change: tree.Change{Path: gap.Path, New: standIn}})
			excluded = append(excluded, gap.Path)
		}
	}
	spent = layerCost + cost(steps)
	if err := e.store.CheckRoom(own.Checkpoints.MinFree, dataIn(steps)); err != nil {
		return 0, nil, fmt.Errorf("write out the files for a fork: %w", err)
	}
	p := policy.Default()
	p.Workspace, e.Host.Cwd, e.Host.Scratch, e.Host.Lasting = dir, dir, true, false
	box, err := e.start(ctx, p, true)
	if err != nil {
		return 0, nil, err
	}
	// A kept fork's copy is what its next start finds, also after a loss of power.
	err = e.store.ApplyWith(ctx, box.Conn(), steps, wire.ApplyParams{Disposable: !policy.Within(e.keptDir(""), dir)})
	return spent, excluded, cmp.Or(box.Explain(err), box.Close())
}

// dataIn returns the bytes that the steps write. A checkpoint's own count is only its guest's word.
func dataIn(steps []tree.Step) (bytes int64) {
	for _, step := range steps {
		if step.Op != tree.OpCreate {
			continue
		}
		for _, x := range step.New.Extents {
			if !x.Digest.IsZero() {
				bytes += x.Size
			}
		}
	}
	return bytes
}

// excludedKind says whether the real workspace has a folder or a file at a path, or returns 0.
func (f *family) excludedKind(rel string) tree.Kind {
	name := filepath.Join(f.workspace, rel)
	info, err := os.Lstat(name)
	if resolved, _ := filepath.EvalSymlinks(name); err != nil || resolved != name {
		return 0
	}
	return map[fs.FileMode]tree.Kind{0: tree.File, fs.ModeDir: tree.Dir}[info.Mode().Type()]
}

// emptyLike returns a workspace folder with nothing in it, and a loader that knows its listing too.
func emptyLike(root *tree.Entry, load tree.Loader) (*tree.Entry, tree.Loader) {
	nothing := tree.Sum(tree.AppendListing(nil, nil))
	return &tree.Entry{Name: root.Name, Kind: tree.Dir, Mode: 0o700, Listing: nothing}, func(d tree.Digest) ([]tree.Entry, error) {
		if d == nothing {
			return nil, nil
		}
		return load(d)
	}
}
