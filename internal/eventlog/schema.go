package eventlog

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// migrations returns the scripts that each take the database to the next format
// version, starting from an empty one. A released script never changes.
func migrations() []string { return []string{version1, version2} }

// SQLite parses the schema whenever a command starts, so it is kept small.
// Times are Unix nanoseconds. Package checkpoint explains its four tables.
const version1 = `
CREATE TABLE events (id INTEGER PRIMARY KEY, time INTEGER NOT NULL, workspace TEXT NOT NULL, type TEXT NOT NULL, data TEXT NOT NULL);

CREATE TABLE changes (id INTEGER PRIMARY KEY AUTOINCREMENT, workspace TEXT NOT NULL, kind TEXT NOT NULL, state TEXT NOT NULL, started INTEGER NOT NULL, before TEXT, after TEXT, detail TEXT NOT NULL);
CREATE INDEX changes_by_workspace ON changes (workspace, kind);
CREATE INDEX open_changes ON changes (workspace) WHERE state = 'open';
CREATE TABLE workspaces (path TEXT PRIMARY KEY, covers TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE checkpoints (seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, workspace TEXT NOT NULL, time INTEGER NOT NULL, label TEXT NOT NULL, auto INTEGER NOT NULL, root BLOB NOT NULL, generation INTEGER, damaged INTEGER NOT NULL, detail TEXT NOT NULL);
CREATE INDEX checkpoints_by_workspace ON checkpoints (workspace);
CREATE TABLE objects (digest BLOB PRIMARY KEY, pack INTEGER NOT NULL, start INTEGER NOT NULL, stored INTEGER NOT NULL, size INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE packs (id INTEGER PRIMARY KEY, size INTEGER NOT NULL, data BLOB);
CREATE TABLE store (generation INTEGER NOT NULL, dropped INTEGER NOT NULL, dropped_bytes INTEGER NOT NULL, dropped_since INTEGER);
INSERT INTO store VALUES (0, 0, 0, NULL);
CREATE TRIGGER dropping AFTER DELETE ON checkpoints BEGIN UPDATE store SET dropped = dropped + 1, dropped_since = coalesce(dropped_since, unixepoch()), dropped_bytes = dropped_bytes + iif(json_valid(old.detail), coalesce(old.detail ->> 'added', 0), 0); END;
`

// Version 2 only adds, and rewrites no row. So it is quick on a long log, and a process
// of version 1 that has the database open goes on working. index.go explains event_index.
const version2 = `
ALTER TABLE events ADD COLUMN sandbox TEXT NOT NULL DEFAULT '';
CREATE TABLE event_index (sandbox, batch, type, method, marks, ids, PRIMARY KEY (sandbox, batch, type, method, marks)) WITHOUT ROWID;

CREATE TABLE sandboxes (id TEXT PRIMARY KEY, name TEXT UNIQUE, status TEXT NOT NULL, record TEXT NOT NULL, state TEXT NOT NULL);
CREATE TABLE tokens (hash BLOB PRIMARY KEY, id TEXT NOT NULL UNIQUE, sandbox TEXT NOT NULL, label TEXT NOT NULL, created INTEGER NOT NULL);
`

// migrate brings the database to the format version that scripts end at.
func (db *DB) migrate(scripts []string) error {
	version, err := (&Tx{db: db.connection}).version(len(scripts))
	if err != nil || version == len(scripts) {
		return err
	}
	if err := db.enableWAL(); err != nil {
		return err
	}
	return db.Write(Logged, func(tx *Tx) error {
		version, err := tx.version(len(scripts)) // another process may have been first
		for ; err == nil && version < len(scripts); version++ {
			err = classify(db.conn.Exec(fmt.Sprintf("%s; PRAGMA user_version = %d", scripts[version], version+1)))
		}
		return err
	})
}

// version returns the database's format version, and refuses one after newest.
func (tx *Tx) version(newest int) (version int, err error) {
	err = tx.Query(`PRAGMA user_version`, func(r Row) error {
		version = int(r.Int(0))
		return nil
	})
	if version < 0 || version > newest {
		return 0, fault.New(fault.Unsupported, "a newer Redoubt wrote this database: it has format version %d, and this one reads up to %d", version, newest).
			WithHint("upgrade Redoubt, or set REDOUBT_HOME to another folder")
	}
	return version, err
}

// enableWAL has its own retry loop. Changing the journal mode upgrades a read
// lock, and there SQLite fails at once rather than risk a deadlock by waiting.
func (db *DB) enableWAL() error {
	deadline := time.Now().Add(busyTimeout)
	for {
		err := db.conn.Exec(`PRAGMA journal_mode = WAL`)
		if !errors.Is(err, sqlite3.BUSY) || time.Now().After(deadline) {
			return classify(err)
		}
		time.Sleep(rand.N(5 * time.Millisecond))
	}
}
