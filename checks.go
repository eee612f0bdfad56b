package redoubt

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"sync/atomic"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Check says what must hold after some work, and what to do if it does not.
// Set one of Command, Tests, Python and Primitive.
type Check struct {
	// Command is for sh -c, and passes by exiting with 0.
	Command string
	// Tests is a command that runs tests, of which at least MinTests must pass:
	// 1 if it is zero, and any number if it is negative. Report is as in [TestOptions].
	Tests    string
	MinTests int
	Report   string
	// Python is an expression, which passes by being true in Session.
	Python, Session string
	// Primitive is an app's, which is called with Params.
	Primitive string
	Params    map[string]any

	Timeout time.Duration
	// OnFailure is [RollBack] if it is empty, unless there are Retries or the work is declared reversible.
	OnFailure Recovery
	// Retries is how many more times to try: up to 10, and 2 if it is zero and OnFailure is [Retry].
	Retries int
}

// Recovery is what is done about work that fails.
type Recovery string

// The recoveries.
const (
	RollBack Recovery = wire.RollBack
	Retry    Recovery = wire.Retry    // from the checkpoint, and roll back after the last try
	Escalate Recovery = wire.Escalate // keep the changes, and say so
)

// checkParam and checkResult go beside a call's own parameters and result.
type (
	checkParam struct {
		Verify *wire.Check `json:"verify,omitempty"`
	}
	checkResult struct {
		Check *wire.Checked `json:"check"`
	}
)

func (c *Check) params() (p *wire.Check, err error) {
	if c == nil {
		return nil, nil
	}
	p = &wire.Check{
		Command: wire.Text(c.Command), Tests: wire.Text(c.Tests), Report: wire.Text(c.Report), Python: c.Python, Session: c.Session,
		Primitive: c.Primitive, TimeoutS: seconds(c.Timeout), OnFailure: string(c.OnFailure),
	}
	if c.MinTests != 0 {
		p.MinTests = new(max(c.MinTests, 0))
	}
	if c.Retries != 0 {
		p.Retries = &c.Retries
	}
	if c.Params != nil {
		if p.Params, err = json.Marshal(c.Params); err != nil {
			return nil, failure(ErrInvalid, "cannot send the check's parameters: %w", err)
		}
	}
	return p, nil
}

// Verification says how checked work ended, after its last try.
type Verification struct {
	// Passed is set if the work succeeded, and so did its check if it had one.
	Passed bool
	// Outcome is the check's: "passed", "failed", "timeout", "error", or "skipped" if it was not run.
	Outcome, Summary, Output string
	Tests                    *TestCounts // if the check was of tests
	Attempts                 int

	RolledBack bool
	// Escalated is set if the changes were kept: as asked, or for the reason in NotRolledBack.
	Escalated     bool
	NotRolledBack string
	// Checkpoint has the files from before the work, and Saved those from just before the rollback.
	Checkpoint, Saved string
	RestoredFiles     []string
	// Uncovered names where the work could have left something that the rollback does not reach.
	Uncovered, Warnings []string
}

func newVerification(c *wire.Checked) *Verification {
	if c == nil {
		return nil
	}
	v := &Verification{
		Passed: c.Passed, Outcome: c.Outcome, Summary: c.Summary, Output: string(c.Output), Attempts: c.Attempts,
		RolledBack: c.RolledBack, Escalated: c.Escalated, NotRolledBack: c.NotRolledBack,
		Checkpoint: c.CheckpointID, Saved: c.Saved, RestoredFiles: c.RestoredFiles, Uncovered: c.Uncovered, Warnings: c.Warnings,
	}
	if c.Tests != nil {
		v.Tests = new(newTestCounts(*c.Tests))
	}
	return v
}

// attemptKey finds, in a context, the id of an attempt on a sandbox. That is nil once its work has returned.
type attemptKey struct{ sandbox string }

