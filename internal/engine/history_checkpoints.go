package engine

import (
	"cmp"
	"context"
	"slices"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// maxLabel bounds a label, in bytes.
const maxLabel = 200

// Checkpoint saves the workspace. Retention never removes such a checkpoint.
func (e *Engine) Checkpoint(ctx context.Context, p policy.Policy, label string) (*checkpoint.Checkpoint, error) {
	if len(label) > maxLabel {
		return nil, fault.New(fault.Invalid, "the label has %d bytes", len(label)).WithHint("use at most %d", maxLabel)
	}
	box, held, err := e.enter(ctx, p, entry{filesOnly: true})
	if err != nil {
		return nil, err
	}
	defer box.Close()
	defer held.release()
	return box.saveWith(ctx, checkpoint.SaveOptions{Label: label, Scan: box.scope})
}

// Checkpoints lists the workspace's checkpoints, or every workspace's, oldest first.
func (e *Engine) Checkpoints(ctx context.Context, p policy.Policy, all bool) ([]checkpoint.Checkpoint, error) {
	if err := e.openStore(); err != nil {
		return nil, err
	}
	if all {
		return e.store.List("")
	}
	workspace, err := e.Workspace(p)
	if err != nil {
		return nil, err
	}
	// Someone who cannot recover needs this list most.
	if held, _, err := e.settle(ctx, p, workspace, syscall.LOCK_SH, entry{}); err != nil {
		e.notify("%v", err)
	} else {
		held.release()
	}
	return e.store.List(workspace)
}

// Saved lists the workspace's checkpoints as they stand, and finishes nothing that was cut off.
func (e *Engine) Saved(p policy.Policy) ([]checkpoint.Checkpoint, error) {
	workspace, err := e.Workspace(p)
	if err = cmp.Or(err, e.openStore()); err != nil {
		return nil, err
	}
	return e.store.List(workspace)
}

// checkLabel refuses one that could not name a lasting sandbox's checkpoint.
func checkLabel(label string) error {
	if len(label) > maxLabel {
		return fault.New(fault.Invalid, "the label has %d bytes", len(label)).WithHint("use at most %d", maxLabel)
	} else if label == wire.Latest {
		return fault.New(fault.Invalid, "%q always means the newest checkpoint", wire.Latest).WithHint("choose another label")
	}
	return nil
}

// lastUnder returns the last whole checkpoint under a key, or nil.
func (e *Engine) lastUnder(key string) (*checkpoint.Checkpoint, error) {
	all, err := e.store.List(key)
	for _, cp := range slices.Backward(all) {
		if len(cp.Only) == 0 {
			return &cp, nil
		}
	}
	return nil, err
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
