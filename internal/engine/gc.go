package engine

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// GCOptions say what to forget beside what retention does.
type GCOptions struct {
	// All applies retention to every workspace, those that no longer exist too.
	All bool
	// Keep, if set, is how many runs to keep in place of the policy's number.
	Keep *int
	// Drop names checkpoints to forget, whoever made them.
	Drop []string
	// Home erases the workspace's private home.
	Home bool
}

// GCResult is what GC did.
type GCResult struct {
	Pruned
	checkpoint.Collected
}

// GC applies retention, and frees the space of all that no checkpoint needs.
func (e *Engine) GC(ctx context.Context, p policy.Policy, o GCOptions) (GCResult, error) {
	own, err := e.Workspace(p)
	if err = cmp.Or(err, e.openStore()); err != nil {
		return GCResult{}, err
	}
	r := retentionOf(p.Checkpoints)
	if o.Keep != nil {
		r.count = *o.Keep
	}
	drops, err := e.gcTargets(own, o)
	if err != nil {
		return GCResult{}, err
	}
	var result GCResult
	if o.Home {
		if err := e.eraseHome(p); err != nil {
			return result, fmt.Errorf("erase the private home: %w", err)
		}
	}
	if err = e.collect(ctx, r, drops, &result); fault.Is(err, fault.NoSpace) && e.store.ReleaseReserve() {
		err = e.collect(ctx, r, drops, &result)
	}
	return result, err
}

// collect prunes each workspace and collects the store. It adds what it did to result, also if it fails.
func (e *Engine) collect(ctx context.Context, r retention, drops map[string][]string, result *GCResult) error {
	for workspace, drop := range drops {
		held, _, err := e.lockWorkspace(ctx, workspace, syscall.LOCK_SH)
		if err != nil {
			return err
		}
		pruned, err := e.prune(workspace, r, drop)
		if held.release(); err != nil {
			return err
		}
		delete(drops, workspace)
		result.Changes, result.Checkpoints = result.Changes+pruned.Changes, result.Checkpoints+pruned.Checkpoints
	}
	waiting := time.AfterFunc(patience, func() {
		e.notify("freeing space, which waits for any other Redoubt that is saving, restoring or showing a diff")
	})
	defer waiting.Stop()
	collected, err := e.store.Collect(ctx)
	collected.BytesFreed += result.BytesFreed
	result.Collected = collected
	return err
}

// gcTargets returns each workspace to prune, with the checkpoints to drop there.
func (e *Engine) gcTargets(own string, o GCOptions) (map[string][]string, error) {
	drops := map[string][]string{own: nil}
	all, err := e.store.List("")
	if err != nil {
		return nil, err
	}
	for _, cp := range all {
		if o.All {
			drops[cp.Workspace] = nil
		}
	}
	for _, ref := range o.Drop {
		cp, err := e.store.Find(own, ref)
		elsewhere := slices.DeleteFunc(slices.Clone(all), func(cp checkpoint.Checkpoint) bool { return !strings.HasPrefix(cp.ID, ref) })
		if fault.Is(err, fault.NotFound) && len(elsewhere) == 1 && len(ref) >= checkpoint.MinPrefix {
			if !o.All {
				return nil, fault.From(err).WithHint("add --all")
			}
			cp, err = &elsewhere[0], nil
		}
		if err != nil {
			return nil, err
		}
		drops[cp.Workspace] = union(drops[cp.Workspace], []string{cp.ID})
	}
	return drops, nil
}

func (e *Engine) eraseHome(p policy.Policy) error {
	v, err := e.View(p)
	if err != nil {
		return err
	}
	if err := e.db.Read(func(tx *eventlog.Tx) error {
		live, err := e.liveRuns(tx, v.Workspace)
		if len(live) > 0 {
			return fault.New(fault.Conflict, "%s is using it", live[0]).WithHint("let it finish first")
		}
		return err
	}); err != nil {
		return err
	}
	// Go's module cache, for one, is made of read-only folders.
	_ = filepath.WalkDir(v.PrivateHome, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(name, 0o700)
		}
		return nil
	})
	return os.RemoveAll(v.PrivateHome)
}
