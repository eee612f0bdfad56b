// Package diff shows how two checkpoints differ: in figures, as a patch, and in their sessions' variables.
// It reads only the store. What must stay hidden is for its caller to say.
package diff

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/patch"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// maxDiffSize is the largest file whose lines a diff compares.
const maxDiffSize = 64 << 20

// Diff is what differs between two checkpoints. It must be closed.
type Diff struct {
	From, To string
	// Subject names the run that made it, if it was asked for as that.
	Subject string
	Summary tree.Summary
	Leaves  []tree.Change
	// Hidden are the paths whose content it keeps to itself.
	Hidden []string
	Close  func()

	store   *checkpoint.Store
	roots   [2]*tree.Entry
	ignored *Ignoring // or nil, for a patch with what git ignores
}

// Between compares two checkpoints, outside exclude and in the paths that only covers if it has any.
func Between(ctx context.Context, store *checkpoint.Store, from, to *checkpoint.Checkpoint, exclude, only policy.Patterns) (d *Diff, err error) {
	d = &Diff{From: from.ID, To: to.ID, store: store}
	if d.Close, err = store.Hold(ctx); err != nil {
		return nil, err
	}
	load := store.Loader()
	var changes []tree.Change
	if d.roots[0], err = load.Root(from.Root); err == nil {
		d.roots[1], err = load.Root(to.Root)
	}
	if err == nil {
		changes, err = load.Diff(d.roots[0], d.roots[1])
	}
	if err != nil {
		d.Close()
		return nil, err
	}
	saved := policy.Patterns(slices.Concat(from.Only, to.Only))
	changes = slices.DeleteFunc(changes, func(c tree.Change) bool {
		return exclude.Covers(c.Path) || len(saved) > 0 && !saved.Covers(c.Path) || len(only) > 0 && only[0] != "." && !only.Covers(c.Path)
	})
	d.Leaves, d.Summary = tree.Leaves(changes), tree.Summarize(changes)
	return d, nil
}

// Of shows changes that have been found already.
func Of(ctx context.Context, store *checkpoint.Store, leaves []tree.Change, hidden []string) (d *Diff, err error) {
	d = &Diff{store: store, Leaves: leaves, Hidden: hidden, Summary: tree.Summarize(leaves)}
	d.Close, err = store.Hold(ctx)
	return d, err
}

// SkipIgnored leaves what git ignores out of the patch of a diff that Between made.
func (d *Diff) SkipIgnored() { d.ignored = NewIgnoring(d.store, d.roots[0], d.roots[1]) }

// FileChange is one path that differs.
type FileChange struct {
	Path   wire.Text `json:"path"`
	Status string    `json:"status"` // added, modified or deleted
	Folder bool      `json:"folder,omitempty"`
}

// Describe names a change, and says what became of its path.
func Describe(c tree.Change) FileChange {
	f := FileChange{wire.Text(c.Path), "modified", c.New.Is(tree.Dir)}
	if c.Old == nil {
		f.Status = "added"
	} else if c.New == nil {
		f.Status, f.Folder = "deleted", c.Old.Is(tree.Dir)
	}
	return f
}

// FileStat is a FileChange in figures.
type FileStat struct {
	FileChange
	Added   int `json:"lines_added"`
	Removed int `json:"lines_removed"`
	// Note says what lines do not: a mode, a kind of file, or why there are none.
	Note string `json:"note,omitempty"`
	// InGit is the .git folder that the path is in, if any.
	InGit string `json:"-"`
}

// Stat returns figures for every changed path.
func (d *Diff) Stat() ([]FileStat, error) {
	stats := make([]FileStat, len(d.Leaves))
	for i, c := range d.Leaves {
		stats[i] = FileStat{FileChange: Describe(c), InGit: gitFolder(c.Path)}
		if stats[i].InGit != "" {
			continue
		}
		if skip, err := d.ignored.Skips(c.Path, c.Old, c.New); err != nil {
			return nil, err
		} else if skip {
			stats[i].Note = "ignored by git"
			continue
		}
		file, notes, err := d.read(c, false)
		if err != nil {
			return nil, err
		}
		if patch.IsBinary(file.Old.Data) || patch.IsBinary(file.New.Data) {
			notes = append(notes, fmt.Sprintf("binary, %d -> %d bytes", c.Old.Size(), c.New.Size()))
		}
		stats[i].Added, stats[i].Removed = patch.Count(file)
		stats[i].Note = strings.Join(notes, "; ")
	}
	return stats, nil
}

