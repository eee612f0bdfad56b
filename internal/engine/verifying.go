package engine

import (
	"cmp"
	"context"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// exec runs a command as the work of the call in progress. One that is interrupted has proved nothing, and is an error.
func (s *Sandbox) exec(ctx context.Context, c wire.Command, streams Streams) (wire.Outcome, error) {
	beginWith(ctx, wire.RunCommand.Name)
	o, err := runBounded(ctx, s, wire.RunCommand, s.box.net.keys.concealCommand(c), streams)
	if noteResult(ctx, o); err == nil && o.Interrupted {
		err = fault.New(fault.Cancelled, "the call was cancelled")
	}
	return o, err
}

func (s *Sandbox) verifyCommand(ctx context.Context, p wire.VerifyParams, _ Streams) (wire.Verified, error) {
	if p.Command == "" {
		return wire.Verified{}, fault.New(fault.Invalid, "command is required").WithHint("give one that exits with 0 if all is well")
	}
	o, err := s.exec(ctx, wire.Command{Command: p.Command, Cwd: p.Cwd, Env: p.Env, Bounds: wire.Bounds{TimeoutS: p.TimeoutS}}, Streams{})
	j := judgeExit(o.ExitCode, o.TimedOut)
	return wire.Verified{
		Passed: j.Outcome == wire.Passed, ExitCode: o.ExitCode, TimedOut: o.TimedOut, Stdout: o.Stdout, Stderr: o.Stderr, Summary: j.Summary, Denials: o.Denials,
	}, err
}

func (s *Sandbox) safeEdit(ctx context.Context, p wire.SafeEditParams, _ Streams) (edited wire.SafeEdited, err error) {
	switch {
	case p.Path == "":
		return edited, fault.New(fault.Invalid, "path is required").WithHint("name the file to edit")
	case p.TestCommand == "":
		return edited, fault.New(fault.Invalid, "test_command is required").WithHint("give one such as pytest, or write without tests by %s", wire.WriteFile.Name)
	}
	label := cmp.Or(p.CheckpointLabel, wire.SafeEdit.Name)
	if err := checkLabel(label); err != nil {
		return edited, err
	}
	check := wire.Check{Tests: p.TestCommand, MinTests: &p.MinTests, TimeoutS: p.TimeoutS, OnFailure: wire.RollBack}
	_, c, err := s.checked(ctx, check, work{label: label, paths: []string{string(p.Path)}, do: func(ctx context.Context) (any, error) {
		written, err := nested(ctx, s, wire.WriteFile, p.WriteParams)
		edited.Diff = written.Diff
		return written, err
	}})
	if err != nil && c.CheckpointID != "" && isRefusal(err) {
		edited.Error, err = err.Error(), nil
	}
	edited.Passed, edited.RolledBack, edited.CheckpointID, edited.TestOutput, edited.Check = c.Passed, c.RolledBack, c.CheckpointID, c.Output, c
	edited.Check.Output = ""
	return edited, err
}
