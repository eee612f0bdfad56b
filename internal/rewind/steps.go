package rewind

import (
	"path"
	"slices"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// order turns changes into steps. Removals come first, innermost first, which
// also frees space. Folders get their mode and time last, since filling a
// folder needs it writable and moves its time.
func order(load tree.Loader, changes []tree.Change, present, want *tree.Entry) ([]tree.Step, error) {
	var removals, creations, folders []tree.Step
	written := map[string]tree.Change{} // hard link group to the member that was written
	for _, c := range changes {
		if c.Old != nil && (c.New == nil || c.Old.Is(tree.Dir) != c.New.Is(tree.Dir)) {
			removals = append(removals, tree.Step{Op: tree.OpRemove, Change: tree.Change{Path: c.Path, Old: c.Old}})
			c.Old = nil
		}
		step := tree.Step{Op: tree.OpCreate, Change: c}
		switch {
		case c.New == nil:
			continue
		case c.New.Kind == tree.Dir:
			folders = append(folders, tree.Step{Op: tree.OpAdjust, Change: c})
			if c.Old != nil {
				continue
			}
		case tree.SameData(c.Old, c.New) && c.Old.Group == "" && c.New.Group == "":
			step.Op = tree.OpAdjust
		case c.New.Group != "":
			source, err := linkSource(load, c, written, present, want)
			if err != nil {
				return nil, err
			}
			if source != "" {
				step.Op, step.Source = tree.OpLink, source
			}
		}
		creations = append(creations, step)
	}
	slices.Reverse(removals)
	slices.Reverse(folders)
	return slices.Concat(removals, creations, folders), nil
}

// linkSource returns a path that will hold the file which c.Path is another
// name of, or "" if c.Path is the first and must be written.
func linkSource(load tree.Loader, c tree.Change, written map[string]tree.Change, present, want *tree.Entry) (string, error) {
	group := c.New.Group
	if first, ok := written[group]; ok && tree.Identical(first.New, c.New) {
		return first.Path, nil
	}
	is, err := load.Lookup(present, group)
	if err != nil {
		return "", err
	}
	will, err := load.Lookup(want, group)
	if err != nil {
		return "", err
	}
	// The file that stays may have no group now, if its other names are gone.
	if tree.Identical(is, will) && tree.Alike(is, c.New) && is.MTime == c.New.MTime {
		return group, nil
	}
	written[group] = c
	return "", nil
}

// retime keeps build tools right. When the whole tree goes back, sources and
// outputs return together with their saved times, and agree. When something
// stays that may have been built from the version being replaced (it is no
// older, or it is excluded and so unknown), the saved time would make that
// stale output look current. Such files get the present time, in their saved order.
//
// Products are spared: with a new time, one would look built from a source that
// stays, while with its saved time it is at worst built again. Git's own files
// are neither sources nor products.
func (p *Plan) retime(load tree.Loader, base *tree.Entry, stay []tree.Change, opts Options) error {
	newest := opts.newest
	for _, c := range stay {
		if c.New.Is(tree.File) && !tree.SameData(c.Old, c.New) && !inFolder(c.Path, ".git") && (newest == nil || newest.Compare(c.New.MTime) < 0) {
			newest = &c.New.MTime
		}
	}
	var steps []*tree.Step
	now := opts.Now
	for i := range p.Steps {
		s := &p.Steps[i]
		old := s.Old
		if opts.Resume && (old == nil || old.Mode == tree.PartialMode || tree.SameData(old, s.New)) {
			// The interrupted restore has already taken away the version being replaced.
			var err error
			if old, err = load.Lookup(base, s.Path); err != nil {
				return err
			}
		}
		if !old.Is(tree.File) || !s.New.Is(tree.File) || tree.SameData(old, s.New) || inFolder(s.Path, ".git") || isProduct(s.Path, s.New) {
			continue
		}
		if len(opts.Exclude) == 0 && (newest == nil || newest.Compare(old.MTime) < 0) {
			continue
		}
		steps = append(steps, s)
		// Python's bytecode cache knows a source only by its size and whole second.
		if path.Ext(s.Path) == ".py" && old.MTime.Sec == opts.Now.Unix() && old.Size() == s.New.Size() {
			now = time.Unix(opts.Now.Unix()+1, 0)
		}
	}
	slices.SortStableFunc(steps, func(a, b *tree.Step) int { return a.New.MTime.Compare(b.New.MTime) })
	var previous tree.Time
	for _, s := range steps {
		retimed := *s.New
		if retimed.MTime != previous {
			previous, now = retimed.MTime, now.Add(time.Nanosecond)
		}
		retimed.MTime = tree.Time{Sec: now.Unix(), Nsec: int64(now.Nanosecond())}
		s.New = &retimed
	}
	p.Retimed, p.NotBefore, p.newest = len(steps), now, newest
	return nil
}
