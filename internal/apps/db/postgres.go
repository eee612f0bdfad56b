package db

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// closePatience is how long a server has to take note that a call has ended.
const closePatience = 5 * time.Second

// server is a PostgreSQL database.
type server struct{ config *pgconn.Config }

func parseDSN(dsn string) (server, error) {
	config, err := pgconn.ParseConfig(dsn)
	// Neither that error nor a setting that was misread may be shown: it could be part of the password.
	_, rest, isURL := strings.Cut(dsn, "://")
	rest, _, _ = strings.Cut(rest, "?")
	_, database, _ := strings.Cut(rest, "/")
	if err != nil || isURL && strings.Contains(database, "@") {
		return server{}, fault.New(fault.Invalid, "the DSN is not one of PostgreSQL's, or names a file that cannot be read").
			WithHint("write postgres://USER:PASSWORD@HOST:PORT/DATABASE, with special characters percent-encoded, or host=HOST user=USER ...")
	}
	config.RuntimeParams["client_encoding"] = "UTF8"
	return server{config}, nil
}

// connect gives work a connection. Closing it rolls back whatever work leaves open.
func (s server) connect(ctx context.Context, work func(*pgconn.PgConn) error) error {
	conn, err := pgconn.ConnectConfig(ctx, s.config)
	if _, refused := errors.AsType[*pgconn.PgError](err); err != nil && !refused {
		failure := fault.New(fault.Unreachable, "%s", s.conceal(err)).
			WithHint("inside a sandbox, localhost is its own: a server on the host needs the option host_port, or allowUnixSockets")
		failure.Target = []byte(s.config.Host)
		return failure
	} else if err != nil {
		return errors.New(s.conceal(err))
	}
	err = work(conn)
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), closePatience)
	defer cancel()
	_ = conn.Close(closing) // whatever was to be committed has been
	select {
	case <-conn.CleanupDone(): // after ctx has ended, this is when the server has been told to cancel
	case <-closing.Done():
	}
	return err
}

// conceal returns the message of an error without the password, which may also be the user's name.
func (s server) conceal(err error) string {
	if s.config.Password == "" {
		return err.Error()
	}
	return strings.ReplaceAll(err.Error(), s.config.Password, "[password]")
}

// read is connect with a transaction that the server keeps read-only: once it has
// run a query, nothing can make it otherwise.
func (s server) read(ctx context.Context, work func(*pgconn.PgConn) error) error {
	err := s.connect(ctx, func(conn *pgconn.PgConn) error {
		const begin = "BEGIN READ ONLY; SET LOCAL DateStyle = ISO; SET LOCAL bytea_output = hex; SET LOCAL extra_float_digits = 3; SELECT 1"
		if err := conn.Exec(ctx, begin).Close(); err != nil {
			return err
		}
		return work(conn)
	})
	const readOnly, activeTransaction = "25006", "25001"
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && (refusal.Code == readOnly || refusal.Code == activeTransaction) {
		return errNotARead(refusal.Message)
	}
	return err
}

// parse has the server read a statement. The extended protocol takes only one.
func parse(ctx context.Context, conn *pgconn.PgConn, s wire.Statement) (d *pgconn.StatementDescription, args [][]byte, err error) {
	if d, err = conn.Prepare(ctx, "", s.Query, nil); err != nil {
		// Its message may be in any language, and its code is that of all errors of syntax.
		if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Routine == "exec_parse_message" && refusal.Code == "42601" {
			return nil, nil, errSeveral()
		}
		return nil, nil, err
	}
	for _, raw := range s.Args {
		switch value := argument(raw).(type) {
		case nil:
			args = append(args, nil)
		case []byte:
			args = append(args, []byte(`\x`+hex.EncodeToString(value)))
		default:
			args = append(args, fmt.Append([]byte{}, value))
		}
	}
	return d, args, checkArgs(len(d.ParamOIDs), s.Args)
}

