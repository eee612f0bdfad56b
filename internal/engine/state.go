package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// memory is what a sandbox knows of its sessions' past.
type memory struct{}

func describeCheckpoint(cp *checkpoint.Checkpoint) wire.Checkpoint {
	return wire.Checkpoint{
		CheckpointID: cp.ID, ID: cp.ID, Timestamp: cp.Time, Label: cp.Label, Auto: cp.Auto,
		Files: cp.Files, Bytes: cp.Bytes, Skipped: cp.Skipped,
	}
}

func (s *Sandbox) checkpoint(ctx context.Context, p wire.CheckpointParams, _ Streams) (none wire.Checkpoint, err error) {
	if len(p.Label) > maxLabel {
		return none, fault.New(fault.Invalid, "the label has %d bytes", len(p.Label)).WithHint("use at most %d", maxLabel)
	}
	if p.Label == wire.Latest {
		return none, fault.New(fault.Invalid, "%q always means the newest checkpoint", wire.Latest).WithHint("choose another label")
	}
	release, err := s.takeTurn(ctx)
	if err != nil {
		return none, err
	}
	defer release()
	cp, err := s.snapshot(ctx, p.Label, false)
	if err != nil {
		return none, err
	}
	return describeCheckpoint(cp), nil
}

func (s *Sandbox) checkpoints(context.Context, struct{}, Streams) (wire.CheckpointList, error) {
	all, err := s.engine.Saved(s.box.policy)
	list := wire.CheckpointList{Checkpoints: []wire.Checkpoint{}}
	for _, cp := range slices.Backward(all) {
		list.Checkpoints = append(list.Checkpoints, describeCheckpoint(&cp))
	}
	return list, err
}

// resolve replaces wire.Latest with an id.
func (s *Sandbox) resolve(ref string) (string, error) {
	if ref != wire.Latest {
		return ref, nil
	}
	all, err := s.engine.store.List(s.box.workspace)
	for _, cp := range slices.Backward(all) {
		if !cp.Auto && len(cp.Only) == 0 {
			return cp.ID, nil
		}
	}
	return "", cmp.Or[error](err, fault.New(fault.NotFound, "this workspace has no checkpoint yet").WithHint("make one first"))
}

// exclude holds up new calls, and refuses if others are running, unless it is forced.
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
			WithHint("wait for it or cancel it, or restore with force, which only pauses it")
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

func (s *Sandbox) restore(ctx context.Context, p wire.RestoreParams, _ Streams) (none wire.Restored, err error) {
	if p.CheckpointID == "" {
		return none, fault.New(fault.Invalid, "no checkpoint is named").WithHint("give an id, a label, or %q", wire.Latest)
	}
	paths, err := options.InWorkspace("path", p.Paths, s.box.workspace, s.box.workspace)
	if err != nil {
		return none, err
	}
	release, err := s.takeTurn(ctx)
	if err != nil {
		return none, err
	}
	defer release()
	ref, err := s.resolve(p.CheckpointID)
	if err != nil {
		return none, err
	}
	admit, err := s.exclude(p.Force || p.DryRun)
	if err != nil {
		return none, err
	}
	defer admit()
	resume, err := s.pause(ctx)
	if err != nil {
		return none, err
	}
	// It is another sandbox that restores, as this one's protected files are read-only.
	// And it is never cut short: this one would go on in half a workspace.
	outcome, err := s.engine.Restore(context.WithoutCancel(ctx), s.ownPolicy(), ref, RewindOptions{DryRun: p.DryRun, Paths: paths})
	if err = cmp.Or(err, resume()); err != nil {
		return none, err
	}
	if err := s.tidy(ctx); err != nil && ctx.Err() == nil {
		s.engine.notify("could not thin out old checkpoints: %v", err)
	}
	return s.describeRestore(outcome), nil
}

func (s *Sandbox) describeRestore(o *Outcome) wire.Restored {
	r := wire.Restored{RestoredTo: o.Target, Saved: o.Saved, FilesChanged: len(o.Files)}
	for _, f := range o.Files[:min(len(o.Files), wire.MaxListed)] {
		r.RestoredFiles = append(r.RestoredFiles, string(f.Path))
	}
	self := s.record.String()
	r.Warnings = slices.DeleteFunc(o.Warnings, func(warning string) bool { return strings.HasPrefix(warning, self) })
	if elsewhere := s.record.Writable; len(elsewhere) > 0 {
		r.Warnings = union(r.Warnings, []string{fmt.Sprintf("no checkpoint covers what was written in %s", strings.Join(first(elsewhere, 5), ", "))})
	}
	return r
}
