package eventlog

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"
)

// Event is one row of the log. IDs rise in the order of commits.
type Event struct {
	ID        int64           `json:"id"`
	Time      time.Time       `json:"time"`
	Workspace string          `json:"workspace"` // "" if it concerns no single one
	Type      string          `json:"type"`
	Data      json.RawMessage `json:"data"`
}

// Append adds an event, with data encoded as JSON, and returns its ID.
func (tx *Tx) Append(workspace, typ string, data any) (int64, error) {
	encoded, err := json.Marshal(data)
	if err != nil {
		return 0, fmt.Errorf("encode event %s: %w", typ, err)
	}
	return tx.Insert(`INSERT INTO events (time, workspace, type, data) VALUES (?, ?, ?, ?)`,
		time.Now().UnixNano(), workspace, typ, string(encoded))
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
		return tx.Query(`SELECT id, time, workspace, type, data FROM events
			WHERE id > ? AND ? IN ('', workspace) ORDER BY id `+order+` LIMIT ?`, func(r Row) error {
			events = append(events, Event{r.Int(0), time.Unix(0, r.Int(1)), r.Text(2), r.Text(3), r.Blob(4)})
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
