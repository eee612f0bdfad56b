package engine

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/lease"
	"github.com/redoubt-sandbox/redoubt/internal/packages"
)

// A scratch workspace is in the state folder: that is on disk, where /tmp may be
// in memory, and no other sandbox can reach it. Its private home is beside it.

func (e *Engine) scratches() string { return filepath.Join(e.StateDir, "scratch") }

func scratchWorkspace(folder *lease.Folder) string { return filepath.Join(folder.Path, "workspace") }

func (s *Sandbox) makeScratch() (workspace string, err error) {
	s.engine.Host.Scratch, s.engine.Host.Homes = true, s.scratch.Path
	return scratchWorkspace(s.scratch), os.MkdirAll(scratchWorkspace(s.scratch), 0o755)
}

// removeScratch removes a scratch workspace with all its history but the events
// and the durable checkpoints. With collect, it also frees their room in the store, if that is due.
func (e *Engine) removeScratch(ctx context.Context, folder *lease.Folder, collect bool) error {
	saved, err := false, e.rescue(scratchWorkspace(folder))
	if err == nil {
		saved, err = e.forget(scratchWorkspace(folder))
	}
	if err != nil {
		folder.Release() // it stays, for a sweep to find its checkpoints by
	} else if err = folder.Remove(); err == nil && saved && collect {
		err = e.collectIfDue(ctx, true)
	}
	if e.retireLock(scratchWorkspace(folder)); err != nil {
		return fmt.Errorf("remove the scratch workspace: %w", err)
	}
	return nil
}

// forget reports whether the workspace had checkpoints.
func (e *Engine) forget(workspace string) (saved bool, err error) {
	var ids []string
	if err = e.db.Read(func(tx *eventlog.Tx) error {
		return tx.Query(`SELECT id FROM checkpoints WHERE workspace = ? AND json_extract(detail, '$.beside.durable') IS NULL`, func(r eventlog.Row) error {
			ids = append(ids, r.Text(0))
			return nil
		}, workspace)
	}); err == nil && len(ids) > 0 {
		err = e.openStore()
	}
	if err != nil {
		return false, err
	}
	open, err := e.changes(isOpen+` AND workspace = ? AND kind = ?`, workspace, KindRun)
	db := e.db
	if workspace != e.keptWorkspace(db.Sandbox()) { // it is another's, which this one only clears up
		db = db.For("")
	}
	return len(ids) > 0, cmp.Or(err, db.Write(eventlog.Logged, func(tx *eventlog.Tx) error {
		for _, run := range open {
			e.alive(run) // which removes a dead one's lock
			if _, err := tx.Append(workspace, EventRunLost, RunChanged{Run: run.id}); err != nil {
				return err
			}
		}
		if len(ids) > 0 {
			if err := e.store.Drop(tx, ids); err != nil {
				return err
			}
		}
		return cmp.Or(
			tx.Exec(`DELETE FROM changes WHERE workspace = ?`, workspace),
			tx.Exec(`DELETE FROM workspaces WHERE path = ?`, workspace),
		)
	}))
}

// Sweep removes the scratch workspaces and packages of sandboxes whose owners were killed, unless they are kept.
func (e *Engine) Sweep(ctx context.Context) {
	packages.Sweep(e.StateDir)
	e.sweepContainers(ctx)
	for dead := range lease.Expired(e.scratches()) {
		if err := e.openLog(); err == nil && !e.inhabited(dead) {
			if err = e.removeScratch(ctx, dead, true); err != nil {
				e.notify("%v", err)
			}
		}
	}
}
