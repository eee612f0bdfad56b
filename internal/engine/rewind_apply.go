package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/diff"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/rewind"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// How the labels begin of the checkpoints whose files may never have been reviewed.
const (
	labelMidway  = "during run "
	labelForkEnd = "the end of fork "
	labelCopy    = "a copy of "
	// labelStranded is a whole one, which no retention takes.
	labelStranded = "what a pod did not bring back"
)

// rewinder is a rewind with the present saved.
type rewinder struct {
	box                   *sandbox
	change                *change
	base, target, present *checkpoint.Checkpoint // base is nil for a restore
	changes               []tree.Change          // of the whole plan
	spared                []string               // what it would have changed of change.Spared
	close                 func()
	// saveResult makes the checkpoint that closes the change.
	saveResult func(ctx context.Context, label string, also recorder) (*checkpoint.Checkpoint, error)
	// own is the lasting sandbox whose guest does the work, if it is one.
	own *change
	// fleeting is set if the workspace would not outlast a loss of power.
	fleeting bool
	// giveUp closes the change even if the workspace has no room for the rest of it.
	giveUp bool
}

// prepare starts a sandbox for the change, and saves the present.
func (e *Engine) prepare(ctx context.Context, p policy.Policy, c *change, label string) (_ *rewinder, err error) {
	found, err := e.find(c.workspace, slices.DeleteFunc([]string{c.Target, c.Base, c.before}, func(id string) bool { return id == "" })...)
	if err != nil {
		return nil, err
	}
	r := &rewinder{change: c, target: found[0]}
	var changes []tree.Change
	if c.Base != "" {
		r.base = found[1]
		if changes, err = e.compare(ctx, r.base, r.target); err != nil {
			return nil, err
		}
	}
	if r.box, err = e.startForPresent(ctx, p, found, changes); err != nil {
		return nil, err
	}
	var release func()
	if r.present, err = r.box.save(ctx, label, nil); err == nil {
		release, err = e.store.Hold(ctx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("save the present first: %w", err), r.box.Close())
	}
	r.saveResult = r.box.save
	r.close = func() { release(); _ = r.box.Close() }
	return r, nil
}

// plan merges the change into the workspace as it was at from.
func (r *rewinder) plan(from *checkpoint.Checkpoint) (*rewind.Plan, error) {
	e := r.box.engine
	roots, err := e.roots(cmp.Or(r.base, from), r.target, from)
	if err != nil {
		return nil, err
	}
	o := rewind.Options{Only: policy.Patterns(r.change.Only), Exclude: union(from.Exclude, r.target.Exclude), Force: r.change.Force, Now: time.Now()}
	if r.change.Sources {
		o.Skip = diff.NewIgnoring(e.store, roots[0], roots[1]).Skips
	}
	if skip := o.Skip; r.change.kind == KindMerge {
		// A fork or a pod was never given what is hidden, so its absence there is no change to warn of.
		o.Skip = func(name string, base, target *tree.Entry) (bool, error) {
			if unseen := base.Is(tree.Omitted) && target == nil; unseen || skip == nil {
				return unseen, nil
			}
			return skip(name, base, target)
		}
	}
	var withheld []string
	if v := r.box.View(); r.own != nil && r.base == nil && r.target.Time.Before(r.own.started) {
		// What did not exist as the sandbox opened has no cover, and its commands could read it.
		o.Skip = func(name string, present, _ *tree.Entry) (bool, error) {
			hidden := present == nil && v.Decide(path.Join(v.Workspace, name)).Access == view.Hidden
			if hidden {
				withheld = append(withheld, name)
			}
			return hidden, nil
		}
	}
	if skip, v := o.Skip, r.box.View(); r.own != nil && r.box.policy.Container.Used() {
		// A container's guest cannot get past a read-only mount. Only the host can have changed what is there.
		o.Skip = func(name string, base, target *tree.Entry) (bool, error) {
			if access := v.Decide(path.Join(v.Workspace, name)).Access; access == view.Protected || access == view.ReadOnly {
				if !tree.Alike(base, target) || base.Is(tree.Dir) && base.Listing != target.Listing {
					withheld = append(withheld, name)
				}
				return true, nil
			} else if skip == nil {
				return false, nil
			}
			return skip(name, base, target)
		}
	}
	if skip := o.Skip; len(r.change.Spared) > 0 {
		r.spared, o.Skip = nil, func(name string, base, target *tree.Entry) (bool, error) {
			if r.change.spares(name, base, target) {
				if !tree.Alike(base, target) || base.Is(tree.Dir) && base.Listing != target.Listing {
					r.spared = append(r.spared, name)
				}
				return true, nil
			} else if skip == nil {
				return false, nil
			}
			return skip(name, base, target)
		}
	}
	// A pod's own top folder is root's, and open to all.
	if r.box.isApart() || (r.target.Workspace != r.change.workspace || isAdopted(r.target)) && roots[1].Mode&0o002 != 0 {
		for i := range 2 {
			roots[i] = new(*roots[i])
			roots[i].Mode = roots[2].Mode
		}
	}
	plan, err := rewind.New(e.store.Loader(), roots[0], roots[1], roots[2], o)
	if err == nil && r.box.isApart() {
		plan.Steps = withoutTop(plan.Steps)
	}
	if err == nil {
		r.changes, plan.Left = plan.Changes, append(plan.Left, withheld...)
	}
	return plan, err
}

