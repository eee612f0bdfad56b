package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/lease"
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
	// Log erases the workspace's steps from the log, or with All every workspace's.
	Log bool
}

// GCResult is what GC did.
type GCResult struct {
	Pruned
	checkpoint.Collected
	Erased int `json:"events_erased,omitempty"`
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
	if o.Log {
		if result.Erased, err = e.eraseLog(ctx, own, o.All); err != nil {
			return result, err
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
		pruned, err := e.prune(workspace, e.retentionIn(workspace, r), drop)
		if held.release(); err != nil {
			return err
		}
		e.retireLock(workspace)
		delete(drops, workspace)
		result.Changes, result.Checkpoints = result.Changes+pruned.Changes, result.Checkpoints+pruned.Checkpoints
	}
	waiting := time.AfterFunc(patience, func() {
		e.notify("freeing space, which waits for any other Redoubt that is saving, restoring or showing a diff")
	})
	defer waiting.Stop()
	collected, err := e.store.Collect(ctx)
	if err == nil {
		err = cmp.Or(e.noteCollected(), e.db.TrimAttachments())
		e.db.Erase()
	}
	collected.BytesFreed += result.BytesFreed
	result.Collected = collected
	return err
}

// retentionIn returns r, but no limit for a scratch folder in which no sandbox
// works. That is a family's, whose checkpoints are there for forks and merges.
func (e *Engine) retentionIn(workspace string, r retention) retention {
	if policy.Within(e.scratches(), workspace) {
		if open, _ := e.changes(isOpen+` AND workspace = ?`, workspace); len(open) == 0 {
			return retention{count: -1}
		}
	}
	if r.count == 0 && policy.Within(e.keptDir(""), workspace) {
		r.count = 1 // a fork that has died has its files nowhere else
	}
	return r
}

// A collection reads all that every checkpoint in the store names. So the database
// counts the checkpoints dropped since the last, what they had added to the store, and when the first went.
const (
	maxDropped      = 500
	maxDroppedBytes = 256 << 20
	maxDroppedAge   = 24 * time.Hour
	droppedShare    = 16
)

// collectIfDue collects if that is worth its time. As a sandbox closes, one part in droppedShare of the store is.
func (e *Engine) collectIfDue(ctx context.Context, closing bool) error {
	var dropped, bytes, since int64
	err := e.db.Read(func(tx *eventlog.Tx) error {
		return tx.Query(`SELECT dropped, dropped_bytes, dropped_since FROM store`, func(r eventlog.Row) error {
			dropped, bytes, since = r.Int(0), r.Int(1), r.Int(2)
			return nil
		})
	})
	due := dropped >= maxDropped || bytes >= maxDroppedBytes || dropped > 0 && time.Since(time.Unix(since, 0)) >= maxDroppedAge
	if closing && bytes > 0 && !due {
		var size int64
		size, err = e.store.Size()
		due = bytes*droppedShare >= size
	}
	if err == nil && due {
		_, err = e.tryCollect(ctx)
	}
	return err
}

// tryCollect collects, unless somebody holds the store.
func (e *Engine) tryCollect(ctx context.Context) (checkpoint.Collected, error) {
	collected, ran, err := e.store.TryCollect(ctx)
	if ran && ctx.Err() == nil { // also if it met damage, or it would be tried at every turn
		err = cmp.Or(err, e.noteCollected())
	}
	return collected, err
}

func (e *Engine) noteCollected() error {
	return e.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error {
		return cmp.Or(e.sweepRunLocks(tx), tx.Exec(`UPDATE store SET dropped = 0, dropped_bytes = 0, dropped_since = NULL WHERE dropped > 0`))
	})
}

// MakeRoom is for work that frees space, and has to be logged first. On a full disk it lends that the store's reserve, until done.
func (e *Engine) MakeRoom() (done func()) { return checkpoint.LendReserve(e.StateDir) }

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
	return lease.RemoveAll(v.PrivateHome)
}
