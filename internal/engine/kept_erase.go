package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Erase removes the folder of a kept sandbox that has no guest, as closing removes another's. With purge
// it also drops every checkpoint that the sandbox made, and wipes from the store whatever only those
// held. It can be called again. The events stay, as they say which checkpoints those are.
func (e *Engine) Erase(ctx context.Context, id string, purge bool) (notes []wire.Note, err error) {
	if err := e.openStore(); err != nil {
		return nil, err
	}
	folder, err := e.vacantKept(id)
	if err != nil {
		return nil, err
	}
	own := &Engine{Config: e.Config, db: e.db.For(id), store: e.store}
	own.Notify = func(text string) {
		notes = append(notes, wire.Note{Level: wire.NoteInfo, Message: printableAll([]string{text})[0]})
	}
	own.Alarm = func(a Alarm) { own.notify("the sandbox %s", a.Advice()); notes[len(notes)-1].Level = wire.NoteAlarm }
	if purge {
		e.disinherit(id)
	} else {
		err = own.rescue(e.keptWorkspace(id)) // first, as the checkpoint of its stop may be its last
	}
	if err == nil {
		err = own.dropMade(ctx, id, purge)
	}
	if err != nil {
		folder.Release()
		return notes, err
	}
	if err := own.removeScratch(ctx, folder, !purge); err != nil || !purge {
		return notes, err
	}
	if _, err := e.store.Wipe(ctx); err != nil {
		return notes, fmt.Errorf("wipe its checkpoints from the store: %w", err)
	}
	return notes, e.noteCollected()
}

// dropMade drops all the checkpoints that a sandbox made, or just those of its stops.
func (e *Engine) dropMade(ctx context.Context, id string, all bool) error {
	made, err := e.madeBy(ctx, id)
	if err != nil {
		return err
	}
	drops := map[string][]string{}
	for _, cp := range made {
		switch {
		case cp.Label == labelLayer && e.inState(cp.Workspace):
			if all {
				e.notify("its files as they were when it was forked stay until its forks and their parent have ended")
			}
		case all || cp.Label == stopLabel(id) || cp.Auto && cp.Beside != nil && cp.Beside.Durable:
			drops[cp.Workspace] = append(drops[cp.Workspace], cp.ID)
		}
	}
	for workspace, ids := range drops {
		if err := e.dropIn(ctx, workspace, ids); err != nil {
			return err
		}
	}
	return nil
}

// dropIn leaves the rest of a workspace's history as it is.
func (e *Engine) dropIn(ctx context.Context, workspace string, ids []string) (err error) {
	var held lock
	if p := policy.Default(); !e.inState(workspace) && isFolder(workspace) {
		// If it died, its restore is finished and its files are looked over while its record is still there.
		p.Workspace = workspace
		if held, _, err = e.settle(ctx, p, workspace, syscall.LOCK_SH, entry{}); err != nil {
			return err
		}
	}
	defer held.release()
	_, err = e.prune(workspace, retention{count: -1}, ids)
	return err
}

// madeBy returns the checkpoints that are left of those that a sandbox made, in any workspace.
func (e *Engine) madeBy(ctx context.Context, id string) (made []checkpoint.Checkpoint, err error) {
	ids, workspaces := map[string]bool{}, map[string]bool{}
	_, err = e.db.Find(ctx, eventlog.Search{Sandbox: id, Match: func(k eventlog.Kind) bool { return k.Type == checkpoint.EventSaved }},
		func(event eventlog.Event) bool {
			var saved struct{ ID string }
			if json.Unmarshal(event.Data, &saved) == nil {
				ids[saved.ID], workspaces[event.Workspace] = true, true
			}
			return true
		})
	for workspace := range workspaces {
		list, listErr := e.store.List(workspace)
		made, err = append(made, slices.DeleteFunc(list, func(cp checkpoint.Checkpoint) bool { return !ids[cp.ID] })...), cmp.Or(err, listErr)
	}
	return made, err
}
