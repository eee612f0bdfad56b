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
func (sb *Sandbox) Python(name string) *Session { return &Session{cmp.Or(name, "default"), sb} }

// Cell is the result of some Python code.
type Cell struct {
	Report
	Number int // from 1
	// Value is the last expression's repr, or empty if there is none or it is None.
	Value string
	// Exception is what the code raised, if anything.
	Exception *Exception
	Images    []Image
	Tables    []Table
	// Displays has, for each object with _repr_*_ methods, its forms by MIME type.
	Displays []map[string]string
	// StateLost is set if the interpreter has died since the last cell, and its variables with it.
	StateLost bool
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
	Columns      []string `json:"columns"`
	Dtypes       []string `json:"dtypes"`
	Index        []any    `json:"index"`
	Rows         [][]any  `json:"rows"`
	TotalRows    int      `json:"total_rows"`
	TotalColumns int      `json:"total_columns"`
}

func (s *Session) call(method string, in params) call {
	in["session"] = s.Name
	return call{Method: "python." + method, Params: in}
}

// Run runs code as one cell. If ctx ends first, the cell is interrupted, and what
// it has done so far comes back beside [ErrCancelled]. o may be nil.
func (s *Session) Run(ctx context.Context, code string, o *RunOptions) (*Cell, error) {
	o = orZero(o)
	in := struct {
		Session string `json:"session"`
		Code    string `json:"code"`
		wire.Bounds
	}{s.Name, code, o.bounds()}
	var out struct {
		wire.Report
		Cell      int
		Value     wire.Text
		Error     *Exception
		Images    []Image
		Tables    []Table
		Displays  []map[string]string
		StateLost bool `json:"state_lost"`
	}
	err := s.sb.do(ctx, call{Method: "python.run", Params: in, stdout: o.Stdout, stderr: o.Stderr}, &out)
	if err != nil && !out.Interrupted {
		return nil, err
	}
	return &Cell{newReport(out.Report), out.Cell, string(out.Value), out.Error, out.Images, out.Tables, out.Displays, out.StateLost}, err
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
	req := s.call("set", params{"format": "json"})
	req.input = bytes.NewReader(data)
	return s.sb.do(ctx, req, nil)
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
	req := s.call("get", params{"name": name, "format": "json"})
	req.output = &encoded
	if err := s.sb.do(ctx, req, nil); err != nil {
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
	var out struct{ Variables []Variable }
	err := s.sb.do(ctx, s.call("variables", params{}), &out)
	return out.Variables, err
}

// Interrupt interrupts the cell that is running, if any. The variables stay.
func (s *Session) Interrupt(ctx context.Context) error {
	return s.sb.do(ctx, s.call("interrupt", params{}), nil)
}

// Reset gives the session a new interpreter.
func (s *Session) Reset(ctx context.Context) error {
	return s.sb.do(ctx, s.call("reset", params{}), nil)
}

// Close ends the session's interpreter. Using the session again starts another.
func (s *Session) Close(ctx context.Context) error {
	return s.sb.do(ctx, s.call("close", params{}), nil)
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
	var out struct{ Sessions []SessionInfo }
	err := sb.do(ctx, call{Method: "python.sessions"}, &out)
	return out.Sessions, err
}

// Installed says what an install added.
type Installed struct {
	Packages  []Package // not those that the interpreter already had
	Installer string    // "uv" or "pip"
	Output    string
}

// Package is an installed Python distribution.
type Package struct{ Name, Version string }

// Install adds Python packages to the sandbox's own environment, from the index
// that the user's pip is configured with. The sandbox needs no network for it.
// The timeout is ten minutes by default, and MaxOutput does not apply. o may be nil.
func (sb *Sandbox) Install(ctx context.Context, requirements []string, o *RunOptions) (Installed, error) {
	o = orZero(o)
	var out wire.InstallResult
	in := wire.InstallParams{Requirements: requirements, Timeout: seconds(o.Timeout), Stream: o.bounds().Stream}
	err := sb.do(ctx, call{Method: "python.install", Params: in, stdout: o.Stdout, stderr: o.Stderr}, &out)
	return Installed{convert(out.Installed, func(p wire.Package) Package { return Package(p) }), out.Installer, out.Output}, err
}