func (r *rewinder) event(failure error) Rewinding {
	c := r.change
	event := Rewinding{Change: c.id, Kind: c.kind, Subject: c.Subject, Target: c.Target, Saved: c.before, After: c.after}
	if r.own != nil {
		event.Run = r.own.id
	}
	if failure != nil {
		event.Error = failure.Error()
	}
	return event
}

// open records the change, durably, so that a workspace that power loss leaves half restored is known to be.
// One that has nothing to do is closed at once.
func (r *rewinder) open(idle bool) error {
	c, e, durability := r.change, r.box.engine, eventlog.Durable
	if r.fleeting {
		durability = eventlog.Logged
	}
	// To finish it again needs its checkpoints, and a fork's go with the fork.
	keep := func(tx *eventlog.Tx, cp *checkpoint.Checkpoint, id *string) (err error) {
		if cp != nil && !idle && cp.Workspace != c.workspace && !r.box.forked() {
			if cp, err = e.store.Adopt(tx, cp, c.workspace, labelCopy+cp.ID, true); err == nil {
				*id = cp.ID
			}
		}
		return err
	}
	return e.db.Write(durability, func(tx *eventlog.Tx) error {
		if err := cmp.Or(keep(tx, r.base, &c.Base), keep(tx, r.target, &c.Target), c.insert(tx)); err != nil {
			return err
		}
		if _, err := tx.Append(c.workspace, EventRewindStarted, r.event(nil)); err != nil || !idle {
			return err
		}
		return r.conclude(tx, r.present, nil)
	})
}

// conclude closes the change, with the checkpoint of its result.
func (r *rewinder) conclude(tx *eventlog.Tx, after *checkpoint.Checkpoint, failure error) error {
	c := r.change
	if c.after, c.state = after.ID, stateDone; after.Root == r.present.Root && c.before == r.present.ID {
		c.state = stateUnchanged
	}
	_, err := tx.Append(c.workspace, EventRewindFinished, r.event(failure))
	if err == nil && failure == nil && len(c.Only) == 0 {
		err = markTakenBack(tx, c)
	}
	return cmp.Or(err, c.update(tx))
}

// passing reports whether trying again later could work.
func (r *rewinder) passing(ctx context.Context, err error) bool {
	return ctx.Err() != nil || errors.Is(err, wire.ErrLost) || fault.Is(err, fault.NoSpace) && !r.giveUp
}

// apply carries out a plan whose change is open, and closes that.
func (r *rewinder) apply(ctx context.Context, plan *rewind.Plan) error {
	time.Sleep(time.Until(plan.NotBefore))
	err := r.box.engine.store.ApplyWith(ctx, r.box.Conn(), plan.Steps, wire.ApplyParams{Uncovered: r.own != nil, Disposable: r.fleeting})
	return r.finish(ctx, cmp.Or(r.box.Explain(err), r.review(ctx)))
}

// review looks for hooks among files that no review has seen: a run can make one, wait for
// a checkpoint and delete it again, and a fork is never reviewed. A lasting sandbox does so as it saves.
func (r *rewinder) review(ctx context.Context) error {
	unseen := slices.ContainsFunc([]string{labelMidway, labelForkEnd, labelCopy}, func(start string) bool {
		return r.target.Auto && strings.HasPrefix(r.target.Label, start)
	})
	if unseen = unseen || r.target.Label == labelStranded || r.target.Workspace != r.change.workspace; !unseen || r.own != nil {
		return nil
	}
	_, err := r.box.review(ctx, r.change.Subject, r.box.suspects(r.changes))
	return err
}

