package redoubt

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Session is a living Python interpreter. It starts when it is first used, and its calls run in turn.
type Session struct {
	Name string
	sb   *Sandbox
}

// Python returns the session of that name, or the default one if the name is empty.
func (sb *Sandbox) Python(name string) *Session {
	return &Session{cmp.Or(name, wire.DefaultSession), sb}
}

// Cell is the result of some Python code.
type Cell struct {
	Report
	Number int // from 1
	// Background is the output, since the last cell, of what earlier cells left running.
	Background string
	// Value is the last expression's repr, or empty if there is none or it is None.
	Value string
	// Exception is what the code raised, if anything.
	Exception *Exception
	Images    []Image
	Tables    []Table
	// Displays has, for each object with _repr_*_ methods, its forms by MIME type.
	Displays []map[string]string
	// Variables are the first 50, by name, of the VariablesChanged that it was seen to change.
	Variables        []Binding
	VariablesChanged int
	// StateLost is set if the interpreter has died since the last cell, and its variables with it.
	StateLost bool
	// RolledBack is set if it was atomic, failed, and was taken back. If it was not, NotRolledBack says why.
	RolledBack    bool
	NotRolledBack string
}

// Binding is a variable that a cell added, changed or removed.
type Binding struct {
	Name, Status string
	// Before and After are a number, or else a type with its length or shape. Either may be empty.
	Before, After string
}

func newBindings(all []wire.Binding) []Binding {
	return convert(all, func(b wire.Binding) Binding { return Binding(b) })
}

// Exception is a Python exception.
type Exception struct {
	Type, Message, Traceback string
	Line                     int // in the cell
}

// Image is a figure or a picture that a cell showed.
type Image struct {
	MIME          string
	Data          []byte
	Width, Height int
}

// Table is the first rows and columns of a DataFrame.
type Table struct {
	Columns, DTypes         []string
	Index                   []any
	Rows                    [][]any
	TotalRows, TotalColumns int64
}

func (s *Session) call(method string) call {
	return call{Method: method, Params: wire.SessionParams{Session: s.Name}}
}

// Run runs code as one cell. If ctx ends first, the cell is interrupted, and what
// it has done so far comes back beside [ErrCancelled]. o may be nil.
func (s *Session) Run(ctx context.Context, code string, o *RunOptions) (*Cell, error) {
	return s.run(ctx, code, orZero(o), false)
}

// RunAtomic is Run for a cell that is taken back, variables and files, if it fails in any way.
func (s *Session) RunAtomic(ctx context.Context, code string, o *RunOptions) (*Cell, error) {
	return s.run(ctx, code, orZero(o), true)
}

func (s *Session) run(ctx context.Context, code string, o *RunOptions, atomic bool) (*Cell, error) {
	var out struct {
		wire.Cell
		checkResult
	}
	verify, err := o.Verify.params()
	if err != nil {
		return nil, err
	}
	in := struct {
		wire.CellParams
		checkParam
	}{wire.CellParams{Session: s.Name, Code: code, Atomic: atomic, Bounds: o.bounds()}, checkParam{verify}}
	err = s.sb.do(ctx, call{Method: wire.RunCell.Name, Params: in, stdout: o.Stdout, stderr: o.Stderr}, &out)
	if err != nil && !out.Interrupted {
		return nil, err
	}
	report := newReport(out.Report)
	report.Verification = newVerification(out.Check)
	return &Cell{
		Report: report, Number: out.Cell.Cell, Background: string(out.Background), Value: *orZero(out.Value),
		Exception: (*Exception)(out.Error), Displays: out.Displays, StateLost: out.StateLost,
		RolledBack: out.RolledBack, NotRolledBack: out.NotRolledBack, Variables: newBindings(out.Variables), VariablesChanged: out.VariablesChanged,
		Images: convert(out.Images, func(i wire.Image) Image { return Image(i) }),
		Tables: convert(out.Tables, func(t wire.Table) Table { return Table(t) }),
	}, err
}

