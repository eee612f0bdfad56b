package engine

import (
	"encoding/json"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/timeline"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// The types of the engine's events. Package checkpoint has more.
const (
	EventRunStarted     = "run.started"      // RunStarted
	EventRunFinished    = "run.finished"     // RunResult
	EventRunChanged     = "run.changed"      // RunChanged
	EventRunLost        = "run.lost"         // RunChanged
	EventDenied         = "run.denied"       // Denial
	EventAlarm          = "run.alarm"        // Alarm
	EventRewindStarted  = "restore.started"  // Rewinding
	EventRewindFinished = "restore.finished" // Rewinding
	EventPruned         = "history.pruned"   // Pruned

	EventSandboxOpened = "sandbox.opened" // RunStarted; the sandbox's number is one of the runs'
	EventSandboxClosed = "sandbox.closed" // SandboxClosed
	EventCallStarted   = "call.started"   // CallStarted
	EventCallFinished  = "call.finished"  // CallFinished
)

// RunStarted records a command. It has the names of its variables, never their values.
type RunStarted struct {
	Run      int64           `json:"run"`
	Argv     wire.Texts      `json:"argv,omitempty"`
	Dir      wire.Text       `json:"dir"`
	Env      []string        `json:"env"`
	Network  policy.Network  `json:"network"`
	Reach    policy.Reach    `json:"reach,omitzero"`
	Limits   policy.Limits   `json:"limits"`
	Writable wire.Texts      `json:"writable,omitempty"` // beside the workspace
	Enforced driver.Enforced `json:"enforced"`
	Before   string          `json:"before,omitempty"`
	// GuestPID is the process id of a local sandbox's guest, as its host saw it.
	GuestPID int `json:"guest_pid,omitempty"`
	Setup
}

// Setup is what it takes to start a run or a sandbox again. Older events lack it.
type Setup struct {
	Policy *policy.Policy `json:"policy,omitempty"`
	// Path is where it sees its workspace, if its history is kept under another. Scratch says that it made that itself.
	Path    wire.Text `json:"path,omitempty"`
	Scratch bool      `json:"scratch,omitempty"`

	// Of a run. Joined says that stderr went to stdout. Whole is about its arguments.
	Terminal *wire.Window  `json:"terminal,omitempty"`
	Joined   bool          `json:"joined,omitempty"`
	Check    wire.Text     `json:"check,omitempty"`
	Whole    timeline.Kept `json:"whole,omitzero"`

	// Of a lasting sandbox. Timeout is for the calls that name none.
	Python  wire.Text     `json:"python,omitempty"`
	Timeout time.Duration `json:"timeout_ns,omitempty"`
}

// RunResult says how a command ended.
type RunResult struct {
	Run int64 `json:"run"`
	wire.ExecResult
	Duration time.Duration `json:"duration_ns"`
	// Error is set if the command never started, or the sandbox was lost.
	Error string `json:"error,omitempty"`
	// Result and Whole have its output, as for a call of shell.exec.
	Result json.RawMessage `json:"result,omitempty"`
	Whole  timeline.Kept   `json:"whole,omitzero"`

	// These have events of their own. Changes is nil without checkpoints.
	Changes *tree.Summary `json:"-"`
	Denials []Denial      `json:"-"`
	// Refused are the connections that it was denied.
	Refused []wire.Denial `json:"-"`
	// Unsaved is what the command could write and no checkpoint covers.
	Unsaved []string `json:"-"`
}

// RunChanged records what a run did to the workspace.
type RunChanged struct {
	Run     int64        `json:"run"`
	After   string       `json:"after,omitempty"`
	Changes tree.Summary `json:"changes"`
}

// Denial is something that the policy kept from a command.
type Denial struct {
	Run    int64  `json:"run"`
	Target string `json:"target"`
	// Reason names the target, its access and the rule.
	Reason string `json:"reason"`
	Remedy string `json:"remedy"`
	// Guess is set if this was read from the command's messages, not observed.
	Guess bool `json:"guess"`
}

// Alarm is a file that a run created, and that could make the host run code.
type Alarm struct {
	Run  int64     `json:"run"`
	Path wire.Text `json:"path"`
	Why  string    `json:"why"`
	// MovedTo is the checkpoint that holds the file, if it was taken out of the workspace.
	MovedTo string `json:"moved_to,omitempty"`
	// MovedFrom is that checkpoint's workspace, if it is not the run's.
	MovedFrom wire.Text `json:"moved_from,omitempty"`
}

// Advice says what was written, and what to do about it. It holds a name that a sandbox chose.
func (a Alarm) Advice() string {
	advice := "look at it before you use this folder outside the sandbox"
	if a.MovedTo != "" {
		restore := "redoubt restore " + a.MovedTo
		if a.MovedFrom != "" {
			restore += " --workspace " + printable.Argument(string(a.MovedFrom))
		}
		advice = "it has been moved into the store; " + restore + " brings it back"
	}
	return "wrote " + string(a.Path) + ": " + a.Why + "; " + advice
}

// Rewinding records an undo, a redo or a restore.
type Rewinding struct {
	Change int64  `json:"change"`
	Kind   string `json:"kind"`
	// Subject is the run, undo or restore that is taken back, if any.
	Subject int64  `json:"subject,omitempty"`
	Target  string `json:"target"`
	Saved   string `json:"saved"`
	// After is the checkpoint of its result. Run is the lasting sandbox that did it, if one did.
	After string `json:"after,omitempty"`
	Run   int64  `json:"run,omitempty"`
	// Error is set if it stopped part of the way.
	Error string `json:"error,omitempty"`
}

// Pruned records what retention forgot.
type Pruned struct {
	Changes     int `json:"changes"`
	Checkpoints int `json:"checkpoints"`
}

// SandboxClosed records the end of a lasting sandbox.
type SandboxClosed struct {
	Sandbox int64 `json:"sandbox"`
	Calls   int64 `json:"calls"`
	// After is the checkpoint of what it left, if it has one.
	After string `json:"after,omitempty"`
	// Error is set if it was lost, not closed.
	Error string `json:"error,omitempty"`
}

// CallStarted records a call on a lasting sandbox, which numbers them from 1.
// Long texts and lists are cut short, and secrets are left out.
type CallStarted struct {
	Sandbox int64           `json:"sandbox"`
	Call    int64           `json:"call"`
	Method  string          `json:"method"`
	Params  json.RawMessage `json:"params,omitempty"`
	Whole   timeline.Kept   `json:"whole,omitzero"`
	Effect  wire.Effect     `json:"effect,omitempty"`
	// Parent is the call on whose behalf Redoubt made it, and Attempt the one that a client made it within.
	Parent  int64 `json:"parent,omitempty"`
	Attempt int64 `json:"attempt,omitempty"`
}

// CallFinished records its result, shortened likewise, or its error.
type CallFinished struct {
	Sandbox  int64           `json:"sandbox"`
	Call     int64           `json:"call"`
	Method   string          `json:"method"`
	Duration time.Duration   `json:"duration_ns"`
	Result   json.RawMessage `json:"result,omitempty"`
	Error    *fault.Error    `json:"error,omitempty"`
	Whole    timeline.Kept   `json:"whole,omitzero"`
	Input    timeline.Kept   `json:"input,omitzero"`
	// Checkpoint has the workspace as it was when the call began, if that can write.
	Checkpoint string `json:"checkpoint,omitempty"`
	// Unsaved says that it was owed one, which failed.
	Unsaved bool `json:"unsaved,omitempty"`
	// Trace is set if it was made for another call, and Intent if it is an app's.
	Trace  string       `json:"trace,omitempty"`
	Intent *wire.Intent `json:"intent,omitempty"`
	// Stepped says that each of its tries has an EventStep.
	Stepped bool `json:"stepped,omitempty"`
}
