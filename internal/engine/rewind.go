package engine

import (
	"cmp"
	"context"
	"slices"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// RewindOptions shape an undo, a redo or a restore. What the policy excludes
// from checkpoints is left alone too.
type RewindOptions struct {
	DryRun bool
	// Force overwrites what has changed again since, which is saved first like all else.
	Force bool
	// Paths, relative to the workspace, are all that is touched, if there are any.
	Paths []string
	// Since, if set, makes an undo take back only what the run did from then on.
	Since time.Time
	// Confirm is asked if some of what would be taken back may not be the subject's
	// own work. If it is nil, the answer is no.
	Confirm func(*Outcome) bool
}

// Undo takes back the last run that changed something and has not been taken back.
// If it returns an outcome with an error, nothing was changed.
func (e *Engine) Undo(ctx context.Context, p policy.Policy, o RewindOptions) (*Outcome, error) {
	return e.rewind(ctx, p, KindUndo, o, func(c *change) (*change, error) {
		if !o.Since.IsZero() {
			return e.endOfRun(c, o.Since)
		}
		run, err := e.newest(c.workspace, []string{KindRun}, []string{stateDone})
		if err == nil && run == nil {
			err = nothingToUndo(c.workspace)
		}
		return run, err
	})
}

func nothingToUndo(workspace string) error {
	return fault.New(fault.NotFound, "no run in %s is left to undo", workspace).
		WithHint("history is kept for each workspace: run this where you ran the command, or see redoubt checkpoints --all")
}

// Redo takes back the last undo or restore that has not been taken back.
func (e *Engine) Redo(ctx context.Context, p policy.Policy, o RewindOptions) (*Outcome, error) {
	return e.rewind(ctx, p, KindRedo, o, func(c *change) (*change, error) {
		// Even one that changed nothing, or a restore and its redo together could revive an older undo.
		last, err := e.newest(c.workspace, []string{KindUndo, KindRestore, KindMerge}, []string{stateDone, stateUnchanged})
		if err == nil && last == nil {
			err = fault.New(fault.NotFound, "no undo or restore in %s is left to take back", c.workspace).
				WithHint("redoubt checkpoints lists what you can restore")
		}
		return last, err
	})
}

// Restore makes the workspace what it was at a checkpoint.
func (e *Engine) Restore(ctx context.Context, p policy.Policy, ref string, o RewindOptions) (*Outcome, error) {
	return e.rewind(ctx, p, KindRestore, o, func(c *change) (*change, error) {
		target, err := e.store.Find(c.workspace, ref)
		if err != nil {
			return nil, err
		}
		return nil, c.aim(target)
	})
}

// aim makes a checkpoint the target of a restore.
func (c *change) aim(target *checkpoint.Checkpoint) error {
	if c.Target = target.ID; len(target.Only) == 0 {
		return nil
	}
	// It says nothing of other paths, so it must not delete them.
	asked := policy.Patterns(c.Only)
	if c.Only = slices.DeleteFunc(slices.Clone(target.Only), func(name string) bool { return len(asked) > 0 && !asked.Covers(name) }); len(c.Only) == 0 {
		return fault.New(fault.NotFound, "checkpoint %s holds none of those paths", target.ID).WithHint("leave --path out")
	}
	return nil
}

// rewind is all three. choose gives the change its target, or returns a subject to take back, or both.
func (e *Engine) rewind(ctx context.Context, p policy.Policy, kind string, o RewindOptions, choose func(*change) (*change, error)) (*Outcome, error) {
	workspace, err := e.Workspace(p)
	if err = cmp.Or(err, e.openStore()); err != nil {
		return nil, err
	}
	held, _, err := e.settle(ctx, p, workspace, syscall.LOCK_EX, entry{overrides: kind != KindUndo && !o.DryRun})
	if err != nil {
		return nil, err
	}
	defer held.release()
	c := &change{workspace: workspace, kind: kind, detail: detail{Only: o.Paths, Force: o.Force}}
	subject, err := choose(c)
	if err != nil {
		return nil, err
	}
	if subject != nil {
		c.Subject, c.Base, c.Target = subject.id, subject.after, cmp.Or(c.Target, subject.before)
	}
	label := "before " + c.String()
	if o.DryRun {
		label = "for a dry run"
	}
	r, err := e.prepare(ctx, p, c, label)
	if err != nil {
		return nil, err
	}
	defer r.close()
	return r.run(ctx, subject, o, nil)
}

// run plans the change and, unless that is refused or only a dry run, carries it out.
func (r *rewinder) run(ctx context.Context, subject *change, o RewindOptions, veto func(*Outcome) error) (*Outcome, error) {
	c, e := r.change, r.box.engine
	c.before = r.present.ID
	if err := r.checkPaths(o.Paths); err != nil {
		return nil, err
	}
	plan, err := r.plan(r.present)
	if err != nil {
		return nil, err
	}
	outcome, err := r.describe(plan, subject)
	if err != nil {
		return nil, err
	}
	if err := r.refuse(outcome, o); err != nil || o.DryRun {
		return outcome, err
	}
	if veto != nil {
		if err := veto(outcome); err != nil {
			return outcome, err
		}
	}
	if err := e.store.Verify(ctx, plan.Steps); err != nil {
		return nil, err
	}
	idle := len(plan.Steps) == 0
	if err = r.open(idle); err == nil && !idle {
		err = r.apply(ctx, plan)
	}
	if err != nil {
		return nil, err
	}
	outcome.Applied = true
	return outcome, nil
}

// checkPaths refuses a path or glob that names nothing, which is likely a typing error.
func (r *rewinder) checkPaths(paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	e := r.box.engine
	roots, err := e.roots(cmp.Or(r.base, r.present), r.target, r.present)
	if err != nil {
		return err
	}
	for _, name := range paths {
		if found, err := matches(e.store.Loader(), ".", roots, name); err != nil {
			return err
		} else if found || name == "." {
			continue
		}
		problem := "is neither in the workspace nor in the checkpoint"
		if policy.IsGlob(name) {
			problem = "matches nothing in the workspace or the checkpoint"
		}
		return fault.New(fault.NotFound, "%s %s", name, problem).
			WithHint("paths start at the workspace, and **/ matches any folders; --dry-run without --path lists what would change")
	}
	return nil
}

// matches reports whether a pattern names something below dir in any of its versions.
func matches(load tree.Loader, dir string, versions []*tree.Entry, pattern string) (found bool, err error) {
	err = load.Zip(dir, versions, func(name string, entries []*tree.Entry) (err error) {
		if found = found || (policy.Patterns{pattern}).Names(name); !found && (policy.IsGlob(pattern) || policy.Within(name, pattern)) {
			found, err = matches(load, name, entries, pattern)
		}
		return err
	})
	return found, err
}

// refuse returns an error if the rewind needs a word from the user that it does not have.
func (r *rewinder) refuse(outcome *Outcome, o RewindOptions) error {
	switch {
	case o.Force:
	case len(outcome.Conflicts) > 0 && r.change.kind == KindMerge:
		return fault.New(fault.Conflict, "both sides changed %s, so nothing was merged", printable.List(outcome.Conflicts, 10)).
			WithHint("make one side the same as the other there, or as it was, and merge again")
	case len(outcome.Conflicts) > 0:
		return fault.New(fault.Conflict, "%s changed again after %s, so nothing was touched", printable.List(outcome.Conflicts, 10), outcome.Subject).
			WithHint("keep a file as it is with --exclude PATH, or overwrite it with --force, which saves it first")
	case outcome.Doubt != "" && len(outcome.Files) > 0 && !o.DryRun && (o.Confirm == nil || !o.Confirm(outcome)):
		return fault.New(fault.Conflict, "nothing was touched").WithHint("go ahead with --yes, and keep your own files with --exclude PATH")
	}
	return nil
}
