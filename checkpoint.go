package redoubt

import (
	"context"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Latest names the newest checkpoint that somebody asked for. An id or a label names any other.
const Latest = wire.Latest

// Checkpoint is the workspace's files at one instant.
type Checkpoint struct {
	ID           string
	Label        string
	Time         time.Time
	Auto         bool // Redoubt made it by itself
	Files, Bytes int64
	Skipped      []Skipped
}

func newCheckpoint(c wire.Checkpoint) Checkpoint {
	return Checkpoint{c.ID, c.Label, c.Timestamp, c.Auto, c.Files, c.Bytes, convert(c.Skipped, newSkipped)}
}

// Checkpoint saves the workspace. It pauses running work briefly, and does not wait for it to end.
func (sb *Sandbox) Checkpoint(ctx context.Context, label string) (Checkpoint, error) {
	var out wire.Checkpoint
	err := sb.do(ctx, call{Method: wire.SaveState.Name, Params: wire.CheckpointParams{Label: label}}, &out)
	return newCheckpoint(out), err
}

// Checkpoints lists the workspace's checkpoints, newest first.
func (sb *Sandbox) Checkpoints(ctx context.Context) ([]Checkpoint, error) {
	var out wire.CheckpointList
	err := sb.do(ctx, call{Method: wire.ListStates.Name}, &out)
	return convert(out.Checkpoints, newCheckpoint), err
}

// RestoreOptions narrows or forces a restore.
type RestoreOptions struct {
	Paths  []string // restore only these
	DryRun bool     // only say what would change
	Force  bool     // go ahead although another call is running
}

// Restored says what a restore did.
type Restored struct {
	To string
	// Saved is the checkpoint of what was there before. Restoring it takes this restore back.
	Saved        string
	FilesChanged int
	Files        []string
	Warnings     []string
}

// Restore puts the workspace back as it was at a checkpoint. o may be nil.
func (sb *Sandbox) Restore(ctx context.Context, checkpoint string, o *RestoreOptions) (Restored, error) {
	o = orZero(o)
	var out wire.Restored
	in := wire.RestoreParams{CheckpointID: checkpoint, Paths: o.Paths, DryRun: o.DryRun, Force: o.Force}
	err := sb.do(ctx, call{Method: wire.RestoreState.Name, Params: in}, &out)
	return Restored{out.RestoredTo, out.Saved, out.FilesChanged, out.RestoredFiles, out.Warnings}, err
}

// DiffOptions says what to compare.
type DiffOptions struct {
	From string // by default the last checkpoint
	To   string // by default the present
	Path string // by default everything
}

// Diff is what differs between two states of the workspace.
type Diff struct {
	Patch     string // a unified diff
	Truncated bool
	Files     []Change
}

// Change is what happened to one path.
type Change struct {
	Path                     string
	Status                   string // "added", "modified" or "deleted"
	LinesAdded, LinesRemoved int
	Note                     string // why the patch does not show it, if so
}

// Diff compares two checkpoints, or one with the present. o may be nil.
func (sb *Sandbox) Diff(ctx context.Context, o *DiffOptions) (Diff, error) {
	o = orZero(o)
	var out wire.Diff
	err := sb.do(ctx, call{Method: wire.DiffFiles.Name, Params: wire.DiffParams{From: o.From, To: o.To, Path: wire.Text(o.Path)}}, &out)
	return Diff{string(out.Diff), out.Truncated, convert(out.Files, func(c wire.DiffFile) Change {
		return Change{string(c.Path), c.Status, c.Added, c.Removed, c.Note}
	})}, err
}
