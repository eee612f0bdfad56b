package tools

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const maxListedFiles = 100

// saveBefore returns the checkpoint that undoes what a tool is about to do, or "" if the policy wants none.
func (b *Box) saveBefore(ctx context.Context, tool string) (id string, err error) {
	if id, err = b.sandbox.SaveBefore(ctx, "before the tool "+tool); err == nil {
		b.begunAt(id)
	}
	return id, err
}

// begunAt returns the first checkpoint of which it was told.
func (b *Box) begunAt(id string) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.first = cmp.Or(b.first, id)
	return b.first
}

// tellChanges names the files that differ from a checkpoint. Looking also raises any alarm in time for this result.
func (b *Box) tellChanges(ctx context.Context, before string, r *reply) {
	if before == "" {
		return
	}
	if paths, total, err := b.sandbox.ChangedSince(ctx, before, maxNamed); err != nil {
		r.say("Which files changed could not be told: %v", err)
	} else if total > 0 {
		r.say("Changed: %s", some(paths, total))
	} else {
		r.say("No file of the workspace changed")
	}
	tellUndo(before, r)
}

func tellUndo(before string, r *reply) {
	if r.CheckpointID = before; before != "" {
		r.say("To undo: restore checkpoint %s", before)
	}
}

type checkpointArguments struct {
	Label string `json:"label,omitempty" jsonschema:"A name for it, which diff and restore take as well as its id."`
}

func (b *Box) checkpoint(ctx context.Context, in checkpointArguments, r *reply) error {
	cp, err := call(ctx, b, wire.SaveState, wire.CheckpointParams{Label: in.Label})
	if err != nil {
		return err
	}
	b.begunAt(cp.ID)
	r.CheckpointID = cp.ID
	r.say("Saved checkpoint %s, with %d files", cp.ID, cp.Files)
	for _, s := range cp.Sessions {
		if !s.Captured {
			r.say("It lacks the variables of the Python session %s: %s", s.Name, s.Why)
		}
	}
	return nil
}

type diffArguments struct {
	Checkpoint string `json:"checkpoint,omitempty" jsonschema:"Its id or label. By default, the one from before your first change."`
	Path       string `json:"path,omitempty" jsonschema:"Show only this file, folder or glob."`
}

func (b *Box) diff(ctx context.Context, in diffArguments, r *reply) error {
	from := cmp.Or(in.Checkpoint, b.begunAt(""))
	if from == "" {
		return fault.New(fault.NotFound, "these tools have taken no checkpoint yet, to compare with").WithHint("name one; or for git's view, run git diff")
	}
	d, err := call(ctx, b, wire.DiffFiles, wire.DiffParams{From: from, Path: wire.Text(in.Path)})
	if err != nil {
		return reworded(err)
	}
	r.say("Files that differ from checkpoint %s: %d", from, d.ChangedFiles)
	var list strings.Builder
	for _, f := range d.Files[:min(len(d.Files), maxListedFiles)] {
		fmt.Fprintln(&list, printable.Line(strings.TrimSpace(fmt.Sprintf("%s %s +%d -%d %s", f.Status, f.Path, f.Added, f.Removed, f.Note))))
	}
	files := head(list.String(), maxDetail)
	patch := fitting(string(d.Diff), maxText, legible)
	r.text(files)
	if r.text(legible(patch)); d.Truncated || len(patch) < len(d.Diff) || strings.Count(files, "\n") < d.ChangedFiles {
		r.say("That is cut short. For the rest, name a path, or read the files")
	}
	return nil
}

type restoreArguments struct {
	Checkpoint string   `json:"checkpoint" jsonschema:"Its id or label."`
	Paths      []string `json:"paths,omitempty" jsonschema:"Restore only these files, folders or globs, and leave Python as it is."`
}

func (b *Box) restore(ctx context.Context, in restoreArguments, r *reply) error {
	done, err := call(ctx, b, wire.RestoreState, wire.RestoreParams{CheckpointID: in.Checkpoint, Paths: in.Paths})
	if err != nil {
		return reworded(err)
	}
	if r.say("Restored checkpoint %s", done.RestoredTo); done.FilesChanged > 0 {
		r.say("Changed: %s", some(done.RestoredFiles, done.FilesChanged))
	}
	for _, s := range done.Sessions {
		switch s.Source {
		case wire.MemoryLive, wire.MemorySaved:
			r.say("The Python session %s has its variables from then", s.Name)
		case wire.MemoryEnded:
			r.say("The Python session %s starts afresh: %s", s.Name, s.Why)
		default:
			r.say("The Python session %s keeps its present variables: %s", s.Name, s.Why)
		}
		if len(s.LeftBehind) > 0 {
			r.say("It is without %s", some(s.LeftBehind, len(s.LeftBehind)))
		}
	}
	for _, warning := range done.Warnings[:min(len(done.Warnings), maxNamed)] {
		r.say("Note: %s", warning)
	}
	tellUndo(done.Saved, r)
	return nil
}

// reworded replaces a hint that names what only the user has.
func reworded(err error) error {
	switch f := fault.From(err); {
	case f.Code == fault.Conflict && strings.Contains(f.Hint, "force"):
		return f.WithHint("wait for it, or stop it, with jobs")
	case f.Code == fault.NotFound && strings.Contains(f.Hint, "redoubt checkpoints"):
		return f.WithHint("give an id or a label from an earlier result; those from before a change are thinned out in time, and the user can list the rest")
	case f.Code == fault.NotFound && strings.Contains(f.Hint, "--dry-run"):
		return f.WithHint("paths start at the workspace, and **/ matches any folders; diff lists what would change")
	}
	return err
}
