package wire

import "encoding/json"

// The primitives that check work, and take it back. The engine serves them.
var (
	// VerifyCommand runs a command, and says whether it passed.
	VerifyCommand = Primitive[VerifyParams, Verified]{"verify.command", Runs}
	// VerifyTests runs tests, and counts them.
	VerifyTests = Primitive[TestParams, TestRun]{"verify.test", Runs}
	// RunTests is another name for VerifyTests.
	RunTests = Primitive[TestParams, TestRun]{"test.run", Runs}
	// SafeEdit is WriteFile with tests as its check.
	SafeEdit = Primitive[SafeEditParams, SafeEdited]{"macro.safe_edit", Runs}
	// Attempt holds other calls in one step. It sends AttemptBegun as Data once there is a
	// checkpoint. The client then makes those calls, and sends AttemptDone as Data, and End.
	// Any other input, or none, gives the attempt up.
	Attempt = Primitive[AttemptParams, Checked]{"state.attempt", Reads}
)

// CollectReports is the guest's. It makes a named pipe, sends its path as the first Data, and then
// all that is written to it, until the host sends End.
var CollectReports = Primitive[CollectParams, struct{}]{"verify.collect", Reads}

// CollectParams gives the pipe's name, in a new folder.
type CollectParams struct {
	Name string `json:"name"`
}

const (
	// CheckParam is the parameter in which any call can carry a Check, unless it has its own of that name.
	CheckParam = "verify"
	// CheckField is where the result of such a call has its Checked.
	CheckField = "check"
	// AttemptDone says that an attempt's calls went as their maker meant.
	AttemptDone = "done"

	// MaxRetries bounds Check.Retries.
	MaxRetries = 10
	// MaxDepth bounds the checked calls and attempts within one another.
	MaxDepth = 5
)

// Check is one of a command, tests, a Python expression and a primitive, and what to do if it does not pass.
type Check struct {
	Command   Text   `json:"command,omitempty" jsonschema:"A command for sh -c, which passes by exiting with 0."`
	Tests     Text   `json:"tests,omitempty" jsonschema:"A command that runs tests, which are counted as by verify.test."`
	Python    string `json:"python,omitempty" jsonschema:"A Python expression, which passes by being true."`
	Primitive string `json:"primitive,omitempty" jsonschema:"An app's primitive, which passes unless it fails or returns passed: false."`

	MinTests *int            `json:"min_tests,omitempty" jsonschema:"With tests: how many must pass. By default 1."`
	Report   Text            `json:"report,omitempty" jsonschema:"With tests: the path or glob of the JUnit XML reports that they write."`
	Session  string          `json:"session,omitempty" jsonschema:"With python: its session. By default the call's."`
	Params   json.RawMessage `json:"params,omitempty" jsonschema:"With primitive: its parameters."`

	TimeoutS  *float64 `json:"timeout_s,omitempty" jsonschema:"Seconds that the check may take; 0 for no limit. By default as for a command."`
	OnFailure string   `json:"on_failure,omitempty" jsonschema:"rollback, retry or escalate (keep the changes). By default rollback for all that is not reversible."`
	Retries   *int     `json:"retries,omitempty" jsonschema:"How many more times to try, each from the checkpoint: up to 10. It implies on_failure retry, for which it is 2 by default."`
}

// DecodeCheck refuses any key that a Check does not have.
func DecodeCheck(encoded json.RawMessage) (Check, error) {
	return Primitive[Check, struct{}]{Name: CheckParam}.Decode(encoded)
}

// The outcomes of a check.
const (
	Passed       = "passed"
	Failed       = "failed"
	NotChecked   = "skipped" // there was none, or the call itself failed
	CheckTimeout = "timeout"
	CheckError   = "error" // it could not be run, or its tests could not be counted
)

// What is done about a step that failed. The first three are the values of Check.OnFailure.
const (
	RollBack = "rollback"
	Retry    = "retry"
	Escalate = "escalate" // keep the changes, and say so
	Abort    = "abort"    // roll back, as another try has just failed in the same way
)

// Judgement is what a check found.
type Judgement struct {
	Outcome string `json:"outcome"`
	Summary string `json:"summary"`
	Output  Text   `json:"output,omitempty"`
	// ExitCode is set for a command or tests, and Tests for the latter.
	ExitCode *int        `json:"exit_code,omitempty"`
	Tests    *TestCounts `json:"tests,omitempty"`
}

