package redoubt

import (
	"context"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// ForkOptions describes a fork.
type ForkOptions struct {
	// From is the checkpoint to start from: by default, the present.
	From string
	// Separate copies the sessions' variables and not their interpreters, so that
	// neither sandbox's code could reach the other even on purpose.
	Separate bool
	// Copy copies all files at once, in place of an overlay.
	Copy bool
}

// Origin says how a fork began.
type Origin struct {
	// Checkpoint is its first, and equals the one that it was forked from.
	Checkpoint Checkpoint
	Sessions   []RestoredSession
	Warnings   []string
}

// Fork returns a sandbox with its own copy of the files and the sessions, which
// the caller must Close. It may outlive this one. o may be nil.
func (sb *Sandbox) Fork(ctx context.Context, o *ForkOptions) (*Sandbox, error) {
	o = orZero(o)
	sb.client.sandboxes.Add(1) // first, or to close this one meanwhile would end the program
	var out wire.Forked
	if err := sb.do(ctx, call{Method: wire.ForkSandbox.Name, Params: wire.ForkParams{CheckpointID: o.From, Separate: o.Separate, Copy: o.Copy}}, &out); err != nil {
		_ = sb.client.letGo() // it fails only for what err has said
		return nil, err
	}
	fork := newSandbox(sb.client, out.Opened, "", sb.onNotice)
	fork.origin = &Origin{newCheckpoint(out.Checkpoint), restoredSessions(out.Sessions), out.Warnings}
	return fork, nil
}

func restoredSessions(sessions []wire.RestoredSession) []RestoredSession {
	return convert(sessions, func(s wire.RestoredSession) RestoredSession {
		return RestoredSession{s.Name, s.Source, s.Why, s.LeftBehind, convert(s.Missing, newLoss)}
	})
}

// Origin returns nil unless the sandbox is a fork.
func (sb *Sandbox) Origin() *Origin { return sb.origin }

// LastCheckpoint returns the files that a closed fork ended with, and otherwise nil.
// Its parent can restore them, or fork them.
func (sb *Sandbox) LastCheckpoint() *Checkpoint { return sb.last.Load() }

// MergeOptions narrows or forces a merge.
type MergeOptions struct {
	Paths   []string // merge only these
	Ignored bool     // take in .git, and what git ignores
	DryRun  bool     // only say which files would change
	Force   bool     // settle conflicts for the fork
}

// Merged says what a merge did.
type Merged struct {
	// Saved is the checkpoint of what was there before. Restoring it takes this merge back.
	Saved        string
	FilesChanged int
	Files        []string
	Warnings     []string
}

// Merge brings in what a fork, open or closed, has changed in its files. If both
// have changed a file, the error is an [ErrConflict] and nothing is touched. o may be nil.
func (sb *Sandbox) Merge(ctx context.Context, fork *Sandbox, o *MergeOptions) (Merged, error) {
	if o = orZero(o); fork == nil || fork.client != sb.client {
		return Merged{}, failure(ErrInvalid, "only a fork in this sandbox's family can be merged")
	}
	var out wire.Merged
	in := wire.MergeParams{Fork: fork.id, Paths: o.Paths, All: o.Ignored, DryRun: o.DryRun, Force: o.Force}
	err := sb.do(ctx, call{Method: wire.MergeFork.Name, Params: in}, &out)
	return Merged{out.Saved, out.FilesChanged, out.Files, out.Warnings}, err
}

// PullOptions narrows or forces a pull.
type PullOptions struct {
	Paths  []string // bring back only these
	DryRun bool     // only say which files would change
	Force  bool     // settle conflicts for the sandbox
}

// Pull brings a pod's changes back to the local folder that it was filled from, as Close does. If both have changed a
// file, the error is an [ErrConflict] and nothing is touched. Where the folder is mounted it does nothing. o may be nil.
func (sb *Sandbox) Pull(ctx context.Context, o *PullOptions) (Merged, error) {
	o = orZero(o)
	var out wire.Merged
	err := sb.do(ctx, call{Method: wire.Pull.Name, Params: wire.PullParams{Paths: o.Paths, DryRun: o.DryRun, Force: o.Force}}, &out)
	return Merged{out.Saved, out.FilesChanged, out.Files, out.Warnings}, err
}
