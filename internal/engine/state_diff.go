package engine

import (
	"cmp"
	"context"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/diff"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func (s *Sandbox) diff(ctx context.Context, p wire.DiffParams, streams Streams) (out wire.Diff, err error) {
	workspace := s.box.View().Workspace
	only, err := options.InWorkspace("path", []string{cmp.Or(string(p.Path), ".")}, workspace, workspace)
	if err != nil {
		return out, err
	}
	release, err := s.takeTurn(ctx)
	if err != nil {
		return out, err
	}
	var d *diff.Diff
	var to *checkpoint.Checkpoint
	from, err := s.resolve(ctx, cmp.Or(p.From, wire.Latest))
	if p.From == "" && fault.Is(err, fault.NotFound) && s.box.policy.Checkpoints.Auto {
		from, err = s.earliest(ctx)
	}
	if err == nil && p.To != "" {
		to, err = s.resolve(ctx, p.To)
	}
	if err == nil {
		d, err = s.diffFiles(ctx, from, to, only, p.All)
	}
	if release(); err != nil {
		return out, err
	}
	defer d.Close()
	if out, err = d.List(); err == nil && p.Variables {
		err = s.diffVariables(ctx, from, to, &out)
	}
	if err != nil {
		return out, err
	}
	if p.Stream {
		return out, d.Stream(frameWriter{streams, wire.Data})
	}
	err = d.Inline(&out)
	return out, err
}

// earliest returns the oldest checkpoint that is left since the sandbox started.
// If there is none, no call has written yet, and it is the present. The caller has the turn.
func (s *Sandbox) earliest(ctx context.Context) (*checkpoint.Checkpoint, error) {
	all, err := s.engine.store.List(s.box.workspace)
	if err != nil {
		return nil, err
	}
	for _, cp := range all {
		if len(cp.Only) == 0 && !cp.Time.Before(s.record.started) {
			return &cp, nil
		}
	}
	return s.present(ctx, "for a diff")
}

// diffFiles compares two checkpoints, or with a nil to, one with the present. The
// patch leaves out what git ignores, unless all is set. The caller has the turn, which the result does not need.
func (s *Sandbox) diffFiles(ctx context.Context, from, to *checkpoint.Checkpoint, only policy.Patterns, all bool) (d *diff.Diff, err error) {
	e, box := s.engine, s.box
	release, err := e.store.Hold(ctx) // to save the present may thin out from
	if err != nil {
		return nil, err
	}
	defer release()
	if to == nil {
		if to, err = s.present(ctx, "for a diff"); err != nil {
			return nil, err
		}
	}
	if d, err = diff.Between(ctx, e.store, from, to, policy.Patterns(box.policy.Checkpoints.Exclude), only); err != nil {
		return nil, err
	}
	d.Hidden = union(box.scope.Hidden, e.deletedSecrets(box.policy, box.View().Workspace, d.Leaves))
	if !all {
		d.SkipIgnored()
	}
	return d, nil
}
