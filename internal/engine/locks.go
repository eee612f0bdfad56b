package engine

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/lease"
)

// The kernel drops a file lock when its holder dies, however it dies. So a lock
// is how one process knows that another is still at work.

// patience is how long a wait may last before the user is told of it.
const patience = time.Second

// lock is a held file lock. The zero one may be released too.
type lock struct{ file *os.File }

func (l lock) release() { lease.Unlock(l.file) }

// tryLock returns syscall.EWOULDBLOCK if someone else has the lock.
func (e *Engine) tryLock(name string, how int) (lock, error) {
	name = filepath.Join(e.StateDir, "locks", name)
	f, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o600)
	if errors.Is(err, fs.ErrNotExist) && os.MkdirAll(filepath.Dir(name), 0o700) == nil {
		f, err = os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o600)
	}
	if err != nil {
		return lock{}, fmt.Errorf("take a lock: %w", err)
	}
	if err := syscall.Flock(int(f.Fd()), how|syscall.LOCK_NB); err != nil {
		_ = f.Close()
		return lock{}, fmt.Errorf("lock %s: %w", name, err)
	}
	return lock{f}, nil
}

// lockWorkspace is held shared to save a workspace, and exclusively to restore
// it, so that no checkpoint is of a half-restored one. It reports whether it had to wait.
func (e *Engine) lockWorkspace(ctx context.Context, workspace string, how int) (lock, bool, error) {
	const interval = 5 * time.Millisecond
	for tries := 0; ; tries++ {
		l, err := e.tryLock(workspaceLock(workspace), how)
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return l, tries > 0, err
		}
		if tries == int(patience/interval) {
			e.notify("waiting for another Redoubt that is saving or restoring this workspace")
		}
		select {
		case <-ctx.Done():
			return lock{}, true, context.Cause(ctx)
		case <-time.After(interval):
		}
	}
}

func workspaceLock(workspace string) string {
	sum := sha256.Sum256([]byte(workspace))
	return "workspace-" + hex.EncodeToString(sum[:8])
}

// retireLock removes the lock of a scratch workspace or a fork that has gone for good, and so has no files to guard.
func (e *Engine) retireLock(workspace string) {
	if e.inState(workspace) && !isFolder(filepath.Dir(workspace)) {
		_ = os.Remove(filepath.Join(e.StateDir, "locks", workspaceLock(workspace))) // it may have had none
	}
}

// sweepRunLocks removes those that a killed process left after its run had ended. None is taken during a write.
func (e *Engine) sweepRunLocks(tx *eventlog.Tx) error {
	open, err := queryChanges(tx, isOpen)
	if err != nil {
		return err
	}
	entries, _ := os.ReadDir(filepath.Join(e.StateDir, "locks")) // there may be none yet
	for _, entry := range entries {
		var id int64
		if _, err := fmt.Sscanf(entry.Name(), "run-%d", &id); err == nil && !slices.ContainsFunc(open, func(c *change) bool { return c.id == id }) {
			e.alive(&change{id: id}) // which removes a dead one's lock
		}
	}
	return nil
}

// lockRun marks a run as live. It is taken before the run's row is committed.
func (e *Engine) lockRun(id int64, how int) (lock, error) {
	return e.tryLock("run-"+strconv.FormatInt(id, 10), how)
}

// discard releases a run's lock for good.
func (l lock) discard() {
	_ = os.Remove(l.file.Name())
	l.release()
}

// alive reports whether a run's process still is, or its guest if that is kept. In doubt it says yes.
func (e *Engine) alive(run *change) bool {
	if run.Guest != "" && e.lives(string(run.Guest)) {
		return true
	}
	l, err := e.lockRun(run.id, syscall.LOCK_SH)
	if err == nil {
		l.discard()
	}
	return err != nil
}
