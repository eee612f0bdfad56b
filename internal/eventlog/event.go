package eventlog

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Event is one row of the log. IDs rise in the order of commits.
type Event struct {
	ID        int64           `json:"id"`
	Time      time.Time       `json:"time"`
	Workspace string          `json:"workspace"` // "" if it concerns no single one
	Type      string          `json:"type"`
	Data      json.RawMessage `json:"data"`
	Sandbox   string          `json:"sandbox_id,omitempty"` // a gateway's id for the sandbox that it concerns
}

const eventColumns = `id, time, workspace, type, data, sandbox`

func scanEvent(r Row) Event {
	return Event{r.Int(0), time.Unix(0, r.Int(1)), r.Text(2), r.Text(3), r.Blob(4), r.Text(5)}
}

// Append adds an event, with data encoded as JSON, and returns its ID.
func (tx *Tx) Append(workspace, typ string, data any) (int64, error) {
	return tx.AppendFor(tx.sandbox, workspace, typ, data)
}

// AppendFor is Append for an event about that sandbox, whichever the DB is For.
func (tx *Tx) AppendFor(sandbox, workspace, typ string, data any) (int64, error) {
	encoded, err := json.Marshal(data)
	if err != nil {
		return 0, fmt.Errorf("encode event %s: %w", typ, err)
	}
	id, err := tx.Insert(`INSERT INTO events (time, workspace, type, data, sandbox) VALUES (?, ?, ?, ?, ?)`,
		time.Now().UnixNano(), workspace, typ, string(encoded), sandbox)
	if err == nil && id%batchSize == 0 {
		err = tx.index()
	}
	return id, err
}

// For marks the events that the transaction appends from here on as one sandbox's.
func (tx *Tx) For(sandbox string) { tx.sandbox = sandbox }

// EventPurged is all that Forget leaves of a sandbox. It has no data.
const EventPurged = "sandbox.purged"

// Rows are blanked, not deleted. Deleting would let their IDs be given again, and
// would move rows between pages, which leaves copies that secure_delete misses.
const blank = `UPDATE events SET time = 0, workspace = '', type = '', data = 'null', sandbox = '' WHERE `

// Blank is Forget for some events that are no sandbox's, with their attachments and the postings of some runs.
func (tx *Tx) Blank(events []int64, attachments []string, runs []int64) error {
	tx.forgot = true
	doomed := map[string]bool{}
	for _, name := range attachments {
		doomed[name] = true
	}
	for _, run := range runs {
		doomed[fmt.Sprint(postingPrefix, run)] = true
	}
	dir := tx.db.attachmentsOf("")
	entries, _ := os.ReadDir(dir) // there may be none
	for _, entry := range entries {
		if name, _, _ := strings.Cut(entry.Name(), "-"); doomed[name] {
			if err := os.RemoveAll(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	ids, _ := json.Marshal(events) // numbers
	return tx.Exec(blank+`sandbox = '' AND id IN (SELECT value FROM json_each(?))`, string(ids))
}

// Forget erases a sandbox's events and attachments so far. Once the transaction has committed, their
// bytes are in none of the database's files; or, if another process keeps a
// transaction open for long, once this connection writes after that.
func (tx *Tx) Forget(sandbox string) error {
	if sandbox == "" {
		return errors.New("no sandbox is named")
	}
	tx.forgot = true
	indexed, err := tx.indexed()
	if err != nil {
		return err
	}
	if err := cmp.Or(
		os.RemoveAll(tx.db.attachmentsOf(sandbox)),
		tx.Exec(blank+`id IN (SELECT value FROM event_index, json_each(ids) WHERE event_index.sandbox = ?)`, sandbox),
		tx.Exec(blank+`id >= ? AND sandbox = ?`, indexed*batchSize, sandbox),
		tx.Exec(`DELETE FROM event_index WHERE sandbox = ?`, sandbox),
	); err != nil {
		return err
	}
	_, err = tx.AppendFor(sandbox, "", EventPurged, nil)
	return err
}

// Filter selects events. The zero Filter selects them all.
type Filter struct {
	Workspace string // only this workspace's
	After     int64  // only those with a greater ID
	Last      int    // only the newest so many
	First     int    // only the oldest so many; it has no effect beside Last
}

// Events returns the events that f selects, oldest first.
func (db *DB) Events(f Filter) ([]Event, error) {
	order, limit := "DESC", f.Last
	if f.Last <= 0 {
		order, limit = "ASC", cmp.Or(f.First, -1) // SQLite's "no limit"
	}
	var events []Event
	err := db.Read(func(tx *Tx) error {
		return tx.Query(`SELECT `+eventColumns+` FROM events
			WHERE id > ? AND type != '' AND ? IN ('', workspace) ORDER BY id `+order+` LIMIT ?`, func(r Row) error {
			events = append(events, scanEvent(r))
			return nil
		}, f.After, f.Workspace, limit)
	})
	if err != nil {
		return nil, fmt.Errorf("read the event log: %w", err)
	}
	if f.Last > 0 {
		slices.Reverse(events)
	}
	return events, nil
}
