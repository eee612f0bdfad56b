// Package db is the built-in app that queries SQLite and PostgreSQL.
//
//	db.Handle(table)
//
// Each call opens its database and closes it again, since a restore may replace the file.
// The database itself keeps a read from writing. It does not keep a PostgreSQL role
// from what is no write to it, such as calling dblink or pg_terminate_backend.
package db

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// database is one dialect's way to one database.
type database interface {
	describe(ctx context.Context) (wire.DBSchema, error)
	query(ctx context.Context, s wire.Statement, maxRows int) (*table, error)
	execute(ctx context.Context, s wire.Statement) (affected int64, err error)
}

// Handle adds the primitives to a table.
func Handle(handlers wire.LineHandlers) {
	wire.DescribeDB.HandleLine(handlers, describe)
	wire.ReadDB.HandleLine(handlers, query)
	wire.ExecuteDB.HandleLine(handlers, execute)
	wire.QueryDB.HandleLine(handlers, func(ctx context.Context, p wire.QueryParams) ([]json.RawMessage, error) {
		result, err := query(ctx, p)
		return result.Rows, err
	})
}

func describe(ctx context.Context, p wire.DBParams) (schema wire.DBSchema, err error) {
	err = use(ctx, p, func(ctx context.Context, d database, dialect string) (err error) {
		schema, err = d.describe(ctx)
		schema.Dialect = dialect
		return err
	})
	return schema, err
}

func query(ctx context.Context, p wire.QueryParams) (result wire.QueryResult, err error) {
	if p.MaxRows < 0 {
		return result, fault.New(fault.Invalid, "max_rows is negative")
	} else if err := checkQuery(p.Query); err != nil {
		return result, err
	}
	err = use(ctx, p.DBParams, func(ctx context.Context, d database, dialect string) error {
		t, err := d.query(ctx, p.Statement, min(cmp.Or(p.MaxRows, wire.MaxRows), wire.MaxRows))
		if err == nil {
			result = wire.QueryResult{Dialect: dialect, Columns: t.columns, Rows: t.rows, RowCount: len(t.rows), Limited: t.limited, Query: p.Query}
		}
		return err
	})
	return result, err
}

func execute(ctx context.Context, s wire.Statement) (result wire.Executed, err error) {
	if err := checkQuery(s.Query); err != nil {
		return result, err
	}
	err = use(ctx, s.DBParams, func(ctx context.Context, d database, dialect string) error {
		affected, err := d.execute(ctx, s)
		result = wire.Executed{Dialect: dialect, Query: s.Query, RowsAffected: affected}
		return err
	})
	return result, err
}

func checkQuery(query string) error {
	if strings.TrimSpace(query) == "" {
		return errNoQuery()
	} else if strings.ContainsRune(query, 0) {
		return fault.New(fault.Invalid, "the query holds a zero byte").WithHint("pass such a value in args")
	}
	return nil
}

// use gives work a database, and the call's time.
func use(ctx context.Context, p wire.DBParams, work func(ctx context.Context, d database, dialect string) error) error {
	if p.TimeoutS < 0 {
		return fault.New(fault.Invalid, "timeout_s is negative")
	}
	d, dialect, err := find(p.Connection)
	if err != nil {
		return err
	}
	timeout := cmp.Or(wire.Seconds(&p.TimeoutS), wire.AppTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout,
		fault.New(fault.TimedOut, "the statement was stopped after %v", timeout).WithHint("give a longer timeout_s"))
	defer cancel()
	if err := work(ctx, d, dialect); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

func find(c wire.DBConnection) (d database, dialect string, err error) {
	dialect = strings.ToLower(c.Dialect)
	source := cmp.Or(c.Path, c.DSN)
	if dialect != wire.SQLite && dialect != "sqlite3" {
		source = cmp.Or(c.DSN, c.Path)
	}
	if source == "" && c.DSNEnv != "" {
		if source = os.Getenv(c.DSNEnv); source == "" {
			return nil, "", fault.New(fault.Invalid, "the variable that dsn_env names is not set in the sandbox").WithHint("pass it with the option env")
		}
	}
	if source = cmp.Or(source, os.Getenv("PB_DB_DSN"), os.Getenv("DATABASE_URL"), os.Getenv("DB_DSN")); source == "" {
		return nil, "", fault.New(fault.Invalid, "connection is required").WithHint("give a path for SQLite, or a dsn or a dsn_env for PostgreSQL")
	}
	named := strings.HasPrefix(source, "sqlite:") || strings.HasPrefix(source, "file:")
	switch {
	case dialect == wire.SQLite || dialect == "sqlite3" || dialect == "" && (source == c.Path || named):
		if source != c.Path {
			source, err = pathIn(source)
		}
		return sqliteFile(source), wire.SQLite, err
	case dialect == wire.Postgres || dialect == "postgresql" || dialect == "":
		d, err = parseDSN(source)
		return d, wire.Postgres, err
	}
	return nil, "", fault.New(fault.Invalid, "the dialect is %.40q", c.Dialect).WithHint("give sqlite or postgres")
}

// pathIn returns the file that a DSN names. What is no such DSN may hold a password, and must not become a file's name.
func pathIn(dsn string) (string, error) {
	name, _, _ := strings.Cut(dsn, "?")
	for _, scheme := range []string{"sqlite:///", "sqlite:", "file://", "file:"} {
		if rest, ok := strings.CutPrefix(name, scheme); ok {
			name = rest
			break
		}
	}
	if wire.LooksLikeDSN(name) {
		return "", fault.New(fault.Invalid, "the DSN names no SQLite file").WithHint("give a path, or the dialect postgres")
	}
	return name, nil
}

func errNoQuery() error { return fault.New(fault.Invalid, "query is required") }

func errSeveral() error {
	return fault.New(fault.Invalid, "the query has more than one statement").WithHint("make a call for each")
}

func errNotARead(why string) error {
	return fault.New(fault.Invalid, "only a read-only query is allowed here: %s", why).WithHint("to change the database, call %s", wire.ExecuteDB.Name)
}

func errOnlyReads() error {
	return fault.New(fault.Invalid, "the statement is a query that changes no data").WithHint("to get its rows, call %s", wire.QueryDB.Name)
}

func errFleeting() error {
	return fault.New(fault.Invalid, "the statement would have no effect on the next, as each call has a connection of its own and is committed at once").
		WithHint("for a transaction or a setting, use a program in the sandbox; a checkpoint can take back changes to a SQLite file in the workspace")
}

func checkArgs(want int, args []json.RawMessage) error {
	if want != len(args) {
		return fault.New(fault.Invalid, "the statement has %d placeholders, and there are %d args", want, len(args))
	}
	return nil
}
