package engine

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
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
	findings := inspected.Findings
	for _, name := range []string{s.workspace + "/.git/commondir", s.workspace + "/.git/config.worktree"} {
		if _, exists := s.View().Explain(name); exists && slices.Contains(paths, name) && !slices.ContainsFunc(findings, func(f wire.Finding) bool { return string(f.Path) == name }) {
			findings = append(findings, wire.Finding{Path: wire.Text(name), Why: "git would read it as settings"})
		}
	}
	findings = slices.DeleteFunc(findings, func(f wire.Finding) bool { return slices.Contains(known, string(f.Path)) })
	if len(findings) == 0 {
		return nil, nil
	}

	var redirects []string
	for _, f := range findings {
		rel, _ := policy.Below(s.workspace, path.Clean(string(f.Path)))
		if base := path.Base(rel); strings.HasPrefix(rel, ".git/") && (base == "commondir" || base == "config.worktree") {
			redirects = append(redirects, rel)
		}
	}
	movedTo, moveErr := s.quarantine(ctx, run, redirects)
	alarms := make([]Alarm, len(findings))
	for i, f := range findings {
		reported = append(reported, string(f.Path))
		alarms[i] = Alarm{Run: run, Path: wire.Text(s.View().Short(string(f.Path))), Why: f.Why}
		if slices.Contains(redirects, string(alarms[i].Path)) {
			alarms[i].MovedTo = movedTo
		}
		if s.engine.Alarm != nil {
			s.engine.Alarm(alarms[i])
		}
	}
	return reported, cmp.Or(moveErr, s.engine.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error {
		for _, alarm := range alarms {
			if _, err := tx.Append(s.workspace, EventAlarm, alarm); err != nil {
				return err
			}
		}
		return nil
	}))
}

// quarantine saves some paths in a checkpoint of their own, and removes them.
func (s *sandbox) quarantine(ctx context.Context, run int64, paths []string) (id string, err error) {
	if len(paths) == 0 {
		return "", nil
	}
	defer func() {
		if err != nil {
			id, err = "", fmt.Errorf("could not move %s away; delete it before you run git: %w", strings.Join(paths, " and "), err)
		}
	}()
	scan := wire.ScanParams{Only: paths, MaxFiles: s.scope.MaxFiles, MaxSize: s.scope.MaxSize}
	cp, err := s.saveWith(ctx, checkpoint.SaveOptions{Label: fmt.Sprintf("moved away after run %d", run), Scan: scan})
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
		if slices.ContainsFunc(paths, func(name string) bool { return policy.Within(name, c.Path) }) {
			steps = append(steps, tree.Step{Op: tree.OpRemove, Change: c})
		}
	}
	if err := store.Verify(ctx, steps); err != nil {
		return "", err
	}
	return cp.ID, s.Explain(store.Apply(ctx, s.Conn(), steps))
}
