package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/abridge"
	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// The events of checked work. A call without a check has neither: its step is read from EventCallFinished.
const (
	EventStep      = "trace.step"      // Stepped
	EventEscalated = "check.escalated" // Escalated
)

// Stepped records one try. Its ids come from the event's: read it with StepOf.
type Stepped struct {
	Method string `json:"method"`
	wire.TraceStep
}

// Escalated records that work failed, and that its changes were kept.
type Escalated struct {
	Method     string `json:"method"`
	Message    string `json:"message"`
	Step       string `json:"step_id"`
	Checkpoint string `json:"checkpoint_id"`
}

// StepPrefix and the id of an event make the id of its step.
const StepPrefix = "step-"

func traceID(sandbox, call int64) string { return fmt.Sprintf("trace-%d-%d", sandbox, call) }

// StepOf reads an event as a step, if it is one. Each call has one step, or one for each try.
func StepOf(event eventlog.Event) (step wire.TraceStep, ok bool) {
	var call CallFinished
	switch {
	case event.Type == EventStep && json.Unmarshal(event.Data, &step) == nil:
	case event.Type == EventCallFinished && json.Unmarshal(event.Data, &call) == nil && !call.Stepped:
		step = call.step(event.Time)
	default:
		return step, false
	}
	step.ID, step.SandboxID = fmt.Sprint(StepPrefix, event.ID), cmp.Or(event.Sandbox, step.SandboxID)
	if m := step.Manifest; m != nil {
		m.ID, m.StepID, m.TraceID, m.SandboxID = fmt.Sprint("manifest-", event.ID), step.ID, step.TraceID, step.SandboxID
		m.PrimitiveID, m.TriggerPrimitive, m.Intent, m.Attempt = step.PrimitiveID, step.PrimitiveID, step.IntentSnapshot, step.Attempt
		m.StateRef, m.WorkspaceRoot = m.CheckpointID, cmp.Or(m.WorkspaceRoot, wire.Text(event.Workspace))
	}
	return step, true
}

func (c CallFinished) step(ended time.Time) wire.TraceStep {
	intent := wire.IntentOf(wire.Runs)
	if c.Intent != nil {
		intent = *c.Intent
	} else if p := builtIn(c.Method); p != nil {
		intent = p.Intent
	}
	step := newStep(c.Sandbox, c.Method, intent, cmp.Or(c.Trace, traceID(c.Sandbox, c.Call)))
	step.Timestamp, step.DurationMS, step.CheckpointID = ended.Add(-c.Duration), c.Duration.Milliseconds(), c.Checkpoint
	if c.Error != nil {
		step.Error = c.Error.Message
	}
	if c.Unsaved {
		step.LayerAOutcome = wire.CheckpointFailed
	} else if c.Checkpoint != "" {
		step.LayerAOutcome = wire.CheckpointCreated
		step.Manifest = &wire.Manifest{CheckpointID: c.Checkpoint, Trigger: wire.TriggerIntent, TriggerReason: triggerReason(intent), CreatedAt: step.Timestamp}
	}
	return step
}

// newStep returns the step of a call that had neither a checkpoint nor a check.
func newStep(sandbox int64, method string, intent wire.Intent, trace string) wire.TraceStep {
	scopes := intent.AffectedScopes
	if len(scopes) == 0 {
		if scopes = []string{}; intent.SideEffect != wire.Reads {
			scopes = []string{"workspace"}
		}
	}
	return wire.TraceStep{
		SandboxID: fmt.Sprint(sandbox), TraceID: trace, PrimitiveID: method, Attempt: 1, IntentSnapshot: intent, AffectedScopes: scopes,
		LayerAOutcome: wire.CheckpointSkipped, StrategyOutcome: wire.NotChecked,
	}
}

func triggerReason(intent wire.Intent) string {
	switch {
	case intent.Category == wire.IntentRollback:
		return "pre_restore"
	case intent.SideEffect == wire.Writes:
		return "pre_edit"
	}
	return "pre_exec"
}

// manifest describes the checkpoint that checked work begins from.
func (s *sandbox) manifest(ctx context.Context, cp *checkpoint.Checkpoint, intent wire.Intent) *wire.Manifest {
	m := &wire.Manifest{
		CheckpointID: cp.ID, Trigger: wire.TriggerForced, TriggerReason: triggerReason(intent), CreatedAt: cp.Time,
		WorkspaceRoot: wire.Text(s.View().Workspace), CommitHash: cp.Root.String(), Label: cp.Label,
	}
	// The one before may be dropped at any moment, and the step can do without it.
	all, _ := s.engine.store.List(s.workspace)
	all = slices.DeleteFunc(all, func(other checkpoint.Checkpoint) bool { return len(other.Only) > 0 })
	if i := slices.IndexFunc(all, func(other checkpoint.Checkpoint) bool { return other.ID == cp.ID }); i > 0 {
		if changes, err := s.engine.compare(ctx, &all[i-1], cp); err == nil {
			m.PrevCheckpointID, changes = all[i-1].ID, tree.Leaves(changes)
			for _, c := range changes[:min(len(changes), wire.MaxInManifest)] {
				m.FilesModifiedSincePrev = append(m.FilesModifiedSincePrev, c.Path)
			}
		}
	}
	return m
}

func fileEffects(changes []tree.Change) (effects []wire.SideEffect) {
	for _, c := range changes[:min(len(changes), wire.MaxInManifest)] {
		effect := wire.SideEffect{Kind: "file_write", Target: wire.Text(c.Path), ReversibleBy: wire.RestoreState.Name}
		if c.New == nil {
			effect.Kind = "file_delete"
		}
		effects = append(effects, effect)
	}
	return effects
}

// logStep records a step, without secrets, and returns its id.
func (e *Engine) logStep(workspace string, step wire.TraceStep, redactor *strings.Replacer) string {
	var id string
	step.DurationMS = time.Since(step.Timestamp).Milliseconds()
	for _, text := range []*string{&step.Error, &step.Summary, &step.NotRolledBack} {
		*text = abridge.Text(*text, abridge.MaxOutput, redactor)
	}
	if m := step.Manifest; m != nil {
		m.EffectLog = m.EffectLog[:min(len(m.EffectLog), wire.MaxInManifest)]
	}
	if err := e.db.Record(func(tx *eventlog.Tx) error {
		event, err := tx.Append(workspace, EventStep, Stepped{step.PrimitiveID, step})
		if id = fmt.Sprint(StepPrefix, event); err == nil && step.RecoveryPath == wire.Escalate {
			_, err = tx.Append(workspace, EventEscalated, Escalated{step.PrimitiveID, escalation(&step), id, step.CheckpointID})
		}
		return err
	}); err != nil {
		e.notify("could not log a step: %v", err)
		return ""
	}
	return id
}
