package engine

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// restoring describes a restore or a merge that a lasting sandbox's own guest carries out.
type restoring struct {
	RewindOptions
	// present has the hooks for the checkpoint that is made first, which is always a new one.
	present saving
	// veto, if set, can refuse the plan before anything is touched. All is paused.
	veto func(*Outcome) error
	// applied, if set, runs once the files are in place. All is still paused.
	applied func(context.Context) error
}

// restoreFiles makes the workspace what it was at a checkpoint, which may be
// another key's. The caller has the turn.
func (s *Sandbox) restoreFiles(ctx context.Context, target *checkpoint.Checkpoint, o restoring) (*Outcome, error) {
	c := &change{kind: KindRestore, detail: detail{Only: o.Paths}}
	if err := c.aim(target); err != nil {
		return nil, err
	}
	// Where it was made, nothing protected this folder's hooks and settings.
	if b := target.Beside; b != nil && b.Durable && (b.Apart || b.Path != s.family.workspace) && s.scratch == nil && !s.box.forked() {
		if err := s.engine.spareUnwritable(c, s.box.policy); err != nil {
			return nil, err
		}
	} else if s.box.tether() != nil && s.scratch != nil {
		var err error
		if c.Spared, err = s.hiddenIn(ctx, target); err != nil {
			return nil, err
		}
	}
	veto := o.veto
	o.veto = func(plan *Outcome) error {
		if veto != nil {
			if err := veto(plan); err != nil {
				return err
			}
		}
		return s.sparesReadOnly(plan)
	}
	return s.rewind(ctx, &rewinder{change: c, target: target}, o)
}

// sparesReadOnly refuses a restore of what the user has made read-only. It writes
// past every mount, and a change there is somebody else's, not the sandbox's to take back.
func (s *Sandbox) sparesReadOnly(o *Outcome) error {
	if s.box.forked() {
		return nil // its files are copies, and a merge judges them
	}
	v := s.box.View()
	for _, f := range o.Files {
		verdict := v.Decide(path.Join(v.Workspace, string(f.Path)))
		if (verdict.Access == view.ReadOnly || verdict.Access == view.Protected) && verdict.Rule.Origin == view.ByUser {
			return fault.New(fault.Denied, "nothing was restored, because %s", v.Describe(verdict)).
				WithHint("name the paths to restore, or run redoubt restore outside the sandbox")
		}
	}
	return nil
}

// mergeFiles applies to the workspace what differs from base to target, which may
// be other keys'. Unless all is set it leaves out .git and what git ignores. A
// conflict is an error, which comes with an outcome. The caller has the turn.
func (s *Sandbox) mergeFiles(ctx context.Context, base, target *checkpoint.Checkpoint, all bool, o restoring) (*Outcome, error) {
	c := &change{kind: KindMerge, detail: detail{Base: base.ID, Target: target.ID, Only: o.Paths, Force: o.Force, Sources: !all}}
	return s.rewind(ctx, &rewinder{change: c, base: base, target: target}, o)
}

// ownRewinder has this sandbox's guest do r's work.
func (s *Sandbox) ownRewinder(r *rewinder) *rewinder {
	r.box, r.own, r.change.workspace = s.box, s.record.change, s.box.workspace
	r.fleeting, r.giveUp = s.fleeting(), s.box.forked() // no later command would finish a fork's
	// Both saves are made durable by later transactions: the first by the one that opens
	// the change, and should power fail before the second is, the change is finished again.
	r.saveResult = func(ctx context.Context, label string, also recorder) (*checkpoint.Checkpoint, error) {
		return s.save(ctx, saving{label: label, auto: true, unsynced: true, also: also})
	}
	return r
}

func (s *Sandbox) rewind(ctx context.Context, r *rewinder, o restoring) (outcome *Outcome, err error) {
	r = s.ownRewinder(r)
	o.present.label, o.present.auto, o.present.unsynced = "before "+r.change.String(), true, true
	how := syscall.LOCK_EX
	if o.DryRun {
		o.present.label, how = "for a dry run", syscall.LOCK_SH
	}
	err = s.still(ctx, how, entry{overrides: !o.DryRun}, func() error {
		release, err := s.engine.store.Hold(ctx)
		if err != nil {
			return err
		}
		defer release()
		// It may have been dropped since it was found; from here on the lock keeps it.
		if _, err := s.engine.store.Find(r.target.Workspace, r.target.ID); err != nil {
			return err
		}
		if r.present, err = s.save(ctx, o.present); err != nil {
			return fmt.Errorf("save the present first: %w", err)
		}
		// From here on it is never cut short: the sandbox would go on in half a workspace.
		ctx := context.WithoutCancel(ctx)
		if outcome, err = r.run(ctx, nil, o.RewindOptions, s.withinCeiling(o.veto)); r.change.id == 0 && !r.fleeting {
			err = cmp.Or(err, s.engine.db.Sync()) // no change was opened, and the next call begins from the present
		}
		if err != nil || !outcome.Applied || o.applied == nil {
			return err
		}
		return o.applied(ctx)
	})
	return outcome, err
}