func (s server) query(ctx context.Context, statement wire.Statement, maxRows int) (t *table, err error) {
	err = s.read(ctx, func(conn *pgconn.PgConn) error {
		d, args, err := parse(ctx, conn, statement)
		if err != nil {
			return err
		} else if len(d.Fields) == 0 { // such as COMMIT, DO and COPY, which the transaction would allow
			return errNotARead("PostgreSQL says that this statement returns no rows")
		}
		columns, types, err := describeFields(ctx, conn, d.Fields)
		if err != nil {
			return err
		}
		t = newTable(columns, maxRows)
		rows := conn.ExecParams(ctx, statement.Query, args, d.ParamOIDs, nil, nil)
		for rows.NextRow() {
			values := rows.Values()
			if len(values) != len(types) {
				return fault.New(fault.Internal, "the server sent a row that does not fit its columns")
			}
			if added, err := t.add(func(i int) any { return types[i].decode(values[i]) }); !added {
				abandon(ctx, conn)
				return err
			}
		}
		_, err = rows.Close()
		return err
	})
	return t, err
}

// abandon stops a query whose rows are still coming.
func abandon(ctx context.Context, conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(ctx, closePatience)
	defer cancel()
	_ = conn.CancelRequest(ctx) // failing that, the server stops when it finds the connection closed
}

func (s server) execute(ctx context.Context, statement wire.Statement) (affected int64, err error) {
	err = s.connect(ctx, func(conn *pgconn.PgConn) error {
		d, args, err := parse(ctx, conn, statement)
		if err != nil {
			return err
		}
		// One that returns rows is a change only if the server sees it write. Others,
		// such as VACUUM, may not be able to run in a transaction.
		returns := len(d.Fields) > 0
		if returns {
			if err := conn.Exec(ctx, "BEGIN").Close(); err != nil {
				return err
			}
		}
		tag, err := conn.ExecParams(ctx, statement.Query, args, d.ParamOIDs, nil, nil).Close()
		if affected = tag.RowsAffected(); err == nil && isFleeting(tag) {
			return errFleeting()
		} else if err != nil || !returns {
			return err
		}
		if tag.Select() {
			if wrote := conn.ExecParams(ctx, wroteQuery, nil, nil, nil, nil).Read(); wrote.Err != nil {
				return wrote.Err
			} else if len(wrote.Rows) == 0 {
				return errOnlyReads()
			}
		}
		return conn.Exec(ctx, "COMMIT").Close()
	})
	return affected, err
}

// isFleeting reports whether a statement's whole effect ends with its connection.
func isFleeting(tag pgconn.CommandTag) bool {
	return slices.Contains([]string{"BEGIN", "START TRANSACTION", "COMMIT", "ROLLBACK", "SET", "SET CONSTRAINTS", "RESET", "PREPARE", "LISTEN"}, tag.String())
}

// wroteQuery has a row if the transaction has written, or has taken the lock with which it would.
const wroteQuery = `SELECT 1 WHERE pg_catalog.txid_current_if_assigned() IS NOT NULL
	OR EXISTS (SELECT FROM pg_catalog.pg_locks WHERE pid = pg_catalog.pg_backend_pid() AND mode = 'RowExclusiveLock')`

func eachRow(ctx context.Context, conn *pgconn.PgConn, query string, take func([]byte) error, args ...[]byte) error {
	result := conn.ExecParams(ctx, query, args, nil, nil, nil).Read()
	for _, row := range result.Rows {
		if err := take(row[0]); err != nil {
			return err
		}
	}
	return result.Err
}

const fieldsQuery = `SELECT json_build_object('name', format_type(t.oid, NULL), 'oid', t.oid::bigint,
		'element', CASE WHEN t.typcategory = 'A' AND t.typdelim = ',' THEN t.typelem::bigint END, 'not_null', a.attnotnull)
	FROM json_array_elements($1) WITH ORDINALITY f(field, n)
	LEFT JOIN pg_catalog.pg_type t ON t.oid = (field->>0)::oid
	LEFT JOIN pg_catalog.pg_attribute a ON a.attrelid = (field->>1)::oid AND a.attnum = (field->>2)::int ORDER BY n`

