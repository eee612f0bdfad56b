package engine

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/denial"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// A mount can protect only a file that exists. So what a run creates in a
// protected file's place is detected afterwards, not prevented.

// suspects returns the changed paths that a default would have protected.
func (s *sandbox) suspects(changes []tree.Change) (names []string) {
	for _, c := range changes {
		if c.New == nil || !c.Visible() {
			continue
		}
		paths := []string{c.Path}
		// A folder that has just become a repository gives meaning to files written earlier.
		if c.Old == nil && slices.Contains([]string{"HEAD", "objects", "refs"}, path.Base(c.Path)) {
			for _, name := range policy.GitStartup() {
				paths = append(paths, path.Join(path.Dir(c.Path), name))
			}
		}
		for _, rel := range paths {
			if name, ok := s.View().Suspect(rel); ok {
				names = append(names, name)
			}
		}
	}
	return union(names, nil)
}

// review raises an alarm for each of the paths that is not harmless or already
// known, and returns them. What redirects the workspace's own repository would
// act on the user's next git command, so that is moved into the store.
func (s *sandbox) review(ctx context.Context, run int64, paths []string, known ...string) (reported []string, err error) {
	if len(paths) == 0 {
		return nil, nil
	}
	inspected, err := wire.Inspect.Do(ctx, s.Conn(), wire.InspectParams{Paths: paths})
	if err != nil {
		return nil, fmt.Errorf("look for new hooks: %w", s.Explain(err))
	}
	var findings []wire.Finding
	for _, f := range inspected.Findings[:min(len(inspected.Findings), wire.MaxFindings)] {
		findings = append(findings, wire.Finding{Path: f.Path[:min(len(f.Path), denial.MaxPath)], Why: remark(f.Why)})
	}
	for _, name := range paths {
		own := path.Dir(name) == s.View().Workspace+"/.git" || slices.Contains(s.View().GitDirs, path.Dir(name))
		if _, exists := s.View().Explain(name); exists && own && isRedirect(name) &&
			!slices.ContainsFunc(findings, func(f wire.Finding) bool { return string(f.Path) == name }) {
			findings = append(findings, wire.Finding{Path: wire.Text(name), Why: "git would read it as settings"})
		}
	}
	findings = slices.DeleteFunc(findings, func(f wire.Finding) bool { return slices.Contains(known, string(f.Path)) })
	if len(findings) == 0 {
		return nil, nil
	}

	var moveErr error
	alarms := make([]Alarm, len(findings))
	for i, f := range findings {
		name := path.Clean(string(f.Path))
		reported = append(reported, string(f.Path))
		alarms[i] = Alarm{Run: run, Path: wire.Text(s.View().Short(name)), Why: f.Why}
		if root, ok := s.redirectRoot(name); ok {
			var err error
			if alarms[i].MovedTo, err = s.quarantine(ctx, run, root, name); err != nil {
				moveErr = fmt.Errorf("could not move %s away; delete it before you run git: %w", alarms[i].Path, err)
			} else if root != s.View().Workspace {
				alarms[i].MovedFrom = wire.Text(root)
			}
		}
		if s.engine.Alarm != nil {
			s.engine.Alarm(alarms[i])
		}
	}
	return reported, cmp.Or(moveErr, s.engine.db.Record(func(tx *eventlog.Tx) error {
		for _, alarm := range alarms {
			if _, err := tx.Append(s.workspace, EventAlarm, alarm); err != nil {
				return err
			}
		}
		return nil
	}))
}

// audit reviews what a run that was cut off has added, in all that it could write.
func (e *Engine) audit(ctx context.Context, p policy.Policy, run *change) {
	if run.Audited {
		return
	}
	if p.ReadWrite = slices.Concat(p.ReadWrite, run.Writable); run.Bare {
		p.Bare, p.ReadWrite = &policy.Bare{Dir: "/"}, run.Writable
	}
	box, err := e.start(ctx, onHost(p), false)
	if err == nil {
		defer box.Close()
		added := slices.DeleteFunc(box.View().Guarded(), func(name string) bool { return slices.Contains(run.Guarded, name) })
		run.Reported, err = box.review(ctx, run.id, added)
	}
	if run.Audited = ctx.Err() == nil; err != nil {
		e.notify("warning: %s was cut off, and may have left hooks: %v", run, err)
	}
}

// redirects returns the files of a git folder that make git read other settings.
func redirects() []string { return []string{"commondir", "config.worktree"} }

func isRedirect(name string) bool { return slices.Contains(redirects(), path.Base(name)) }

// redirectRoot returns the folder to quarantine a file from, if it redirects the
// workspace's own repository. A linked worktree's git folder is outside the workspace.
func (s *sandbox) redirectRoot(name string) (root string, ok bool) {
	for _, dir := range append([]string{s.View().Workspace + "/.git"}, s.View().GitDirs...) {
		if policy.Within(dir, name) && isRedirect(name) {
			if policy.Within(s.View().Workspace, dir) {
				dir = s.View().Workspace
			}
			return dir, true
		}
	}
	return "", false
}

// quarantine saves a path in a checkpoint of its own, and removes it.
func (s *sandbox) quarantine(ctx context.Context, run int64, root, name string) (id string, err error) {
	p := policy.Default()
	p.Workspace, p.Checkpoints = root, s.policy.Checkpoints
	box, err := s.engine.start(ctx, p, true)
	if err != nil {
		return "", err
	}
	defer box.Close()
	rel, _ := policy.Below(root, name)
	scan := wire.ScanParams{Only: wire.Texts{rel}, MaxFiles: s.scope.MaxFiles, MaxSize: s.scope.MaxSize}
	cp, err := box.saveWith(ctx, checkpoint.SaveOptions{Label: fmt.Sprintf("moved away after run %d", run), Scan: scan})
	if err != nil {
		return "", err
	}
	store := s.engine.store
	release, err := store.Hold(ctx)
	if err != nil {
		return "", err
	}
	defer release()
	roots, err := s.engine.roots(cp)
	if err != nil {
		return "", err
	}
	saved, err := store.Loader().Diff(roots[0], nil)
	if err != nil {
		return "", err
	}
	var steps []tree.Step
	for _, c := range slices.Backward(saved) {
		if policy.Within(rel, c.Path) {
			steps = append(steps, tree.Step{Op: tree.OpRemove, Change: c})
		}
	}
	if err := store.Verify(ctx, steps); err != nil {
		return "", err
	}
	if err := store.Apply(ctx, box.Conn(), steps); err != nil {
		return "", box.Explain(err)
	}
	return cp.ID, nil
}
