package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// subjectWidth is how much of a call's command or code a line of the log shows.
const subjectWidth = 200

// describeLasting returns "" unless the event is a lasting sandbox's.
func describeLasting(event eventlog.Event) string {
	switch event.Type {
	case engine.EventSandboxOpened:
		return as(event, func(r engine.RunStarted) string { return fmt.Sprintf("sandbox %d opened", r.Run) })
	case engine.EventSandboxClosed:
		return as(event, func(c engine.SandboxClosed) string {
			if c.Error != "" {
				return fmt.Sprintf("sandbox %d ended after %s: %s", c.Sandbox, plural(c.Calls, "call"), c.Error)
			}
			return fmt.Sprintf("sandbox %d closed after %s", c.Sandbox, plural(c.Calls, "call"))
		})
	case engine.EventCallStarted:
		return as(event, func(c engine.CallStarted) string {
			return strings.TrimSpace(fmt.Sprintf("call %d.%d: %s %s", c.Sandbox, c.Call, c.Method, subjectOf(c.Params)))
		})
	case engine.EventCallFinished:
		return as(event, describeCallEnd)
	}
	return ""
}

// subjectOf returns what a call is about: its command, code or path, or failing those all its parameters.
func subjectOf(params json.RawMessage) string {
	var p struct {
		Command, Code, Path wire.Text
		Argv                wire.Texts
		Session             string
	}
	_ = json.Unmarshal(params, &p) // a field of another type is just not shown
	subject := string(cmp.Or(p.Command, p.Code, p.Path))
	switch {
	case len(p.Argv) > 0:
		return printable.Command(p.Argv, subjectWidth)
	case subject == "" && string(params) != "{}":
		subject = string(params)
	case p.Session != "" && p.Session != wire.DefaultSession:
		subject = "in " + p.Session + ": " + subject
	}
	if runes := []rune(strings.TrimSpace(subject)); len(runes) > subjectWidth {
		return string(runes[:subjectWidth-1]) + "…"
	}
	return strings.TrimSpace(subject)
}

func describeCallEnd(c engine.CallFinished) string {
	name := fmt.Sprintf("call %d.%d", c.Sandbox, c.Call)
	if c.Error != nil {
		return name + " failed: " + c.Error.Message
	}
	var r struct {
		wire.Report
		ExitCode *int `json:"exit_code"`
		Running  bool
		Error    *struct{ Type string }
	}
	_ = json.Unmarshal(c.Result, &r) // as above
	how := "ended"
	switch {
	case r.TimedOut:
		how = "timed out"
	case r.Interrupted:
		how = "was interrupted"
	case r.OutOfMemory:
		how = "ran out of memory"
	case r.OutOfPids:
		how = "ran out of processes"
	case r.Error != nil:
		how = "raised " + r.Error.Type
	case r.ExitCode != nil && !r.Running:
		how = fmt.Sprintf("ended with status %d", *r.ExitCode)
	}
	line := fmt.Sprintf("%s %s after %s", name, how, c.Duration.Round(100*time.Microsecond))
	for _, d := range r.Denials {
		line += "; " + describeDenial(engine.Denial{Reason: d.Reason, Remedy: d.Remedy, Guess: d.Guess})
	}
	return line
}
