package engine

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/verify"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// stages are the parts of one try, in their order. A call, an attempt and a run each have their own.
type stages interface {
	// checkpoint saves what rollBack goes back to. If it fails, nothing else is called but record.
	checkpoint(ctx context.Context) (*wire.Manifest, error)
	act(ctx context.Context) acted
	verify(ctx context.Context) wire.Judgement
	// rollBack outlasts its call. It adds what it did to the result, or says why it did nothing.
	rollBack(*wire.Checked) error
	// record ends the try, and returns the step's id.
	record(*wire.TraceStep) string
}

// acted is how the work itself went.
type acted struct {
	err error
	// failure says how it failed although it has a result, as a command can.
	failure string
	// refused is set if there is an error, and nothing to take back.
	refused bool
	// once says why it cannot be done again, if it cannot.
	once string
}

// loop is checkpoint, verify, recover. Every step that it records starts as a copy of model.
// An error is the work's own, or its checkpoint's.
func loop(ctx context.Context, plan verify.Plan, model wire.TraceStep, next func() stages) (c wire.Checked, err error) {
	for n := 1; ; n++ {
		try, step, before := next(), model, c.Judgement
		step.Timestamp, step.Attempt, step.StrategyOutcome = time.Now(), n, wire.NotChecked
		if step.Manifest, err = try.checkpoint(ctx); err != nil {
			step.LayerAOutcome, step.Error = wire.CheckpointFailed, err.Error()
			try.record(&step)
			if n > 1 { // all is as before the call, and the last try's result stands
				c.Recovery, c.Warnings = wire.RollBack, append(c.Warnings, "it was not tried again: "+err.Error())
				return c, nil
			}
			return c, restate(err, "nothing was done, as there is no checkpoint to go back to: %w")
		}
		c = wire.Checked{Attempts: n, CheckpointID: step.Manifest.CheckpointID, TraceID: step.TraceID}
		did := try.act(ctx)
		if did.err != nil {
			did.failure = did.err.Error()
		}
		if did.failure == "" {
			c.Judgement = try.verify(ctx)
			c.Passed = c.Outcome == wire.Passed || c.Outcome == wire.NotChecked
		} else {
			c.Judgement = wire.Judgement{Outcome: wire.NotChecked, Summary: did.failure}
		}
		if !c.Passed && !did.refused {
			failed := verify.Try{Number: n, Found: c.Judgement, Before: before, Final: did.err != nil || ctx.Err() != nil}
			if c.Recovery = plan.Decide(failed); c.Recovery == wire.Retry && did.once != "" {
				c.Recovery, c.Warnings = wire.RollBack, append(c.Warnings, "it was not tried again, as "+did.once)
			}
			recoverFrom(try, &c)
		}
		step.LayerAOutcome, step.CheckpointID, step.Error = wire.CheckpointCreated, c.CheckpointID, did.failure
		step.StrategyOutcome, step.RecoveryPath, step.RolledBack, step.NotRolledBack = c.Outcome, c.Recovery, c.RolledBack, c.NotRolledBack
		if did.failure == "" {
			step.Summary = c.Summary
		}
		if c.StepID = try.record(&step); c.Recovery != wire.Retry {
			return c, withRecovery(did.err, c)
		}
	}
}

// recoverFrom carries out a decision. What cannot be rolled back is escalated.
func recoverFrom(try stages, c *wire.Checked) {
	if c.Recovery != wire.Escalate {
		err := try.rollBack(c)
		if c.RolledBack = err == nil; err != nil {
			c.Recovery, c.NotRolledBack = wire.Escalate, err.Error()
		}
	}
	c.Escalated = c.Recovery == wire.Escalate
}

// withRecovery has an error say what became of the work, since no result comes with it.
func withRecovery(err error, c wire.Checked) error {
	switch {
	case err == nil || !c.Escalated && len(c.RestoredFiles) == 0:
		return err
	case c.RolledBack:
		return restate(err, "%w; what it had changed was rolled back")
	}
	return restate(err, "%w; what it may have changed is kept, and checkpoint %s has the files as they were", c.CheckpointID)
}

// uncovered names where work in the sandbox can leave something that no checkpoint has.
func (s *sandbox) uncovered(tmp bool) wire.Texts {
	places := wire.Texts{"HOME"}
	if tmp {
		places = append(places, "/tmp")
	}
	places = append(places, s.View().WritableElsewhere()...)
	if s.net.reaches() {
		places = append(places, "the network")
	}
	return places
}

// tookBack adds a rollback's outcome to a result.
func tookBack(c *wire.Checked, o *Outcome) {
	c.Saved, c.Warnings = o.Saved, append(c.Warnings, o.Warnings...)
	c.RestoredFiles = o.paths()
}

// escalation says that a step's changes were kept, and why.
func escalation(step *wire.TraceStep) string {
	text := fmt.Sprintf("%s failed (%s), and its changes are kept", step.PrimitiveID, cmp.Or(step.Error, step.Summary))
	if step.NotRolledBack != "" {
		text += ": " + step.NotRolledBack
	}
	if !strings.Contains(text, step.CheckpointID) {
		text += "; checkpoint " + step.CheckpointID + " has the files as they were"
	}
	return text
}
