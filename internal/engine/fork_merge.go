package engine

import (
	"context"
	"fmt"
	"maps"
	"path"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// merged remembers how much of a fork a sandbox already has.
type merged struct {
	fork *checkpoint.Checkpoint // as it was then; the family's copy, since a fork's own go when it closes
	all  bool
	at   time.Time // the workspace's checkpoints have it from then on
}

func (s *Sandbox) merge(ctx context.Context, p wire.MergeParams, _ Streams) (m wire.Merged, err error) {
	workspace := s.box.View().Workspace
	paths, err := options.InWorkspace("path", p.Paths, workspace, workspace)
	if err != nil {
		return m, err
	}
	fork, base, err := s.findFork(ctx, p.Fork)
	if err != nil {
		return m, err
	}
	// Before our own turn: two siblings may be merging each other.
	target, err := fork.files(ctx)
	if err != nil {
		return m, fmt.Errorf("save fork %s: %w", fork.id, err)
	}
	release, err := s.takeTurn(ctx)
	if err != nil {
		return m, err
	}
	defer release()
	admit, err := s.exclude(p.Force || p.DryRun)
	if err != nil {
		return m, err
	}
	defer admit()
	last, again := s.merged[fork.id]
	if again && last.fork.Workspace == s.engine.keptWorkspace(fork.id) {
		_, err := s.engine.store.Find(last.fork.Workspace, last.fork.ID) // no family has a copy, so retention may have taken it
		again = err == nil
	}
	if again && (last.all || !p.All) && s.descendsFrom(last.at) {
		base = last.fork
	}
	var at time.Time
	o, err := s.mergeFiles(ctx, base, target, p.All, restoring{
		RewindOptions: RewindOptions{DryRun: p.DryRun, Force: p.Force, Paths: paths},
		veto: func(o *Outcome) error {
			if at = time.Now(); len(o.Files) == 0 {
				at = s.saved.Load().Time
			}
			return s.couldWrite(o)
		},
	})
	if err != nil {
		return m, err
	}
	if o.Applied && len(paths) == 0 {
		if kept, err := s.family.keep(s.engine, fork.id, target, last.fork); err != nil {
			o.Warnings = append(o.Warnings, fmt.Sprintf("another merge of fork %s would bring these changes again: %v", fork.id, err))
		} else {
			s.merged[fork.id] = merged{kept, p.All, at}
			s.jot(func(p *progress) { p.Merged = maps.Clone(s.merged) })
		}
	}
	return describeMerge(o), nil
}

func describeMerge(o *Outcome) wire.Merged {
	return wire.Merged{Saved: o.Saved, FilesChanged: len(o.Files), Warnings: o.Warnings, Files: o.paths()}
}

// findFork is family.find, and also finds one that is no longer in the family.
func (s *Sandbox) findFork(ctx context.Context, id string) (fork relative, base *checkpoint.Checkpoint, err error) {
	if fork, base, err = s.family.find(id, s.relative); s.options.FindFork == nil || !fault.Is(err, fault.NotFound) {
		return fork, base, err
	}
	running, findErr := s.options.FindFork(ctx, s.options.ID, id)
	if fault.Is(findErr, fault.NotFound) {
		return fork, nil, err
	} else if findErr != nil {
		return fork, nil, findErr
	}
	saved, err := s.engine.forkHistory(id)
	if err != nil {
		return fork, nil, err
	} else if len(saved) == 0 || saved[0].Auto || saved[0].Label != LabelForked {
		return fork, nil, fault.New(fault.NotFound, "the checkpoint that fork %s began from has been dropped", id).WithHint("copy its files instead")
	}
	return relative{id: id, sandbox: running, last: &saved[len(saved)-1]}, &saved[0], nil
}

// descendsFrom reports whether the workspace is known to have come from how it was
// at some time, through whatever restores there were since, by any process.
func (s *Sandbox) descendsFrom(then time.Time) bool {
	key, at := s.box.workspace, time.Now()
	restores, err := s.engine.changes(`workspace = ? AND kind IN (?, ?) AND started > ?`, key, KindRestore, KindRedo, then.UnixNano())
	for _, c := range restores {
		if c.started.After(at) {
			continue // a later one went back past it
		}
		target, err := s.engine.store.Find(key, c.Target)
		if err != nil || len(c.Only) > 0 || target.Time.Before(then) || isAdopted(target) {
			return false
		}
		at = target.Time
	}
	return err == nil
}

// isAdopted reports whether a checkpoint is of another workspace's files, though it is kept with this one's.
func isAdopted(cp *checkpoint.Checkpoint) bool {
	return cp.Label == labelStranded || cp.Auto && (strings.HasPrefix(cp.Label, labelForkEnd) || strings.HasPrefix(cp.Label, labelCopy))
}

// files returns a checkpoint of a fork as it is, or as it ended.
func (r relative) files(ctx context.Context) (*checkpoint.Checkpoint, error) {
	if r.sandbox == nil {
		return r.last, nil
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(r.sandbox.life, func() {
		cancel(fault.New(fault.Closed, "it is being closed").WithHint("merge it once it is"))
	})()
	release, err := r.sandbox.takeTurn(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	return r.sandbox.present(ctx, "for a merge")
}

// couldWrite refuses a merge that would do what none of this sandbox's commands could.
func (s *Sandbox) couldWrite(o *Outcome) error {
	v := s.box.View()
	for _, f := range o.Files {
		if verdict := v.Decide(path.Join(v.Workspace, string(f.Path))); verdict.Access != view.ReadWrite {
			return fault.New(fault.Denied, "nothing was merged, because %s", v.Describe(verdict)).
				WithHint("name the paths to merge; or, %s", v.Remedy(verdict))
		}
	}
	return nil
}
