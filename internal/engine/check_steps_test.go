package engine

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func TestEveryCallReadsAsOneStep(t *testing.T) {
	read := func(kind string, data any) (wire.TraceStep, bool) {
		encoded, _ := json.Marshal(data)
		return StepOf(eventlog.Event{ID: 7, Time: time.Unix(10, 0), Workspace: "/w", Type: kind, Data: encoded, Sandbox: "sb-1"})
	}
	step, ok := read(EventCallFinished, CallFinished{Sandbox: 1, Call: 2, Method: "fs.write", Duration: time.Second, Checkpoint: "c"})
	if m := step.Manifest; !ok || step.ID != "step-7" || step.TraceID != "trace-1-2" || step.Timestamp.Unix() != 9 || step.LayerAOutcome != wire.CheckpointCreated ||
		m.StepID != step.ID || m.SandboxID != "sb-1" || m.StateRef != "c" || m.TriggerReason != "pre_edit" || m.WorkspaceRoot != "/w" || m.Intent.RiskLevel != wire.RiskHigh {
		t.Errorf("a write: %+v, %+v", step, m)
	}
	if step, ok := read(EventCallFinished, CallFinished{Method: "fs.read", Trace: "outer"}); !ok || step.Manifest != nil || step.TraceID != "outer" || step.IntentSnapshot.Category != wire.IntentQuery {
		t.Errorf("a read: %+v", step)
	}
	if _, ok := read(EventCallFinished, CallFinished{Method: "fs.write", Stepped: true}); ok {
		t.Error("a checked call has its own steps")
	}
	if step, ok := read(EventStep, Stepped{"m", wire.TraceStep{Attempt: 2, Manifest: &wire.Manifest{}}}); !ok || step.Manifest.Attempt != 2 || step.Manifest.ID != "manifest-7" {
		t.Errorf("a try: %+v", step)
	}
}
