package engine

import (
	"context"
	"fmt"
	"path"
	"path/filepath"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// A workspace that is apart has no covers. The policy holds there by what is left out as files go in and come back.

// spareUnwritable has a change leave alone what a command with this policy could not change in the host's folder.
func (e *Engine) spareUnwritable(c *change, p policy.Policy) error {
	host := e.Host
	host.Python, host.Lasting = nil, false
	v, err := view.Build(onHost(p), host)
	if err != nil {
		return err
	}
	if v.Decide(v.Workspace).Access != view.ReadWrite {
		c.Spared = append(c.Spared, ".")
	}
	for _, rule := range v.Rules() {
		switch rel, inside := policy.Below(v.Workspace, rule.Path); {
		case !inside || rel == ".":
		case v.Decide(rule.Path).Access != view.ReadWrite:
			c.Spared = append(c.Spared, rel)
		default:
			c.Unspared = append(c.Unspared, rel)
		}
	}
	return nil
}

// spares reports whether a path is left alone with all below it. A folder that only leads to a writable path is not.
func (c *change) spares(name string, base, target *tree.Entry) bool {
	for at := name; !slices.Contains(c.Unspared, at); at = path.Dir(at) {
		if slices.Contains(c.Spared, at) {
			leads := slices.ContainsFunc(c.Unspared, func(open string) bool { return name == "." || policy.Within(name, open) })
			return !leads || !base.Is(tree.Dir) || !tree.Alike(base, target)
		} else if at == "." {
			break
		}
	}
	return false
}

func sparedWarning(names []string) string {
	return fmt.Sprintf("these are protected or hidden here, so the changes to them were left out: %s", printable.List(names, 10))
}

// hiddenIn returns the paths that this sandbox's policy hides, if a checkpoint may have been made under another.
func (s *Sandbox) hiddenIn(ctx context.Context, cp *checkpoint.Checkpoint) (hidden []string, err error) {
	e, p, workspace := s.engine, s.box.policy, s.box.View().Workspace
	kin := e.inState(cp.Workspace) && (cp.Workspace == s.box.workspace || slices.Contains(s.ancestors, cp.Workspace))
	if own := cp.Workspace == s.box.workspace && cp.Time.After(s.record.started); (kin || own) && cp.Label != LabelForked || workdir(p) != "" {
		return nil, nil
	}
	if workspace != scratchInside && !e.inState(workspace) && isFolder(workspace) {
		if hidden, err = e.hiddenNow(onHost(p)); err != nil {
			return nil, err
		}
	}
	// The rules also name what only the checkpoint has.
	hide, unhide := patternsIn(workspace, p.Hide), patternsIn(workspace, p.Unhide)
	if len(hide) == 0 {
		return hidden, nil
	}
	release, err := e.store.Hold(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	roots, err := e.roots(cp)
	if err != nil {
		return nil, err
	}
	var visit func(string, []*tree.Entry) error
	visit = func(name string, entry []*tree.Entry) error {
		if hide.Names(name) && !unhide.Names(name) {
			hidden = append(hidden, name)
			return nil
		}
		return e.store.Loader().Zip(name, entry, visit)
	}
	err = e.store.Loader().Zip(".", roots, visit)
	return union(hidden, nil), err
}

// patternsIn returns those of a policy's paths that are in a workspace, relative to it.
func patternsIn(workspace string, names []string) (patterns policy.Patterns) {
	for _, name := range names {
		if !filepath.IsAbs(name) {
			name = path.Join(workspace, name)
		}
		if rel, inside := policy.Below(workspace, path.Clean(name)); inside {
			patterns = append(patterns, rel)
		}
	}
	return patterns
}

// leftInside says what a container has beside its last checkpoint, or returns "".
func (e *Engine) leftInside(ctx context.Context, last *checkpoint.Checkpoint) string {
	release, err := e.store.Hold(ctx)
	if err != nil {
		return ""
	}
	defer release()
	roots, err := e.roots(last)
	if err != nil {
		return ""
	}
	_, gaps, _ := e.store.Loader().DiffWithGaps(nil, roots[0]) // it was saved a moment ago
	var names []string
	for _, gap := range gaps {
		if why := gap.New.Target; why == tree.WhyExcluded || why == tree.WhyUnreadable || why == tree.WhyTooLong {
			names = append(names, gap.Path)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return "these are excluded or unreadable, so what was written there ends with the container: " + printable.List(names, 10)
}
