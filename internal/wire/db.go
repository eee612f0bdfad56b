package wire

import (
	"encoding/json"
	"strings"
)

// The primitives of the built-in app "db".
var (
	// DescribeDB lists a database's tables and indexes.
	DescribeDB = Primitive[DBParams, DBSchema]{"db.schema", Reads}
	// QueryDB is ReadDB with only the rows for a result.
	QueryDB = Primitive[QueryParams, []json.RawMessage]{"db.query", Reads}
	// ReadDB runs a statement that the database lets change nothing.
	ReadDB = Primitive[QueryParams, QueryResult]{"db.query_readonly", Reads}
	// ExecuteDB runs a statement that changes a database.
	ExecuteDB = Primitive[Statement, Executed]{"db.execute", Runs}
)

// The dialects.
const (
	SQLite   = "sqlite"
	Postgres = "postgres"
)

// MaxRows bounds a query's result.
const MaxRows = 100

// DBConnection names a database.
type DBConnection struct {
	Dialect string `json:"dialect,omitempty" jsonschema:"sqlite or postgres. By default sqlite if there is a path."`
	Path    string `json:"path,omitempty" jsonschema:"The SQLite file."`
	DSN     string `json:"dsn,omitempty" jsonschema:"PostgreSQL's URL or key=value settings."`
	DSNEnv  string `json:"dsn_env,omitempty" jsonschema:"The sandbox's variable that holds the DSN. By default PB_DB_DSN, DATABASE_URL or DB_DSN."`
}

// DBParams is what every call on a database has.
type DBParams struct {
	Connection DBConnection `json:"connection,omitzero" jsonschema:"The database."`
	TimeoutS   float64      `json:"timeout_s,omitempty" jsonschema:"After how many seconds to stop. By default 30."`
	Within
}

// Database gives the engine the DBParams of whatever embeds them.
func (p DBParams) Database() DBParams { return p }

// Concealed returns the parameters as they are logged: a DSN may hold a password.
func (p DBParams) Concealed() any { return p.concealed() }

func (p DBParams) concealed() DBParams {
	const concealed = "[concealed]"
	if p.Connection.DSN != "" {
		p.Connection.DSN = concealed
	}
	// So may one that was put in the wrong place.
	for _, field := range []*string{&p.Connection.Path, &p.Connection.DSNEnv} {
		if LooksLikeDSN(*field) {
			*field = concealed
		}
	}
	return p
}

// LooksLikeDSN reports whether a name is more likely a server's address and password.
func LooksLikeDSN(name string) bool {
	return strings.Contains(name, "://") || strings.Contains(strings.ReplaceAll(name, " ", ""), "password=")
}

// Statement is one statement of SQL.
type Statement struct {
	DBParams
	Query string            `json:"query" jsonschema:"One SQL statement."`
	Args  []json.RawMessage `json:"args,omitempty" jsonschema:"The values of its placeholders: ? in SQLite, $1 in PostgreSQL."`
}

// Concealed is as for DBParams.
func (s Statement) Concealed() any {
	s.DBParams = s.concealed()
	return s
}

// QueryParams is a statement that returns rows.
type QueryParams struct {
	Statement
	MaxRows int `json:"max_rows,omitempty" jsonschema:"How many rows to return: at most, and by default, 100."`
}

// Concealed is as for DBParams.
func (p QueryParams) Concealed() any {
	p.DBParams = p.concealed()
	return p
}

// QueryResult has each row as an object, with its columns in order.
type QueryResult struct {
	Dialect  string            `json:"dialect"`
	Columns  []ResultColumn    `json:"columns"`
	Rows     []json.RawMessage `json:"rows"`
	RowCount int               `json:"row_count"`
	// Limited is set if there are more rows.
	Limited bool   `json:"limited"`
	Query   string `json:"query"`
}

// ResultColumn is a column of a result. Its name is unique there.
type ResultColumn struct {
	Name         string `json:"name"`
	DatabaseType string `json:"database_type"`
	// Nullable is false if it comes from a column that is declared NOT NULL.
	Nullable bool `json:"nullable"`
}

// Executed is the result of ExecuteDB.
type Executed struct {
	Dialect      string `json:"dialect"`
	Query        string `json:"query"`
	RowsAffected int64  `json:"rows_affected"`
}

// DBSchema is the result of DescribeDB.
type DBSchema struct {
	Dialect string    `json:"dialect"`
	Tables  []DBTable `json:"tables"`
	Indexes []DBIndex `json:"indexes"`
}

// DBTable is a table or a view.
type DBTable struct {
	Schema  string     `json:"schema,omitempty"`
	Name    string     `json:"name"`
	DDL     string     `json:"ddl"`
	Columns []DBColumn `json:"columns"`
}

// DBColumn is a column of a table.
type DBColumn struct {
	Name       string `json:"name"`
	Type       string `json:"type"`
	Nullable   bool   `json:"nullable"`
	Default    string `json:"default,omitempty"`
	PrimaryKey bool   `json:"primary_key,omitempty"`
}

// DBIndex is an index. Its DDL is empty if SQLite made it for a constraint.
type DBIndex struct {
	Schema  string   `json:"schema,omitempty"`
	Table   string   `json:"table"`
	Name    string   `json:"name"`
	Columns []string `json:"columns,omitempty"`
	Unique  bool     `json:"unique"`
	DDL     string   `json:"ddl"`
	Primary bool     `json:"primary,omitempty"`
}
