package diff

import (
	"bytes"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/gitfile"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// maxIgnoreFile is the largest .gitignore that is read.
const maxIgnoreFile = 1 << 20

// Ignoring tells what git would ignore in two checkpoints, from their own contents.
type Ignoring struct{ from, to *worktree }

// NewIgnoring takes the workspace folders of two checkpoints.
func NewIgnoring(store *checkpoint.Store, from, to *tree.Entry) *Ignoring {
	open := func(root *tree.Entry) *worktree { return &worktree{store, root, map[string]*folder{}} }
	return &Ignoring{open(from), open(to)}
}

// Skips reports whether a path is in .git, or is ignored on each side that has it. A nil one skips nothing.
func (i *Ignoring) Skips(name string, from, to *tree.Entry) (skip bool, err error) {
	if i == nil || name == "." {
		return false, nil
	} else if gitFolder(name) != "" {
		return true, nil
	}
	if skip, err = i.from.ignores(name, from); skip {
		return i.to.ignores(name, to)
	}
	return false, err
}

// worktree is a checkpoint as git would see it.
type worktree struct {
	store   *checkpoint.Store
	root    *tree.Entry
	folders map[string]*folder
}

type folder struct {
	entry *tree.Entry
	rules gitfile.Ignores
	// ignored is set if a rule names it or a folder above. Then no rule can bring back what is in it.
	ignored bool
	*repository
}

// repository is a folder with a .git, or else the workspace.
type repository struct {
	top     string // with a slash at its end, or empty
	git     *tree.Entry
	tracked []string // sorted; nil until it is needed
}

// ignores reports whether the rules name a path, and git tracks nothing there. What does not exist is ignored.
func (w *worktree) ignores(name string, e *tree.Entry) (bool, error) {
	if e == nil {
		return true, nil
	}
	f, err := w.folder(path.Dir(name))
	if err != nil || !f.ignored && !f.rules.Match(name, e.Is(tree.Dir)) {
		return false, err
	}
	if f.tracked == nil {
		index, err := w.read(f.git, "index", maxDiffSize)
		if err != nil {
			return false, err
		}
		entries, _ := gitfile.ReadIndex(index) // without an index nothing is tracked
		f.tracked = make([]string, len(entries))
		for i, entry := range entries {
			f.tracked[i] = f.top + entry.Path
		}
		slices.Sort(f.tracked)
	}
	_, tracked := slices.BinarySearch(f.tracked, name)
	i, _ := slices.BinarySearch(f.tracked, name+"/")
	return !tracked && (i == len(f.tracked) || !strings.HasPrefix(f.tracked[i], name+"/")), nil
}

func (w *worktree) folder(dir string) (f *folder, err error) {
	if f = w.folders[dir]; f != nil {
		return f, nil
	}
	load, prefix := w.store.Loader(), ""
	f = &folder{entry: w.root, repository: new(repository)}
	if dir != "." {
		above, err := w.folder(path.Dir(dir))
		if err != nil {
			return nil, err
		}
		*f, prefix = *above, dir+"/"
		if f.entry, err = load.Lookup(above.entry, path.Base(dir)); err != nil {
			return nil, err
		}
		f.ignored = f.ignored || f.rules.Match(dir, true)
	}
	git, err := load.Lookup(f.entry, ".git")
	if err != nil {
		return nil, err
	}
	if git != nil && !f.ignored { // the rules of one repository end where another begins
		exclude, err := w.read(git, "info/exclude", maxIgnoreFile)
		if err != nil {
			return nil, err
		}
		f.repository, f.rules = &repository{top: prefix, git: git}, gitfile.Ignores{}.With(prefix, exclude)
	}
	rules, err := w.read(f.entry, ".gitignore", maxIgnoreFile)
	f.rules, w.folders[dir] = f.rules.With(prefix, rules), f
	return f, err
}

// read returns nothing for what is not a file, or is larger than limit.
func (w *worktree) read(dir *tree.Entry, name string, limit int64) ([]byte, error) {
	e, err := w.store.Loader().Lookup(dir, name)
	if err != nil || !e.Is(tree.File) || e.Size() > limit {
		return nil, err
	}
	var content bytes.Buffer
	if err := w.store.WriteFile(&content, e); err != nil {
		return nil, fmt.Errorf("read git's %s: %w", name, err)
	}
	return content.Bytes(), nil
}
