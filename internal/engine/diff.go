package engine

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/patch"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// maxDiffSize is the largest file whose lines a diff compares.
const maxDiffSize = 64 << 20

// Diff is what differs between two checkpoints. It must be closed.
type Diff struct {
	From, To string
	// Subject names the run that made it, if it was asked for as that.
	Subject string
	Summary tree.Summary
	Close   func()

	store   *checkpoint.Store
	roots   []*tree.Entry
	leaves  []tree.Change
	hidden  []string
	ignored *ignoring // or nil, for a patch with what git ignores
}

// Diff compares two checkpoints. With one, it compares that with the present;
// with none, it gives what the last run that changed something did.
func (e *Engine) Diff(ctx context.Context, p policy.Policy, refs ...string) (*Diff, error) {
	workspace, err := e.Workspace(p)
	if err = cmp.Or(err, e.openStore()); err != nil {
		return nil, err
	}
	held, _, err := e.settle(ctx, p, workspace, syscall.LOCK_SH, entry{})
	if err != nil {
		return nil, err
	}
	defer held.release()
	subject := ""
	if len(refs) == 0 {
		run, err := e.newest(workspace, []string{KindRun}, []string{stateDone, stateTakenBack})
		if err != nil {
			return nil, err
		} else if run == nil {
			return nil, fault.New(fault.NotFound, "no run has changed anything in %s", workspace).
				WithHint("to compare with a checkpoint, name it: redoubt checkpoints lists them")
		}
		if subject, refs = run.String(), []string{run.before, run.after}; run.state == stateTakenBack {
			subject += ", since undone"
		}
	}
	ends, err := e.find(workspace, refs...)
	if err != nil {
		return nil, err
	}
	if len(ends) == 1 {
		present, err := e.savePresent(ctx, p, ends[0])
		if err != nil {
			return nil, err
		}
		ends = append(ends, present)
	}
	d, err := e.diff(ctx, p, ends[0], ends[1], nil)
	if err != nil {
		return nil, err
	}
	if d.hidden, err = e.hiddenInDiff(p, workspace, d.leaves); err != nil {
		d.Close()
		return nil, err
	}
	d.Subject = subject
	return d, nil
}

// diffFiles compares two checkpoints, or with a nil to, one with the present. The
// patch leaves out what git ignores, unless all is set. The caller has the turn, which the result does not need.
func (s *Sandbox) diffFiles(ctx context.Context, from, to *checkpoint.Checkpoint, only policy.Patterns, all bool) (d *Diff, err error) {
	e, box := s.engine, s.box
	release, err := e.store.Hold(ctx) // to save the present may thin out from
	if err != nil {
		return nil, err
	}
	defer release()
	if to == nil {
		if to, err = s.present(ctx, "for a diff"); err != nil {
			return nil, err
		}
	}
	if d, err = e.diff(ctx, box.policy, from, to, only); err != nil {
		return nil, err
	}
	d.hidden = union(box.scope.Hidden, e.deletedSecrets(box.policy, box.View().Workspace, d.leaves))
	if !all {
		d.ignored = e.ignoring(d.roots...)
	}
	return d, nil
}

// diff compares two checkpoints, in the paths that only covers if it has any.
func (e *Engine) diff(ctx context.Context, p policy.Policy, from, to *checkpoint.Checkpoint, only policy.Patterns) (d *Diff, err error) {
	d = &Diff{From: from.ID, To: to.ID, store: e.store}
	if d.Close, err = e.store.Hold(ctx); err != nil {
		return nil, err
	}
	var changes []tree.Change
	if d.roots, err = e.roots(from, to); err == nil {
		changes, err = e.store.Loader().Diff(d.roots[0], d.roots[1])
	}
	if err != nil {
		d.Close()
		return nil, err
	}
	exclude, saved := policy.Patterns(p.Checkpoints.Exclude), policy.Patterns(union(from.Only, to.Only))
	changes = slices.DeleteFunc(changes, func(c tree.Change) bool {
		return exclude.Covers(c.Path) || len(saved) > 0 && !saved.Covers(c.Path) || len(only) > 0 && only[0] != "." && !only.Covers(c.Path)
	})
	d.leaves, d.Summary = tree.Leaves(changes), tree.Summarize(changes)
	return d, nil
}

func (e *Engine) savePresent(ctx context.Context, p policy.Policy, like *checkpoint.Checkpoint) (*checkpoint.Checkpoint, error) {
	box, err := e.startForPresent(ctx, p, []*checkpoint.Checkpoint{like}, nil)
	if err != nil {
		return nil, err
	}
	defer box.Close()
	return box.save(ctx, "for a diff", nil)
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
	stats := make([]FileStat, len(d.leaves))
	for i, c := range d.leaves {
		stats[i] = FileStat{FileChange: fileChange(c), InGit: gitFolder(c.Path)}
		if stats[i].InGit != "" {
			continue
		}
		if skip, err := d.ignored.skips(c.Path, c.Old, c.New); err != nil {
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
	for _, c := range d.leaves {
		if folder := gitFolder(c.Path); folder != "" {
			if inGit[folder]++; inGit[folder] == 1 {
				folders = append(folders, folder)
			}
			continue
		}
		if skip, err := d.ignored.skips(c.Path, c.Old, c.New); err != nil {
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
	status := fileChange(c).Status
	if slices.ContainsFunc(d.hidden, func(name string) bool { return policy.Within(name, c.Path) }) {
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
