// Package eventlog is Redoubt's database: an append-only log of events, and the
// tables whose changes those events describe.
//
//	err := db.Write(eventlog.Logged, func(tx *eventlog.Tx) error {
//		if err := tx.Exec(`DELETE FROM workspaces WHERE path = ?`, path); err != nil {
//			return err
//		}
//		_, err := tx.Append(path, "workspace.forgotten", nil)
//		return err
//	})
//
// Any number of processes may use one database at once, provided that they are
// on one machine: SQLite's write-ahead log needs shared memory.
package eventlog

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

const (
	fileName = "redoubt.db"

	// busyTimeout is far longer than any transaction, so it runs out only when
	// a process was suspended in the middle of one.
	busyTimeout = time.Minute

	// maxWALPages trades two costs. A process that finds nobody else connected
	// reads the whole write-ahead log, and emptying the log takes three fsyncs.
	maxWALPages = 128
	// A connection that has made busyWrites will make more, and lets the log
	// grow further while it is open: the fsyncs would cost more than its writes.
	busyWrites, maxBusyWALPages = 64, 4096
	// The log can be emptied only while nobody reads it, which with many readers
	// is never. From starvedWALPages on, a writer waits for them.
	starvedWALPages = 4 * maxBusyWALPages
)

// DB is a connection to the database. It is safe for concurrent use, and runs
// one transaction at a time: a transaction's function must not call the DB.
type DB struct {
	*connection
	sandbox string // whom its events are about
}

// For returns the same connection, with the events that it appends marked as one
// sandbox's, or as nobody's. Closing either closes both.
func (db *DB) For(sandbox string) *DB { return &DB{db.connection, sandbox} }

// Sandbox returns what For was given.
func (db *DB) Sandbox() string { return db.sandbox }

type connection struct {
	path string
	// erasePatience is how long Forget waits for other connections' transactions.
	erasePatience time.Duration
	// readerPatience is how long a Write does, once the log has starvedPages.
	readerPatience time.Duration
	starvedPages   int
	readers        readers
	changed        atomic.Pointer[chan struct{}] // nil while nobody waits

	mu         sync.Mutex // guards the rest
	conn       *sqlite3.Conn
	statements map[string]*sqlite3.Stmt // prepared and idle, by their text
	durability Durability               // what conn is set to
	walPages   int                      // as of the last commit
	waitedAt   int                      // the log's pages when readers were last waited for in vain
	writes     int
	unerased   bool // the write-ahead log holds what Forget removed

	owed []func(*Tx) error // what Record has found no room for, oldest first
}

func (db *DB) walLimit() int {
	if db.writes > busyWrites {
		return maxBusyWALPages
	}
	return maxWALPages
}

