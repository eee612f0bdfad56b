package engine

import (
	"cmp"
	"context"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/capture"
	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/timeline"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// maxTitle bounds a step's title in a history, in bytes.
const maxTitle = 400

// account serves wire.ReadHistory. It tells only of this sandbox's calls: others in the workspace may be other people's.
func (s *Sandbox) account(ctx context.Context, p wire.HistoryParams, _ Streams) (h wire.History, err error) {
	if p.Limit < 0 || p.Limit > wire.MaxHistory || p.Before < 0 {
		return h, fault.New(fault.Invalid, "a limit of %d before step %d is out of range", p.Limit, p.Before).
			WithHint("ask for up to %d steps; for earlier ones, set before to the id of the first", wire.MaxHistory)
	}
	limit := cmp.Or(p.Limit, wire.DefaultHistory)
	q := timeline.Query{Sandbox: s.options.ID, Before: p.Before, Last: limit + 1, Keep: func(step *timeline.Step) bool {
		return step.Call != 0 && (step.Kind != timeline.Look || p.All && step.End != 0 || len(step.Denials) > 0)
	}}
	if q.Sandbox == "" {
		q.Workspace, q.Run, q.After = s.box.workspace, s.record.id, s.record.event
	}
	steps, err := timeline.Read(ctx, s.engine.db, q)
	if err != nil {
		return h, err
	}
	if h.Truncated = len(steps) > limit; h.Truncated {
		steps = steps[1:]
	}
	// No call has begun since the last, so nothing has saved what that did. If this cannot, that stays unknown.
	for _, step := range slices.Backward(steps) {
		if step.Before == "" || step.End == 0 {
			continue
		} else if step.After == "" && step.Run == s.record.id && p.Before == 0 {
			if now, err := s.Present(ctx); err == nil {
				step.After = now.ID
			}
		}
		break
	}
	list, err := s.checkpoints(ctx, wire.ListStatesParams{Limit: wire.MaxInStep}, Streams{})
	h.Steps, h.Checkpoints = make([]wire.HistoryStep, len(steps)), list.Checkpoints
	for i, step := range steps {
		h.Steps[i] = s.engine.tell(ctx, step)
	}
	return h, cmp.Or(err, context.Cause(ctx))
}

func (e *Engine) tell(ctx context.Context, step *timeline.Step) wire.HistoryStep {
	told := wire.HistoryStep{
		ID: step.ID, Timestamp: step.Time, DurationMS: step.Duration.Milliseconds(), Kind: step.Kind, Method: step.Method,
		Title: capture.Clip(step.Title, maxTitle), Status: step.Status, Failure: step.Failure, Check: step.Check,
		Denials: step.Denials[:min(len(step.Denials), wire.MaxInStep)], Alarms: step.Alarms[:min(len(step.Alarms), wire.MaxInStep)],
	}
	if !step.RolledBack {
		told.Variables, told.VariablesChanged = step.Variables[:min(len(step.Variables), wire.MaxInStep)], step.VariablesChanged
	}
	before, after := e.Recorded(step.Workspace, step.Before), e.Recorded(step.Workspace, step.After)
	if before == nil {
		return told
	}
	told.CheckpointID = before.ID
	told.HasVariables = before.Beside != nil && slices.ContainsFunc(before.Beside.Sessions, func(s wire.CapturedSession) bool { return s.Captured })
	if after == nil {
		return told
	}
	if changes, err := e.compare(ctx, before, after); err == nil { // either may have been dropped meanwhile
		changes = tree.Leaves(changes)
		told.FilesChanged = new(len(changes))
		for _, c := range changes[:min(len(changes), wire.MaxInStep)] {
			told.Files = append(told.Files, c.Path)
		}
	}
	return told
}

// Recorded returns the whole checkpoint that a step names, or nil if it names none or that has been dropped.
func (e *Engine) Recorded(workspace, id string) *checkpoint.Checkpoint {
	if id != "" && e.openStore() == nil {
		if cp, err := e.store.Find(workspace, id); err == nil && cp.ID == id && len(cp.Only) == 0 {
			return cp
		}
	}
	return nil
}

// Present returns a checkpoint that equals the workspace, which it makes if need be.
func (s *Sandbox) Present(ctx context.Context) (*checkpoint.Checkpoint, error) {
	release, err := s.takeTurn(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	return s.present(ctx, "after a step")
}
