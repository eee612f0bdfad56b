package snapshot

import (
	"fmt"
	"iter"

	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// item is a name in a folder. With no Kind, it vanished during the scan.
// Sockets and devices are Omitted items that the listing leaves out.
type item struct {
	tree.Entry
	stamp
	linked bool // a file with more names
	unread bool // a file whose Extents, if any, are those of an earlier version
}

func omitted(name, why string) item {
	return item{Entry: tree.Entry{Name: name, Kind: tree.Omitted, Target: why}}
}

// lost returns what stands for a name that could not be looked at or read. Only
// its absence and a refusal are acceptable reasons: a checkpoint with a silent
// gap would make a restore delete what was in it.
func lost(dir, name string, cause error) (item, error) {
	switch {
	case isGone(cause):
		return item{}, nil
	case isRefused(cause):
		return omitted(name, tree.WhyUnreadable), nil
	}
	return item{}, fmt.Errorf("save %q: %w", tree.Join(dir, name), cause)
}

// folder is a folder that a scan has found. One worker at a time owns it.
type folder struct {
	path   string
	narrow bool  // only some of its names are wanted
	index  int   // of its item in the parent
	marked *mark // if set, only these names are looked at, and the base has the others

	was  tree.Entry // as the parent's record has it
	self item       // as it is now, once visited

	stamp  stamp
	cached *record
	// intact means that, subfolders aside, the cached record is still right.
	// Then items is nil, which keeps a rescan's memory near the size of the cache.
	intact bool
	items  []item
	subs   []*folder

	usage   usage
	summary summary // set while intact
}

// amended reports whether the folder is still the one that the base has.
func (f *folder) amended() bool { return f.marked != nil && f.self.Kind == tree.Dir }

// all yields the folder and every one below it.
func (f *folder) all() iter.Seq[*folder] {
	return func(yield func(*folder) bool) { f.each(yield) }
}

func (f *folder) each(yield func(*folder) bool) bool {
	if !yield(f) {
		return false
	}
	for _, sub := range f.subs {
		if !sub.each(yield) {
			return false
		}
	}
	return true
}

// groupLinks names the Group of each file that has several names in the tree.
// Groups are never taken from the cache: renaming a folder changes them without
// touching the files.
func groupLinks(top *folder) {
	type group struct {
		least   string
		members []*item
	}
	groups := map[inode]group{}
	for f := range top.all() {
		for i := range f.items {
			if it := &f.items[i]; it.linked {
				g, path := groups[it.inode], tree.Join(f.path, it.Name)
				if g.least == "" || path < g.least {
					g.least = path
				}
				groups[it.inode] = group{g.least, append(g.members, it)}
			}
		}
	}
	for _, g := range groups {
		if len(g.members) > 1 {
			for _, it := range g.members {
				it.Group = g.least
			}
		}
	}
}
