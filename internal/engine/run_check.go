package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/verify"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// RunChecked is Run for a command with a check, which must be a command too. That runs in the same
// sandbox, writes where the command's stderr leads, and is part of the same change. A rollback is an
// undo of that change, and confirm is as for one. The result is the last try's, and nil if none ran.
func (e *Engine) RunChecked(ctx context.Context, p policy.Policy, cmd Command, check wire.Check, confirm func(*Outcome) bool) (*RunResult, wire.Checked, error) {
	model := newStep(0, KindRun, wire.IntentOf(wire.Runs), "")
	plan, err := verify.NewPlan(check, model.IntentSnapshot)
	if model.StrategyName = verify.ByCommand; err == nil && cmd.NoCheckpoint {
		err = fault.New(fault.Invalid, "a run with a check needs a checkpoint to go back to").WithHint("leave --no-checkpoint out")
	}
	if err == nil && p.Container.Workdir != "" {
		err = fault.New(fault.Invalid, "a run in a folder of the image keeps nothing, so there is nothing to roll back").WithHint("use redoubt sandbox create")
	}
	if err != nil {
		return nil, wire.Checked{}, err
	}
	cmd.check = string(check.Command)
	wanted, giveUp := context.WithCancel(ctx)
	defer giveUp()
	t := &runTry{engine: e, life: ctx, policy: p, command: cmd, check: string(check.Command), confirm: confirm, giveUp: giveUp}
	c, err := loop(wanted, plan, model, func() stages { return t })
	return t.result, c, cmp.Or(err, t.err)
}

// runTry is each try of a checked run in turn, in a new sandbox.
type runTry struct {
	engine  *Engine
	life    context.Context
	policy  policy.Policy
	command Command
	check   string
	confirm func(*Outcome) bool
	giveUp  func() // rules out another try
	trace   string

	run      *run // nil once it has ended
	id       int64
	ran      execution
	manifest *wire.Manifest
	uncovers wire.Texts
	result   *RunResult
	err      error
}

func (t *runTry) checkpoint(context.Context) (m *wire.Manifest, err error) {
	if t.run, err = t.engine.startRun(t.life, t.policy, t.command); err != nil {
		return nil, err
	}
	r := t.run
	t.id, t.trace, t.uncovers = r.id, cmp.Or(t.trace, traceID(r.id, 0)), r.uncovered(false)
	t.manifest = r.files().manifest(t.life, r.from, wire.IntentOf(wire.Runs))
	t.manifest.CallStack = []string{KindRun}
	return t.manifest, nil
}

func (t *runTry) act(context.Context) (did acted) {
	t.ran = t.run.execute(t.life, t.command)
	if t.ran.err != nil { // it never started, or its sandbox is lost and the next use of the workspace saves what it left
		t.end()
		return acted{err: t.err, refused: true}
	}
	if j := t.judge(t.ran); j.Outcome != wire.Passed {
		did.failure = j.Summary
	}
	if t.ran.StdinRead > 0 {
		did.once = "the command has read its input"
	}
	t.command.Stdin = nil // whose reader may still be waiting on behalf of this try
	return did
}

// judge also takes a signal to end for the user's wish to stop.
func (t *runTry) judge(ran execution) wire.Judgement {
	switch syscall.Signal(ran.Signal) {
	case syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT:
		if !ran.TimedOut {
			t.giveUp()
		}
	}
	return verify.JudgeExit(ran.ExitCode, ran.TimedOut)
}

func (t *runTry) verify(context.Context) wire.Judgement {
	c := t.command
	ran := t.run.execute(t.life, Command{Argv: []string{"/bin/sh", "-c", t.check}, Stdout: cmp.Or(c.Stderr, c.Stdout), Attach: c.Attach})
	if ran.err != nil {
		return wire.Judgement{Outcome: wire.CheckError, Summary: t.run.Explain(ran.err).Error()}
	}
	t.ran.Bumped = append(t.ran.Bumped, ran.Bumped...)
	return t.judge(ran)
}

// end saves what the try left, and ends its sandbox.
func (t *runTry) end() {
	r := t.run
	if r == nil {
		return
	}
	t.run = nil
	t.result, t.err = r.finish(t.life, t.command, t.ran)
	r.release()
	if found, err := t.engine.find(r.change.workspace, r.before, r.after); r.after != "" && err == nil {
		changes, _ := t.engine.compare(t.life, found[0], found[1]) // the run has just made the same comparison
		t.manifest.EffectLog = fileEffects(tree.Leaves(changes))
	}
}

func (t *runTry) rollBack(c *wire.Checked) error {
	if t.end(); t.result == nil || t.result.Changes == nil {
		return errors.New("the workspace could not be saved after it")
	}
	if c.Uncovered = t.uncovers; t.result.Changes.Total() == 0 {
		return nil
	}
	e := t.engine
	o, err := e.rewind(context.WithoutCancel(t.life), t.policy, KindUndo, RewindOptions{Confirm: t.confirm}, func(*change) (*change, error) {
		runs, err := e.changes(`id = ? AND state = ?`, t.id, stateDone)
		if err != nil || len(runs) == 0 {
			return nil, cmp.Or(err, fmt.Errorf("run %d has already been taken back", t.id))
		}
		return runs[0], nil
	})
	if err != nil && o != nil && o.Doubt != "" && len(o.Conflicts) == 0 {
		return errors.New(o.Doubt)
	} else if err == nil {
		tookBack(c, o)
	}
	return err
}

func (t *runTry) record(step *wire.TraceStep) string {
	t.end()
	e := t.engine
	workspace, err := e.Workspace(t.policy)
	if err != nil || e.openLog() != nil { // which is why the run was refused
		return ""
	}
	if step.SandboxID, step.TraceID = fmt.Sprint(t.id), t.trace; step.RecoveryPath == wire.Retry {
		e.notify("try %d failed, and was rolled back: %s", step.Attempt, cmp.Or(step.Error, "in its check, "+step.Summary))
	}
	return e.logStep(workspace, *step, t.policy.Redactor(e.Host.Env))
}
