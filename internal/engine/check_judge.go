package engine

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/redoubt-sandbox/redoubt/internal/capture"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/verify"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// vet refuses a check that could never run, before anything is done, and names its kind.
func (s *Sandbox) vet(ctx context.Context, c wire.Check) (string, error) {
	strategy, err := verify.Strategy(c)
	if err != nil || strategy != verify.ByPrimitive {
		return strategy, err
	}
	// A face that limits what its callers may ask, such as more network, does not look inside a check.
	if p := builtIn(c.Primitive); p != nil && p.Intent.Category != wire.IntentVerification {
		return "", fault.New(fault.Invalid, "%s cannot be a check", p.Name).WithHint("name an app's primitive, or give a command, tests or python")
	}
	_, err = s.findPrimitive(ctx, c.Primitive)
	return strategy, err
}

// judge runs a check, as a call like any other.
func (s *Sandbox) judge(ctx context.Context, c wire.Check) (j wire.Judgement) {
	var err error
	switch {
	case c.Command != "":
		var v wire.Verified
		v, err = nested(ctx, s, wire.VerifyCommand, wire.VerifyParams{Command: c.Command, TimeoutS: c.TimeoutS})
		j = verify.JudgeExit(v.ExitCode, v.TimedOut)
		j.Output = verify.JoinOutput(v.Stdout, v.Stderr)
	case c.Tests != "":
		var run wire.TestRun
		p := wire.TestParams{Command: c.Tests, TimeoutS: c.TimeoutS, Report: c.Report, MinTests: *cmp.Or(c.MinTests, new(1))}
		run, err = nested(ctx, s, wire.VerifyTests, p)
		j = verify.JudgeTests(run)
	case c.Python != "":
		var cell wire.Cell
		// A session may have a bool of its own, and the expression may end in a comment.
		p := wire.CellParams{Session: c.Session, Code: "not not (" + c.Python + "\n)", Bounds: wire.Bounds{TimeoutS: c.TimeoutS}}
		cell, err = nested(ctx, s, wire.RunCell, p)
		j = judgeCell(cell)
	default:
		j, err = s.judgePrimitive(ctx, c)
	}
	switch {
	case j.Outcome == wire.Passed && err == nil:
	case ctx.Err() != nil:
		j.Outcome, j.Summary = wire.CheckError, "the check was cancelled"
	case fault.Is(err, fault.TimedOut):
		j = wire.Judgement{Outcome: wire.CheckTimeout, Summary: "the check timed out"}
	case err != nil:
		j = wire.Judgement{Outcome: wire.CheckError, Summary: err.Error()}
	}
	j.Output = wire.Text(capture.Clip(string(j.Output), verify.MaxOutput))
	return j
}

// nested makes a call on behalf of the one in progress.
func nested[In, Out any](ctx context.Context, s *Sandbox, p wire.Primitive[In, Out], in In) (out Out, err error) {
	encoded, err := json.Marshal(in)
	if err == nil {
		encoded, err = s.Call(ctx, p.Name, encoded, Streams{})
	}
	if err == nil {
		err = json.Unmarshal(encoded, &out)
	}
	return out, err
}

func judgeCell(cell wire.Cell) wire.Judgement {
	j := wire.Judgement{Outcome: wire.Failed, Summary: "the expression is false", Output: verify.JoinOutput(cell.Stdout, cell.Stderr)}
	switch {
	case cell.TimedOut:
		j.Outcome, j.Summary = wire.CheckTimeout, "the expression timed out"
	case cell.Error != nil:
		if j.Summary = "the expression raised " + remark(cell.Error.Type+": "+cell.Error.Message); cell.Error.Type != "AssertionError" {
			j.Outcome = wire.CheckError
		}
		j.Output = verify.JoinOutput(j.Output, wire.Text(cell.Error.Traceback))
	case cell.Value != nil && *cell.Value == "True":
		j.Outcome, j.Summary = wire.Passed, "the expression is true"
	}
	return j
}

func (s *Sandbox) judgePrimitive(ctx context.Context, c wire.Check) (wire.Judgement, error) {
	if timeout := wire.Seconds(c.TimeoutS); timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	result, err := s.Call(ctx, c.Primitive, c.Params, Streams{})
	if ctx.Err() != nil {
		err = fault.New(fault.TimedOut, "%w", ctx.Err())
	}
	return verify.JudgeResult(c.Primitive, result), err
}
