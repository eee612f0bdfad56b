package tools

import (
	"context"
	"fmt"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// maxSteps keeps a history within a result, and maxStepLine is for each of a step's lines.
const maxSteps, maxStepLine = 50, 200

type historyArguments struct {
	Limit  int   `json:"limit,omitempty" jsonschema:"How many of the last steps to list: 20 by default, and up to 50."`
	Before int64 `json:"before,omitempty" jsonschema:"List only those before the step with this number."`
}

func (b *Box) history(ctx context.Context, in historyArguments, r *reply) error {
	h, err := call(ctx, b, wire.ReadHistory, wire.HistoryParams{Limit: min(in.Limit, maxSteps), Before: in.Before})
	if err != nil {
		return err
	}
	var told []string
	for i, room := len(h.Steps)-1, maxText; i >= 0; i-- {
		text := tellStep(h.Steps[i])
		if room -= len(text); room < 0 {
			h.Steps, h.Truncated = h.Steps[i+1:], true
			break
		}
		told = append([]string{text}, told...)
	}
	if len(h.Steps) == 0 {
		r.say("No step has changed or run anything")
	} else if h.Truncated {
		r.say("For earlier steps, set before to %d", h.Steps[0].ID)
	}
	r.text(strings.Join(told, ""))
	for _, cp := range h.Checkpoints {
		r.say("Checkpoint %s, of %s UTC: %s", cp.ID, cp.Timestamp.UTC().Format("Jan 2 15:04:05"), oneLine(cp.Label))
	}
	return nil
}

// oneLine keeps a sandbox's text from passing for another step.
func oneLine(text string) string {
	text = strings.TrimSpace(text)
	if short := head(text, maxStepLine); short != text {
		text = short + "…"
	}
	return printable.Line(text)
}

func tellVariables(variables []wire.Binding) (told []string) {
	for _, v := range variables {
		if v.After == "" {
			told = append(told, v.Name+" "+v.Status)
		} else {
			told = append(told, fmt.Sprintf("%s %s (%s)", v.Name, v.Status, v.After))
		}
	}
	return told
}

func tellStep(s wire.HistoryStep) string {
	var b strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&b, "  "+format+"\n", args...) }
	fmt.Fprintf(&b, "Step %d, %s, %s: %s\n", s.ID, s.Kind, s.Status, oneLine(s.Title))
	if s.Failure != "" {
		line("failure: %s", oneLine(s.Failure))
	}
	if c := s.Check; c != nil && c.Outcome != wire.NotChecked {
		line("check %s: %s", c.Outcome, oneLine(c.Summary))
	}
	if s.Check != nil && s.Check.RolledBack {
		line("it was rolled back")
	}
	for _, d := range s.Denials {
		line("denied: %s", oneLine(d.Reason))
	}
	for _, alarm := range s.Alarms {
		line("alarm: %s", oneLine(alarm))
	}
	if len(s.Files) > 0 {
		line("changed: %s", printable.Line(head(some(s.Files, *s.FilesChanged), maxDetail)))
	}
	if len(s.Variables) > 0 {
		line("variables: %s", printable.Line(head(some(tellVariables(s.Variables), s.VariablesChanged), maxDetail)))
	}
	if s.HasVariables {
		line("before it: checkpoint %s, with Python's variables", s.CheckpointID)
	} else if s.CheckpointID != "" {
		line("before it: checkpoint %s", s.CheckpointID)
	}
	return b.String()
}
