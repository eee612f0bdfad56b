package engine

import (
	"context"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// To search the host's folders for new hooks takes longer than a checkpoint. So a
// lasting sandbox goes by what changed between two, and searches only if that gives
// it cause, or cannot tell. A fork's files reach the host only by a merge, and are reviewed then.

// reviewRedirects moves away what would redirect the workspace's repository. It
// comes before a save, which would keep the file, and which a command could make fail.
func (s *Sandbox) reviewRedirects(ctx context.Context) {
	if s.box.forked() {
		return
	}
	v := s.box.View()
	var found []string
	for _, dir := range union(v.GitDirs, []string{v.Workspace + "/.git"}) {
		for _, name := range redirects() {
			if verdict, exists := v.Explain(dir + "/" + name); exists && verdict.Access == view.ReadWrite {
				found = append(found, dir+"/"+name)
			}
		}
	}
	s.review(ctx, found)
}

// reviewSince looks over what is new in a checkpoint, which is nil if it failed.
// If somebody asked for it, what no checkpoint covers is looked over too.
func (s *Sandbox) reviewSince(ctx context.Context, cp *checkpoint.Checkpoint, asked bool) {
	box, last := s.box, s.reviewed
	if box.forked() {
		return
	}
	search := cp == nil || last == nil && !box.policy.Checkpoints.Auto || asked && (len(s.record.Writable) > 0 || len(box.scope.Exclude) > 0)
	var suspects []string
	if cp != nil {
		if s.reviewed = cp; last != nil && last.Root != cp.Root {
			changes, gaps, err := s.engine.compareWithGaps(ctx, last, cp)
			suspects = box.suspects(changes)
			search = search || err != nil || len(gaps) > 0 || len(suspects) > 0 ||
				slices.ContainsFunc(changes, func(c tree.Change) bool { return c.Old == nil && box.View().Awaits(c.Path) })
		}
	}
	if search {
		suspects = union(suspects, box.View().Appeared())
	}
	s.review(ctx, suspects)
}

// review raises each alarm once, but a redirect is moved away as often as it comes back.
func (s *Sandbox) review(ctx context.Context, paths []string) {
	reported, err := s.box.review(ctx, s.record.id, paths, s.reported...)
	if err != nil && ctx.Err() == nil {
		s.note(wire.NoteAlarm, err.Error())
	}
	s.reported = append(s.reported, slices.DeleteFunc(reported, func(name string) bool {
		return policy.Within(s.box.View().Workspace+"/.git", name) && isRedirect(name)
	})...)
	if len(reported) > 0 {
		s.jot(func(p *progress) { p.Reported = slices.Clone(s.reported) })
	}
}
