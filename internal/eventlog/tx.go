package eventlog

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/ncruces/go-sqlite3"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// Durability says what a committed transaction survives.
type Durability int

// The durabilities. A Durable transaction makes all earlier ones so too.
const (
	Logged  Durability = iota // kill -9; costs no fsync
	Durable                   // power loss as well

	unset Durability = -1
)

// maxStatements bounds the cache of prepared statements.
const maxStatements = 64

var errClosed = errors.New("the database is closed")

// Tx is a transaction. It is valid until the function that received it returns.
//
// Its methods take one SQL statement, whose arguments may be nil, bool, int,
// int64, string or []byte. A string may hold any bytes.
type Tx struct {
	db      *connection
	sandbox string
	forgot  bool
}

// Write runs fn as the only writer, and commits unless it returns an error.
func (db *DB) Write(d Durability, fn func(*Tx) error) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.write(d, fn)
}

func (db *DB) write(d Durability, fn func(*Tx) error) error {
	if err := db.repay(); err != nil {
		return err
	}
	return db.commit(d, fn)
}

func (db *DB) commit(d Durability, fn func(*Tx) error) error {
	if db.conn == nil {
		return errClosed
	}
	if d != db.durability {
		pragma := `PRAGMA synchronous = FULL`
		if d == Logged {
			pragma = `PRAGMA synchronous = NORMAL`
		}
		if err := db.conn.Exec(pragma); err != nil {
			return classify(err)
		}
		db.durability = d
	}
	tx := &Tx{db: db.connection, sandbox: db.sandbox}
	err := db.transact(tx, `BEGIN IMMEDIATE`, `COMMIT`, fn)
	if waiting := db.changed.Swap(nil); waiting != nil {
		close(*waiting)
	}
	switch db.writes++; {
	case tx.forgot:
		db.unerased = true
		db.trimWALWithin(db.erasePatience)
	// A reader that never ends costs one wait each time that the log doubles.
	case db.walPages >= max(db.starvedPages, 2*db.waitedAt):
		db.waitedAt = db.walPages
		db.trimWALWithin(db.readerPatience)
	// A write that ran out of space may have filled the disk with its own pages.
	case db.walPages >= db.walLimit(), db.unerased, fault.Is(err, fault.NoSpace):
		db.trimWAL()
	}
	return err
}

// Changed returns a channel that is closed after this connection's next Write.
// It knows nothing of other processes.
func (db *DB) Changed() <-chan struct{} {
	for {
		if waiting := db.changed.Load(); waiting != nil {
			return *waiting
		}
		db.changed.CompareAndSwap(nil, new(make(chan struct{})))
	}
}

// Read runs fn on a snapshot of the database. It holds up no other process.
func (db *DB) Read(fn func(*Tx) error) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.conn == nil {
		return errClosed
	}
	return db.transact(&Tx{db: db.connection}, `BEGIN`, `ROLLBACK`, fn)
}

func (db *DB) transact(tx *Tx, begin, end string, fn func(*Tx) error) error {
	if err := tx.Exec(begin); err != nil {
		return err
	}
	defer func() {
		if !db.conn.GetAutocommit() {
			_ = db.conn.Exec(`ROLLBACK`) // the error or panic that led here says more
		}
	}()
	if err := fn(tx); err != nil {
		return err
	}
	return tx.Exec(end)
}

// Exec runs a statement.
func (tx *Tx) Exec(sql string, args ...any) error {
	return tx.Query(sql, func(Row) error { return nil }, args...)
}

// Insert runs an INSERT and returns the new row's rowid.
func (tx *Tx) Insert(sql string, args ...any) (int64, error) {
	if err := tx.Exec(sql, args...); err != nil {
		return 0, err
	}
	return tx.db.conn.LastInsertRowID(), nil
}

// Query runs a statement and passes its rows to each, which may use tx.
func (tx *Tx) Query(sql string, each func(Row) error, args ...any) (err error) {
	stmt, err := tx.db.take(sql)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, tx.db.giveBack(sql, stmt)) }()
	if err := bind(stmt, args); err != nil {
		return fmt.Errorf("%s: %w", sql, err)
	}
	for stmt.Step() {
		if err := each(Row{stmt}); err != nil {
			return err
		}
	}
	return classify(stmt.Err())
}

// take returns a prepared statement. It leaves the cache while it is in use, so
// that a nested query with the same text gets another.
func (db *connection) take(sql string) (*sqlite3.Stmt, error) {
	if stmt, ok := db.statements[sql]; ok {
		delete(db.statements, sql)
		return stmt, nil
	}
	stmt, rest, err := db.conn.Prepare(sql)
	if err != nil {
		return nil, classify(err)
	}
	if stmt == nil || strings.TrimSpace(rest) != "" {
		return nil, errors.Join(fmt.Errorf("%q is not exactly one statement", sql), stmt.Close())
	}
	return stmt, nil
}

func (db *connection) giveBack(sql string, stmt *sqlite3.Stmt) error {
	if _, ok := db.statements[sql]; ok || len(db.statements) >= maxStatements {
		return classify(stmt.Close())
	}
	db.statements[sql] = stmt
	return classify(stmt.Reset())
}

func bind(stmt *sqlite3.Stmt, args []any) (err error) {
	// With too few, a cached statement would silently reuse its last arguments.
	if want := stmt.BindCount(); len(args) != want {
		return fmt.Errorf("got %d arguments, want %d", len(args), want)
	}
	for i := 0; i < len(args) && err == nil; i++ {
		switch v := args[i].(type) {
		case nil:
			err = stmt.BindNull(i + 1)
		case bool:
			err = stmt.BindBool(i+1, v)
		case int:
			err = stmt.BindInt(i+1, v)
		case int64:
			err = stmt.BindInt64(i+1, v)
		case string:
			err = stmt.BindText(i+1, v)
		case []byte:
			err = stmt.BindBlob(i+1, v)
		default:
			err = fmt.Errorf("argument %d has the unsupported type %T", i+1, v)
		}
	}
	return err
}

// Row is the current row of a query. Columns count from 0, NULL reads as the
// zero value, and what the methods return is the caller's to keep.
type Row struct{ stmt *sqlite3.Stmt }

// Int returns a column as a number.
func (r Row) Int(i int) int64 { return r.stmt.ColumnInt64(i) }

// Text returns a column as a string.
func (r Row) Text(i int) string { return r.stmt.ColumnText(i) }

// Blob returns a column as bytes.
func (r Row) Blob(i int) []byte { return r.stmt.ColumnBlob(i, nil) }
