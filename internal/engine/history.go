package engine

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// The kinds of change. These and the states are stored.
const (
	KindRun     = "run"
	KindUndo    = "undo"
	KindRedo    = "redo"
	KindRestore = "restore"
	KindMerge   = "merge"
)

// The states of a change.
const (
	stateOpen      = "open"      // in progress, or its process died
	stateDone      = "done"      // it changed the workspace
	stateUnchanged = "unchanged" // it changed nothing
	stateUnsaved   = "unsaved"   // it ran without checkpoints
	stateTakenBack = "taken back"
)

// isOpen is a condition with the state spelt out, which lets SQLite use the index of those rows.
const isOpen = `state = '` + stateOpen + `'`

// change is a row of a workspace's history: something that led from one checkpoint to another.
type change struct {
	id                     int64
	workspace, kind, state string
	started                time.Time
	before, after          string // both empty for a run without checkpoints
	detail
}

type detail struct {
	// Of a run.
	Argv     wire.Texts `json:"argv,omitempty"`
	Writable wire.Texts `json:"writable,omitempty"`
	// Of a kept sandbox: its guest's folder, and the name of its family's if it has had forks.
	Guest  wire.Text `json:"guest,omitempty"`
	Family string    `json:"family,omitempty"`
	// Bare says that it had no defaults, and so could write only there.
	Bare bool `json:"bare,omitempty"`
	// While it is open: what was protected at its start, to find what it added should it be
	// cut off; whether that has been looked for; and what was reported.
	Guarded  wire.Texts `json:"guarded,omitempty"`
	Audited  bool       `json:"audited,omitempty"`
	Reported wire.Texts `json:"reported,omitempty"`
	// Pinned are the checkpoints that its open transactions would go back to. Only repin writes them.
	Pinned []string `json:"pinned,omitempty"`
	// Spared are paths that a merge or a restore leaves alone, as its target was made where nothing protected them.
	Spared wire.Texts `json:"spared,omitempty"`
	// Unspared are paths that it does not, even within those.
	Unspared wire.Texts `json:"unspared,omitempty"`
	// Doubt says why some of the change may be someone else's work.
	Doubt string `json:"doubt,omitempty"`

	// Of the other kinds: enough to plan it again. An empty Base means before.
	Subject int64      `json:"subject,omitempty"`
	Base    string     `json:"base,omitempty"`
	Target  string     `json:"target,omitempty"`
	Only    wire.Texts `json:"only,omitempty"`
	Force   bool       `json:"force,omitempty"`
	// EndOnly is set if an undo's target is a checkpoint from the middle of its subject.
	EndOnly bool `json:"end_only,omitempty"`
	// Sources leaves out .git, and what git ignores.
	Sources bool `json:"sources,omitempty"`
}

// Why a change may hold more than its own work.
const (
	doubtTyped   = "was interactive"
	doubtKilled  = "was cut off"
	doubtUnsaved = "could not be saved when it ended"
	doubtOverlap = "overlapped with another"
)

func (c *change) insert(tx *eventlog.Tx) (err error) {
	encoded, err := json.Marshal(c.detail)
	if err != nil {
		return err
	}
	c.state, c.started = stateOpen, time.Now()
	c.id, err = tx.Insert(`INSERT INTO changes (workspace, kind, state, started, before, detail) VALUES (?, ?, ?, ?, ?, ?)`,
		c.workspace, c.kind, c.state, c.started.UnixNano(), c.before, string(encoded))
	return err
}

func (c *change) update(tx *eventlog.Tx) error {
	encoded, err := json.Marshal(c.detail)
	if err != nil {
		return err
	}
	return tx.Exec(`UPDATE changes SET state = ?, after = ?, detail = ? WHERE id = ?`, c.state, c.after, string(encoded), c.id)
}

// reach records how far an open run has come.
func (c *change) reach(tx *eventlog.Tx, cp *checkpoint.Checkpoint) error {
	return tx.Exec(`UPDATE changes SET after = ? WHERE id = ?`, cp.ID, c.id)
}

func (c *change) remove(tx *eventlog.Tx) error {
	return tx.Exec(`DELETE FROM changes WHERE id = ?`, c.id)
}

// changes returns the rows that match a condition, newest first.
func (e *Engine) changes(where string, args ...any) (list []*change, err error) {
	err = e.db.Read(func(tx *eventlog.Tx) error {
		list, err = queryChanges(tx, where, args...)
		return err
	})
	return list, err
}

// queryChanges sorts by +id, or SQLite would read the whole table in its order and use no index.
func queryChanges(tx *eventlog.Tx, where string, args ...any) (list []*change, err error) {
	err = tx.Query(`SELECT id, workspace, kind, state, started, before, after, detail FROM changes WHERE `+where+` ORDER BY +id DESC`,
		func(r eventlog.Row) error {
			c := &change{id: r.Int(0), workspace: r.Text(1), kind: r.Text(2), state: r.Text(3),
				started: time.Unix(0, r.Int(4)), before: r.Text(5), after: r.Text(6)}
			list = append(list, c)
			return json.Unmarshal(r.Blob(7), &c.detail)
		}, args...)
	return list, err
}

// newest returns the workspace's last change that is of one of the kinds and in one of the states, or nil.
func (e *Engine) newest(workspace string, kinds, states []string) (*change, error) {
	list, err := e.changes(`workspace = ?`, workspace)
	for _, c := range list {
		if slices.Contains(kinds, c.kind) && slices.Contains(states, c.state) {
			return c, err
		}
	}
	return nil, err
}

// remember keeps what a sandbox's search found, for the next one's.
func remember(tx *eventlog.Tx, workspace string, found []string) error {
	encoded, err := json.Marshal(wire.Texts(found))
	if err != nil {
		return err
	}
	return tx.Exec(`INSERT INTO workspaces VALUES (?1, ?2) ON CONFLICT DO UPDATE SET covers = ?2 WHERE covers != ?2`, workspace, string(encoded))
}

// remembered ignores errors: a run that cannot use the database fails before it starts.
func (e *Engine) remembered(workspace string) []string {
	var found wire.Texts
	if e.openLog() == nil {
		_ = e.db.Read(func(tx *eventlog.Tx) error {
			return tx.Query(`SELECT covers FROM workspaces WHERE path = ?`,
				func(r eventlog.Row) error { return json.Unmarshal(r.Blob(0), &found) }, workspace)
		})
	}
	return found
}

// dropUnfinished forgets what was open in a workspace that has gone, but for one run.
func (e *Engine) dropUnfinished(key string, run int64) error {
	return e.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error {
		return tx.Exec(`DELETE FROM changes WHERE `+isOpen+` AND workspace = ? AND id != ?`, key, run)
	})
}

// String names a change for people.
func (c *change) String() string {
	switch c.kind {
	case KindUndo:
		if c.EndOnly {
			return fmt.Sprintf("the undo of the end of run %d", c.Subject)
		}
		return fmt.Sprintf("the undo of run %d", c.Subject)
	case KindRestore:
		return "the restore of checkpoint " + c.Target
	case KindMerge:
		return "the merge of checkpoint " + c.Target
	case KindRedo:
		return "a redo"
	}
	return fmt.Sprintf("run %d (%s)", c.id, printable.Command(c.Argv, 60))
}
