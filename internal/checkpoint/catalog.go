package checkpoint

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// The types of the events that the store writes.
const (
	EventSaved     = "checkpoint.saved"
	EventDropped   = "checkpoint.dropped"
	EventReleased  = "checkpoint.released"
	EventCollected = "store.collected"
	EventChecked   = "store.checked"
	EventDamaged   = "store.damaged" // Verify met damage
)

func newID() string {
	var id [6]byte
	_, _ = rand.Read(id[:]) // never fails
	return hex.EncodeToString(id[:])
}

// MinPrefix is the fewest digits of an id that Find takes as its start.
const MinPrefix = 4

// Checkpoint is a workspace's files at one instant.
type Checkpoint struct {
	ID        string      `json:"id"`
	Workspace string      `json:"workspace"`
	Time      time.Time   `json:"time"`
	Label     string      `json:"label,omitempty"`
	Auto      bool        `json:"auto"` // made by Redoubt, and so subject to retention
	Root      tree.Digest `json:"root"`

	Files   int64 `json:"files"` // Files, Folders and Bytes are as the guest reported them
	Folders int64 `json:"-"`
	Bytes   int64 `json:"bytes"`
	Added   int64 `json:"added"` // bytes that it added to the store

	// The scope that it was scanned with.
	Hidden  wire.Texts `json:"hidden,omitempty"`
	Exclude wire.Texts `json:"exclude,omitempty"`
	Only    wire.Texts `json:"only,omitempty"`

	Skipped      []wire.Skipped `json:"skipped,omitempty"`
	SkippedTotal int            `json:"skipped_total,omitempty"`

	// Damaged says that the last Check found part of it missing.
	Damaged bool `json:"damaged,omitempty"`

	// Beside is nil if it holds only files.
	Beside *Beside `json:"beside,omitempty"`

	// WhyFull says why every file was looked at, if it was. It is set only by Save, and is not stored.
	WhyFull string `json:"-"`
	// adopted is the id of the one whose files it has, for its event.
	adopted string
}

// detail is the stored form of the fields that no query needs. It points into a
// Checkpoint, so that one list serves for writing and for reading.
type detail struct {
	Files        *int64          `json:"files"`
	Folders      *int64          `json:"folders"`
	Bytes        *int64          `json:"bytes"`
	Added        *int64          `json:"added"`
	Hidden       *wire.Texts     `json:"hidden"`
	Exclude      *wire.Texts     `json:"exclude"`
	Only         *wire.Texts     `json:"only"`
	Skipped      *[]wire.Skipped `json:"skipped"`
	SkippedTotal *int            `json:"skipped_total"`
	Beside       **Beside        `json:"beside"`
}

func (c *Checkpoint) detail() *detail {
	return &detail{&c.Files, &c.Folders, &c.Bytes, &c.Added, &c.Hidden, &c.Exclude, &c.Only, &c.Skipped, &c.SkippedTotal, &c.Beside}
}

