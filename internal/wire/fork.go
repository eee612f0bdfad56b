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
	// Pull brings a pod's changes back to the local folder that it was filled from.
	Pull = Primitive[PullParams, Merged]{"sandbox.pull", Writes}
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
	CheckpointID string `json:"checkpoint_id,omitempty" jsonschema:"What it starts from. By default the present."`
	Separate     bool   `json:"separate,omitempty" jsonschema:"Copy the sessions' variables and not their processes, so that the two sandboxes are as far apart as any others."`
	Copy         bool   `json:"copy,omitempty" jsonschema:"Give it a whole copy of the workspace, in place of an overlay."`
	Cloudpickle  string `json:"cloudpickle,omitempty" jsonschema:"The source of the module cloudpickle, if the sandbox may lack it. It serves later forks too."`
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
	Fork   string `json:"fork" jsonschema:"The fork's id."`
	Paths  Texts  `json:"paths,omitempty" jsonschema:"Touch only these."`
	All    bool   `json:"all,omitempty" jsonschema:"Take in what git ignores, and .git itself."`
	Force  bool   `json:"force,omitempty" jsonschema:"Settle conflicts for the fork."`
	DryRun bool   `json:"dry_run,omitempty" jsonschema:"Only say what would change."`
}

// PullParams narrows or forces a Pull.
type PullParams struct {
	Paths  Texts `json:"paths,omitempty" jsonschema:"Touch only these."`
	Force  bool  `json:"force,omitempty" jsonschema:"Settle conflicts for the sandbox."`
	DryRun bool  `json:"dry_run,omitempty" jsonschema:"Only say what would change."`
}

// Merged says what a merge did, or would do.
type Merged struct {
	// Saved is the checkpoint of the workspace as it was just before.
	Saved        string   `json:"saved"`
	FilesChanged int      `json:"files_changed"`
	Files        Texts    `json:"files"`
	Warnings     []string `json:"warnings,omitempty"`
}
