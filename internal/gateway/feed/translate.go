package feed

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// TypeStep is the type of the events whose Data is a wire.TraceStep.
const TypeStep = "trace.step"

// Event is what clients see of the log. One row of that may be several.
type Event struct {
	ID        int64     `json:"id" jsonschema:"Rises, with gaps."`
	Timestamp time.Time `json:"timestamp"`
	Type      string    `json:"type"`
	Source    string    `json:"source" jsonschema:"The first word of the type."`
	SandboxID string    `json:"sandbox_id,omitempty"`
	Workspace wire.Text `json:"workspace,omitempty"`
	Method    string    `json:"method,omitempty"`
	Stream    string    `json:"stream,omitempty" jsonschema:"stdout or stderr."`
	Message   string    `json:"message,omitempty"`
	Data      any       `json:"data,omitempty"`
}

const (
	// An event's ID is its row's times perRow, plus its place among that row's events.
	perRow = 1000
	// maxLines bounds the events for one stream of a command. The last has all the rest.
	maxLines = 400
)

// row is a row of the log, with those keys of its data that events are made of.
type row struct {
	eventlog.Event `json:"-"`
	Call           int64
	Method         string
	Message        string
	Duration       time.Duration `json:"duration_ns"`
	Params, Result json.RawMessage
	Error          json.RawMessage
}

func readRow(e eventlog.Event) (row, eventlog.Kind, outcome) {
	// Any type may use these keys for something else. They are then left empty.
	r, o := row{Event: e}, outcome{}
	_ = json.Unmarshal(e.Data, &r)
	_ = json.Unmarshal(r.Result, &o)
	return r, eventlog.Kind{Type: e.Type, Method: r.Method, Failed: r.Error != nil, Printed: o.Stdout+o.Stderr != ""}, o
}

// outcome has the keys of a result that events are made of.
type outcome struct {
	Stdout, Stderr wire.Text
	ExitCode       int  `json:"exit_code"`
	TimedOut       bool `json:"timed_out"`
	DryRun         bool `json:"dry_run"`
}

type object = map[string]any

// rule makes the events of one type from the rows of some kinds.
type rule struct {
	typ  string
	from func(eventlog.Kind) bool
	make func(row, outcome) []Event
}

// A method that ends with a dot stands for its whole namespace, and an empty one for all.
func calls(k eventlog.Kind, method string) bool {
	return k.Method == method || (method == "" || strings.HasSuffix(method, ".")) && strings.HasPrefix(k.Method, method)
}

func started(method string) func(eventlog.Kind) bool {
	return func(k eventlog.Kind) bool { return k.Type == engine.EventCallStarted && calls(k, method) }
}

func succeeded(method string) func(eventlog.Kind) bool {
	return func(k eventlog.Kind) bool { return k.Type == engine.EventCallFinished && !k.Failed && calls(k, method) }
}

func failed(k eventlog.Kind) bool { return k.Type == engine.EventCallFinished && k.Failed }

func printed(k eventlog.Kind) bool { return k.Printed && succeeded(wire.RunCommand.Name)(k) }

func stepped(k eventlog.Kind) bool {
	return k.Type == engine.EventCallFinished || k.Type == engine.EventStep
}

