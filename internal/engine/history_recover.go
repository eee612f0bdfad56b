package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// entry says what a sandbox is wanted for.
type entry struct {
	filesOnly bool
	// kept is as in driver.Spec.
	kept string
	// apart and fork are too.
	apart string
	fork  bool
	// unsaved means that nothing will be saved, so a lost run need not be either.
	unsaved bool
	// overrides means that the user is asking for another state of the workspace,
	// so a rewind that cannot be finished must not stand in the way.
	overrides bool
}

// enter starts a sandbox on a settled workspace, and returns it with the
// workspace's shared lock. The two happen side by side, as each takes milliseconds.
func (e *Engine) enter(ctx context.Context, p policy.Policy, purpose entry) (*sandbox, lock, error) {
	workspace, err := e.Workspace(p)
	if err != nil {
		return nil, lock{}, err
	}
	if fork := e.Host.Fork; fork != nil && fork.Files != workspace {
		// It only borrows that path. To settle the folder there could be to finish a restore in it.
		box, err := e.startFor(ctx, p, purpose)
		return box, lock{}, err
	}
	var held lock
	var moved bool
	settled := make(chan error)
	go func() {
		var err error
		held, moved, err = e.settle(ctx, p, workspace, syscall.LOCK_SH, purpose)
		settled <- err
	}()
	box, err := e.startFor(ctx, p, purpose)
	settleErr := <-settled
	if box != nil && (moved || settleErr != nil) {
		_ = box.Close() // its covers were planned for other files
	}
	if settleErr != nil {
		return nil, lock{}, settleErr
	}
	if moved {
		box, err = e.startFor(ctx, p, purpose)
	}
	if err != nil {
		held.release()
	}
	return box, held, err
}

// settle takes the workspace's lock, once what dead processes left open is
// closed. It reports whether files may have changed meanwhile.
func (e *Engine) settle(ctx context.Context, p policy.Policy, workspace string, how int, purpose entry) (held lock, moved bool, err error) {
	if err := e.openLog(); err != nil {
		return lock{}, false, err
	}
	for mode := how; ; {
		held, waited, err := e.lockWorkspace(ctx, workspace, mode)
		if err != nil {
			return lock{}, false, err
		}
		moved = moved || waited
		// Whoever restores holds the lock alone, so any open restore is a dead one.
		dead, err := e.changes(isOpen+` AND workspace = ?`, workspace)
		dead = slices.DeleteFunc(dead, func(c *change) bool {
			return c.kind == KindRun && (purpose.unsaved && c.before != "" && c.Audited || e.alive(c))
		})
		if err == nil && len(dead) == 0 && mode == how {
			return held, moved, nil
		}
		if err == nil && mode == syscall.LOCK_EX {
			err = e.recoverAll(ctx, p, dead, purpose)
			mode, moved = how, true
		} else {
			mode = syscall.LOCK_EX
		}
		if held.release(); err != nil {
			return lock{}, false, err
		}
	}
}

func (e *Engine) recoverAll(ctx context.Context, p policy.Policy, dead []*change, purpose entry) error {
	if err := e.openStore(); err != nil {
		return err
	}
	if p.Bare != nil { // its rules are another tool's, and say nothing of these
		workspace, unprotect := p.Workspace, p.Unprotect
		p = policy.Default()
		p.Workspace, p.Unprotect = workspace, unprotect
	}
	// Restores first, so that no run is blamed for half of one.
	for _, c := range dead {
		if c.kind != KindRun {
			if err := e.resume(ctx, p, c, purpose.overrides); err != nil {
				return fmt.Errorf("finish an interrupted %s: %w", c.kind, err)
			}
		}
	}
	for _, c := range dead {
		if c.kind == KindRun {
			if err := e.closeLost(ctx, p, c, purpose); err != nil {
				return fmt.Errorf("save what run %d left: %w", c.id, err)
			}
		}
	}
	_, _ = e.tryCollect(ctx) // what the dead process half wrote; gc reports any trouble
	return nil
}

// closeLost ends the record of a run whose process died, or could not save its result.
func (e *Engine) closeLost(ctx context.Context, p policy.Policy, run *change, purpose entry) error {
	// It may have ended as it should between our reading its row and its lock.
	if open, err := e.changes(`id = ? AND state = ?`, run.id, stateOpen); err != nil || len(open) == 0 {
		return err
	}
	if e.audit(ctx, p, run); purpose.unsaved && run.before != "" {
		return e.db.Write(eventlog.Logged, run.update)
	}
	if run.before == "" {
		return e.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error {
			_, err := tx.Append(run.workspace, EventRunLost, RunChanged{Run: run.id})
			return cmp.Or(err, run.remove(tx))
		})
	}
	before, err := e.store.Find(run.workspace, run.before)
	if err != nil {
		return err
	}
	box, err := e.start(ctx, p, true)
	if err != nil {
		return err
	}
	defer box.Close()
	if run.Doubt != doubtUnsaved {
		run.Doubt = doubtKilled
	}
	box.inherit(before)
	_, err = box.conclude(ctx, run, before, nil, EventRunLost)
	if !fault.Is(err, fault.Damaged) {
		return err
	}
	// Left open, it would refuse every later command for the sake of one that is over.
	e.notify("%s cannot be undone until the store is mended: %v; run redoubt fsck", run, err)
	_, err = box.save(ctx, fmt.Sprintf("after run %d", run.id), func(tx *eventlog.Tx, after *checkpoint.Checkpoint) error {
		run.after, run.state = after.ID, stateDone
		_, err := tx.Append(run.workspace, EventRunLost, RunChanged{Run: run.id})
		return cmp.Or(err, run.update(tx))
	})
	return err
}
