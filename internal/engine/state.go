package engine

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func describeCheckpoint(cp *checkpoint.Checkpoint) wire.Checkpoint {
	beside := cmp.Or(cp.Beside, &checkpoint.Beside{})
	return wire.Checkpoint{
		CheckpointID: cp.ID, ID: cp.ID, Timestamp: cp.Time, Label: cp.Label, Auto: cp.Auto,
		Files: cp.Files, Bytes: cp.Bytes, Skipped: cp.Skipped,
		Durable: beside.Durable, Sessions: beside.Sessions, Packages: beside.Packages.Packages,
	}
}

func (s *Sandbox) checkpoint(ctx context.Context, p wire.CheckpointParams, _ Streams) (none wire.Checkpoint, err error) {
	if err := checkLabel(p.Label); err != nil {
		return none, err
	}
	release, err := s.takeTurn(ctx)
	if err != nil {
		return none, err
	}
	cp, err := s.capture(ctx, saving{label: p.Label, full: p.Full}, false)
	// Variables are saved without the turn, which cells need for their own checkpoints.
	if release(); err == nil && p.Durable {
		err = s.makeDurable(ctx, cp, p.Cloudpickle)
	}
	if err != nil {
		return none, err
	}
	return describeCheckpoint(cp), nil
}

// capture is savePresent for files, memory and packages together. The caller has
// the turn. If the memory is pinned, it must unpin any checkpoint that is returned.
func (s *Sandbox) capture(ctx context.Context, o saving, pinned bool) (cp *checkpoint.Checkpoint, err error) {
	defer s.dropOrphans()
	err = s.still(ctx, syscall.LOCK_SH, entry{}, func() (err error) {
		p := s.park(wire.ParkParams{Auto: o.auto, Pinned: pinned})
		defer p.discard()
		if err = p.started(); err == nil {
			cp, err = s.save(ctx, o)
		}
		if err != nil {
			return err
		}
		cp = new(*cp) // a copy, as calls read the last one saved without the turn
		return p.keepFor(cp)
	})
	return cp, err
}

func (s *Sandbox) checkpoints(_ context.Context, p wire.ListStatesParams, _ Streams) (wire.CheckpointList, error) {
	list := wire.CheckpointList{Checkpoints: []wire.Checkpoint{}}
	if err := s.engine.openStore(); err != nil {
		return list, err
	}
	all, err := s.engine.store.List(s.box.workspace)
	end := slices.IndexFunc(all, func(cp checkpoint.Checkpoint) bool { return cp.ID == p.After })
	switch {
	case err != nil:
		return list, err
	case p.Limit < 0:
		return list, fault.New(fault.Invalid, "a limit of %d is negative", p.Limit).WithHint("leave it out for all")
	case end >= 0:
		all = all[:end]
	case p.After != "":
		return list, fault.New(fault.NotFound, "there is no checkpoint %.70q to go on from", p.After).WithHint("give a whole id, or list from the start")
	}
	for _, cp := range slices.Backward(all) {
		if cp.Auto && !p.Auto {
			continue
		} else if list.Truncated = p.Limit > 0 && len(list.Checkpoints) == p.Limit; list.Truncated {
			break
		}
		list.Checkpoints = append(list.Checkpoints, describeCheckpoint(&cp))
	}
	return list, nil
}

// resolve is find, and also takes the whole id of a durable checkpoint that any fork of this
// workspace made. A scratch one has nothing of the user's to overwrite, so it takes any workspace's.
func (s *Sandbox) resolve(ctx context.Context, ref string) (*checkpoint.Checkpoint, error) {
	cp, err := s.find(ref)
	if !fault.Is(err, fault.NotFound) {
		return cp, err
	}
	switch cp, findErr := s.engine.store.FindDurable(ref); {
	case findErr != nil || cp != nil && (!s.family.lasting && s.mayRead(ctx, cp) || cp.Beside.Path == s.family.workspace || cp.Beside.From == s.family.workspace):
		return cp, findErr
	case cp == nil && (!s.family.lasting || len(s.ancestors) > 0):
		err = fault.From(err).WithHint("a sandbox knows its own checkpoints and its ancestors'; of its forks' it knows the durable ones, by their whole ids")
	}
	return nil, err
}

// exclude holds up new calls, and refuses if others are running, unless it is forced. The caller has the turn.
func (s *Sandbox) exclude(force bool) (release func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var others []string
	for _, call := range s.active {
		if !call.sharesRestore {
			others = append(others, call.Name)
		}
	}
	if len(others) > 0 && !force {
		return nil, fault.New(fault.Conflict, "nothing was restored, because %s is still running", strings.Join(union(others, nil), " and ")).
			WithHint("wait for it or cancel it, or restore with force, which pauses a command and ends a cell")
	}
	restored := make(chan struct{})
	s.restoring = restored
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.restoring = nil
		close(restored)
	}, nil
}

func (s *Sandbox) restore(ctx context.Context, p wire.RestoreParams, _ Streams) (r wire.Restored, err error) {
	if p.CheckpointID == "" {
		return r, fault.New(fault.Invalid, "no checkpoint is named").WithHint("give an id, a label, or %q", wire.Latest)
	}
	workspace := s.box.View().Workspace
	paths, err := options.InWorkspace("path", p.Paths, workspace, workspace)
	if err != nil {
		return r, err
	}
	release, err := s.takeTurn(ctx)
	if err != nil {
		return r, err
	}
	defer release()
	target, err := s.resolve(ctx, p.CheckpointID)
	if err != nil {
		return r, err
	}
	admit, err := s.exclude(p.Force || p.DryRun)
	if err != nil {
		return r, err
	}
	defer admit()
	var o *Outcome
	if p.DryRun || len(paths) > 0 {
		o, err = s.restoreFiles(ctx, target, restoring{RewindOptions: RewindOptions{DryRun: p.DryRun, Paths: paths}})
	} else {
		o, r.Sessions, err = s.restoreAll(ctx, target)
	}
	if err != nil {
		return r, err
	}
	r.RestoredTo, r.Saved, r.FilesChanged, r.Warnings, r.DryRun = o.Target, o.Saved, len(o.Files), o.Warnings, p.DryRun
	r.RestoredFiles = o.paths()
	return r, nil
}
