package engine

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// stopPatience bounds the saving, or an object that is never done pickling would keep its sandbox from expiring.
const stopPatience = 2 * time.Minute

// stopLabel is that of the checkpoint which a sandbox's next start loads its variables from.
// Until then it counts as one that somebody asked for, so that no retention takes it.
func stopLabel(id string) string { return "the stop of " + id }

// Stop closes a kept sandbox so that Resume can bring back its variables too, and says what it could
// not keep. Its owner must let in no more calls. After an error it still runs. Cloudpickle may be empty.
func (s *Sandbox) Stop(asked context.Context, cloudpickle string) (lost []string, err error) {
	s.interruptCalls()
	if _, err := s.soundLine(asked); err != nil && s.Ended() == nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(asked, stopPatience, fault.New(fault.TimedOut, "that took more than %v", stopPatience))
	defer cancel()
	if list, _ := wire.ListJobs.Do(ctx, s.box.Conn(), struct{}{}); len(list.Jobs) > 0 {
		lost = endedJobs(list.Jobs)
	}
	cp, err := s.saveForStop(ctx, cmp.Or(cloudpickle, *cmp.Or(s.family.cloudpickle.Load(), new(""))))
	switch {
	case asked.Err() != nil:
		return nil, cmp.Or[error](s.releaseStopped("for a stop that was given up"), fault.New(fault.Cancelled, "the call was cancelled"))
	case cp == nil && err != nil && (s.under != nil || s.box.isApart()) && s.Ended() == nil:
		return nil, fmt.Errorf("it was not stopped, as its files would be lost: %w", err)
	case err != nil:
		lost = append(lost, "its variables could not be saved: "+err.Error())
	case cp != nil:
		lost = append(lost, unsaved(cp.Beside.Sessions)...)
	}
	if err := s.Close(); err != nil {
		lost = append(lost, err.Error())
	}
	return printableAll(append(lost, s.unreturned...)), nil
}

// Started must follow Resume or Attach, once the owner has recorded that the sandbox runs. Until
// then a start that is cut off can be made again, with the variables of the last stop.
func (s *Sandbox) Started() error { return s.releaseStopped("as it was stopped") }

// WasStopped reports whether a kept sandbox has the variables of a stop waiting for its next start.
func (e *Engine) WasStopped(id string) (was bool) {
	_ = e.db.Read(func(tx *eventlog.Tx) error { // in doubt, its owner warns of a loss
		return tx.Query(`SELECT 1 FROM checkpoints WHERE label = ? AND detail ->> '$.beside.durable'`, func(eventlog.Row) error {
			was = true
			return nil
		}, stopLabel(id))
	})
	return was
}

// Preserve saves what the last call wrote in a fork, whose files last only as long as its guest.
func (s *Sandbox) Preserve(ctx context.Context) error {
	if s.under == nil || !s.box.policy.Checkpoints.Auto {
		return nil
	}
	release, err := s.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer release()
	if _, err := s.present(ctx, "after its last call"); err != nil {
		return err
	}
	return s.engine.db.Sync()
}

// releaseStopped leaves the checkpoint of a stop to retention, so that no later start takes it for its own.
func (s *Sandbox) releaseStopped(label string) error {
	return s.engine.db.Record(func(tx *eventlog.Tx) error {
		return s.engine.store.Release(tx, s.box.workspace, stopLabel(s.options.ID), label)
	})
}

// interruptCalls gives those in progress a moment to end, so that their sessions can be saved.
func (s *Sandbox) interruptCalls() {
	for began := time.Now(); time.Since(began) < callPatience; time.Sleep(5 * time.Millisecond) {
		s.mu.Lock()
		left := len(s.active)
		for _, call := range s.active {
			call.cancel(fault.New(fault.Closed, "the sandbox is being stopped").WithHint("start it again"))
		}
		if s.mu.Unlock(); left == 0 {
			return
		}
	}
}

// saveForStop returns no checkpoint if there is nothing to save: files are where they lie, except in a fork.
func (s *Sandbox) saveForStop(ctx context.Context, cloudpickle string) (*checkpoint.Checkpoint, error) {
	if !s.junction.sessions.Load() && s.relative == nil && s.engine.Host.Fork == nil && !s.box.isApart() {
		return nil, nil
	}
	release, err := s.takeTurn(ctx)
	if err != nil {
		return nil, err
	}
	cp, err := s.capture(ctx, saving{label: stopLabel(s.options.ID)}, false)
	if release(); err != nil {
		return nil, err
	}
	return cp, s.makeDurable(ctx, cp, cloudpickle)
}

func endedJobs(jobs []wire.Job) (lost []string) {
	var running []string
	for _, job := range jobs {
		if job.Running {
			running = append(running, fmt.Sprint(job.Job))
		}
	}
	if len(running) > 0 {
		lost = append(lost, "these jobs were ended: "+printable.List(running, 20))
	}
	return lost
}

func unsaved(sessions []wire.CapturedSession) (lost []string) {
	for _, session := range sessions {
		if !session.Captured {
			lost = append(lost, fmt.Sprintf("session %q could not be saved: %s", session.Name, session.Why))
		} else if len(session.Unsaved) > 0 {
			lost = append(lost, fmt.Sprintf("session %q was saved without %s", session.Name, lossNames(session.Unsaved)))
		}
	}
	return lost
}
