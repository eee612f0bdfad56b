package wire

import "time"

// The primitives on a workspace's history. The engine serves them, not the guest.
var (
	// SaveState makes a checkpoint, with all running work paused.
	SaveState = Primitive[CheckpointParams, Checkpoint]{"state.checkpoint", Reads}
	// ListStates lists the checkpoints, newest first.
	ListStates = Primitive[ListStatesParams, CheckpointList]{"state.list", Reads}
	// RestoreState makes the workspace what it was at a checkpoint.
	RestoreState = Primitive[RestoreParams, Restored]{"state.restore", Writes}
	// DiffFiles compares a checkpoint with another, or with the present.
	DiffFiles = Primitive[DiffParams, Diff]{"fs.diff", Reads}
)

// Latest names the newest checkpoint that somebody asked for.
const Latest = "latest"

// CheckpointParams describes a checkpoint to be made.
type CheckpointParams struct {
	Label       string `json:"label,omitempty" jsonschema:"A name to restore it by."`
	Full        bool   `json:"full,omitempty" jsonschema:"Look at every file, and not only at those that are known to have changed."`
	Durable     bool   `json:"durable,omitempty" jsonschema:"Also save the sessions' variables to the store, where they outlast the sandbox."`
	Cloudpickle string `json:"cloudpickle,omitempty" jsonschema:"The source of the module cloudpickle, if the sandbox may lack it."`
}

// Checkpoint describes one.
type Checkpoint struct {
	CheckpointID string    `json:"checkpoint_id"`
	ID           string    `json:"id"` // the same
	Timestamp    time.Time `json:"timestamp"`
	Label        string    `json:"label"`
	Auto         bool      `json:"auto,omitempty"` // Redoubt made it unasked
	Files        int64     `json:"files"`
	Bytes        int64     `json:"bytes"`
	Skipped      []Skipped `json:"skipped,omitempty"`

	Durable  bool              `json:"durable,omitempty"`
	Sessions []CapturedSession `json:"sessions,omitempty"`
	Packages []Package         `json:"packages,omitempty"` // those that were installed
}

// CapturedSession says what a checkpoint took of a session.
type CapturedSession struct {
	Name     string `json:"name"`
	Captured bool   `json:"captured"`
	Why      string `json:"why,omitempty"` // if it was not
	// LeftBehind names the threads, processes and sockets that no restore brings back.
	LeftBehind []string `json:"left_behind,omitempty"`
	// Saved says that its variables are in the store, but for those in Unsaved.
	Saved   bool   `json:"saved,omitempty"`
	Unsaved []Loss `json:"unsaved,omitempty"`
}

// PackageSet is all that installs had added to a sandbox at one time. The zero one is empty.
type PackageSet struct {
	ID       string    `json:"id"`
	Packages []Package `json:"packages"`
	FromURL  []string  `json:"from_url,omitempty"` // the names of those that no index gave
}

// ListStatesParams says which checkpoints to list beside those that somebody asked for.
type ListStatesParams struct {
	Auto  bool   `json:"auto,omitempty" jsonschema:"List the automatic ones too."`
	Limit int    `json:"limit,omitempty" jsonschema:"The most to return. By default all."`
	After string `json:"after,omitempty" jsonschema:"The last id of a list that was truncated, to go on from."`
}

// CheckpointList is the result of ListStates.
type CheckpointList struct {
	Checkpoints []Checkpoint `json:"checkpoints"`
	Truncated   bool         `json:"truncated,omitempty"`
}

// RestoreParams describes a restore.
type RestoreParams struct {
	CheckpointID string `json:"checkpoint_id" jsonschema:"An id, a label, or latest for the newest that somebody asked for."`
	Force        bool   `json:"force,omitempty" jsonschema:"Restore although other calls are running."`
	Paths        Texts  `json:"paths,omitempty" jsonschema:"Touch only these, and no variables."`
	DryRun       bool   `json:"dry_run,omitempty" jsonschema:"Only say what would change."`
}

// MaxListed bounds the paths in a Restored or a Diff.
const MaxListed = 10_000

// Restored says what a restore did, or would do.
type Restored struct {
	RestoredTo string `json:"restored_to"`
	// Saved is the checkpoint of the workspace as it was just before.
	Saved         string   `json:"saved"`
	FilesChanged  int      `json:"files_changed"`
	RestoredFiles Texts    `json:"restored_files"`
	Warnings      []string `json:"warnings,omitempty"`
	DryRun        bool     `json:"dry_run,omitempty"` // nothing was changed
	// Sessions is empty after a dry run, and if only some paths were restored.
	Sessions []RestoredSession `json:"sessions,omitempty"`
}

// Where a session's memory came from in a restore.
const (
	MemoryLive  = "live"  // the parked interpreter
	MemorySaved = "saved" // a new interpreter, with the variables in the store
	MemoryEnded = "ended" // nowhere: the session is closed, as it began later or its variables did not load
	MemoryNone  = "none"  // nowhere: the session is as it was before the restore
)

// RestoredSession says what a restore did to a session.
type RestoredSession struct {
	Name       string   `json:"name"`
	Source     string   `json:"source"`
	Why        string   `json:"why,omitempty"` // if that is not MemoryLive
	LeftBehind []string `json:"left_behind,omitempty"`
	Missing    []Loss   `json:"missing,omitempty"`
}

// DiffParams names two checkpoints, by default Latest and the present, and perhaps a path or a glob.
type DiffParams struct {
	From      string `json:"from,omitempty" jsonschema:"A checkpoint. By default the latest or, without one, the first automatic one since the sandbox started."`
	To        string `json:"to,omitempty" jsonschema:"Another. By default the present."`
	Path      Text   `json:"path,omitempty" jsonschema:"Only this path or glob."`
	All       bool   `json:"all,omitempty" jsonschema:"Put in the patch what git ignores too."`
	Variables bool   `json:"variables,omitempty" jsonschema:"Compare the sessions' variables too."`
	Stream    bool   `json:"stream,omitempty" jsonschema:"Send the whole patch as data, and none of it in the result."`
	// Staged is what PrimitiveBox's clients always send.
	Staged bool `json:"staged,omitempty" jsonschema:"Has no effect: checkpoints have no staging area."`
}

// Diff is what differs.
type Diff struct {
	Diff         Text `json:"diff"` // as git writes one
	ChangedFiles int  `json:"changed_files"`
	HasChanges   bool `json:"has_changes"`
	// Truncated says that Diff or Files stops short.
	Truncated bool       `json:"truncated,omitempty"`
	Files     []DiffFile `json:"files"`

	Variables []DiffVariable `json:"variables,omitempty"`
	// Uncompared are the sessions of whose variables nothing can be said.
	Uncompared []Loss `json:"uncompared,omitempty"`
}

// DiffVariable is one variable that differs, or may.
type DiffVariable struct {
	Session string `json:"session"`
	Name    string `json:"name"`
	// Status is added, removed, changed or, if its contents could not be compared, unknown.
	Status string         `json:"status"`
	Before *Fingerprinted `json:"before,omitempty"`
	After  *Fingerprinted `json:"after,omitempty"`
}

// DiffFile is one path that differs.
type DiffFile struct {
	Path    Text   `json:"path"`
	Status  string `json:"status"` // added, modified or deleted
	Added   int    `json:"lines_added"`
	Removed int    `json:"lines_removed"`
	Note    string `json:"note,omitempty"`
}
