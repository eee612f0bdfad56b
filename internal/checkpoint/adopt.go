package checkpoint

import (
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// Adopt makes a checkpoint of a workspace out of another's files. It stores
// nothing, and is as durable as the transaction.
func (*Store) Adopt(tx *eventlog.Tx, from *Checkpoint, workspace, label string, auto bool) (*Checkpoint, error) {
	found, err := selectCheckpoints(tx, `WHERE id = ?`, from.ID)
	if err != nil {
		return nil, err
	} else if len(found) == 0 {
		return nil, fault.New(fault.NotFound, "checkpoint %s has been dropped", from.ID).WithHint("`redoubt checkpoints` lists those that are left")
	}
	old := &found[0]
	generation, err := queryInt(tx, `SELECT coalesce(generation, -1) FROM checkpoints WHERE id = ?`, old.ID)
	if err != nil {
		return nil, err
	}
	c := &Checkpoint{
		ID: newID(), Workspace: workspace, Time: time.Now().Round(0), Label: label, Auto: auto, adopted: old.ID,
		Root: old.Root, Files: old.Files, Folders: old.Folders, Bytes: old.Bytes, Damaged: old.Damaged,
		Hidden: from.Hidden, Exclude: old.Exclude, Only: old.Only, Skipped: old.Skipped, SkippedTotal: old.SkippedTotal,
	}
	return c, c.insert(tx, generation)
}
