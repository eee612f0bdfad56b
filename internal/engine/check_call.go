package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/verify"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// work is what a handler wants done between a checkpoint and a check. Only do is needed.
type work struct {
	// do must make its calls under the context that it is given, which marks them as its own.
	do func(context.Context) (any, error)
	// verify replaces what the check would run.
	verify func(ctx context.Context, result any) wire.Judgement
	// rollBack replaces that of files and sessions. It is not called if do returned an error.
	rollBack func(ctx context.Context, result any, found wire.Judgement) error

	// paths are all the files that do can change, if that is known. They can be rolled back even beside other writers.
	paths []string
	// job does the work, and so is no other writer.
	job int64
	// session is kept from other calls until the end, and is where a Python check runs.
	session string
	// label, if set, makes the checkpoint one that is listed and stays.
	label string
	// once says why do cannot be called again, if it cannot.
	once func() string
	// attempt is set for one.
	attempt *attempt
}

// checked does a call's work, checks it and recovers. The result is that of the last try.
// The error is that of do, or else means that nothing was done.
func (s *Sandbox) checked(ctx context.Context, check wire.Check, w work) (result any, c wire.Checked, err error) {
	call := callOf(ctx)
	model := newStep(s.record.id, call.Name, call.Intent, call.trace)
	plan, err := verify.NewPlan(check, call.Intent)
	if err == nil && w.verify == nil {
		model.StrategyName, err = s.vet(ctx, check)
	} else if w.attempt == nil {
		model.StrategyName = verify.ByPrimitive
	}
	if err != nil {
		return nil, c, err
	}
	var stack []string
	for t := range transactionsOf(ctx) {
		stack = slices.Insert(stack, 0, t.call.method)
	}
	if call.stepped = true; len(stack) >= wire.MaxDepth {
		err := fault.New(fault.TooLarge, "checks and attempts are already %d deep, which is the limit", wire.MaxDepth).WithHint("end one first")
		model.Timestamp, model.CVRDepthExceeded, model.Error = time.Now(), true, err.Message
		s.engine.logStep(s.box.workspace, model, s.redactor())
		return nil, c, err
	}
	c, err = loop(ctx, plan, model, func() stages {
		return &callTry{Sandbox: s, work: w, check: check, intent: call.Intent, stack: append(stack, call.Name), result: &result}
	})
	return result, c, err
}

// callTry is one try of work in a lasting sandbox.
type callTry struct {
	*Sandbox
	work   work
	check  wire.Check
	intent wire.Intent
	stack  []string
	result *any

	tx       *transaction
	inside   context.Context // marks calls as the transaction's own
	manifest *wire.Manifest
	changes  []tree.Change // by the end of the work, before the check
}

func (t *callTry) checkpoint(ctx context.Context) (*wire.Manifest, error) {
	w, method := t.work, t.stack[len(t.stack)-1]
	tx := t.newTransaction(&passage{method: method, session: w.session, atomic: w.session != "", paths: w.paths})
	inside, err := t.join(ctx, tx.call, t.options.Timeout)
	if err != nil {
		return nil, restate(err, "session %[2]q is in use: %[1]w", w.session)
	}
	t.tx, t.inside = tx, inside
	how := automatic(fmt.Sprintf("before call %d (%s)", callOf(ctx).number, method))
	if w.label != "" {
		how = saving{label: w.label}
	}
	if err := tx.begin(ctx, how); err != nil {
		return nil, err
	} else if err := tx.pin(); err != nil {
		return nil, err
	}
	adoptJob(inside, w.job)
	t.manifest = t.box.manifest(ctx, tx.files, t.intent)
	t.manifest.CallStack, t.manifest.AppStates = t.stack, t.appStates(ctx)
	if w.attempt != nil {
		t.manifest.Trigger, t.manifest.TriggerReason = wire.TriggerManual, "task_boundary"
		t.manifest.Label = cmp.Or(w.attempt.label, t.manifest.Label)
	}
	return t.manifest, nil
}

