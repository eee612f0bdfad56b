package engine

import (
	"context"
	"fmt"
	"path"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// merged remembers how much of a fork a sandbox already has.
type merged struct {
	fork     *checkpoint.Checkpoint // as it was then; the family's copy, since a fork's own go when it closes
	all      bool
	restores int64 // the sandbox's count then: any since may have taken the merge back
}

func (s *Sandbox) merge(ctx context.Context, p wire.MergeParams, _ Streams) (m wire.Merged, err error) {
	workspace := s.box.View().Workspace
	paths, err := options.InWorkspace("path", p.Paths, workspace, workspace)
	if err != nil {
		return m, err
	}
	fork, base, err := s.family.find(p.Fork, s.relative)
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
	if again && last.restores == s.restores && (last.all || !p.All) {
		base = last.fork
	}
	o, err := s.mergeFiles(ctx, base, target, p.All, restoring{
		RewindOptions: RewindOptions{DryRun: p.DryRun, Force: p.Force, Paths: paths}, veto: s.couldWrite,
	})
	if err != nil {
		return m, err
	}
	if o.Applied && len(paths) == 0 {
		if kept, err := s.family.keep(s.engine, fork.id, target, last.fork); err != nil {
			o.Warnings = append(o.Warnings, fmt.Sprintf("another merge of fork %s would bring these changes again: %v", fork.id, err))
		} else {
			s.merged[fork.id] = merged{kept, p.All, s.restores}
		}
	}
	m.Saved, m.FilesChanged, m.Warnings = o.Saved, len(o.Files), o.Warnings
	for _, f := range o.Files[:min(len(o.Files), wire.MaxListed)] {
		m.Files = append(m.Files, string(f.Path))
	}
	return m, nil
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
