package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// What a kept sandbox's host was in the middle of when it died, the next one ends.

// closeCalls logs the end of each call of a run that has none, and returns how many calls there were in all.
func (e *Engine) closeCalls(ctx context.Context, id string, run, opened int64) (calls int64, cut int, err error) {
	var workspace string
	open := map[int64]string{}
	if _, err = e.db.Find(ctx, eventlog.Search{
		Sandbox: id, After: opened, OldestFirst: true,
		Match: func(k eventlog.Kind) bool { return k.Type == EventCallStarted || k.Type == EventCallFinished },
	}, func(event eventlog.Event) bool {
		var call struct {
			Sandbox, Call int64
			Method        string
		}
		switch {
		case json.Unmarshal(event.Data, &call) != nil || call.Sandbox != run:
		case event.Type == EventCallStarted:
			open[call.Call], calls, workspace = call.Method, max(calls, call.Call), event.Workspace
		default:
			delete(open, call.Call)
		}
		return true
	}); err != nil || len(open) == 0 {
		return calls, 0, err
	}
	why := fault.New(fault.Cancelled, "the call was cut off when its gateway ended; what it had done by then stays")
	return calls, len(open), e.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error {
		for _, n := range slices.Sorted(maps.Keys(open)) {
			if _, err := tx.AppendFor(id, workspace, EventCallFinished, CallFinished{Sandbox: run, Call: n, Method: open[n], Error: why}); err != nil {
				return err
			}
		}
		return nil
	})
}

// escalateCutOff tells of the checked calls and attempts that a run had open. They are not rolled
// back: any amount of time may have passed, and what the user wrote in it would go back too.
func (e *Engine) escalateCutOff(id string, run int64) (messages []string, err error) {
	found, err := e.changes(`id = ?`, run)
	if len(found) == 0 || len(found[0].Pinned) == 0 {
		return nil, err
	}
	err = e.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error {
		for _, before := range union(found[0].Pinned, nil) {
			message := "an attempt or a checked call was cut off when its gateway ended, and its changes are kept unchecked; checkpoint " +
				before + " has the files as they were"
			if _, err := tx.AppendFor(id, found[0].workspace, EventEscalated, Escalated{Message: message, Checkpoint: before}); err != nil {
				return err
			}
			messages = append(messages, message)
		}
		return tx.Exec(`UPDATE changes SET detail = json_remove(detail, '$.pinned') WHERE id = ?`, run)
	})
	return messages, err
}

// finishRestore does the rest of a restore or a merge that had begun to change files. If it cannot, it raises an alarm. The caller has the turn.
func (s *Sandbox) finishRestore(ctx context.Context, past progress) {
	if err := s.tryFinishRestore(ctx, past); err != nil {
		s.note(wire.NoteAlarm, fmt.Sprintf("could not finish an interrupted restore: %v", err))
	}
}

func (s *Sandbox) tryFinishRestore(ctx context.Context, past progress) error {
	e, key := s.engine, s.box.workspace
	open, err := e.changes(isOpen+` AND workspace = ? AND kind != ?`, key, KindRun)
	if err == nil && len(open) > 0 {
		err = s.finishFiles(ctx, open)
	}
	if err != nil || past.Recalling == nil {
		return err
	}
	defer s.jot(func(p *progress) { p.Recalling = nil })
	// Another process may have finished its files meanwhile.
	if begun, err := e.changes(`workspace = ? AND kind = ? AND started >= ?`, key, KindRestore, past.Since.UnixNano()); len(begun) == 0 {
		return err
	}
	return s.finishMemory(ctx, past.Recalling)
}

func (s *Sandbox) finishFiles(ctx context.Context, open []*change) (err error) {
	resume, err := s.pause(ctx)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, resume()) }()
	if box := s.box; !box.forked() {
		held, _, err := s.engine.settle(ctx, box.policy, box.workspace, syscall.LOCK_SH, entry{})
		held.release()
		return err
	}
	// Only its own guest sees a fork's files.
	release, err := s.engine.store.Hold(ctx)
	if err != nil {
		return err
	}
	defer release()
	for _, c := range open {
		r := s.ownRewinder(&rewinder{change: c})
		if r.target, err = s.engine.Stored(c.Target); err == nil && c.Base != "" {
			r.base, err = s.engine.Stored(c.Base)
		}
		if err == nil {
			r.present, err = s.save(ctx, saving{label: "part of the way through " + c.String(), auto: true})
		}
		if err == nil {
			err = r.resume(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// finishMemory brings back the packages and sessions of a checkpoint whose files are in place.
// No call has run since they were, so it does no harm if it was done already.
func (s *Sandbox) finishMemory(ctx context.Context, target *checkpoint.Checkpoint) error {
	r := &recall{Sandbox: s, target: target, gone: whyGone}
	defer func() { r.resuming.abandon(); r.present.discard() }()
	if err := s.still(ctx, syscall.LOCK_SH, entry{}, func() (err error) {
		if _, err = s.save(ctx, saving{label: "before the rest of a restore", auto: true, paused: r.begin}); err == nil {
			err = r.ready(nil)
		}
		if err != nil {
			return err
		}
		return r.commit(ctx)
	}); err != nil {
		return fmt.Errorf("bring back its sessions: %w", err)
	}
	o := &Outcome{Saved: s.saved.Load().ID}
	r.settle(ctx, o)
	for _, warning := range o.Warnings {
		s.engine.notify("%s", warning)
	}
	return nil
}