// Open opens the database in stateDir, creating both if need be.
func Open(stateDir string) (*DB, error) {
	path, err := filepath.Abs(filepath.Join(stateDir, fileName))
	if err != nil {
		return nil, err
	}
	db := newDB(path)
	if err := db.open(); err != nil {
		_ = db.Close() // the first error says more
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	return db, nil
}

func newDB(path string) *DB {
	return &DB{connection: &connection{
		path: path, erasePatience: 5 * time.Second, readerPatience: 2 * time.Second, starvedPages: starvedWALPages,
		statements: map[string]*sqlite3.Stmt{}, durability: unset,
	}}
}

func (db *DB) open() error {
	if err := create(db.path); err != nil {
		return classify(err)
	}
	if err := db.connect(); err != nil {
		return classify(err)
	}
	if err := db.migrate(migrations()); err != nil {
		return err
	}
	// The driver gives these files the default mode, not the database's.
	return errors.Join(makePrivate(db.path+"-wal"), makePrivate(db.path+"-shm"))
}

func (db *DB) connect() (err error) {
	if db.conn, err = sqlite3.OpenFlags(db.path, sqlite3.OPEN_READWRITE); err != nil {
		return err
	}
	// By default the last connection to close moves the write-ahead log into
	// the database and deletes it, which would cost every command several fsyncs.
	if _, err := db.conn.Config(sqlite3.DBCONFIG_NO_CKPT_ON_CLOSE, true); err != nil {
		return err
	}
	if _, err := db.conn.FileControl("", sqlite3.FCNTL_PERSIST_WAL, true); err != nil {
		return err
	}
	db.conn.WALHook(func(_ *sqlite3.Conn, _ string, pages int) error {
		db.walPages = pages
		return nil
	})
	if err := db.conn.BusyTimeout(busyTimeout); err != nil {
		return err
	}
	pragmas := `PRAGMA secure_delete = ON` // rows hold the contents of small files
	if runtime.GOOS == "darwin" {          // where a plain fsync stops at the drive's cache
		pragmas += `; PRAGMA fullfsync = ON`
	}
	return db.conn.Exec(pragmas)
}

// create makes an empty, private database file unless there is one.
func create(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return f.Close()
}

func makePrivate(path string) error {
	info, err := os.Stat(path)
	if err != nil || info.Mode()&0o077 == 0 {
		return err
	}
	return os.Chmod(path, 0o600)
}

// Close closes the database. Closing it again does nothing.
func (db *DB) Close() error {
	db.readers.close()
	db.mu.Lock()
	defer db.mu.Unlock()
	_ = db.repay() // whoever recorded it has had the error
	if db.conn != nil && (db.walPages >= maxWALPages || db.unerased) {
		db.trimWAL()
	}
	for _, stmt := range db.statements {
		_ = stmt.Close() // would only repeat the error of its last run
	}
	err := db.conn.Close()
	db.conn, db.statements = nil, nil
	return classify(err)
}

// Sync makes every transaction that any process has committed so far Durable.
// Unlike a Write, it needs no free space.
func (db *DB) Sync() error {
	wal, err := os.Open(db.path + "-wal")
	if err != nil {
		return err
	}
	return classify(errors.Join(wal.Sync(), wal.Close()))
}

// Erase wipes the copies of deleted rows from the write-ahead log, unless another process is in a transaction.
func (db *DB) Erase() {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.conn != nil {
		db.trimWAL()
	}
}

// trimWAL moves the write-ahead log into the database and empties it. It waits
// for nobody, and a failure loses nothing: the next Write tries again.
func (db *DB) trimWAL() { db.trimWALWithin(0) }

func (db *DB) trimWALWithin(patience time.Duration) {
	db.walPages = 0
	_ = db.conn.BusyTimeout(patience)
	_, _, err := db.conn.WALCheckpoint("main", sqlite3.CHECKPOINT_TRUNCATE)
	if err == nil {
		db.unerased, db.waitedAt = false, 0
	}
	_ = db.conn.BusyTimeout(busyTimeout)
}

// MayHaveCommitted reports whether a commit that failed with err could still take effect. SQLite writes the
// whole transaction to its log before it syncs or indexes that, and may find it there after a crash.
func MayHaveCommitted(err error) bool {
	return !errors.Is(err, sqlite3.FULL) && !errors.Is(err, sqlite3.IOERR_WRITE)
}

// classify gives a code and a hint to the failures that a user can act on.
func classify(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, sqlite3.FULL), errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return fault.New(fault.NoSpace, "the disk that holds Redoubt's state is full: %w", err).
			WithHint("delete files that you do not need, or forget old runs with `redoubt gc --keep N`")
	case errors.Is(err, sqlite3.CORRUPT), errors.Is(err, sqlite3.NOTADB):
		return fault.New(fault.Damaged, "Redoubt's database is damaged: %w", err).
			WithHint("restore the state folder from a backup, or move it aside to start afresh")
	case errors.Is(err, sqlite3.BUSY):
		return fault.New(fault.Conflict, "another process keeps Redoubt's database locked: %w", err).
			WithHint("resume or end any suspended redoubt command")
	case errors.Is(err, sqlite3.READONLY), errors.Is(err, sqlite3.CANTOPEN):
		return fault.New(fault.Denied, "cannot write Redoubt's database: %w", err).
			WithHint("make all in the state folder yours to write, as after sudo it may not be; or set REDOUBT_HOME to another")
	case errors.Is(err, sqlite3.IOERR):
		return fault.New(fault.Internal, "the disk that holds Redoubt's state has failed: %w", err).
			WithHint("check that it is local and sound, and then run `redoubt fsck`")
	}
	return err
}
