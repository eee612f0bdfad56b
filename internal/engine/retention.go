package engine

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// retention says how much automatic history a workspace keeps.
type retention struct {
	count int       // of each sort; negative for no limit
	since time.Time // zero for no limit
}

func retentionOf(p policy.Checkpoints) retention {
	r := retention{count: cmp.Or(p.KeepRuns, -1)}
	if p.KeepDays > 0 {
		r.since = time.Now().AddDate(0, 0, -p.KeepDays)
	}
	return r
}

// keeps decides on the nth newest of its sort, from 0. Age alone never takes the newest.
func (r retention) keeps(n int, made time.Time) bool {
	return (r.count < 0 || n < r.count) && (n == 0 || made.After(r.since))
}

// expired returns the changes to forget. Rewinds, and those that changed nothing,
// are counted apart, so that no number of them pushes out a run that could be undone.
func (r retention) expired(changes []*change) (old []*change) {
	type sort struct{ run, idle bool }
	seen := map[sort]int{}
	for _, c := range changes {
		s := sort{c.kind == KindRun, c.state == stateUnchanged}
		if c.state != stateOpen && !r.keeps(seen[s], c.started) {
			old = append(old, c)
		}
		seen[s]++
	}
	return old
}

// tidy applies retention once there is enough to forget to be worth a collection.
// The caller holds the workspace's lock.
func (e *Engine) tidy(ctx context.Context, p policy.Policy, workspace string) error {
	changes, err := e.changes(`workspace = ?`, workspace)
	if err != nil {
		return err
	}
	r := retentionOf(p.Checkpoints)
	old := r.expired(changes)
	if len(old) == 0 || len(old) <= r.count/10 && old[len(old)-1].started.After(r.since.AddDate(0, 0, -1)) {
		// Diffs and dry runs leave checkpoints that belong to no change.
		auto, err := e.store.CountAuto(workspace)
		if loose := auto - 2*len(changes); err != nil || r.count < 0 || loose <= r.count+r.count/10 {
			return err
		}
	}
	if _, err := e.prune(workspace, r, nil); err != nil {
		return err
	}
	_, _, err = e.store.TryCollect(ctx)
	return err
}

// prune forgets what retention does not keep, the checkpoints in drop, and the changes that need those.
func (e *Engine) prune(workspace string, r retention, drop []string) (pruned Pruned, err error) {
	checkpoints, err := e.store.List(workspace)
	if err != nil {
		return pruned, err
	}
	err = e.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error {
		changes, err := queryChanges(tx, `workspace = ?`, workspace)
		if err != nil {
			return err
		}
		old, needed, loose := r.expired(changes), map[string]bool{}, 0
		var newestOpen time.Time
		for _, c := range changes {
			uses := []string{c.before, c.after}
			if c.state == stateOpen {
				uses, newestOpen = append(uses, c.Base, c.Target), c.started
			}
			dropped := slices.ContainsFunc(uses, func(id string) bool { return slices.Contains(drop, id) })
			forget := dropped || slices.Contains(old, c)
			if dropped && c.state == stateOpen && c.kind == KindRun && e.alive(c) {
				return fault.New(fault.Conflict, "%s is not finished, and needs that checkpoint", c).WithHint("let it finish first")
			}
			if forget {
				if pruned.Changes++; err == nil {
					err = c.remove(tx)
				}
			}
			for _, id := range uses {
				needed[id] = needed[id] || !forget
			}
		}
		for _, cp := range slices.Backward(checkpoints) {
			keep, used := needed[cp.ID]
			if !used { // it may be one that an open run has made and not yet recorded
				keep = r.keeps(loose, cp.Time) || !newestOpen.IsZero() && cp.Time.After(newestOpen)
				if cp.Auto {
					loose++
				}
			}
			if cp.Auto && !keep && !slices.Contains(drop, cp.ID) {
				drop = append(drop, cp.ID)
			}
		}
		if pruned.Checkpoints = len(drop); err != nil || pruned == (Pruned{}) {
			return err
		}
		_, err = tx.Append(workspace, EventPruned, pruned)
		return cmp.Or(err, e.store.Drop(tx, drop))
	})
	return pruned, err
}
