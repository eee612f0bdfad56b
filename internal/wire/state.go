package wire

import "time"

// The primitives on a workspace's history. The engine serves them, not the guest.
var (
	// SaveState makes a checkpoint, with all running work paused.
	SaveState = Primitive[CheckpointParams, Checkpoint]{"state.checkpoint", Reads}
	// ListStates lists the checkpoints, newest first.
	ListStates = Primitive[struct{}, CheckpointList]{"state.list", Reads}
	// RestoreState makes the workspace what it was at a checkpoint.
	RestoreState = Primitive[RestoreParams, Restored]{"state.restore", Writes}
	// DiffFiles compares a checkpoint with another, or with the present.
	DiffFiles = Primitive[DiffParams, Diff]{"fs.diff", Reads}
)

// Latest names the newest checkpoint that somebody asked for.
const Latest = "latest"

// CheckpointParams labels a checkpoint.
type CheckpointParams struct {
	Label string `json:"label,omitempty"`
}

// Checkpoint describes one.
type Checkpoint struct {
	CheckpointID string    `json:"checkpoint_id"`
	ID           string    `json:"id"` // the same
	Timestamp    time.Time `json:"timestamp"`
	Label        string    `json:"label,omitempty"`
	Auto         bool      `json:"auto,omitempty"` // Redoubt made it unasked
	Files        int64     `json:"files"`
	Bytes        int64     `json:"bytes"`
	Skipped      []Skipped `json:"skipped,omitempty"`
}

// CheckpointList is the result of ListStates.
type CheckpointList struct {
	Checkpoints []Checkpoint `json:"checkpoints"`
}

// RestoreParams describes a restore.
type RestoreParams struct {
	// CheckpointID may also be a label, or Latest.
	CheckpointID string `json:"checkpoint_id"`
	// Force restores although other calls are running.
	Force bool `json:"force,omitempty"`
	// Paths are all that is touched, if there are any.
	Paths  Texts `json:"paths,omitempty"`
	DryRun bool  `json:"dry_run,omitempty"`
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
}

// DiffParams names two checkpoints, by default Latest and the present, and perhaps a path or a glob.
type DiffParams struct {
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
	Path Text   `json:"path,omitempty"`
}

// Diff is what differs.
type Diff struct {
	Diff         Text `json:"diff"` // as git writes one
	ChangedFiles int  `json:"changed_files"`
	HasChanges   bool `json:"has_changes"`
	// Truncated says that Diff or Files stops short.
	Truncated bool       `json:"truncated,omitempty"`
	Files     []DiffFile `json:"files"`
}

// DiffFile is one path that differs.
type DiffFile struct {
	Path    Text   `json:"path"`
	Status  string `json:"status"` // added, modified or deleted
	Added   int    `json:"lines_added"`
	Removed int    `json:"lines_removed"`
	Note    string `json:"note,omitempty"`
}
