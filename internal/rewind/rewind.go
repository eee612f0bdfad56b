// Package rewind decides what a restore does. It touches nothing.
//
// Undo, redo, restore and the resumption of an interrupted one are all the same
// three-way merge: apply to the present what differs between a base and a
// target. For undo, the base is the end of the run and the target its start.
// For restore, the base is the present itself, so nothing can conflict.
package rewind

import (
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// Options narrow a merge and settle its conflicts.
type Options struct {
	Only    policy.Patterns // if set, nothing else is touched
	Exclude policy.Patterns // never touched
	// Skip, if set, names more that is never touched, with all below it.
	Skip func(path string, base, target *tree.Entry) (bool, error)
	// Force resolves conflicts for the target. Otherwise they keep their present state.
	Force bool
	// Resume accepts the states in which an interrupted restore leaves a path.
	Resume bool
	// Now is the time given to files that cannot keep their saved one.
	Now time.Time

	newest *tree.Time // carried over from the plan that is resumed
}

// Plan is the outcome of a merge.
type Plan struct {
	// Changes is the difference between the present and what the steps leave.
	Changes []tree.Change
	Steps   []tree.Step
	// Conflicts are the paths that changed again after the base.
	Conflicts []string
	// Left are the paths that the target would change, and that are left alone
	// because they were or are hidden, excluded or unreadable.
	Left []string
	// Retimed counts the files that get a new time in place of their saved one.
	Retimed int
	// NotBefore is when the steps may start, so that no new time is in the future.
	NotBefore time.Time

	load       tree.Loader
	from, want *tree.Entry
	exclude    policy.Patterns
	newest     *tree.Time // of the files that stay and differ from the target
}

// Resume plans the rest of p, whose steps were cut off and have since led to
// present. A path that someone else has changed meanwhile stays as it is.
func (p *Plan) Resume(present *tree.Entry, now time.Time) (*Plan, error) {
	return New(p.load, p.from, p.want, present, Options{Exclude: p.exclude, Resume: true, Now: now, newest: p.newest})
}

// New plans to apply to present what differs from base to target.
func New(load tree.Loader, base, target, present *tree.Entry, opts Options) (*Plan, error) {
	m := &merger{Options: opts, plan: new(Plan), made: map[tree.Digest][]tree.Entry{}}
	m.load = func(d tree.Digest) ([]tree.Entry, error) {
		if listing, ok := m.made[d]; ok {
			return listing, nil
		}
		return load(d)
	}
	want, err := m.merge(".", base, target, present)
	if err != nil {
		return nil, err
	}
	m.plan.load, m.plan.from, m.plan.want, m.plan.exclude = m.load, present, want, opts.Exclude
	if m.plan.Changes, err = m.load.Diff(present, want); err != nil {
		return nil, err
	}
	if m.plan.Steps, err = order(m.load, m.plan.Changes, present, want); err != nil {
		return nil, err
	}
	stay, err := m.load.Diff(target, want)
	if err != nil {
		return nil, err
	}
	if err := m.plan.retime(load, base, stay, opts); err != nil {
		return nil, err
	}
	return m.plan, nil
}

type merger struct {
	Options
	plan *Plan
	load tree.Loader
	made map[tree.Digest][]tree.Entry // listings of the merged tree, which is never stored
}

// merge returns the entry that path should have afterwards.
func (m *merger) merge(path string, base, target, present *tree.Entry) (*tree.Entry, error) {
	if tree.Identical(base, target) || m.Exclude.Names(path) {
		return present, nil
	}
	if m.Skip != nil {
		if skip, err := m.Skip(path, base, target); skip || err != nil {
			return present, err
		}
	}
	selected := len(m.Only) == 0 || m.Only.Covers(path)
	if base.Is(tree.Omitted) || target.Is(tree.Omitted) || present.Is(tree.Omitted) {
		if selected {
			m.plan.Left = append(m.plan.Left, path)
		}
		return present, nil
	}
	self, conflict := present, false
	if selected {
		self, conflict = m.choose(base, target, present)
	}
	children, err := m.mergeChildren(path, base, target, present)
	if err != nil {
		return nil, err
	}

	// What remains or returns below this path needs a folder here.
	switch {
	case len(children) == 0 || self.Is(tree.Dir):
	case self == nil && present.Is(tree.Dir):
		self = present
	case self == nil:
		self = target
	case present.Is(tree.Dir):
		unsaved, err := m.holdsUnsaved(path, present)
		if err != nil {
			return nil, err
		}
		if unsaved {
			m.plan.Left = append(m.plan.Left, path)
		}
		if conflict = !unsaved; unsaved || !m.Force {
			self = present
		}
	default:
		// A file stands where the target has a folder. That is no conflict if
		// the file is itself part of what is being taken back.
		if conflict = !tree.Alike(present, base); !conflict || m.Force {
			self = target
		}
	}
	if conflict {
		m.plan.Conflicts = append(m.plan.Conflicts, path)
	}
	if !self.Is(tree.Dir) {
		return self, nil
	}
	folder := *self
	folder.Listing = tree.Sum(tree.AppendListing(nil, children))
	m.made[folder.Listing] = children
	return &folder, nil
}

// choose settles one path, leaving aside what is below it.
func (m *merger) choose(base, target, present *tree.Entry) (self *tree.Entry, conflict bool) {
	switch {
	case m.Resume && halfDone(base, target, present):
		return target, false
	case tree.Alike(base, target):
		// Only a time, a hard link or a folder's contents differ: never worth a conflict.
		if tree.Alike(present, base) && (present.Kind == tree.Dir || present.MTime == base.MTime) {
			return target, false
		}
		return present, false
	case tree.Alike(present, base), tree.Alike(present, target):
		return target, false
	case m.Force:
		return target, true
	}
	return present, true
}

// halfDone reports whether an interrupted restore could have left present:
// removed and not yet replaced, partly written, or a folder without its mode.
func halfDone(base, target, present *tree.Entry) bool {
	return present == nil ||
		present.Kind == tree.File && present.Mode == tree.PartialMode ||
		tree.SameData(present, target) ||
		present.Kind == tree.Dir && base.Is(tree.Dir)
}

func (m *merger) mergeChildren(dir string, base, target, present *tree.Entry) ([]tree.Entry, error) {
	if !target.Is(tree.Dir) && !present.Is(tree.Dir) {
		return nil, nil
	}
	var children []tree.Entry
	err := m.load.Zip(dir, []*tree.Entry{base, target, present}, func(path string, e []*tree.Entry) error {
		child, err := m.merge(path, e[0], e[1], e[2])
		if child != nil {
			children = append(children, *child)
		}
		return err
	})
	return children, err
}

// holdsUnsaved reports whether anything in a folder must not be touched.
func (m *merger) holdsUnsaved(dir string, folder *tree.Entry) (found bool, err error) {
	err = m.load.Zip(dir, []*tree.Entry{folder}, func(path string, e []*tree.Entry) (err error) {
		if found = found || e[0].Kind == tree.Omitted || m.Exclude.Names(path); !found {
			found, err = m.holdsUnsaved(path, e[0])
		}
		return err
	})
	return found, err
}