// finish closes the change, unless it failed in a way that the next use can mend.
func (r *rewinder) finish(ctx context.Context, failure error) error {
	c := r.change
	err := failure
	if failure == nil || !r.passing(ctx, failure) {
		_, err = r.saveResult(ctx, "after "+c.kind, func(tx *eventlog.Tx, after *checkpoint.Checkpoint) error {
			return r.conclude(tx, after, failure)
		})
	}
	if err != nil {
		c.state = stateOpen // its transaction was not committed
	}
	switch {
	case err != nil && fault.Is(failure, fault.NoSpace):
		return fault.New(fault.NoSpace, "the %s is not finished: %w", c.kind, failure).
			WithHint("nothing is lost: free some space and the next redoubt command here finishes it, or go back with redoubt restore %s", c.before)
	case err != nil:
		return fault.New(fault.From(err).Code, "the %s is not finished: %w", c.kind, cmp.Or(failure, err)).
			WithHint("nothing is lost: the next redoubt command here finishes it, and checkpoint %s has the workspace as it was", c.before)
	case failure != nil:
		return fault.New(fault.From(failure).Code, "the %s stopped part of the way: %w", c.kind, failure).
			WithHint("nothing is lost: try it again, or go back with redoubt restore %s", c.before)
	}
	return nil
}

// markTakenBack moves the subject out of the way of the next undo or redo. To
// redo an undo makes its run the next to undo again.
func markTakenBack(tx *eventlog.Tx, c *change) error {
	subjects, err := queryChanges(tx, `id = ?`, c.Subject)
	if err != nil || len(subjects) == 0 {
		return err
	}
	const setEnd = `UPDATE changes SET state = ?, after = ? WHERE id = ?`
	if c.EndOnly { // what is left of the run is still the next to undo
		return tx.Exec(setEnd, stateDone, c.Target, c.Subject)
	}
	subject := subjects[0]
	return cmp.Or(
		tx.Exec(`UPDATE changes SET state = ? WHERE id = ?`, stateTakenBack, c.Subject),
		tx.Exec(setEnd, stateDone, subject.Base, subject.Subject),
	)
}

// resume finishes a rewind whose process died. What the user has changed since is kept.
func (e *Engine) resume(ctx context.Context, p policy.Policy, c *change, giveUp bool) error {
	r, err := e.prepare(ctx, p, c, "part of the way through "+c.String())
	if err != nil {
		return err
	}
	defer r.close()
	r.giveUp = giveUp
	return r.resume(ctx)
}

func (r *rewinder) resume(ctx context.Context) error {
	c, e := r.change, r.box.engine
	c.Doubt = doubtKilled
	plan, err := r.remainder(ctx)
	if err == nil {
		err = r.apply(ctx, plan)
	} else {
		err = r.finish(ctx, err)
	}
	switch {
	case c.state == stateOpen:
		return err
	case r.giveUp && fault.Is(err, fault.NoSpace):
		e.notify("gave up an interrupted %s, for which the workspace's disk has no room", c.kind)
	case err != nil: // it is closed, and must not block every later command
		e.notify("%v; %s", err, fault.From(err).Hint)
	default:
		e.notify("finished an interrupted %s; checkpoint %s has the workspace as it was before", c.kind, c.before)
		if kept := union(plan.Conflicts, plan.Left); len(kept) > 0 {
			e.notify("it left alone what has since been changed, hidden or excluded: %s", printable.List(kept, 10))
		}
	}
	return nil
}

func (r *rewinder) remainder(ctx context.Context) (*rewind.Plan, error) {
	e := r.box.engine
	before, err := e.store.Find(r.change.workspace, r.change.before)
	if err != nil {
		return nil, err
	}
	whole, err := r.plan(before)
	if err != nil {
		return nil, err
	}
	roots, err := e.roots(r.present)
	if err != nil {
		return nil, err
	}
	plan, err := whole.Resume(roots[0], time.Now())
	if err != nil {
		return nil, err
	}
	return plan, e.store.Verify(ctx, plan.Steps)
}
