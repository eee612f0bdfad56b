package wire

import "github.com/redoubt-sandbox/redoubt/internal/fault"

// NoOverlay is the code with which a fork's guest says that it cannot mount one.
const NoOverlay fault.Code = "no_overlay"

// The engine's primitives for forks.
var (
	// ForkSandbox opens another sandbox, with copies of this one's files and sessions.
	ForkSandbox = Primitive[ForkParams, Forked]{"sandbox.fork", Reads}
	// MergeFork brings the changes that a fork made to files into this sandbox.
	MergeFork = Primitive[MergeParams, Merged]{"sandbox.merge", Writes}
)

// The guest's.
var (
	// Inherit gives a live fork a session of a state that its parent's guest has
	// parked, in place of any that it has of that name.
	Inherit = Primitive[InheritParams, SessionMemory]{"memory.inherit", Runs}
	// Vacate ends every process of a closed sandbox whose guest stays for the sake of its forks.
	Vacate = Primitive[struct{}, struct{}]{"sandbox.vacate", Runs}
)

// InheritParams names a session of a state.
type InheritParams struct {
	ID      string `json:"id"`
	Session string `json:"session"`
}

// ForkParams describes a fork.
type ForkParams struct {
	// CheckpointID, if set, is what it starts from in place of the present.
	CheckpointID string `json:"checkpoint_id,omitempty"`
	// Separate copies the sessions' variables, and not their processes, so that
	// the two sandboxes are as far apart as any others.
	Separate bool `json:"separate,omitempty"`
	// Copy gives it a whole copy of the workspace, in place of an overlay.
	Copy bool `json:"copy,omitempty"`
	// Cloudpickle is for copying variables, as in SaveVariablesParams. It serves the family's later forks too.
	Cloudpickle string `json:"cloudpickle,omitempty"`
}

// Forked describes a new fork.
type Forked struct {
	Opened
	// Checkpoint is its first, and equals the one that it started from.
	Checkpoint Checkpoint        `json:"checkpoint"`
	Sessions   []RestoredSession `json:"sessions,omitempty"`
	Warnings   []string          `json:"warnings,omitempty"`
}

// Closed is the result of CloseSandbox.
type Closed struct {
	// Checkpoint is the last of a fork's, which outlasts it.
	Checkpoint *Checkpoint `json:"checkpoint,omitempty"`
}

// MergeParams names a fork, open or closed.
type MergeParams struct {
	Fork string `json:"fork"`
	// Paths are all that is touched, if there are any.
	Paths Texts `json:"paths,omitempty"`
	// All takes in what git ignores, and .git itself.
	All bool `json:"all,omitempty"`
	// Force settles conflicts for the fork.
	Force  bool `json:"force,omitempty"`
	DryRun bool `json:"dry_run,omitempty"`
}

// Merged says what a merge did, or would do.
type Merged struct {
	// Saved is the checkpoint of the workspace as it was just before.
	Saved        string   `json:"saved"`
	FilesChanged int      `json:"files_changed"`
	Files        Texts    `json:"files"`
	Warnings     []string `json:"warnings,omitempty"`
}
