package engine

import (
	"cmp"
	"context"
	"math"
	"slices"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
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

// thin returns those of some automatic checkpoints, oldest first, that are to go.
// The newer half of the count stays whole. Of the rest, the first to go is the one
// that leaves the smallest gap for its age, so that gaps grow in step with age.
func (r retention) thin(loose []checkpoint.Checkpoint, now time.Time) (old []checkpoint.Checkpoint) {
	for len(loose) > 1 && !loose[0].Time.After(r.since) {
		old, loose = append(old, loose[0]), loose[1:]
	}
	if r.count < 0 || len(loose) <= r.count {
		return old
	} else if r.count == 0 {
		return append(old, loose...)
	}
	sparse, recent := r.count/2, len(loose)-(r.count-r.count/2)
	var kept []*checkpoint.Checkpoint
	for i := range loose[:recent] {
		if kept = append(kept, &loose[i]); len(kept) <= sparse {
			continue
		}
		// The oldest stays if any does. What follows the last is the next of loose.
		least, leastGap := len(kept)-1, math.Inf(1)
		for j := 1; j < len(kept); j++ {
			next := loose[i+1].Time
			if j+1 < len(kept) {
				next = kept[j+1].Time
			}
			if gap := float64(next.Sub(kept[j-1].Time)) / float64(max(now.Sub(next), 1)); gap < leastGap {
				least, leastGap = j, gap
			}
		}
		old, kept = append(old, *kept[least]), slices.Delete(kept, least, least+1)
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
		// Calls, long runs, diffs and dry runs leave checkpoints that belong to no change.
		auto, err := e.store.CountAuto(workspace)
		if loose := auto - 2*len(changes); err != nil || r.count < 0 || loose <= r.count+r.count/10 {
			return cmp.Or(err, e.collectIfDue(ctx, false))
		}
	}
	if _, err := e.prune(workspace, r, nil); err != nil {
		return err
	}
	_, err = e.tryCollect(ctx)
	return err
}

// tidyEvery is the most saves that a lasting sandbox or a long run makes before it applies retention.
const tidyEvery = 50

// backlog counts those saves.
type backlog int

func (b backlog) due(p policy.Checkpoints) bool {
	return int(b) >= min(cmp.Or(p.KeepRuns, tidyEvery), tidyEvery)
}

// clear applies retention. The caller holds the workspace's lock.
func (b *backlog) clear(ctx context.Context, box *sandbox, closing bool) error {
	*b = 0
	if _, err := box.engine.prune(box.workspace, retentionOf(box.policy.Checkpoints), nil); err != nil {
		return err
	}
	return box.engine.collectIfDue(ctx, closing)
}

// tidyIfDue applies retention now and then. The caller has the turn, and the workspace's lock.
func (s *Sandbox) tidyIfDue(ctx context.Context) {
	if !s.untidy.due(s.box.policy.Checkpoints) {
		return
	}
	defer s.dropOrphans()
	if err := s.untidy.clear(ctx, s.box, false); err != nil && ctx.Err() == nil {
		s.engine.notify("could not thin out old checkpoints: %v", err)
	}
}

// tidy applies retention as the sandbox closes.
func (s *Sandbox) tidy(ctx context.Context) error {
	if s.box.forked() {
		return nil // all its history is about to go
	}
	held, _, err := s.engine.lockWorkspace(ctx, s.box.workspace, syscall.LOCK_SH)
	if err != nil {
		return err
	}
	defer held.release()
	return s.untidy.clear(ctx, s.box, true)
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
		old, needed := r.expired(changes), map[string]bool{}
		for _, c := range changes {
			uses := []string{c.before, c.after}
			if c.state == stateOpen {
				uses = append(append(uses, c.Base, c.Target), c.Pinned...)
			} else if c.EndOnly {
				uses = append(uses, c.Base) // a redo gives the run this end again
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
		var loose []checkpoint.Checkpoint
		for _, cp := range checkpoints {
			switch keep, used := needed[cp.ID]; {
			case !cp.Auto || keep || slices.Contains(drop, cp.ID):
			case used:
				drop = append(drop, cp.ID)
			default:
				loose = append(loose, cp)
			}
		}
		for _, cp := range r.thin(loose, time.Now()) {
			drop = append(drop, cp.ID)
		}
		if pruned.Checkpoints = len(drop); err != nil || pruned == (Pruned{}) {
			return err
		}
		_, err = tx.Append(workspace, EventPruned, pruned)
		return cmp.Or(err, e.store.Drop(tx, drop))
	})
	return pruned, err
}