// Set gives variables the values that [json.Marshal] and Python's json.loads make of these.
func (s *Session) Set(ctx context.Context, values map[string]any) error {
	if len(values) == 0 {
		return nil
	}
	data, err := json.Marshal(values)
	if err != nil {
		return failure(ErrInvalid, "cannot send the values: %w", err)
	}
	in := wire.SetParams{Session: s.Name, Format: wire.FormatJSON}
	return s.sb.do(ctx, call{Method: wire.SetVariables.Name, Params: in, input: bytes.NewReader(data)}, nil)
}

// MaxValue bounds the JSON of a value that [Session.Get] returns.
const MaxValue = 256 << 20

// boundedBuffer keeps a sandbox from filling this process's memory.
type boundedBuffer struct{ data []byte }

func (b *boundedBuffer) Write(data []byte) (int, error) {
	if len(b.data)+len(data) > MaxValue {
		return 0, &Error{Code: ErrTooLarge, Message: "the value is over 256 MiB of JSON", Hint: "save it to a file, and download that"}
	}
	b.data = append(b.data, data...)
	return len(data), nil
}

// Get reads a variable, as JSON, into what value points to.
func (s *Session) Get(ctx context.Context, name string, value any) error {
	var encoded boundedBuffer
	in := wire.GetParams{Session: s.Name, Name: name, Format: wire.FormatJSON}
	if err := s.sb.do(ctx, call{Method: wire.GetVariable.Name, Params: in, output: &encoded}, nil); err != nil {
		return err
	}
	if err := json.Unmarshal(encoded.data, value); err != nil {
		return failure(ErrInvalid, "cannot read the variable %s: %w", name, err)
	}
	return nil
}

// Variable describes one of a session's variables.
type Variable struct {
	Name, Type string
	Size       int64   // in bytes
	Shape      []int64 // of an array or a table
}

// Variables lists the session's variables.
func (s *Session) Variables(ctx context.Context) ([]Variable, error) {
	var out wire.VariableList
	err := s.sb.do(ctx, s.call(wire.ListVariables.Name), &out)
	return convert(out.Variables, func(v wire.Variable) Variable { return Variable(v) }), err
}

// Interrupt interrupts the cell that is running, if any. The variables stay.
func (s *Session) Interrupt(ctx context.Context) error {
	return s.sb.do(ctx, s.call(wire.InterruptSession.Name), nil)
}

// Reset gives the session a new interpreter.
func (s *Session) Reset(ctx context.Context) error {
	return s.sb.do(ctx, s.call(wire.ResetSession.Name), nil)
}

// Close ends the session's interpreter. Using the session again starts another.
func (s *Session) Close(ctx context.Context) error {
	return s.sb.do(ctx, s.call(wire.CloseSession.Name), nil)
}

// SessionInfo describes a session at one moment.
type SessionInfo struct {
	Name                string
	Busy                bool
	Cells               int
	Version, Executable string
}

// Sessions lists the sessions that have started.
func (sb *Sandbox) Sessions(ctx context.Context) ([]SessionInfo, error) {
	var out wire.SessionList
	err := sb.do(ctx, call{Method: wire.ListSessions.Name}, &out)
	return convert(out.Sessions, func(s wire.Session) SessionInfo {
		return SessionInfo{s.Name, s.Busy, s.Cells, s.Version, string(s.Executable)}
	}), err
}

// Installed says what an install added.
type Installed struct {
	Packages  []Package // not those that the interpreter already had
	Installer string    // "uv" or "pip"
	Output    string
}

// Package is an installed Python distribution.
type Package struct{ Name, Version string }

func newPackage(p wire.Package) Package { return Package(p) }

// Install adds Python packages to the sandbox's own environment, from the index
// that the user's pip is configured with. The sandbox needs no network for it.
// The timeout is ten minutes by default, and MaxOutput does not apply. o may be nil.
func (sb *Sandbox) Install(ctx context.Context, requirements []string, o *RunOptions) (Installed, error) {
	o = orZero(o)
	var out wire.InstallResult
	if o.Verify != nil {
		return Installed{}, failure(ErrInvalid, "Verify is for Run: install within an Attempt")
	}
	in := wire.InstallParams{Requirements: requirements, Timeout: seconds(o.Timeout), Stream: o.bounds().Stream}
	err := sb.do(ctx, call{Method: wire.Install.Name, Params: in, stdout: o.Stdout, stderr: o.Stderr}, &out)
	return Installed{convert(out.Installed, newPackage), out.Installer, out.Output}, err
}