func (t *callTry) act(ctx context.Context) (did acted) {
	*t.result, did.err = t.work.do(t.inside)
	if did.err == nil {
		did.failure = failureOf(*t.result)
	}
	if t.work.once != nil {
		did.once = t.work.once()
	}
	changes, err := t.tx.changes()
	t.changes, t.manifest.EffectLog = changes, slices.Concat(t.tx.effects(), fileEffects(changes))
	paths := t.tx.call.paths
	wrote := slices.ContainsFunc(changes, func(c tree.Change) bool { return len(paths) == 0 || slices.Contains(paths, c.Path) })
	did.refused = did.err != nil && (t.work.rollBack != nil || err == nil && !wrote && isRefusal(did.err) && ctx.Err() == nil)
	return did
}

// isRefusal reports whether an error is of the kind that comes before anything is done.
func isRefusal(err error) bool {
	return slices.Contains([]fault.Code{
		fault.Invalid, fault.NotFound, fault.Denied, fault.Conflict, fault.TooLarge, fault.Unsupported, fault.NoCommand, fault.NotRunnable,
	}, fault.From(err).Code)
}

// failureOf says how work failed that has a result, if it did.
func failureOf(result any) string {
	switch r := result.(type) {
	case wire.Outcome:
		if r.Interrupted {
			return "the command was interrupted"
		} else if r.TimedOut || r.ExitCode != 0 {
			return verify.JudgeExit(r.ExitCode, r.TimedOut).Summary
		}
	case wire.Cell:
		if r.Error != nil {
			return "the cell raised " + remark(r.Error.Type+": "+r.Error.Message)
		} else if r.TimedOut || r.Interrupted || r.OutOfMemory {
			return "the cell was stopped"
		}
	case givenUp:
		return string(r)
	}
	return ""
}

func (t *callTry) verify(context.Context) wire.Judgement {
	if t.work.verify != nil {
		return t.work.verify(t.inside, *t.result)
	}
	if t.check.Python != "" {
		t.check.Session = cmp.Or(t.check.Session, t.work.session)
	}
	return t.judge(t.inside, t.check)
}

func (t *callTry) rollBack(c *wire.Checked) error {
	if t.work.rollBack != nil {
		return t.work.rollBack(context.WithoutCancel(t.inside), *t.result, c.Judgement)
	}
	t.work.attempt.endCalls()
	o, err := t.tx.rollBack()
	if fault.Is(err, fault.Damaged) {
		t.manifest.Corrupted, t.manifest.CorruptReason = true, err.Error()
	}
	if err != nil {
		return err
	}
	tookBack(c, o)
	c.Uncovered, c.Warnings = t.box.uncovered(true), append(c.Warnings, t.tx.losses()...)
	if t.fleeting() {
		return nil
	}
	// Nothing says who wrote a file, and people work in this folder too.
	var later []string
	for _, f := range o.Files {
		if f.Status != "deleted" && !slices.ContainsFunc(t.changes, func(c tree.Change) bool { return c.Path == string(f.Path) }) {
			later = append(later, string(f.Path))
		}
	}
	if len(later) > 0 {
		c.Warnings = append(c.Warnings, fmt.Sprintf("%s changed while the check ran, by it or from outside, and went back too", printable.List(later, 5)))
	}
	if len(o.Files) > 0 {
		t.engine.notify("rolled back %s; checkpoint %s has what was there, whoever wrote it", printable.List(c.RestoredFiles, 5), o.Saved)
	}
	return nil
}

func (t *callTry) record(step *wire.TraceStep) string {
	if t.tx != nil {
		t.tx.end()
		t.junction.leave(t.tx.call)
	}
	if step.RecoveryPath == wire.Escalate {
		t.note(wire.NoteAlarm, escalation(step))
	}
	return t.engine.logStep(t.box.workspace, *step, t.redactor())
}
