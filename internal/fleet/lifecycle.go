package fleet

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Start starts a sandbox again, unless it runs. The record's Warnings say what it lacks.
// Its lifetime begins anew, unless the caller is Confined.
func (f *Fleet) Start(ctx context.Context, ref string) (none wire.SandboxRecord, err error) {
	m, err := f.hold(ctx, ref, toStart)
	if err != nil {
		return none, err
	}
	defer m.unlock()
	if f.outlived(&m.row) {
		if err := engine.MayWiden(ctx, "renew a lifetime that is over"); err != nil {
			return none, err
		}
	}
	if m.box != nil && f.outlived(&m.row) {
		_, reason := f.deadline(&m.row)
		if m.calls.Load() > 0 {
			return none, fault.New(fault.Conflict, "%s has %s, and is finishing its calls", m.title(), reason).WithHint("wait for them, or stop it first")
		}
		err = f.stop(ctx, m, "", reason, EventReaped)
	}
	if err == nil && m.box == nil {
		err = f.start(ctx, m)
	}
	if err = cmp.Or(err, f.admits(&m.row)); err != nil {
		return none, err
	}
	return f.describe(m.seen()), nil
}

func (f *Fleet) start(ctx context.Context, m *member) error {
	made, err := f.recipeOf(m.ID, m.recipe)
	if err != nil {
		return err
	}
	f.ceiling.Lower(&made.Policy)
	e, err := f.engineFor(made)
	if err != nil {
		return err
	}
	m.Ceiling = f.ceiling
	if err := f.move(m, wire.StatusCreating, "", EventStarting, f.checkRoom); err != nil {
		return err
	}
	o := f.withForks(made.options(m.ID))
	o.Died = m.Died
	box, warnings, err := e.Resume(ctx, made.Policy, o, made.Fork)
	if !engine.IsConfined(ctx) {
		m.Started = now()
	}
	if m.Warnings = warnings; m.Died {
		m.Warnings = append([]string{lostInDeath}, warnings...)
	}
	if err := f.conclude(ctx, m, box, err); err != nil {
		return err
	}
	f.complain(m.ID, "let go of the checkpoint of its stop", box.Started())
	return nil
}

// Stop ends a sandbox's processes and keeps the rest, unless it is stopped. The record's Warnings say what
// could not be kept. Cloudpickle is as in wire.SaveVariablesParams, or empty.
func (f *Fleet) Stop(ctx context.Context, ref, cloudpickle string) (none wire.SandboxRecord, err error) {
	m, err := f.hold(ctx, ref, toEnd)
	if err != nil {
		return none, err
	}
	defer m.unlock()
	if m.box != nil {
		if err := f.stop(ctx, m, cloudpickle, "was stopped", EventStopped); err != nil {
			return none, err
		}
	}
	return f.describe(m.seen()), nil
}

func (f *Fleet) stop(ctx context.Context, m *member, cloudpickle, reason, event string) (err error) {
	warnings, err := m.box.Stop(ctx, cloudpickle)
	if err != nil {
		return err
	}
	m.box, m.Warnings = nil, warnings
	return f.settle(m, wire.StatusStopped, reason, event)
}

// Ended is what a sandbox left as it was destroyed.
type Ended struct {
	wire.Closed
	Notes []wire.Note
}

// Destroy removes a sandbox, and never a folder of the user's. With purge its
// checkpoints and events go too, also if it had been destroyed without.
func (f *Fleet) Destroy(ctx context.Context, ref string, purge bool) (Ended, error) {
	defer f.engine.MakeRoom()() // its files may be what has filled the disk
	m, err := f.hold(ctx, ref, toEnd)
	if errors.Is(err, ErrNoSandbox) && purge {
		if last, found, _ := f.findDestroyed(ctx, ref); found {
			m, err = f.exhume(ctx, last)
		}
	}
	if err != nil {
		return Ended{}, err
	}
	defer m.unlock()
	return f.destroy(context.WithoutCancel(ctx), m, "was destroyed", purge)
}

// exhume makes a member of a destroyed sandbox, with its turn taken.
func (f *Fleet) exhume(ctx context.Context, last row) (*member, error) {
	defer f.guard(last.ID)()
	if m := f.member(last.ID); m != nil {
		if err := m.lock(ctx); !errors.Is(err, errLeft) {
			return m, err
		}
	}
	last.Family = last.ID
	return f.enlist(last)
}

// destroy first makes it known, so that whoever finds the row finishes the work. The caller has the turn.
func (f *Fleet) destroy(ctx context.Context, m *member, reason string, purge bool) (ended Ended, err error) {
	m.Purge = m.Purge || purge
	if err := f.move(m, wire.StatusDestroyed, reason, EventDestroyed, nil); err != nil {
		return ended, err
	}
	if box := m.box; box != nil {
		m.box, err = nil, box.Close()
		if ended.Closed = box.Left(); m.Purge {
			ended.Closed = wire.Closed{}
		}
	}
	if box := m.talker.Load(); box != nil {
		ended.Notes = box.Notes()
	}
	notes, eraseErr := f.erase(ctx, m)
	ended.Notes = append(ended.Notes, notes...)
	return ended, errors.Join(err, eraseErr)
}

// PromptFolder is where `redoubt sandbox python` keeps a sandbox's history and figures.
func PromptFolder(stateDir, id string) string { return filepath.Join(stateDir, "prompts", id) }

// erase removes all that is left of a destroyed member, and discharges it. What fails is left to a sweep.
func (f *Fleet) erase(ctx context.Context, m *member) ([]wire.Note, error) {
	defer f.discharge(m)
	if err := os.Remove(f.recipePath(m.ID)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	notes, err := f.engine.Erase(ctx, m.ID, m.Purge)
	if err != nil {
		return notes, err
	}
	durability := eventlog.Logged
	if m.Purge {
		if err := os.RemoveAll(PromptFolder(f.engine.StateDir, m.ID)); err != nil {
			return notes, err
		}
		durability, m.Name, m.Parent, m.Reason = eventlog.Durable, "", "", "was destroyed and purged"
	}
	return notes, f.db.Write(durability, func(tx *eventlog.Tx) error {
		err := cmp.Or(tx.Exec(`DELETE FROM sandboxes WHERE id = ?`, m.ID), tx.Exec(`DELETE FROM tokens WHERE sandbox = ?`, m.ID))
		if err != nil || !m.Purge {
			return err
		}
		return cmp.Or(tx.Forget(m.ID), m.announce(tx, EventDestroyed))
	})
}
