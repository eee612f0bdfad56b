package tree

import (
	"fmt"
	"slices"
	"strings"
)

// Loader returns the listing that a digest names. Callers do not modify it.
type Loader func(Digest) ([]Entry, error)

// Root returns the workspace folder's entry from a root object.
func (load Loader) Root(root Digest) (*Entry, error) {
	listing, err := load(root)
	if err != nil {
		return nil, err
	}
	if len(listing) != 1 || listing[0].Kind != Dir {
		return nil, fmt.Errorf("object %s is not the root of a checkpoint", root)
	}
	return &listing[0], nil
}

// Children returns what is in e, which is nothing unless it is a folder.
func (load Loader) Children(e *Entry) ([]Entry, error) {
	if !e.Is(Dir) {
		return nil, nil
	}
	return load(e.Listing)
}

// Lookup returns the entry at a path below root, or nil.
func (load Loader) Lookup(root *Entry, path string) (*Entry, error) {
	e := root
	for name := range strings.SplitSeq(path, "/") {
		listing, err := load.Children(e)
		if err != nil {
			return nil, err
		}
		e = Find(listing, name)
	}
	return e, nil
}

// Zip calls visit, in order of name, for each name in any of the folders, with
// that name's entry in each.
func (load Loader) Zip(dir string, folders []*Entry, visit func(path string, entries []*Entry) error) error {
	if len(dir) > MaxPath {
		return fmt.Errorf("checkpoint has a path of more than %d bytes", MaxPath)
	}
	listings := make([][]Entry, len(folders))
	for i, folder := range folders {
		var err error
		if listings[i], err = load.Children(folder); err != nil {
			return fmt.Errorf("read folder %q: %w", dir, err)
		}
	}
	entries := make([]*Entry, len(folders))
	for {
		least := ""
		for _, l := range listings {
			if len(l) > 0 && (least == "" || l[0].Name < least) {
				least = l[0].Name
			}
		}
		if least == "" {
			return nil
		}
		for i, l := range listings {
			entries[i] = nil
			if len(l) > 0 && l[0].Name == least {
				entries[i], listings[i] = &l[0], l[1:]
			}
		}
		if err := visit(Join(dir, least), entries); err != nil {
			return err
		}
	}
}

// Change is one path whose entries in two trees are not identical.
type Change struct {
	Path     string
	Old, New *Entry
}

// Visible reports whether a user would call it a change: more than a time, a
// link count or a folder's contents differ.
func (c Change) Visible() bool { return !Alike(c.Old, c.New) }

// Diff lists what differs between two trees, each folder before its contents.
// A path that either tree omitted is left out: nothing is known about it.
func (load Loader) Diff(from, to *Entry) ([]Change, error) {
	changes, _, err := load.DiffWithGaps(from, to)
	return changes, err
}

// DiffWithGaps is Diff, and also returns the paths that were left out and differ.
func (load Loader) DiffWithGaps(from, to *Entry) (changes, gaps []Change, err error) {
	var visit func(path string, pair []*Entry) error
	visit = func(path string, pair []*Entry) error {
		a, b := pair[0], pair[1]
		if Identical(a, b) {
			return nil
		}
		if a.Is(Omitted) || b.Is(Omitted) {
			gaps = append(gaps, Change{path, a, b})
			return nil
		}
		changes = append(changes, Change{path, a, b})
		if !a.Is(Dir) && !b.Is(Dir) {
			return nil
		}
		return load.Zip(path, []*Entry{a, b}, visit)
	}
	err = visit(".", []*Entry{from, to})
	return changes, gaps, err
}

// VisibleOnly removes the changes that are not Visible, in place.
func VisibleOnly(changes []Change) []Change {
	return slices.DeleteFunc(changes, func(c Change) bool { return !c.Visible() })
}

// Summary counts changes.
type Summary struct {
	Added    int `json:"added"`
	Modified int `json:"modified"`
	Deleted  int `json:"deleted"`
}

// Total is the number of paths counted.
func (s Summary) Total() int { return s.Added + s.Modified + s.Deleted }

// Leaves returns the visible changes of a Diff without the folders that only
// came or went with their contents: the list that a user expects to read.
func Leaves(changes []Change) []Change {
	var leaves []Change
	for i, c := range changes {
		implied := (c.Old == nil || c.New == nil) && i+1 < len(changes) &&
			strings.HasPrefix(changes[i+1].Path, c.Path+"/")
		if c.Visible() && !implied {
			leaves = append(leaves, c)
		}
	}
	return leaves
}

// Summarize counts the Leaves of changes.
func Summarize(changes []Change) (s Summary) {
	for _, c := range Leaves(changes) {
		switch {
		case c.Old == nil:
			s.Added++
		case c.New == nil:
			s.Deleted++
		default:
			s.Modified++
		}
	}
	return s
}