// WritePatch writes the diff as git would. What a patch cannot say, such as
// changes inside .git, it says in comments that git apply skips.
func (d *Diff) WritePatch(w io.Writer, o patch.Options) error {
	var folders []string
	inGit := map[string]int{}
	for _, c := range d.Leaves {
		if folder := gitFolder(c.Path); folder != "" {
			if inGit[folder]++; inGit[folder] == 1 {
				folders = append(folders, folder)
			}
			continue
		}
		if skip, err := d.ignored.Skips(c.Path, c.Old, c.New); err != nil {
			return err
		} else if skip {
			continue
		}
		file, notes, err := d.read(c, o.Binary)
		if err == nil && len(notes) > 0 {
			err = patch.Note(w, patch.Quote(c.Path)+": "+strings.Join(notes, "; "), o)
		}
		if err == nil {
			err = patch.Write(w, file, o)
		}
		if err != nil {
			return err
		}
	}
	for _, folder := range folders {
		if err := patch.Note(w, fmt.Sprintf("%s: changed paths: %d; --json lists them", patch.Quote(folder), inGit[folder]), o); err != nil {
			return err
		}
	}
	return nil
}

// gitFolder returns the .git that a path is or is in, or "". Git applies no patch to those.
func gitFolder(name string) string {
	if i := strings.Index("/"+name+"/", "/.git/"); i >= 0 {
		return name[:i+len(".git")]
	}
	return ""
}

// read returns the part of a change that a patch can hold, and notes on the rest.
// Only a whole one holds large files.
func (d *Diff) read(c tree.Change, whole bool) (file patch.File, notes []string, err error) {
	file.Path = c.Path
	status := Describe(c).Status
	if slices.ContainsFunc(d.Hidden, func(name string) bool { return policy.Within(name, c.Path) }) {
		return file, []string{status + ", and hidden by the policy; --unhide shows it"}, nil
	}
	if patch.Refused(c.Path, c.Old.Is(tree.Symlink) || c.New.Is(tree.Symlink)) {
		if notes = append(notes, status+", under a name that git refuses"); whole {
			return file, notes, nil
		}
	}
	if c.Old != nil && c.New != nil && c.Old.Kind == c.New.Kind && c.Old.Mode != c.New.Mode {
		notes = append(notes, fmt.Sprintf("mode %04o -> %04o", c.Old.Mode, c.New.Mode))
	} else if c.Old == nil && c.New.Is(tree.File) && c.New.Mode&0o6000 != 0 {
		notes = append(notes, fmt.Sprintf("mode %04o", c.New.Mode))
	}
	if max(c.Old.Size(), c.New.Size()) > maxDiffSize && !whole {
		return file, append(notes, fmt.Sprintf("%s, and too large to show: %d -> %d bytes", status, c.Old.Size(), c.New.Size())), nil
	}
	for i, side := range []*patch.Side{&file.Old, &file.New} {
		entry, other := []*tree.Entry{c.Old, c.New}[i], []*tree.Entry{c.New, c.Old}[i]
		switch {
		case entry.Is(tree.File):
			if side.Mode = 0o100644; entry.Mode&0o100 != 0 {
				side.Mode = 0o100755
			}
			var content bytes.Buffer
			switch write := func(w io.Writer) error { return d.store.WriteFile(w, entry) }; {
			case tree.SameData(entry, other): // only its mode has changed
			case entry.Size() > maxDiffSize:
				side.Large = &patch.Large{Size: entry.Size(), Copy: write}
			default:
				if err := write(&content); err != nil {
					return file, nil, fmt.Errorf("read %s: %w", c.Path, err)
				}
				side.Data = content.Bytes()
			}
		case entry.Is(tree.Symlink):
			side.Mode, side.Data = 0o120000, []byte(entry.Target)
		case entry != nil && !other.Is(entry.Kind):
			kind := map[tree.Kind]string{tree.Dir: "folder", tree.FIFO: "named pipe"}[entry.Kind]
			notes = append(notes, kind+[]string{" deleted", " added"}[i])
		}
	}
	return file, notes, nil
}
