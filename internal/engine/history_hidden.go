package engine

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// A rewind and a diff save the present, and nobody repeats a run's --hide flags
// for them. This file decides what they keep out of the store all the same.

// hiddenNow returns the workspace's paths that the policy hides.
func (e *Engine) hiddenNow(p policy.Policy) ([]string, error) {
	host := e.Host
	host.FilesOnly = true
	v, err := view.Build(p, host)
	if err != nil {
		return nil, err
	}
	return v.HiddenInWorkspace(), nil
}

// hiddenLast returns what the user's last run or checkpoint hid, less what the policy unhides.
func (e *Engine) hiddenLast(p policy.Policy, workspace string) ([]string, error) {
	runs, err := e.changes(`workspace = ? AND kind = ? AND before != ''`, workspace, KindRun)
	if err != nil {
		return nil, err
	}
	list, err := e.store.List(workspace)
	for _, cp := range slices.Backward(list) {
		if !cp.Auto && len(cp.Only) == 0 || len(runs) > 0 && cp.ID == runs[0].before {
			return slices.DeleteFunc(cp.Hidden, func(name string) bool { return e.unhides(p, workspace, name) }), nil
		}
	}
	return nil, err
}

// unhides reports whether the policy asks to reveal a path of the workspace.
func (e *Engine) unhides(p policy.Policy, workspace, name string) bool {
	var unhide policy.Patterns
	for _, pattern := range p.Unhide {
		if rest, ok := strings.CutPrefix(pattern, "~/"); ok {
			pattern = path.Join(e.Host.Env["HOME"], rest)
		}
		unhide = append(unhide, path.Clean(pattern))
	}
	return unhide.Covers(name) || unhide.Covers(path.Join(workspace, name))
}

// hiddenInDiff returns the paths whose content a diff of these changes keeps to itself.
func (e *Engine) hiddenInDiff(p policy.Policy, workspace string, changes []tree.Change) ([]string, error) {
	hidden, err := e.hiddenNow(p)
	if err != nil {
		return nil, err
	}
	last, err := e.hiddenLast(p, workspace)
	return union(slices.Concat(hidden, last), e.deletedSecrets(p, workspace, changes)), err
}

// deletedSecrets names the .env files that the changes delete. A rule needs a file
// to cover, and a secret is no less one for being deleted.
func (e *Engine) deletedSecrets(p policy.Policy, workspace string, changes []tree.Change) (names []string) {
	for _, c := range changes {
		if c.New == nil && c.Old.Is(tree.File) && policy.IsEnvFile(path.Base(c.Path)) && !e.unhides(p, workspace, c.Path) {
			names = append(names, c.Path)
		}
	}
	return names
}

// startForPresent starts a sandbox whose checkpoints leave out what is hidden
// now, what was hidden last, and what these checkpoints left out.
//
// The exception is a hidden path among the changes that are being taken back,
// such as a .env file that the run itself made. While it holds nothing that the
// changes do not, it is no secret from the store, and it is the run's to take back.
func (e *Engine) startForPresent(ctx context.Context, p policy.Policy, like []*checkpoint.Checkpoint, changes []tree.Change) (*sandbox, error) {
	hidden, err := e.hiddenLast(p, like[0].Workspace)
	if err != nil {
		return nil, err
	}
	var changed []string
	for _, c := range changes {
		if policy.IsEnvFile(path.Base(c.Path)) || slices.Contains(hidden, c.Path) {
			changed = append(changed, c.Path)
		}
	}
	if len(changed) > 0 {
		// A run chose these names, and one that is a glob would unhide others.
		now, err := e.hiddenNow(p)
		if err != nil {
			return nil, err
		}
		hidden = union(hidden, now)
		changed = slices.DeleteFunc(changed, func(name string) bool { return !slices.Contains(hidden, name) })
		for _, name := range changed {
			p.Unhide = append(slices.Clip(p.Unhide), "./"+name)
		}
	}
	box, err := e.start(ctx, p, true)
	if err != nil {
		return nil, err
	}
	for _, cp := range like {
		box.inherit(cp)
	}
	known, err := box.alreadySaved(ctx, changed, changes)
	if err != nil {
		_ = box.Close()
		return nil, err
	}
	box.scope.Hidden = union(box.scope.Hidden, slices.DeleteFunc(hidden, func(name string) bool { return slices.Contains(known, name) }))
	return box, nil
}

// alreadySaved returns those of the paths in which every file is one side of a change.
func (s *sandbox) alreadySaved(ctx context.Context, paths []string, changes []tree.Change) ([]string, error) {
	if len(paths) == 0 {
		return nil, nil
	}
	scan := s.scope
	scan.Only = wire.Texts(paths)
	load, root, err := checkpoint.Peek(ctx, s.Conn(), scan)
	if err != nil {
		return nil, s.Explain(err)
	}
	present, err := load.Diff(nil, root)
	if err != nil {
		return nil, err
	}
	byPath := make(map[string]tree.Change, len(changes))
	for _, c := range changes {
		byPath[c.Path] = c
	}
	known := slices.Clone(paths)
	for _, now := range present {
		if c := byPath[now.Path]; now.New.Is(tree.File) && !tree.SameData(now.New, c.Old) && !tree.SameData(now.New, c.New) {
			known = slices.DeleteFunc(known, func(name string) bool { return policy.Within(name, now.Path) })
		}
	}
	return known, nil
}
