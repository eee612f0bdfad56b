package wire

import "time"

// ReadHistory gives an account of a sandbox's last steps. The engine serves it.
var ReadHistory = Primitive[HistoryParams, History]{"state.history", Reads}

// The bounds of a History.
const (
	DefaultHistory = 20
	MaxHistory     = 200
	// MaxInStep bounds each list of a HistoryStep, and History.Checkpoints.
	MaxInStep = 10
)

// HistoryParams says which steps to return.
type HistoryParams struct {
	Limit  int   `json:"limit,omitempty" jsonschema:"How many of the last steps to return: 20 by default, and up to 200."`
	Before int64 `json:"before,omitempty" jsonschema:"Return only those before the step with this id."`
	All    bool  `json:"all,omitempty" jsonschema:"Also return the calls that only read."`
}

// History is the result of ReadHistory.
type History struct {
	// Steps are oldest first. Truncated says that there are earlier ones.
	Steps     []HistoryStep `json:"steps"`
	Truncated bool          `json:"truncated,omitempty"`
	// Checkpoints are the newest that somebody asked for, newest first.
	Checkpoints []Checkpoint `json:"checkpoints"`
}

// HistoryStep is one call of a client's, with all that was done on its behalf.
type HistoryStep struct {
	ID         int64     `json:"id"`
	Timestamp  time.Time `json:"timestamp"`
	DurationMS int64     `json:"duration_ms"`
	Kind       string    `json:"kind"`
	Method     string    `json:"method"`
	Title      string    `json:"title"`
	// Status is ok, failed, running or lost. Failure says how it failed.
	Status  string     `json:"status"`
	Failure string     `json:"failure,omitempty"`
	Denials []Denial   `json:"denials,omitempty"`
	Alarms  []string   `json:"alarms,omitempty"`
	Check   *StepCheck `json:"check,omitempty"`

	// FilesChanged is nil if that is not known. Files are the first of those.
	FilesChanged *int  `json:"files_changed,omitempty"`
	Files        Texts `json:"files,omitempty"`
	// Variables are the first of a cell's VariablesChanged. One that was rolled back has none.
	Variables        []Binding `json:"variables,omitempty"`
	VariablesChanged int       `json:"variables_changed,omitempty"`
	// CheckpointID, unless it has been dropped, goes back to just before the step.
	// It restores the sessions too if HasVariables is set.
	CheckpointID string `json:"checkpoint_id,omitempty"`
	HasVariables bool   `json:"has_variables,omitempty"`
}

// StepCheck is what came of a step's check.
type StepCheck struct {
	Outcome    string `json:"outcome"`
	Summary    string `json:"summary"`
	Tries      int    `json:"attempts"`
	RolledBack bool   `json:"rolled_back"`
}
