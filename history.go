package redoubt

import (
	"context"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// HistoryOptions says which steps History returns.
type HistoryOptions struct {
	Limit  int   // how many of the last: 20 by default, and up to 200
	Before int64 // only those before the step with this ID
	All    bool  // also the calls that only read
}

// History is an account of a sandbox's last steps.
type History struct {
	Steps     []Step // oldest first
	Truncated bool   // there are earlier ones
	// Checkpoints are the last ten that somebody asked for, newest first.
	Checkpoints []Checkpoint
}

// Step is one call, with all that was done on its behalf.
type Step struct {
	ID                  int64
	Time                time.Time
	Duration            time.Duration
	Kind, Method, Title string
	// Status is ok, failed, running or lost. Failure says how it failed.
	Status, Failure string
	Denials         []Denial
	Alarms          []string
	Check           *StepCheck // or nil

	// FilesChanged is nil if that is not known. Files are the first ten.
	FilesChanged *int
	Files        []string
	// Variables are the first ten of a cell's VariablesChanged.
	Variables        []Binding
	VariablesChanged int
	// CheckpointID, unless it has been dropped, goes back to just before the step.
	// It restores the sessions too if HasVariables is set.
	CheckpointID string
	HasVariables bool
}

// StepCheck is what came of a step's check.
type StepCheck struct {
	Outcome, Summary string
	Tries            int
	RolledBack       bool
}

// History returns the sandbox's last steps, and the checkpoints to go back to.
func (sb *Sandbox) History(ctx context.Context, o HistoryOptions) (History, error) {
	var out wire.History
	err := sb.do(ctx, call{Method: wire.ReadHistory.Name, Params: wire.HistoryParams(o)}, &out)
	steps := convert(out.Steps, func(s wire.HistoryStep) Step {
		return Step{
			ID: s.ID, Time: s.Timestamp, Duration: time.Duration(s.DurationMS) * time.Millisecond, Kind: s.Kind, Method: s.Method, Title: s.Title,
			Status: s.Status, Failure: s.Failure, Denials: convert(s.Denials, func(d wire.Denial) Denial { return Denial(d) }), Alarms: s.Alarms,
			Check: (*StepCheck)(s.Check), FilesChanged: s.FilesChanged, Files: s.Files, CheckpointID: s.CheckpointID, HasVariables: s.HasVariables,
			Variables: newBindings(s.Variables), VariablesChanged: s.VariablesChanged,
		}
	})
	return History{steps, out.Truncated, convert(out.Checkpoints, newCheckpoint)}, err
}
