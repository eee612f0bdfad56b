package snapshot

import (
	"path"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// filter decides from its path alone whether something is saved. It is asked
// on every scan, so a cache made under other rules does no harm.
type filter struct {
	hidden  map[string][]string // names, by folder
	exclude policy.Patterns
	// only is true for a path that is wanted whole, and false for a folder above one.
	only map[string]bool
}

func newFilter(p wire.ScanParams) filter {
	f := filter{hidden: map[string][]string{}, exclude: policy.Patterns(p.Exclude), only: map[string]bool{}}
	for _, hidden := range p.Hidden {
		dir, name := splitPath(path.Clean(hidden))
		f.hidden[dir] = append(f.hidden[dir], name)
	}
	for _, wanted := range p.Only {
		for above := path.Clean(wanted); above != "."; {
			above, _ = splitPath(above)
			f.only[above] = false
		}
	}
	for _, wanted := range p.Only {
		f.only[path.Clean(wanted)] = true
	}
	return f
}

// whyOmit returns the reason to leave out a name in a folder, or "".
func (f *filter) whyOmit(dir, name string) string {
	switch {
	case slices.Contains(f.hidden[dir], name):
		return tree.WhyHidden
	case len(f.exclude) > 0 && f.exclude.Names(tree.Join(dir, name)):
		return tree.WhyExcluded
	case len(dir)+len("/")+len(name) > tree.MaxPath:
		return tree.WhyTooLong
	}
	return ""
}

// omits reports whether a path, or a folder above it, is left out.
func (f *filter) omits(path string) bool {
	dir, name := splitPath(path)
	return f.whyOmit(dir, name) != "" || dir != "." && f.omits(dir)
}

// narrows reports whether a folder is wanted just for some of what is in it,
// given that this holds for the folder above.
func (f *filter) narrows(dir string) bool { return len(f.only) > 0 && !f.only[dir] }

// admits reports whether a name is wanted in a folder that narrows.
func (f *filter) admits(dir string, it *item) bool {
	whole, ok := f.only[tree.Join(dir, it.Name)]
	return whole || ok && (it.Kind == tree.Dir || it.Kind == tree.Omitted)
}
