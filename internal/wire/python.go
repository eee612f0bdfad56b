package wire

// The primitives for Python sessions.
var (
	// RunCell runs code in a session, which starts if it is new.
	RunCell = Primitive[CellParams, Cell]{"python.run", Runs}
	// ListVariables describes a session's variables.
	ListVariables = Primitive[SessionParams, VariableList]{"python.variables", Reads}
	// SetVariables loads the values that the host sends as Data, until End.
	SetVariables = Primitive[SetParams, struct{}]{"python.set", Runs}
	// GetVariable sends a value as Data.
	GetVariable = Primitive[GetParams, struct{}]{"python.get", Reads}
	// ListSessions lists the sessions by name.
	ListSessions = Primitive[struct{}, SessionList]{"python.sessions", Reads}
	// InterruptSession interrupts a session's running call, if it has one.
	InterruptSession = Primitive[SessionParams, struct{}]{"python.interrupt", Runs}
	// ResetSession ends a session's interpreter and all that it started, and keeps its name.
	ResetSession = Primitive[SessionParams, struct{}]{"python.reset", Runs}
	// CloseSession is ResetSession, and forgets the name.
	CloseSession = Primitive[SessionParams, struct{}]{"python.close", Runs}
)

// DefaultSession is the session of a call that names none.
const DefaultSession = "default"

// The formats of values.
const (
	FormatJSON   = "json"
	FormatPickle = "pickle" // only into a sandbox
	FormatValue  = "value"  // only out of one
)

// SessionParams names a session.
type SessionParams struct {
	Session string `json:"session,omitempty" jsonschema:"The session's name. Left out, it is the one named default."`
}

// CellParams is code to run.
type CellParams struct {
	Session string `json:"session,omitempty" jsonschema:"The session's name. Left out, it is the one named default."`
	Code    string `json:"code" jsonschema:"The code. The value of its last expression is returned."`
	Atomic  bool   `json:"atomic,omitempty" jsonschema:"Take back its files and variables if it fails."`
	Plain   bool   `json:"plain,omitempty" jsonschema:"Show nothing unasked: figures stay open, and only code that is one expression has a value."`
	Bounds
}

// Cell is what some code wrote, showed and evaluated to.
type Cell struct {
	Report
	// Background is the output, since the last cell, of what earlier cells left running.
	Background Text `json:"background,omitempty"`
	// Value is the repr of the last expression, unless there is none or it is None.
	Value  *string    `json:"value,omitempty"`
	Error  *CellError `json:"error,omitempty"`
	Images []Image    `json:"images,omitempty"`
	Tables []Table    `json:"tables,omitempty"`
	// Displays has, for each object with _repr_*_ methods, its text by MIME type.
	Displays []map[string]string `json:"displays,omitempty"`
	// Variables are the first, by name, of the VariablesChanged that it was seen to change.
	Variables        []Binding `json:"variables,omitempty"`
	VariablesChanged int       `json:"variables_changed,omitempty"`
	// StateLost says that the interpreter died, in this cell or since the last.
	StateLost bool `json:"state_lost,omitempty"`
	// RolledBack says that an atomic cell failed and was taken back; NotRolledBack, why it was not.
	RolledBack    bool   `json:"rolled_back,omitempty"`
	NotRolledBack string `json:"not_rolled_back,omitempty"`
	// Cell counts from 1. It is 0 if the cell was stopped before its turn came.
	Cell int `json:"cell"`
}

// Failure implements Ran.
func (c *Cell) Failure() (bool, string) {
	if c.Error == nil {
		return false, ""
	}
	return true, string(c.Stderr) + "\n" + c.Error.Type + ": " + c.Error.Message
}

// MaxBindings bounds a Cell's Variables.
const MaxBindings = 50

// Binding is a variable that a cell added, changed or removed.
type Binding struct {
	Name   string `json:"name"`
	Status string `json:"status"`
	// Before and After are a number, or else a type with its length or shape. Before is known only if the cell's code has the name.
	Before string `json:"before,omitempty"`
	After  string `json:"after,omitempty"`
}

// CellError is the exception that ended a cell.
type CellError struct {
	Type      string `json:"type"`
	Message   string `json:"message"`
	Traceback string `json:"traceback,omitempty"`
	// Line is the cell's own line that was running, from 1.
	Line int `json:"line,omitempty"`
}

// Image is a figure or a picture, as PNG or JPEG.
type Image struct {
	MIME   string `json:"mime"`
	Data   []byte `json:"data"`
	Width  int    `json:"width,omitempty"`
	Height int    `json:"height,omitempty"`
}

// Table is the first rows and columns of a data frame. A cell, or a label in
// the index, is a string, a number, a boolean or nil.
type Table struct {
	Columns      []string `json:"columns"`
	DTypes       []string `json:"dtypes"`
	Index        []any    `json:"index"`
	Rows         [][]any  `json:"rows"`
	TotalRows    int64    `json:"total_rows"`
	TotalColumns int64    `json:"total_columns"`
}

// VariableList is the result of ListVariables.
type VariableList struct {
	Variables []Variable `json:"variables"`
}

// Variable describes a value. Its size, in bytes, is an estimate.
type Variable struct {
	Name  string  `json:"name"`
	Type  string  `json:"type"`
	Size  int64   `json:"size"`
	Shape []int64 `json:"shape,omitempty"`
}

// SetParams describes the input of SetVariables.
type SetParams struct {
	Session string `json:"session,omitempty" jsonschema:"The session's name. Left out, it is the one named default."`
	Format  string `json:"format" jsonschema:"json or pickle."`

	Sizes       []int64 `json:"sizes,omitempty" jsonschema:"With pickle: cuts the input into the pickle and its out-of-band buffers."`
	Python      string  `json:"python,omitempty" jsonschema:"With pickle: the version, such as 3.12, whose bytecode it holds."`
	Cloudpickle string  `json:"cloudpickle,omitempty" jsonschema:"The source of the module cloudpickle, if the sandbox may lack it."`
}

// GetParams names a variable.
type GetParams struct {
	Session string   `json:"session,omitempty" jsonschema:"The session's name. Left out, it is the one named default."`
	Name    string   `json:"name" jsonschema:"The variable's name."`
	Format  string   `json:"format" jsonschema:"json or value."`
	Classes []string `json:"classes,omitempty" jsonschema:"With value: the classes whose instances the client takes."`
}

// SessionList is the result of ListSessions.
type SessionList struct {
	Sessions []Session `json:"sessions"`
}

// Session describes a session.
type Session struct {
	Name       string `json:"name"`
	Busy       bool   `json:"busy"`
	Cells      int    `json:"cells"`
	Version    string `json:"version"`
	Executable Text   `json:"executable"`
}
