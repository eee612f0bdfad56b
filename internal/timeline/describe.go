package timeline

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/capture"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	// maxListed bounds a step's denials and its alarms.
	maxListed = 100
	// maxWords bounds a failure, and a title that has nothing but parameters.
	maxWords = 300
)

// describe gives a call's step its kind and its title.
func (s *Step) describe(effect wire.Effect) {
	var p struct {
		Command, Path, Source, Target, Query, SQL, URL wire.Text
		Argv, Requirements, Hosts                      wire.Texts
		Code, Name, Label, Checkpoint                  string
		CheckpointID                                   string `json:"checkpoint_id"`
		DryRun                                         bool   `json:"dry_run"`
		Arguments                                      json.RawMessage
	}
	_ = json.Unmarshal(s.Params, &p) // an app's may have any shape, and what fits is read
	verb := s.Method
	if s.Method == wire.CallTool.Name {
		s.Tool, verb, p.Name = p.Name, p.Name, ""
		_ = json.Unmarshal(ToolArguments(p.Arguments), &p)
	}
	switch verb {
	case wire.RunCommand.Name, wire.StartJob.Name, wire.VerifyCommand.Name, wire.VerifyTests.Name, wire.RunTests.Name, wire.RunRepoTests.Name, "run":
		s.Kind, s.Title = Command, cmp.Or(string(p.Command), commandLine(p.Argv), verb)
		return
	case wire.RunCell.Name, "python":
		s.Kind, s.Title = Cell, p.Code
		return
	case wire.SaveState.Name, "checkpoint":
		s.Kind = Checkpoint
	case wire.RestoreState.Name, wire.MergeFork.Name, "restore":
		s.Kind = Restore
	case wire.Attempt.Name:
		s.Kind = Attempt
	case wire.WaitJob.Name, wire.ForkSandbox.Name:
		s.Kind = Other
	case wire.WriteFile.Name, wire.Mkdir.Name, wire.MoveFile.Name, wire.RemoveFile.Name, wire.Upload.Name, wire.SafeEdit.Name, wire.PatchSymbol.Name, "write", "edit":
		s.Kind = File
	case "read", "search", "diff", "history":
		s.Kind = Look
	default:
		if s.Kind = Other; effect == wire.Reads {
			s.Kind = Look
		}
	}
	if p.DryRun {
		s.Kind = Look
	}
	subject := cmp.Or(string(cmp.Or(p.Path, p.Query, p.SQL, p.URL)), strings.TrimSpace(string(p.Source+" "+p.Target)),
		p.Label, p.CheckpointID, p.Checkpoint, p.Name, strings.Join(slices.Concat(p.Requirements, p.Hosts), " "))
	s.Title = strings.TrimSpace(verb + " " + capture.Clip(subject, maxWords))
}

func commandLine(argv []string) string {
	words := make([]string, len(argv))
	for i, arg := range argv {
		words[i] = printable.Argument(arg)
	}
	return strings.Join(words, " ")
}

// ToolArguments returns a tool's arguments as an object: a model may put that in a string.
func ToolArguments(given json.RawMessage) json.RawMessage {
	var quoted string
	if json.Unmarshal(given, &quoted) == nil {
		return []byte(quoted)
	}
	return given
}

// outcome is what any result may have to say of how its call went.
type outcome struct {
	wire.Report
	wire.StepCheck // an attempt's
	Check          *struct {
		wire.StepCheck
		CheckpointID string `json:"checkpoint_id"`
	} `json:"check"`
	ExitCode     *int            `json:"exit_code"`
	Running      bool            `json:"running"`
	Passed       *bool           `json:"passed"`
	Error        *wire.CellError `json:"error"`
	IsError      bool            `json:"is_error"`
	Text         string          `json:"text"`
	CheckpointID string          `json:"checkpoint_id"`
	Saved        string          `json:"saved"`
	RestoredTo   string          `json:"restored_to"`
}

func (o *outcome) failure() string {
	switch {
	case o.TimedOut:
		return "timed out"
	case o.Interrupted:
		return "was interrupted"
	case o.OutOfMemory:
		return "ran out of memory"
	case o.Error != nil:
		return o.Error.Type + ": " + o.Error.Message
	case o.ExitCode != nil && *o.ExitCode != 0:
		return fmt.Sprint("exit status ", *o.ExitCode)
	case o.IsError:
		return strings.Trim(o.Text, "[]")
	case o.Passed != nil && !*o.Passed:
		return cmp.Or(o.Summary, "did not pass")
	}
	return ""
}

// absorb takes in the result of the step's own call, or of one that was made on its behalf.
func (s *Step) absorb(result json.RawMessage, own bool) {
	var o outcome
	_ = json.Unmarshal(result, &o)
	for _, d := range o.Denials {
		s.deny(d)
	}
	if !own && s.Tool == "" {
		return
	}
	if o.Running || s.Kind == Attempt { // whose exit code is its check's
		o.ExitCode = nil
	}
	s.fail(o.failure())
	s.ExitCode, s.Target = cmp.Or(s.ExitCode, o.ExitCode), cmp.Or(s.Target, o.RestoredTo)
	switch {
	case !own:
	case o.Check != nil:
		s.Before = cmp.Or(o.Check.CheckpointID, s.Before)
		s.judge(o.Check.StepCheck)
	case s.Kind == Attempt:
		s.Before = o.CheckpointID
		s.judge(o.StepCheck)
	case s.Kind == Restore:
		s.Before = cmp.Or(o.Saved, o.CheckpointID, s.Before)
	case s.Kind != Look && (s.Tool != "" || s.Kind == Checkpoint || s.Before == "" && s.Kind == File):
		s.Before = o.CheckpointID
	}
}

// absorbCell takes in what only a cell's result has.
func (s *Step) absorbCell(result json.RawMessage) {
	var cell struct {
		Variables        []wire.Binding `json:"variables"`
		VariablesChanged int            `json:"variables_changed"`
		RolledBack       bool           `json:"rolled_back"`
	}
	_ = json.Unmarshal(result, &cell) // a call that failed has none
	s.Variables, s.VariablesChanged, s.RolledBack = cell.Variables, cell.VariablesChanged, s.RolledBack || cell.RolledBack
}

func (s *Step) judge(v wire.StepCheck) {
	s.RolledBack = s.RolledBack || v.RolledBack
	if s.Check = &v; v.Outcome != wire.Passed && v.Outcome != wire.NotChecked {
		s.fail("its check did not pass")
	}
}

func (s *Step) fail(why string) {
	if s.Failure == "" && why != "" {
		s.Failure = capture.Clip(strings.Join(strings.Fields(why), " "), maxWords)
	}
}

func (s *Step) deny(d wire.Denial) {
	if len(s.Denials) < maxListed && !slices.ContainsFunc(s.Denials, func(seen wire.Denial) bool { return seen.Target == d.Target }) {
		s.Denials = append(s.Denials, d)
	}
}

// settle ends it at an event.
func (s *Step) settle(event int64) {
	if s.End, s.Status = event, OK; s.Failure != "" {
		s.Status = Failed
	}
}