func attemptIn(ctx context.Context, sandbox string) string {
	if open, ok := ctx.Value(attemptKey{sandbox}).(*atomic.Pointer[string]); ok {
		return *cmp.Or(open.Load(), new(""))
	}
	return ""
}

// Attempt calls work, and then runs the check, which may be nil. Files, sessions and packages are
// rolled back if work returns an error or panics, if ctx ends, or if the check does not pass.
// Only the calls made with the context that work is given are part of it. Attempts nest up to 5 deep.
//
// The error is work's own, if it returned one; the verification then says whether that was rolled back.
func (sb *Sandbox) Attempt(ctx context.Context, check *Check, work func(context.Context) error) (v *Verification, err error) {
	verify, err := check.params()
	if err != nil {
		return nil, err
	}
	input, end := io.Pipe()
	output, begin := io.Pipe()
	var out wire.Checked
	ended := make(chan error, 1)
	go func() {
		err := sb.do(ctx, call{Method: wire.Attempt.Name, Params: wire.AttemptParams{Verify: verify}, input: input, output: begin}, &out)
		_, _ = input.Close(), begin.Close() // a pipe's never fails
		ended <- err
	}()
	defer func() {
		_, _ = end.Close(), output.Close()
		callErr := <-ended
		if err = cmp.Or(err, callErr); callErr == nil {
			v = newVerification(&out)
		}
	}()
	var begun wire.AttemptBegun
	if json.NewDecoder(output).Decode(&begun) != nil {
		return nil, nil // the call says why
	}
	var open atomic.Pointer[string]
	open.Store(&begun.Attempt)
	defer open.Store(nil)
	if err = work(context.WithValue(ctx, attemptKey{sb.id}, &open)); err == nil {
		_, _ = io.WriteString(end, wire.AttemptDone) // if the call has ended, it says why
	}
	return nil, err
}

// TestOptions shapes a run of tests.
type TestOptions struct {
	Dir     string
	Env     map[string]string
	Timeout time.Duration
	// Report is the path or glob of the JUnit XML reports that the tests write. pytest and go test need none.
	Report string
	// MinTests is how many must pass.
	MinTests int
}

// TestCounts says how some tests ended. Unless they were Counted, the numbers mean nothing.
type TestCounts struct {
	Counted                                  bool
	Total, Passes, Failures, Errors, Skipped int
	Failing                                  []FailingTest // the first 100
}

// FailingTest is a test, or a file or package whose tests could not be run.
type FailingTest struct{ Name, Message string }

func newTestCounts(c wire.TestCounts) TestCounts {
	failing := convert(c.Failing, func(f wire.FailingTest) FailingTest { return FailingTest(f) })
	return TestCounts{c.Counted, c.Total, c.Passes, c.Failures, c.Errors, c.Skipped, failing}
}

// TestRun says how a command that runs tests ended.
type TestRun struct {
	// Passed is set if it exited with 0, no test is known to have failed, and enough passed.
	Passed bool
	TestCounts
	ExitCode        int
	TimedOut        bool
	Summary, Output string
}

// Test runs a line of shell code, and counts the tests that it runs. o may be nil.
func (sb *Sandbox) Test(ctx context.Context, line string, o *TestOptions) (*TestRun, error) {
	o = orZero(o)
	c := (&Command{Line: line, Dir: o.Dir, Env: o.Env}).params()
	in := wire.TestParams{Command: c.Command, Cwd: c.Cwd, Env: c.Env, TimeoutS: seconds(o.Timeout), Report: wire.Text(o.Report), MinTests: o.MinTests}
	var out wire.TestRun
	if err := sb.do(ctx, call{Method: wire.VerifyTests.Name, Params: in}, &out); err != nil {
		return nil, err
	}
	return &TestRun{out.Passed, newTestCounts(out.TestCounts), out.ExitCode, out.TimedOut, out.Summary, string(out.Output)}, nil
}