// rules are in the order of a row's events. IDs come from that order, so new rules go last.
var rules = []rule{
	{"rpc.started", started(""), func(r row, _ outcome) []Event { return []Event{{Data: object{"id": r.Call, "params": r.Params}}} }},
	{"sandbox.proxy", started(""), func(r row, _ outcome) []Event { return []Event{{Data: object{"id": r.Call}}} }},
	{"shell.started", started(wire.RunCommand.Name), commandStarted},
	{"db.progress", started("db."), progress("started")},
	{"browser.progress", started("browser."), progress("started")},

	{"shell.output", printed, func(_ row, o outcome) []Event { return append(lines("stdout", o.Stdout), lines("stderr", o.Stderr)...) }},
	{"shell.completed", succeeded(wire.RunCommand.Name), func(r row, o outcome) []Event {
		return []Event{{Data: object{"exit_code": o.ExitCode, "timed_out": o.TimedOut, "duration_ms": r.Duration.Milliseconds()}}}
	}},
	{"checkpoint.created", succeeded(wire.SaveState.Name), result},
	{"checkpoint.restored", succeeded(wire.RestoreState.Name), func(r row, o outcome) []Event {
		if o.DryRun {
			return nil
		}
		return result(r, o)
	}},
	{"fs.diff", succeeded(wire.DiffFiles.Name), result},
	{"package.installed", succeeded(wire.Install.Name), result},
	{"db.progress", succeeded("db."), progress("completed")},
	{"browser.progress", succeeded("browser."), progress("completed")},
	{TypeStep, stepped, step},
	{"rpc.completed", succeeded(""), func(r row, _ outcome) []Event {
		return []Event{{Data: object{"id": r.Call, "duration_ms": r.Duration.Milliseconds(), "success": true, "result": r.Result}}}
	}},
	{"rpc.error", failed, func(r row, _ outcome) []Event {
		var failure struct{ Message string }
		_ = json.Unmarshal(r.Error, &failure) // a fault.Error
		return []Event{{Message: failure.Message, Data: object{"id": r.Call, "duration_ms": r.Duration.Milliseconds(), "success": false, "error": r.Error}}}
	}},
}

// verbatim reports whether rows of this type are shown as they are, and not by rules.
func verbatim(typ string) bool {
	return typ != engine.EventCallStarted && typ != engine.EventCallFinished && typ != engine.EventStep
}

func result(r row, _ outcome) []Event { return []Event{{Data: r.Result}} }

func progress(phase string) func(row, outcome) []Event {
	return func(r row, _ outcome) []Event {
		return []Event{{Message: r.Method + " " + phase, Data: object{"id": r.Call, "phase": phase}}}
	}
}

func commandStarted(r row, _ outcome) []Event {
	var c struct {
		Command wire.Text
		Argv    wire.Texts
	}
	_ = json.Unmarshal(r.Params, &c) // the call has decoded them
	command := string(c.Command) + strings.Join(c.Argv, " ")
	return []Event{{Message: command, Data: object{"command": command}}}
}

func lines(stream string, text wire.Text) (events []Event) {
	if text == "" {
		return nil
	}
	for _, line := range strings.SplitN(strings.TrimSuffix(string(text), "\n"), "\n", maxLines) {
		events = append(events, Event{Stream: stream, Message: line, Data: object{"chunk": line}})
	}
	return events
}

func step(r row, _ outcome) []Event {
	s, ok := engine.StepOf(r.Event)
	if !ok {
		return nil
	}
	return []Event{{Data: s}}
}

// gives reports whether a row of this kind can give an event that f selects.
func (f Filter) gives(k eventlog.Kind) bool {
	if k.Type == "" || f.Method != "" && f.Method != k.Method {
		return false
	} else if f.Type == "" || verbatim(k.Type) {
		return f.Type == "" || f.Type == k.Type
	}
	for _, r := range rules {
		if r.typ == f.Type && r.from(k) {
			return true
		}
	}
	return false
}

// translate returns a row's events, oldest first.
func translate(e eventlog.Event) (events []Event) {
	r, kind, o := readRow(e)
	add := func(typ string, made []Event) {
		source, _, _ := strings.Cut(typ, ".")
		for _, event := range made {
			event.ID, event.Timestamp, event.Type, event.Source = e.ID*perRow+int64(len(events)), e.Time.UTC(), typ, source
			event.SandboxID, event.Workspace, event.Method = e.Sandbox, wire.Text(e.Workspace), r.Method
			events = append(events, event)
		}
	}
	if verbatim(e.Type) {
		add(e.Type, []Event{{Message: r.Message, Data: e.Data}})
	}
	for _, rule := range rules {
		if rule.from(kind) {
			add(rule.typ, rule.make(r, o))
		}
	}
	return events
}
