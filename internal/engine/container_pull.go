package engine

import (
	"cmp"
	"context"
	"fmt"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/rewind"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// A pod's changes come back to the local folder that it was filled from by a three-way merge. The base of
// that is the one checkpoint under a second key, where no retention reaches. Its label is the folder's path.

func baseKey(key string) string { return key + ".base" }

// hidingAs returns a pod's checkpoint as one that hid what another did. Nothing may take those for files that it deleted.
func hidingAs(cp, other *checkpoint.Checkpoint) *checkpoint.Checkpoint {
	cp = new(*cp)
	cp.Hidden = other.Hidden
	return cp
}

// rebase makes a checkpoint that base, in place of one of the same folder.
func (s *Sandbox) rebase(tx *eventlog.Tx, cp, earlier *checkpoint.Checkpoint) error {
	key, store := baseKey(scratchWorkspace(s.scratch)), s.engine.store
	var old []string
	if err := tx.Query(`SELECT id FROM checkpoints WHERE workspace = ?`, func(r eventlog.Row) error {
		old = append(old, r.Text(0))
		return nil
	}, key); err != nil {
		return err
	}
	if _, err := store.Adopt(tx, hidingAs(cp, earlier), key, s.home, false); err != nil || len(old) == 0 {
		return err
	}
	return store.Drop(tx, old)
}

// bringBack applies to the policy's workspace what differs between two checkpoints of a pod. Like any merge, redo takes it back.
func (e *Engine) bringBack(ctx context.Context, p policy.Policy, base, target *checkpoint.Checkpoint, o RewindOptions) (*Outcome, error) {
	held, _, err := e.settle(ctx, p, p.Workspace, syscall.LOCK_EX, entry{})
	if err != nil {
		return nil, err
	}
	defer held.release()
	c := &change{workspace: p.Workspace, kind: KindMerge, detail: detail{Base: base.ID, Target: target.ID, Only: o.Paths, Force: o.Force}}
	if err = e.spareUnwritable(c, p); err != nil {
		return nil, err
	}
	box, err := e.start(ctx, p, true)
	if err != nil {
		return nil, err
	}
	defer box.Close()
	r := &rewinder{box: box, change: c, base: base, target: target, saveResult: box.save}
	if r.present, err = box.save(ctx, "before "+c.String(), nil); err != nil {
		return nil, fmt.Errorf("save the local folder first: %w", err)
	}
	release, err := e.store.Hold(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	return r.run(context.WithoutCancel(ctx), nil, o, nil)
}

func (s *Sandbox) pull(ctx context.Context, p wire.PullParams, _ Streams) (m wire.Merged, err error) {
	if s.home == "" && (s.box.forked() || s.scratch != nil) {
		return m, fault.New(fault.Invalid, "this sandbox was not filled from a local folder").WithHint("merge a fork into its parent; or download the files, or a patch")
	} else if s.home == "" {
		return m, nil // it works in the folder itself
	}
	paths, err := options.InWorkspace("path", p.Paths, s.home, s.home)
	if err != nil {
		return m, err
	}
	release, err := s.takeTurn(ctx)
	if err != nil {
		return m, err
	}
	defer release()
	last, err := s.present(ctx, "to be brought back")
	if err != nil {
		return m, err
	}
	o, err := s.pullFrom(ctx, last, RewindOptions{DryRun: p.DryRun, Force: p.Force, Paths: paths})
	if err != nil {
		return m, err
	}
	return describeMerge(o), nil
}

// pullFrom needs the turn.
func (s *Sandbox) pullFrom(ctx context.Context, last *checkpoint.Checkpoint, options RewindOptions) (*Outcome, error) {
	e := s.engine
	base, err := e.lastUnder(baseKey(s.box.workspace))
	if base == nil {
		return nil, cmp.Or[error](err, fault.New(fault.NotFound, "the checkpoint that it was filled with has been dropped").WithHint("download the files"))
	} else if base.Root == last.Root {
		return new(Outcome), nil
	}
	o, err := e.bringBack(ctx, s.box.policy, base, last, options)
	if err != nil || !o.Applied {
		return o, err
	}
	return o, s.broughtBack(context.WithoutCancel(ctx), base, last, options.Paths)
}

// broughtBack moves the base on, at those paths or at all. Else their next change would look like one on both sides.
func (s *Sandbox) broughtBack(ctx context.Context, base, last *checkpoint.Checkpoint, paths []string) error {
	e := s.engine
	if len(paths) == 0 {
		return e.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error { return s.rebase(tx, last, base) })
	}
	release, err := e.store.Hold(ctx)
	if err != nil {
		return err
	}
	defer release()
	roots, err := e.roots(base, last)
	if err != nil {
		return err
	}
	top, listings, err := rewind.Graft(e.store.Loader(), roots[0], roots[1], paths)
	if err != nil {
		return err
	}
	return e.store.Derive(ctx, base, top, listings, func(tx *eventlog.Tx, cp *checkpoint.Checkpoint) error { return s.rebase(tx, cp, base) })
}

// endsWithout tells of work that a closing sandbox leaves behind.
func (s *Sandbox) endsWithout(text string) {
	s.note(wire.NoteAlarm, text)
	s.unreturned = append(s.unreturned, text)
}

// leaveApart saves what a closing sandbox has, if anything will want it, and brings it back. All is paused for good, unless the guest is lost.
func (s *Sandbox) leaveApart(ctx context.Context, lost bool) error {
	if s.home == "" && s.kept == nil {
		return nil
	}
	var err error
	if !lost {
		_, err = s.save(ctx, automatic("at its end"))
	}
	last := s.lastSaved()
	if last == nil {
		return nil
	} else if lost || err != nil {
		s.endsWithout(fmt.Sprintf("its last changes could not be saved, so it ends with checkpoint %s: %v", last.ID, cmp.Or(err, wire.ErrLost)))
	}
	if left := s.engine.leftInside(ctx, last); left != "" {
		s.endsWithout(left)
	}
	if s.home == "" {
		return nil
	}
	o, err := s.pullFrom(ctx, last, RewindOptions{})
	if err != nil {
		s.endsWithout(fmt.Sprintf("its changes were not brought back to %s: %v", s.home, err))
		return nil
	}
	for _, warning := range o.Warnings {
		s.engine.notify("%s", warning)
	}
	return nil
}

// rescue comes before a key is forgotten. What never came back stays in the local folder's history.
func (e *Engine) rescue(key string) error {
	var found bool
	if err := e.db.Read(func(tx *eventlog.Tx) error {
		return tx.Query(`SELECT 1 FROM checkpoints WHERE workspace = ?`, func(eventlog.Row) error { found = true; return nil }, baseKey(key))
	}); err != nil || !found {
		return err
	}
	if err := e.openStore(); err != nil {
		return err
	}
	base, err := e.lastUnder(baseKey(key))
	last, lastErr := e.lastUnder(key)
	if err = cmp.Or(err, lastErr); err == nil && base != nil && last != nil && base.Root != last.Root {
		err = e.keepStranded(hidingAs(last, base), base.Label)
	}
	if err == nil {
		_, err = e.forget(baseKey(key))
	}
	return err
}

// keepStranded puts a pod's last checkpoint in the history of its local folder, and says so.
func (e *Engine) keepStranded(last *checkpoint.Checkpoint, home string) error {
	var kept *checkpoint.Checkpoint
	err := e.db.Write(eventlog.Durable, func(tx *eventlog.Tx) (err error) {
		kept, err = e.store.Adopt(tx, last, home, labelStranded, false)
		return err
	})
	if err == nil {
		e.notify("checkpoint %s of %s has what a pod did not bring back: see it with redoubt diff, and take files with redoubt restore --path", kept.ID, home)
	}
	return err
}
