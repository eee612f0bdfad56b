package wire

import "time"

// Intent is what a primitive is for, and how much is at stake.
type Intent struct {
	Category       string   `json:"category"`
	SideEffect     Effect   `json:"side_effect"`
	Reversible     bool     `json:"reversible"`
	RiskLevel      string   `json:"risk_level"`
	AffectedScopes []string `json:"affected_scopes,omitempty"`
}

// The categories of an Intent.
const (
	IntentQuery        = "query"
	IntentVerification = "verification"
	IntentMutation     = "mutation"
	IntentRollback     = "rollback"
)

// Its levels of risk.
const (
	RiskLow    = "low"
	RiskMedium = "medium"
	RiskHigh   = "high"
)

// IntentOf is the intent of a primitive that declares none.
func IntentOf(effect Effect) Intent {
	if effect == Reads {
		return Intent{Category: IntentQuery, SideEffect: effect, Reversible: true, RiskLevel: RiskLow}
	}
	return Intent{Category: IntentMutation, SideEffect: effect, RiskLevel: RiskHigh}
}

// What came of a step's checkpoint.
const (
	CheckpointCreated = "checkpoint_created"
	CheckpointSkipped = "skipped"
	CheckpointFailed  = "failed"
)

// TraceStep is a call, or one try of a checked call or an attempt.
type TraceStep struct {
	ID        string `json:"id"`
	SandboxID string `json:"sandbox_id"`
	// TraceID is shared by a call's tries, its checks, and all the calls of an attempt.
	TraceID     string    `json:"trace_id"`
	PrimitiveID string    `json:"primitive_id"`
	Timestamp   time.Time `json:"timestamp"`
	DurationMS  int64     `json:"duration_ms"`
	Attempt     int       `json:"attempt"` // from 1

	CheckpointID  string `json:"checkpoint_id"`
	LayerAOutcome string `json:"layer_a_outcome"` // of the checkpoint
	// StrategyName is command, test_suite, python or primitive, or empty without a check.
	StrategyName    string `json:"strategy_name"`
	StrategyOutcome string `json:"strategy_outcome"`
	// RecoveryPath is RollBack, Retry, Escalate or Abort, or empty if none was needed.
	RecoveryPath     string   `json:"recovery_path"`
	CVRDepthExceeded bool     `json:"cvr_depth_exceeded"`
	IntentSnapshot   Intent   `json:"intent_snapshot"`
	AffectedScopes   []string `json:"affected_scopes"`

	// Error is the call's own, and Summary its check's.
	Error         string `json:"error,omitempty"`
	Summary       string `json:"summary,omitempty"`
	RolledBack    bool   `json:"rolled_back,omitempty"`
	NotRolledBack string `json:"not_rolled_back,omitempty"`
	// Manifest is nil without a checkpoint.
	Manifest *Manifest `json:"manifest,omitempty"`
}

// Why a step had a checkpoint.
const (
	TriggerManual = "manual"          // an attempt asked for it
	TriggerIntent = "intent_policy"   // the call can write
	TriggerForced = "strategy_forced" // the call has a check
)

// Manifest describes the checkpoint that a step began from, and what the step then did.
type Manifest struct {
	ID           string `json:"id"`
	CheckpointID string `json:"checkpoint_id"`
	SandboxID    string `json:"sandbox_id"`
	PrimitiveID  string `json:"primitive_id"`
	Intent       Intent `json:"intent"`
	Trigger      string `json:"trigger"`
	// TriggerReason is pre_edit, pre_refactor, pre_exec, pre_restore or task_boundary.
	TriggerReason string    `json:"trigger_reason"`
	CreatedAt     time.Time `json:"created_at"`
	StateRef      string    `json:"state_ref"` // what state.restore takes
	Attempt       int       `json:"attempt"`
	WorkspaceRoot Text      `json:"workspace_root"`
	// Corrupted says that a rollback found the checkpoint damaged.
	Corrupted     bool   `json:"corrupted"`
	CorruptReason string `json:"corrupt_reason,omitempty"`

	CommitHash       string `json:"commit_hash,omitempty"` // the digest of its files
	Label            string `json:"label,omitempty"`
	TriggerPrimitive string `json:"trigger_primitive,omitempty"`
	TraceID          string `json:"trace_id,omitempty"`
	StepID           string `json:"step_id,omitempty"`
	// CallStack names the checked calls and attempts that it is within, outermost first, and then itself.
	CallStack []string `json:"call_stack,omitempty"`
	// The lists stop after MaxInManifest.
	EffectLog              []SideEffect `json:"effect_log,omitempty"`
	AppStates              []AppState   `json:"app_states,omitempty"`
	PrevCheckpointID       string       `json:"prev_checkpoint_id,omitempty"`
	FilesModifiedSincePrev Texts        `json:"files_modified_since_prev,omitempty"`
}

// MaxInManifest bounds each list of a Manifest.
const MaxInManifest = 100

// SideEffect is one thing that a step did.
type SideEffect struct {
	// Kind is file_write, file_delete, python_session, package_install, job or call.
	Kind   string `json:"kind"`
	Target Text   `json:"target"`
	// ReversibleBy is the primitive that takes it back, if one does.
	ReversibleBy string `json:"reversible_by,omitempty"`
}

// AppState says how an app stood as a step began.
type AppState struct {
	AppID  string `json:"app_id"`
	Status string `json:"status"`
}