// insert records a checkpoint that was found complete in that generation.
func (c *Checkpoint) insert(tx *eventlog.Tx, generation int64) error {
	encoded, err := json.Marshal(c.detail())
	if err != nil {
		return err
	}
	var trusted any = generation
	if len(c.Only) > 0 {
		trusted = nil // part of a workspace is a poor base for the next save
	}
	err = tx.Exec(`INSERT INTO checkpoints (id, workspace, time, label, auto, root, generation, damaged, detail)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		c.ID, c.Workspace, c.Time.UnixNano(), c.Label, c.Auto, c.Root[:], trusted, c.Damaged, string(encoded))
	if err != nil {
		return err
	}
	event := map[string]any{
		"id": c.ID, "label": c.Label, "auto": c.Auto, "root": c.Root,
		"files": c.Files, "bytes": c.Bytes, "added": c.Added, "skipped": c.SkippedTotal, "full_scan": c.WhyFull,
	}
	if c.adopted != "" {
		event["from"] = c.adopted
	}
	_, err = tx.Append(c.Workspace, EventSaved, event)
	return err
}

// selectCheckpoints returns the checkpoints that an SQL clause picks.
func selectCheckpoints(tx *eventlog.Tx, clause string, args ...any) (list []Checkpoint, err error) {
	err = tx.Query(`SELECT id, workspace, time, label, auto, root, damaged, detail FROM checkpoints `+clause,
		func(r eventlog.Row) error {
			c := Checkpoint{
				ID: r.Text(0), Workspace: r.Text(1), Time: time.Unix(0, r.Int(2)), Label: r.Text(3),
				Auto: r.Int(4) != 0, Root: scanDigest(r, 5), Damaged: r.Int(6) != 0,
			}
			if err := json.Unmarshal(r.Blob(7), c.detail()); err != nil {
				return fault.New(fault.Damaged, "read the record of checkpoint %s: %w", c.ID, err)
			}
			list = append(list, c)
			return nil
		}, args...)
	return list, err
}

func allCheckpoints(tx *eventlog.Tx) ([]Checkpoint, error) {
	return selectCheckpoints(tx, `ORDER BY seq`)
}

// List returns a workspace's checkpoints, or with "" all of them, oldest first.
func (s *Store) List(workspace string) (list []Checkpoint, err error) {
	err = s.db.Read(func(tx *eventlog.Tx) error {
		if workspace == "" {
			list, err = allCheckpoints(tx)
		} else {
			list, err = selectCheckpoints(tx, `WHERE workspace = ? ORDER BY seq`, workspace)
		}
		return err
	})
	return list, err
}

// CountAuto returns how many automatic checkpoints a workspace has.
func (s *Store) CountAuto(workspace string) (n int, err error) {
	err = s.db.Read(func(tx *eventlog.Tx) error {
		return tx.Query(`SELECT count(*) FROM checkpoints WHERE workspace = ? AND auto`, func(r eventlog.Row) error {
			n = int(r.Int(0))
			return nil
		}, workspace)
	})
	return n, err
}

// Find returns the workspace's checkpoint that has ref as its id, or else the
// newest with that label, or else the only one whose id starts with ref.
func (s *Store) Find(workspace, ref string) (found *Checkpoint, err error) {
	err = s.db.Read(func(tx *eventlog.Tx) error {
		found, err = find(tx, workspace, ref)
		return err
	})
	return found, err
}

func find(tx *eventlog.Tx, workspace, ref string) (*Checkpoint, error) {
	var here []*Checkpoint
	var elsewhere *Checkpoint
	if len(ref) >= MinPrefix {
		matches, err := selectCheckpoints(tx, `WHERE id >= ? AND id < ? ORDER BY id`, ref, ref+"\xff")
		if err != nil {
			return nil, err
		}
		for i := range matches {
			switch c := &matches[i]; {
			case c.Workspace != workspace:
				elsewhere = c
			case c.ID == ref:
				return c, nil
			default:
				here = append(here, c)
			}
		}
	}
	labelled, err := selectCheckpoints(tx, `WHERE workspace = ? AND label = ? AND label != '' ORDER BY seq DESC LIMIT 1`, workspace, ref)
	switch {
	case err != nil:
		return nil, err
	case len(labelled) == 1:
		return &labelled[0], nil
	case len(here) == 1:
		return here[0], nil
	case len(here) > 1:
		ids := make([]string, len(here))
		for i, c := range here {
			ids[i] = c.ID
		}
		return nil, fault.New(fault.Invalid, "%q could be checkpoint %s", ref, strings.Join(ids, " or ")).
			WithHint("give more digits of the id")
	case elsewhere != nil:
		return nil, fault.New(fault.NotFound, "checkpoint %s belongs to another workspace, %q", elsewhere.ID, elsewhere.Workspace).
			WithHint("run the command in that folder, or name it with --workspace")
	}
	return nil, fault.New(fault.NotFound, "no checkpoint %q in %q", ref, workspace).
		WithHint("`redoubt checkpoints` lists them; give a label, or at least %d digits of an id", MinPrefix)
}

// Drop forgets checkpoints, and ignores ids that are already gone. Their space
// returns at the next Collect.
func (*Store) Drop(tx *eventlog.Tx, ids []string) error {
	for _, id := range ids {
		err := tx.Query(`DELETE FROM checkpoints WHERE id = ? RETURNING workspace`, func(r eventlog.Row) error {
			_, err := tx.Append(r.Text(0), EventDropped, map[string]string{"id": id})
			return err
		}, id)
		if err != nil {
			return fmt.Errorf("drop checkpoint %s: %w", id, err)
		}
	}
	return nil
}

// Release leaves a workspace's checkpoints of one label to retention, under another.
func (*Store) Release(tx *eventlog.Tx, workspace, label, newLabel string) error {
	return tx.Query(`UPDATE checkpoints SET auto = 1, label = ? WHERE workspace = ? AND label = ? RETURNING id`, func(r eventlog.Row) error {
		_, err := tx.Append(workspace, EventReleased, map[string]string{"id": r.Text(0), "label": newLabel})
		return err
	}, newLabel, workspace, label)
}
