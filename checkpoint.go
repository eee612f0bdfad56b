package redoubt

import (
	"context"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Latest names the newest checkpoint that somebody asked for. An id or a label names any other.
const Latest = wire.Latest

// Checkpoint is the workspace's files, the sessions' memory and the installed packages, at one instant.
type Checkpoint struct {
	ID           string
	Label        string
	Time         time.Time
	Auto         bool // Redoubt made it by itself
	Durable      bool
	Files, Bytes int64
	Skipped      []Skipped
	Sessions     []CapturedSession
	Packages     []Package
}

// CapturedSession says what a checkpoint took of a session.
type CapturedSession struct {
	Name     string
	Captured bool
	Why      string // if it was not
	// LeftBehind names the threads, processes and sockets that no restore brings back.
	LeftBehind []string
	// Saved says that its variables are in the store, but for those in Unsaved.
	Saved   bool
	Unsaved []Loss
}

// Loss is a variable or a session that was left out, and the reason.
type Loss struct{ Name, Why string }

func newLoss(l wire.Loss) Loss { return Loss(l) }

func newCheckpoint(c wire.Checkpoint) Checkpoint {
	sessions := convert(c.Sessions, func(s wire.CapturedSession) CapturedSession {
		return CapturedSession{s.Name, s.Captured, s.Why, s.LeftBehind, s.Saved, convert(s.Unsaved, newLoss)}
	})
	return Checkpoint{c.ID, c.Label, c.Timestamp, c.Auto, c.Durable, c.Files, c.Bytes, convert(c.Skipped, newSkipped), sessions, convert(c.Packages, newPackage)}
}

// Checkpoint makes one. It pauses running work briefly, and does not wait for it
// to end: a session in the middle of a cell is not captured.
func (sb *Sandbox) Checkpoint(ctx context.Context, label string) (Checkpoint, error) {
	return sb.CheckpointWith(ctx, CheckpointOptions{Label: label})
}

// CheckpointOptions describes a checkpoint to be made.
type CheckpointOptions struct {
	Label string
	// Durable also saves the variables to disk, so that they outlive the sandbox. The
	// functions and classes of cells are among them only if it has cloudpickle.
	Durable bool
	// Full looks at every file, to catch a change that the kernel does not report.
	Full bool
}

// CheckpointWith is Checkpoint with more options.
func (sb *Sandbox) CheckpointWith(ctx context.Context, o CheckpointOptions) (Checkpoint, error) {
	var out wire.Checkpoint
	err := sb.do(ctx, call{Method: wire.SaveState.Name, Params: wire.CheckpointParams{Label: o.Label, Durable: o.Durable, Full: o.Full}}, &out)
	return newCheckpoint(out), err
}

// Checkpoints lists the workspace's checkpoints that somebody asked for, newest first.
func (sb *Sandbox) Checkpoints(ctx context.Context) ([]Checkpoint, error) {
	return sb.checkpoints(ctx, false)
}

// AllCheckpoints lists the automatic ones too.
func (sb *Sandbox) AllCheckpoints(ctx context.Context) ([]Checkpoint, error) {
	return sb.checkpoints(ctx, true)
}

func (sb *Sandbox) checkpoints(ctx context.Context, auto bool) ([]Checkpoint, error) {
	var out wire.CheckpointList
	err := sb.do(ctx, call{Method: wire.ListStates.Name, Params: wire.ListStatesParams{Auto: auto}}, &out)
	return convert(out.Checkpoints, newCheckpoint), err
}

// RestoreOptions narrows or forces a restore.
type RestoreOptions struct {
	Paths  []string // restore only these, and leave memory and packages alone
	DryRun bool     // only say which files would change
	Force  bool     // go ahead although another call is running
}

// Restored says what a restore did.
type Restored struct {
	To string
	// Saved is the checkpoint of what was there before. Restoring it takes this restore back.
	Saved        string
	FilesChanged int
	Files        []string
	Sessions     []RestoredSession
	Warnings     []string
}

// Where a session's memory came from in a restore.
const (
	MemoryLive  = wire.MemoryLive  // the parked interpreter
	MemorySaved = wire.MemorySaved // a new interpreter, with a durable checkpoint's variables
	MemoryEnded = wire.MemoryEnded // nowhere: the session is closed
	MemoryNone  = wire.MemoryNone  // nowhere: the session is as it was before the restore
)

// RestoredSession says what a restore did to a session.
type RestoredSession struct {
	Name       string
	Source     string
	Why        string // if that is not MemoryLive
	LeftBehind []string
	Missing    []Loss // the variables that could not be saved, or loaded
}

// Restore goes to a checkpoint: its files, memory and packages. o may be nil.
func (sb *Sandbox) Restore(ctx context.Context, checkpoint string, o *RestoreOptions) (Restored, error) {
	o = orZero(o)
	var out wire.Restored
	in := wire.RestoreParams{CheckpointID: checkpoint, Paths: o.Paths, DryRun: o.DryRun, Force: o.Force}
	err := sb.do(ctx, call{Method: wire.RestoreState.Name, Params: in}, &out)
	return Restored{out.RestoredTo, out.Saved, out.FilesChanged, out.RestoredFiles, restoredSessions(out.Sessions), out.Warnings}, err
}

// DiffOptions says what to compare.
type DiffOptions struct {
	From string // by default the last checkpoint
	To   string // by default the present
	Path string // by default everything; with one, variables are not compared
	// Ignored puts in the patch what git ignores.
	Ignored bool
	// FilesOnly does not compare variables, which reads all of their memory.
	FilesOnly bool
}

// Diff is what differs between two states of a sandbox.
type Diff struct {
	Patch     string // whole, for git apply
	Truncated bool   // Files stops short
	Files     []Change
	Variables []VariableChange
	// Uncompared are the sessions of whose variables nothing can be said.
	Uncompared []Loss
}

// Change is what happened to one path.
type Change struct {
	Path                     string
	Status                   string // "added", "modified" or "deleted"
	LinesAdded, LinesRemoved int
	Note                     string // why the patch does not show it, if so
}

// VariableChange is what happened to one variable.
type VariableChange struct {
	Session, Name string
	Status        string // "added", "removed", "changed" or, if its contents cannot be compared, "unknown"
	Before, After *Described
}

// Described is a variable at one end of a diff.
type Described struct {
	Variable
	Columns []string // the first of a DataFrame's
	Value   string   // the repr of a number or a short text
}

func newDescribed(f *wire.Fingerprinted) *Described {
	if f == nil {
		return nil
	}
	return &Described{Variable(f.Variable), f.Columns, f.Repr}
}

// Diff compares two checkpoints, or one with the present. o may be nil.
func (sb *Sandbox) Diff(ctx context.Context, o *DiffOptions) (Diff, error) {
	o = orZero(o)
	var out wire.Diff
	var patch strings.Builder
	in := wire.DiffParams{From: o.From, To: o.To, Path: wire.Text(o.Path), All: o.Ignored, Variables: o.Path == "" && !o.FilesOnly, Stream: true}
	if err := sb.do(ctx, call{Method: wire.DiffFiles.Name, Params: in, output: &patch}, &out); err != nil {
		return Diff{}, err
	}
	return Diff{
		Patch: patch.String(), Truncated: out.Truncated, Uncompared: convert(out.Uncompared, newLoss),
		Files: convert(out.Files, func(c wire.DiffFile) Change { return Change{string(c.Path), c.Status, c.Added, c.Removed, c.Note} }),
		Variables: convert(out.Variables, func(v wire.DiffVariable) VariableChange {
			return VariableChange{v.Session, v.Name, v.Status, newDescribed(v.Before), newDescribed(v.After)}
		}),
	}, nil
}
