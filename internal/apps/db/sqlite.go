package db

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/ext/fts5"
	"github.com/ncruces/go-sqlite3/ext/rtree"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// sqliteFile is a database's path, from the workspace.
type sqliteFile string

// locate returns the path with no link in it, beside which SQLite keeps its other files.
func (f sqliteFile) locate(flag int) (string, error) {
	name := string(f)
	if name == ":memory:" {
		return "", fault.New(fault.Invalid, "a database in memory would end with the call").WithHint("name a file, such as /tmp/scratch.db")
	} else if strings.HasPrefix(name, "~/") {
		name = os.Getenv("HOME") + name[1:]
	}
	name, err := filepath.Abs(name)
	if err != nil {
		return "", err
	}
	// SQLite's own error does not say why.
	info, err := os.Stat(name)
	switch {
	case err == nil && !info.Mode().IsRegular():
		return "", fault.New(fault.Invalid, "%s is not a file", string(f))
	case errors.Is(err, fs.ErrNotExist) && flag == os.O_RDWR:
		if err = syscall.Access(filepath.Dir(name), 2); err == nil {
			return name, nil
		}
	case err == nil:
		var file *os.File
		if file, err = os.OpenFile(name, flag, 0); err == nil {
			_ = file.Close()
			return filepath.EvalSymlinks(name)
		}
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	failure := fault.New(fault.Denied, "open %s: %w", string(f), errno)
	if failure.Target = []byte(name); !errors.Is(errno, fs.ErrPermission) && errno != syscall.EROFS {
		failure.Code = fault.NotFound
	}
	return "", failure
}

// connect gives work a connection that stops when ctx ends.
func connect(ctx context.Context, name, options string, flags sqlite3.OpenFlag, work func(*sqlite3.Conn) error) error {
	uri := url.URL{Scheme: "file", Path: name, RawQuery: options}
	conn, err := sqlite3.OpenFlags(uri.String(), flags|sqlite3.OPEN_URI)
	if err != nil {
		return err
	}
	conn.SetInterrupt(ctx)
	if err = conn.BusyTimeout(time.Hour); err == nil {
		err = withinMemory(conn, work)
	}
	conn.SetInterrupt(context.WithoutCancel(ctx))
	return errors.Join(err, conn.Close())
}

// withinMemory turns the driver's panic for want of memory into an error. SQLite has rolled the statement back by then.
func withinMemory(conn *sqlite3.Conn, work func(*sqlite3.Conn) error) (err error) {
	defer func() {
		if cause := recover(); fmt.Sprint(cause) == "sqlite3: out of memory" { // its value is not exported
			err = fault.New(fault.TooLarge, "the statement needs more than SQLite's 256 MiB of memory").
				WithHint("have it sort or hold less, or use a program in the sandbox")
		} else if cause != nil {
			panic(cause)
		}
	}()
	return work(conn)
}

// extend adds the modules that other builds of SQLite have, and that an ordinary table's triggers may need.
// It reads the database, and so comes after the choice of how to lock that.
func extend(conn *sqlite3.Conn) error { return errors.Join(fts5.Register(conn), rtree.Register(conn)) }

// read gives work a connection that can change nothing. It may call it more than once.
func (f sqliteFile) read(ctx context.Context, work func(*sqlite3.Conn) error) error {
	name, err := f.locate(os.O_RDONLY)
	if err != nil {
		return err
	}
	guarded := func(conn *sqlite3.Conn) error {
		conn.Limit(sqlite3.LIMIT_ATTACHED, 0) // which VACUUM INTO needs too
		if err := errors.Join(conn.Exec("PRAGMA query_only = on; PRAGMA temp_store = memory"), extend(conn), conn.SetAuthorizer(onlyReads)); err != nil {
			return err
		}
		return work(conn)
	}
	for ctx.Err() == nil {
		before, atRest := restingState(name)
		if !atRest {
			return connect(ctx, name, "", sqlite3.OPEN_READONLY, guarded)
		}
		err := readAtRest(ctx, name, guarded)
		if after, still := restingState(name); still && after == before {
			return err
		}
	}
	return ctx.Err()
}

// onlyReads refuses what a read-only connection would still do. Writes need no refusing here, and
// must not get it: a virtual table prepares some that it never runs.
func onlyReads(action sqlite3.AuthorizerActionCode, name, argument, _, _ string) sqlite3.AuthorizerReturnCode {
	asking := []string{
		"foreign_key_check", "foreign_key_list", "index_info", "index_list", "index_xinfo", "integrity_check", "quick_check",
		"table_info", "table_list", "table_xinfo",
	}
	sets := action == sqlite3.AUTH_PRAGMA && argument != "" && !slices.Contains(asking, strings.ToLower(name))
	if sets || action == sqlite3.AUTH_ATTACH || action == sqlite3.AUTH_DETACH {
		return sqlite3.AUTH_DENY
	}
	return sqlite3.AUTH_OK
}

// onlyLasting refuses what would end with the connection.
func onlyLasting(action sqlite3.AuthorizerActionCode, name, argument, _, _ string) sqlite3.AuthorizerReturnCode {
	stored := []string{
		"application_id", "auto_vacuum", "encoding", "incremental_vacuum", "journal_mode", "optimize", "page_size", "user_version", "wal_checkpoint",
	}
	if action == sqlite3.AUTH_TRANSACTION || action == sqlite3.AUTH_SAVEPOINT {
		return sqlite3.AUTH_DENY
	} else if action == sqlite3.AUTH_PRAGMA && slices.Contains(stored, strings.ToLower(name)) {
		return sqlite3.AUTH_OK
	}
	return onlyReads(action, name, argument, "", "")
}

// prepare returns a query's one statement, which the caller must close.
func prepare(conn *sqlite3.Conn, s wire.Statement) (*sqlite3.Stmt, error) {
	stmt, tail, err := conn.Prepare(s.Query)
	if err != nil {
		return nil, err
	} else if stmt == nil {
		return nil, errNoQuery()
	}
	// Only to prepare a pragma can carry it out, so the rest may do nothing at all.
	_ = conn.SetAuthorizer(func(sqlite3.AuthorizerActionCode, string, string, string, string) sqlite3.AuthorizerReturnCode {
		return sqlite3.AUTH_DENY
	})
	if next, _, err := conn.Prepare(tail); next != nil || err != nil {
		return nil, errors.Join(errSeveral(), next.Close(), stmt.Close())
	}
	if err = checkArgs(stmt.BindCount(), s.Args); err == nil {
		err = bind(stmt, s.Args)
	}
	if err != nil {
		return nil, errors.Join(err, stmt.Close())
	}
	return stmt, nil
}

func bind(stmt *sqlite3.Stmt, args []json.RawMessage) (err error) {
	for i, raw := range args {
		switch value := argument(raw).(type) {
		case bool:
			err = stmt.BindBool(i+1, value)
		case string:
			err = stmt.BindText(i+1, value)
		case []byte:
			err = stmt.BindBlob(i+1, value)
		case json.Number:
			if n, notWhole := value.Int64(); notWhole == nil {
				err = stmt.BindInt64(i+1, n)
			} else {
				f, _ := value.Float64() // out of range, it is an infinity
				err = stmt.BindFloat(i+1, f)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f sqliteFile) query(ctx context.Context, s wire.Statement, maxRows int) (t *table, err error) {
	err = f.read(ctx, func(conn *sqlite3.Conn) error {
		stmt, err := prepare(conn, s)
		if err != nil {
			return err
		}
		defer stmt.Close()
		if !stmt.ReadOnly() || stmt.ColumnCount() == 0 {
			return errNotARead("SQLite says that this statement is none")
		} else if err := conn.SetAuthorizer(onlyReads); err != nil {
			return err
		}
		t = newTable(columnsOf(conn, stmt), maxRows)
		for stmt.Step() {
			if added, err := t.add(func(i int) any { return valueOf(stmt, i) }); !added {
				return err
			}
		}
		return stmt.Err()
	})
	if errors.Is(err, sqlite3.AUTH) || errors.Is(err, sqlite3.READONLY) {
		return nil, errNotARead(err.Error())
	}
	return t, err
}

func columnsOf(conn *sqlite3.Conn, stmt *sqlite3.Stmt) []wire.ResultColumn {
	columns := make([]wire.ResultColumn, stmt.ColumnCount())
	for i := range columns {
		columns[i] = wire.ResultColumn{Name: stmt.ColumnName(i), DatabaseType: stmt.ColumnDeclType(i), Nullable: true}
		if from := stmt.ColumnTableName(i); from != "" {
			_, _, notNull, _, _, _ := conn.TableColumnMetadata(stmt.ColumnDatabaseName(i), from, stmt.ColumnOriginName(i))
			columns[i].Nullable = !notNull
		}
	}
	return columns
}

func valueOf(stmt *sqlite3.Stmt, i int) any {
	switch stmt.ColumnType(i) {
	case sqlite3.INTEGER:
		return integer(stmt.ColumnInt64(i))
	case sqlite3.FLOAT:
		return float(stmt.ColumnFloat(i))
	case sqlite3.TEXT:
		return wire.Text(stmt.ColumnText(i))
	case sqlite3.BLOB:
		return blobOf(stmt.ColumnRawBlob(i))
	default:
		return nil
	}
}

func (f sqliteFile) execute(ctx context.Context, s wire.Statement) (affected int64, err error) {
	name, err := f.locate(os.O_RDWR)
	if err != nil {
		return 0, err
	}
	_, absent := os.Lstat(name)
	err = connect(ctx, name, "", sqlite3.OPEN_READWRITE|sqlite3.OPEN_CREATE, func(conn *sqlite3.Conn) error {
		if err := errors.Join(extend(conn), conn.SetAuthorizer(onlyLasting)); err != nil {
			return err
		}
		stmt, err := prepare(conn, s)
		if errors.Is(err, sqlite3.AUTH) {
			return errFleeting()
		} else if err != nil {
			return err
		}
		defer stmt.Close()
		if stmt.ReadOnly() && stmt.ColumnCount() > 0 {
			return errOnlyReads()
		} else if err := conn.SetAuthorizer(nil); err != nil {
			return err
		}
		err = stmt.Exec()
		affected = conn.Changes()
		return err
	})
	if info, statErr := os.Lstat(name); err != nil && absent != nil && statErr == nil && info.Mode().IsRegular() && info.Size() == 0 {
		_ = os.Remove(name) // a misspelt name leaves no empty database
	}
	return affected, err
}

const (
	// The columns of a virtual table are known only to its module, and a view's may no longer be there.
	sqliteTables  = `SELECT json_object('name', name, 'ddl', sql) FROM sqlite_schema WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY name`
	sqliteColumns = `SELECT json_object('name', name, 'type', type, 'nullable', json(iif("notnull", 'false', 'true')), 'default', dflt_value,
		'primary_key', json(iif(pk, 'true', 'false'))) FROM pragma_table_xinfo(?) WHERE hidden != 1 ORDER BY cid`
	sqliteIndexes = `SELECT json_object('table', t.name, 'name', i.name, 'unique', json(iif(i."unique", 'true', 'false')),
		'primary', json(iif(i.origin = 'pk', 'true', 'false')), 'ddl', (SELECT sql FROM sqlite_schema WHERE type = 'index' AND name = i.name),
		'columns', json((SELECT json_group_array(name ORDER BY seqno) FROM pragma_index_info(i.name) WHERE name IS NOT NULL)))
		FROM sqlite_schema t, pragma_index_list(t.name) i WHERE t.type = 'table' AND t.rootpage > 0 ORDER BY t.name, i.name`
)

func (f sqliteFile) describe(ctx context.Context) (schema wire.DBSchema, err error) {
	err = f.read(ctx, func(conn *sqlite3.Conn) (err error) {
		each := func(query string, take func([]byte) error) error { return eachObject(conn, query, take) }
		schema, err = catalog(each, sqliteTables, sqliteIndexes)
		for i := range schema.Tables {
			t := &schema.Tables[i]
			t.Columns = []wire.DBColumn{}
			if failure := eachObject(conn, sqliteColumns, appendTo(&t.Columns), t.Name); err == nil && !errors.Is(failure, sqlite3.ERROR) {
				err = failure
			}
		}
		return err
	})
	return schema, err
}

func eachObject(conn *sqlite3.Conn, query string, take func([]byte) error, args ...string) error {
	stmt, _, err := conn.Prepare(query)
	if err != nil {
		return err
	}
	defer stmt.Close()
	for i, arg := range args {
		if err := stmt.BindText(i+1, arg); err != nil {
			return err
		}
	}
	for stmt.Step() {
		if err := take(stmt.ColumnRawText(0)); err != nil {
			return err
		}
	}
	return stmt.Err()
}