// Checked says how a checked call or an attempt ended, after its last try.
type Checked struct {
	// Passed says that the call succeeded, and so did its check if it had one.
	Passed bool `json:"passed"`
	Judgement
	Attempts int `json:"attempts"`
	// Recovery is RollBack, Escalate or Abort, or empty if none was needed.
	Recovery   string `json:"recovery,omitempty"`
	RolledBack bool   `json:"rolled_back"`
	// Escalated says that the changes were kept, as asked or for the reason in NotRolledBack.
	Escalated     bool   `json:"escalated"`
	NotRolledBack string `json:"not_rolled_back,omitempty"`

	// CheckpointID has the files from before the call, and Saved those from just before the rollback.
	CheckpointID  string `json:"checkpoint_id"`
	Saved         string `json:"saved,omitempty"`
	RestoredFiles Texts  `json:"restored_files,omitempty"`
	// Uncovered names where the call could have left something that the rollback does not reach.
	Uncovered Texts    `json:"uncovered,omitempty"`
	Warnings  []string `json:"warnings,omitempty"`

	StepID  string `json:"step_id"`
	TraceID string `json:"trace_id"`
}

// AttemptParams describes an attempt. Without a check, it is rolled back only if it is given up.
type AttemptParams struct {
	Verify *Check `json:"verify,omitempty" jsonschema:"What must pass at the end. It cannot ask for a retry."`
	Label  string `json:"label,omitempty" jsonschema:"A name for it in the trace."`
}

// AttemptBegun has the id that the attempt's calls carry.
type AttemptBegun struct {
	Attempt      string `json:"attempt"`
	CheckpointID string `json:"checkpoint_id"`
}

// VerifyParams describes a command to be judged.
type VerifyParams struct {
	Command  Text            `json:"command" jsonschema:"A command for sh -c."`
	Cwd      Text            `json:"cwd,omitempty" jsonschema:"Where to run it. By default the workspace."`
	Env      map[string]Text `json:"env,omitempty" jsonschema:"Variables to add."`
	TimeoutS *float64        `json:"timeout_s,omitempty" jsonschema:"Seconds that it may take; 0 for no limit."`
}

// Verified is the result of VerifyCommand.
type Verified struct {
	Passed   bool     `json:"passed"`
	ExitCode int      `json:"exit_code"`
	TimedOut bool     `json:"timed_out"`
	Stdout   Text     `json:"stdout"`
	Stderr   Text     `json:"stderr"`
	Summary  string   `json:"summary"`
	Denials  []Denial `json:"denials,omitempty"`
}

// TestParams describes a run of tests.
type TestParams struct {
	Command  Text            `json:"command,omitempty" jsonschema:"A command for sh -c that runs tests. By default pytest."`
	Cwd      Text            `json:"cwd,omitempty" jsonschema:"Where to run it. By default the workspace."`
	Env      map[string]Text `json:"env,omitempty" jsonschema:"Variables to add."`
	TimeoutS *float64        `json:"timeout_s,omitempty" jsonschema:"Seconds that it may take; 0 for no limit."`
	Report   Text            `json:"report,omitempty" jsonschema:"The path or glob of the JUnit XML reports that it writes. pytest and go test need none."`
	MinTests int             `json:"min_tests,omitempty" jsonschema:"How many tests must pass."`
}

// TestCounts says how some tests ended. Unless they were Counted, the numbers mean nothing.
type TestCounts struct {
	Counted  bool `json:"counted"`
	Total    int  `json:"total"`
	Passes   int  `json:"passes"`
	Failures int  `json:"failures"`
	Errors   int  `json:"errors"`
	Skipped  int  `json:"skipped"`
	// Failing has the first MaxFailing of the failures and errors.
	Failing []FailingTest `json:"failing"`
}

// MaxFailing bounds TestCounts.Failing.
const MaxFailing = 100

// FailingTest is a test, or a file or package whose tests could not be run.
type FailingTest struct {
	Name    string `json:"name"`
	Message string `json:"message"`
}

// TestRun is the result of VerifyTests.
type TestRun struct {
	// Passed says that the command exited with 0, no test is known to have failed, and enough passed.
	Passed bool `json:"passed"`
	TestCounts
	ExitCode int      `json:"exit_code"`
	TimedOut bool     `json:"timed_out"`
	Output   Text     `json:"output"`
	Summary  string   `json:"summary"`
	Denials  []Denial `json:"denials,omitempty"`
}

// SafeEditParams describes a write, and the tests that must pass after it.
type SafeEditParams struct {
	WriteParams
	TestCommand     Text     `json:"test_command" jsonschema:"A command that runs tests. If they fail, the edit is taken back."`
	MinTests        int      `json:"min_tests,omitempty" jsonschema:"How many tests must pass."`
	TimeoutS        *float64 `json:"timeout_s,omitempty" jsonschema:"Seconds that the tests may take; 0 for no limit."`
	CheckpointLabel string   `json:"checkpoint_label,omitempty" jsonschema:"The label of the checkpoint that is made first."`
}

// SafeEdited is the result of SafeEdit. If the write was refused it has an Error, and neither flag.
type SafeEdited struct {
	Passed       bool    `json:"passed"`
	RolledBack   bool    `json:"rolled_back"`
	CheckpointID string  `json:"checkpoint_id"`
	TestOutput   Text    `json:"test_output"`
	Diff         string  `json:"diff"`
	Error        string  `json:"error,omitempty"`
	Check        Checked `json:"check"`
}
