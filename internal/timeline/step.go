// Package timeline turns the log's events into steps: what was run, how it ended, what
// it was refused, and the checkpoints on either side. History, replay and the inspector all read it.
//
//	steps, err := timeline.Read(ctx, db, timeline.Query{Workspace: dir, Last: 20})
//
// Or, to follow the log, give each event to a Builder. All text in a step came from a sandbox or its client.
package timeline

import (
	"encoding/json"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// The kinds of step.
const (
	Command    = "command"
	Cell       = "cell"
	File       = "file" // a call that writes, moves or removes files
	Checkpoint = "checkpoint"
	Restore    = "restore" // or an undo, a redo or a merge
	Attempt    = "attempt"
	Look       = "look" // a call that changes nothing
	Other      = "other"
)

// The methods of steps that are not calls. The others of those are undo, redo and restore.
const (
	MethodRun        = "run"
	MethodCheckpoint = "checkpoint"
)

// How a step stands.
const (
	Running = "running"
	OK      = "ok"
	Failed  = "failed"
	Lost    = "lost" // its sandbox or its host ended first
)

// Step is a run, a client's call, or a checkpoint or a rewind from the command line.
// The calls that a tool or a check makes are part of its step.
type Step struct {
	// ID is its first event's, and End its last's, or 0 while it runs.
	ID  int64 `json:"id"`
	End int64 `json:"end,omitempty"`
	// Workspace is what its history is kept under, and Sandbox a gateway's id, if it has one.
	Workspace string `json:"workspace"`
	Sandbox   string `json:"sandbox_id,omitempty"`
	// Run is the number of its run or lasting sandbox, and Call its own there.
	Run  int64 `json:"run,omitempty"`
	Call int64 `json:"call,omitempty"`
	// Attempt is the ID of the step that it is within.
	Attempt int64 `json:"attempt,omitempty"`

	Kind   string `json:"kind"`
	Method string `json:"method"`
	Tool   string `json:"tool,omitempty"`
	// Title is its command, its code, or a few words. It may have several lines.
	Title    string        `json:"title"`
	Time     time.Time     `json:"time"`
	Duration time.Duration `json:"duration_ns"`

	Status   string `json:"status"`
	ExitCode *int   `json:"exit_code,omitempty"`
	// Failure says in a line how it failed, and Error is set if the call itself did.
	Failure string          `json:"failure,omitempty"`
	Error   *fault.Error    `json:"error,omitempty"`
	Denials []wire.Denial   `json:"denials,omitempty"`
	Alarms  []string        `json:"alarms,omitempty"`
	Check   *wire.StepCheck `json:"check,omitempty"`
	// Variables and VariablesChanged are a cell's. RolledBack says that it, or any checked step, was taken back.
	Variables        []wire.Binding `json:"variables,omitempty"`
	VariablesChanged int            `json:"variables_changed,omitempty"`
	RolledBack       bool           `json:"rolled_back,omitempty"`

	// Before and After are checkpoints of its files, which may have been dropped since. A call's
	// After is the next that is made, so it is empty at first, and has what others changed meanwhile.
	Before string `json:"before,omitempty"`
	After  string `json:"after,omitempty"`
	// Target is the checkpoint that it went back to.
	Target string `json:"target,omitempty"`

	// Params and Result are as in the log: abridged, and without secrets. A run's are those of shell.exec.
	Params json.RawMessage `json:"params,omitempty"`
	Result json.RawMessage `json:"result,omitempty"`
	// These say what has become of the whole of each, and of its input.
	WholeParams Kept `json:"whole_params,omitzero"`
	WholeResult Kept `json:"whole_result,omitzero"`
	Input       Kept `json:"input,omitzero"`
}

// Kept says where the whole of something is, or why it is nowhere. If it is zero, the event has all.
type Kept struct {
	Data       []byte `json:"data,omitempty"` // a small input itself
	Attachment string `json:"attachment,omitempty"`
	Missing    string `json:"missing,omitempty"`
}

// Why something is missing.
const (
	TooLarge = "too large"
	Secret   = "secret"
	NotKept  = "not kept"
	Expired  = "expired"
)

// Writes reports whether it could have changed the workspace.
func (s *Step) Writes() bool { return s.Kind != Look && s.Kind != Checkpoint }

// Whole returns the whole of a step's parameters, result or input, given what the event has of that.
// If it cannot, it returns as much as there is, and one of the reasons above.
func (s *Step) Whole(db *eventlog.DB, k Kept, abridged []byte) (data []byte, missing string) {
	if k.Data != nil {
		return k.Data, ""
	} else if k.Attachment == "" {
		return abridged, k.Missing
	}
	data, err := db.Attachment(s.Sandbox, k.Attachment)
	if err != nil {
		return abridged, Expired
	}
	return data, k.Missing
}

// Output is what a command, a cell or a tool showed.
type Output struct {
	Stdout wire.Text       `json:"stdout,omitempty"`
	Stderr wire.Text       `json:"stderr,omitempty"`
	Value  *string         `json:"value,omitempty"`
	Error  *wire.CellError `json:"error,omitempty"`
	Images []wire.Image    `json:"images,omitempty"`
	Tables []wire.Table    `json:"tables,omitempty"`
	// Displays has, for each rich object, its text by MIME type.
	Displays []map[string]string `json:"displays,omitempty"`
}

// OutputOf reads a result. One that is abridged may lack its images.
func OutputOf(result json.RawMessage) Output {
	var r struct {
		Output
		Text   wire.Text         `json:"text"` // a tool's
		Images []json.RawMessage `json:"images"`
	}
	_ = json.Unmarshal(result, &r) // an app's may have any shape, and what fits is read
	for _, encoded := range r.Images {
		if image := (wire.Image{}); json.Unmarshal(encoded, &image) == nil && len(image.Data) > 0 {
			r.Output.Images = append(r.Output.Images, image)
		}
	}
	r.Stdout += r.Text
	return r.Output
}
