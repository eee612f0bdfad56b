package engine

import (
	"context"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// The pace of a long run's checkpoints.
const (
	longRun = 2 * time.Second // a shorter one has none but its two
	settled = time.Second     // with no change
	// restless is how long changes may go on before they are saved all the same.
	restless = time.Minute
	// restShare keeps saving to a small part of the time: after each, so many times as long is left alone.
	restShare = 10
)

func duringRun(id int64) string { return fmt.Sprint(labelMidway, id) }

// follow checkpoints a run whenever its changes settle, until stop is called.
// Nothing is paused for that, as a program on a terminal would notice.
func (r *run) follow(ctx context.Context, before *checkpoint.Checkpoint) (stop func()) {
	if before == nil || !r.policy.Checkpoints.Auto || r.errand != nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	timer := time.AfterFunc(longRun, func() {
		defer close(done)
		r.saveAsItSettles(ctx, before)
	})
	return func() {
		if cancel(); !timer.Stop() {
			<-done
		}
	}
}

// saveAsItSettles says nothing, since the terminal is the command's. What keeps a save
// from working is told by the one at the end.
func (r *run) saveAsItSettles(ctx context.Context, last *checkpoint.Checkpoint) {
	var untidy backlog
	for {
		began := time.Now()
		cp, err := r.saveMidway(ctx, last, &untidy)
		rest := restShare * time.Since(began)
		if err != nil {
			rest = max(rest, restless)
		} else {
			last = cp
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(rest):
		}
		if _, err := wire.Settle.Do(ctx, r.Conn(), wire.SettleParams{Root: last.Root, Quiet: settled, Most: restless}); err != nil {
			return
		}
	}
}

func (r *run) saveMidway(ctx context.Context, last *checkpoint.Checkpoint, untidy *backlog) (*checkpoint.Checkpoint, error) {
	box, quiet := *r.sandbox, r.engine.silent()
	box.engine = quiet
	held, _, err := quiet.lockWorkspace(ctx, box.workspace, syscall.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer held.release()
	cp, err := box.saveWith(ctx, checkpoint.SaveOptions{
		Label: duringRun(r.id), Auto: true, Scan: box.scope, Journal: true, Base: last, SkipUnchanged: true,
		Also: r.reach,
	})
	if err == nil && cp.ID != last.ID {
		if *untidy++; untidy.due(box.policy.Checkpoints) {
			_ = untidy.clear(ctx, &box, false)
		}
	}
	return cp, err
}

// silent returns an engine on the same open store that tells the user nothing.
func (e *Engine) silent() *Engine {
	quiet := &Engine{Config: e.Config, db: e.db, store: e.store}
	quiet.Notify, quiet.Progress = nil, nil
	return quiet
}

// endOfRun returns the last run that did something, and aims an undo at its last
// checkpoint from no later than since. If it began after that, the undo is a whole one.
func (e *Engine) endOfRun(undo *change, since time.Time) (*change, error) {
	runs, err := e.changes(`workspace = ? AND kind = ? AND state IN (?, ?)`, undo.workspace, KindRun, stateDone, stateUnchanged)
	if err != nil {
		return nil, err
	}
	all, err := e.store.List(undo.workspace)
	if err != nil {
		return nil, err
	}
	for _, run := range runs {
		label := duringRun(run.id)
		midway := func(cp checkpoint.Checkpoint) bool { return cp.Auto && cp.Label == label }
		// One that ended as it began may have thrown its own work away.
		end := slices.IndexFunc(all, func(cp checkpoint.Checkpoint) bool { return cp.ID == run.after })
		if end < 0 || run.state == stateUnchanged && !slices.ContainsFunc(all, midway) {
			continue
		}
		if ended := all[end].Time; !ended.After(since) {
			return nil, fault.New(fault.NotFound, "%s has changed nothing in the last %v", run, time.Since(since).Round(time.Second)).
				WithHint("its last checkpoint is %v old: give --since more than that, or leave it out", time.Since(ended).Round(time.Second))
		}
		for _, cp := range all[:end] {
			if midway(cp) && !cp.Time.After(since) {
				undo.Target, undo.EndOnly = cp.ID, true
			}
		}
		return run, nil
	}
	return nil, nothingToUndo(undo.workspace)
}