func describeFields(ctx context.Context, conn *pgconn.PgConn, fields []pgconn.FieldDescription) (columns []wire.ResultColumn, types []fieldType, err error) {
	var origins [][3]string
	for _, f := range fields {
		origins = append(origins, [3]string{fmt.Sprint(f.DataTypeOID), fmt.Sprint(f.TableOID), strconv.Itoa(int(int16(f.TableAttributeNumber)))})
	}
	list, _ := json.Marshal(origins) // it holds only strings
	if err := eachRow(ctx, conn, fieldsQuery, appendTo(&types), list); err != nil {
		return nil, nil, err
	} else if len(types) != len(fields) {
		return nil, nil, fault.New(fault.Internal, "the server did not describe each column")
	}
	for i, f := range fields {
		columns = append(columns, wire.ResultColumn{Name: f.Name, DatabaseType: types[i].Name, Nullable: !types[i].NotNull})
	}
	return columns, types, nil
}

const (
	usersSchemas = `n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'`
	// PostgreSQL keeps no table's text, so it is made of the columns and the constraints.
	postgresTables = `SELECT json_build_object('schema', n.nspname, 'name', c.relname, 'columns', coalesce(a.columns, '[]'), 'ddl',
			CASE WHEN c.relkind IN ('v', 'm')
			THEN format('CREATE %sVIEW %I.%I AS%s', CASE c.relkind WHEN 'm' THEN 'MATERIALIZED ' END, n.nspname, c.relname, pg_get_viewdef(c.oid))
			ELSE format('CREATE TABLE %I.%I (%s);', n.nspname, c.relname, concat_ws(', ', a.text,
				(SELECT string_agg(pg_get_constraintdef(oid), ', ' ORDER BY conname) FROM pg_constraint WHERE conrelid = c.oid AND contype NOT IN ('n', 't'))))
			END)
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, LATERAL (
			SELECT json_agg(json_build_object('name', attname, 'type', format_type(atttypid, atttypmod), 'nullable', NOT attnotnull,
					'default', pg_get_expr(adbin, adrelid),
					'primary_key', EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p' AND attnum = ANY (conkey))) ORDER BY attnum) AS columns,
				string_agg(concat_ws(' ', quote_ident(attname), format_type(atttypid, atttypmod), CASE WHEN attnotnull THEN 'NOT NULL' END,
					CASE WHEN attgenerated <> '' THEN 'GENERATED ALWAYS AS (' || pg_get_expr(adbin, adrelid) || ') STORED'
						WHEN attidentity = 'a' THEN 'GENERATED ALWAYS AS IDENTITY'
						WHEN attidentity = 'd' THEN 'GENERATED BY DEFAULT AS IDENTITY'
						ELSE 'DEFAULT ' || pg_get_expr(adbin, adrelid) END), ', ' ORDER BY attnum) AS text
			FROM pg_attribute LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
			WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) a
		WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND ` + usersSchemas + ` ORDER BY n.nspname, c.relname`
	postgresIndexes = `SELECT json_build_object('schema', n.nspname, 'table', t.relname, 'name', c.relname, 'unique', indisunique, 'primary', indisprimary,
			'ddl', pg_get_indexdef(c.oid), 'columns', (SELECT json_agg(coalesce(attname, pg_get_indexdef(c.oid, k, true)::name) ORDER BY k)
				FROM generate_series(1, indnkeyatts) k LEFT JOIN pg_attribute ON attrelid = t.oid AND attnum = indkey[k - 1]))
		FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_class t ON t.oid = indrelid JOIN pg_namespace n ON n.oid = t.relnamespace
		WHERE ` + usersSchemas + ` ORDER BY n.nspname, t.relname, c.relname`
)

func (s server) describe(ctx context.Context) (schema wire.DBSchema, err error) {
	err = s.read(ctx, func(conn *pgconn.PgConn) (err error) {
		each := func(query string, take func([]byte) error) error { return eachRow(ctx, conn, query, take) }
		schema, err = catalog(each, postgresTables, postgresIndexes)
		return err
	})
	return schema, err
}
