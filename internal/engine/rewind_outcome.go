package engine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/diff"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/rewind"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Outcome is what an undo, a redo or a restore did, or would do.
type Outcome struct {
	Kind    string `json:"kind"`
	Applied bool   `json:"applied"`
	// Subject names what is taken back, or the checkpoint that is restored.
	Subject string `json:"subject"`
	Target  string `json:"target"`
	// Saved is the checkpoint of the workspace as it was just before.
	Saved   string            `json:"saved"`
	Files   []diff.FileChange `json:"files"`
	Summary tree.Summary      `json:"summary"`
	// Conflicts changed again after the subject. Left are hidden, excluded or unreadable.
	Conflicts wire.Texts `json:"conflicts,omitempty"`
	Left      wire.Texts `json:"left,omitempty"`
	// Doubt says why some of Files may not be what the user means to take back.
	Doubt    string   `json:"doubt,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

func (r *rewinder) describe(plan *rewind.Plan, subject *change) (*Outcome, error) {
	c, e := r.change, r.box.engine
	o := &Outcome{
		Kind: c.kind, Subject: "checkpoint " + c.Target, Target: c.Target, Saved: c.before, Files: []diff.FileChange{},
		Summary: tree.Summarize(plan.Changes), Conflicts: plan.Conflicts, Left: plan.Left,
	}
	for _, leaf := range tree.Leaves(plan.Changes) {
		o.Files = append(o.Files, diff.Describe(leaf))
	}
	if subject != nil {
		if o.Subject = subject.String(); subject.Doubt != "" {
			o.Doubt = fmt.Sprintf("%s %s, so what you or others saved meanwhile cannot be told from its own work", o.Subject, subject.Doubt)
		}
		if c.EndOnly {
			o.Subject = fmt.Sprintf("what %s did after %s", o.Subject, r.target.Time.Local().Format(time.DateTime))
		}
	}
	warn := func(format string, args ...any) { o.Warnings = append(o.Warnings, fmt.Sprintf(format, args...)) }
	if c.Force && len(plan.Conflicts) > 0 {
		warn("--force overwrites what has changed since: %s", printable.List(plan.Conflicts, 5))
	}
	if moved := movedRefs(plan.Changes); len(moved) > 0 {
		warn("this moves git's %s", printable.List(moved, 5))
	}
	if len(plan.Left) > 0 {
		warn("left alone, being hidden, excluded or unreadable then or now, or read-only in a container: %s", printable.List(plan.Left, 5))
	}
	if len(r.spared) > 0 {
		warn("%s", sparedWarning(r.spared))
	}
	if b := r.target.Beside; r.own == nil && c.kind == KindRestore && b != nil && len(b.Sessions) > 0 {
		warn("this restores files only; the checkpoint's Python sessions come back only by a sandbox's own restore")
	}
	if plan.Retimed > 0 {
		warn("files that get a new time, so that whatever was built from them is built again: %d", plan.Retimed)
	}
	return o, e.db.Read(func(tx *eventlog.Tx) error {
		if c.kind == KindUndo {
			later, err := queryChanges(tx, `workspace = ? AND id > ? AND state = ?`, c.workspace, subject.id, stateUnsaved)
			if err != nil {
				return err
			} else if len(later) > 0 {
				o.Warnings = append(o.Warnings, fmt.Sprintf("the later %s had no checkpoints and cannot be undone; this takes back %s", later[0], subject))
			}
		}
		live, err := e.liveRuns(tx, c.workspace)
		if err != nil {
			return err
		}
		for _, run := range live {
			if r.own != nil && run.id == r.own.id {
				continue
			}
			warn("%s is still running in a live sandbox that shares this folder", run)
			if c.kind == KindUndo && run.id > subject.id {
				o.Doubt = cmp.Or(o.Doubt, fmt.Sprintf("%s is still running, so this takes back the earlier %s", run, subject))
			}
		}
		var runs []*change
		if subject != nil {
			runs = []*change{subject}
		} else if c.kind == KindRestore {
			runs, err = queryChanges(tx, `workspace = ? AND kind = ? AND started >= ?`, c.workspace, KindRun, r.target.Time.UnixNano())
			if r.own != nil {
				runs = append(runs, r.own)
			}
		}
		var elsewhere []string
		for _, run := range runs {
			elsewhere = union(elsewhere, run.Writable)
		}
		if len(elsewhere) > 0 {
			warn("no checkpoint covers what was written in %s", printable.List(elsewhere, 5))
		}
		return err
	})
}

// movedRefs names the branches that the changes move or delete.
func movedRefs(changes []tree.Change) (moved []string) {
	for _, c := range changes {
		repository, inGit, ok := strings.Cut("/"+c.Path, "/.git/")
		if !ok || tree.SameData(c.Old, c.New) || c.Old.Is(tree.Dir) || c.New.Is(tree.Dir) {
			continue
		}
		name, isBranch := strings.CutPrefix(inGit, "refs/heads/")
		switch {
		case isBranch && c.Old != nil:
			name = "branch " + name
		case inGit == "HEAD" && c.Old != nil:
			name = "HEAD"
		case inGit == "packed-refs" && c.Old != nil:
			name = "packed branches"
		default:
			continue
		}
		if repository != "" {
			name += " in " + repository[1:]
		}
		moved = append(moved, name)
	}
	return slices.Clip(moved)
}

// paths returns those of the first files, as many as a result lists.
func (o *Outcome) paths() (names []string) {
	for _, f := range o.Files[:min(len(o.Files), wire.MaxListed)] {
		names = append(names, string(f.Path))
	}
	return names
}
