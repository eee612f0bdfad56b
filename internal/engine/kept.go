package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/lease"
	"github.com/redoubt-sandbox/redoubt/internal/packages"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// A kept sandbox has a folder that no sweep takes, and that its host has locked. Each
// guest that it ever has gets a folder in that, for as long as it lives.

const (
	guestPrefix = "guest-"
	// runFile is in a guest's folder, with the numbers of its run and of that one's first event.
	runFile = "run"
	// claimPatience is for a host that has just died: a child that it was starting holds its locks a little longer.
	claimPatience = 100 * time.Millisecond
	// maxLateness bounds how long after its time a guest without a host ends itself.
	maxLateness = time.Minute
)

// kept is what a sandbox that outlives its host has beside.
type kept struct {
	folder    *lease.Folder
	guest     string // its folder
	detaching atomic.Bool

	mu       sync.Mutex   // guards the rest
	keeping  wire.Keeping // as the guest has it; with no key until the sandbox is open
	progress progress
}

// keptDir returns the folder of a kept sandbox, with no links in it.
func (e *Engine) keptDir(id string) string {
	state, err := filepath.EvalSymlinks(e.StateDir)
	if err != nil {
		state = e.StateDir // there is none yet
	}
	return filepath.Join(state, "sandboxes", id)
}

// keptWorkspace is the scratch workspace of a kept sandbox, and the key of its history if it is that or a fork.
func (e *Engine) keptWorkspace(id string) string { return filepath.Join(e.keptDir(id), "workspace") }

// claimKept locks a kept sandbox's folder, and returns that of its guest if one lives.
// Of one that has died, it closes the record.
func (e *Engine) claimKept(ctx context.Context, id string, create bool) (folder *lease.Folder, guest string, err error) {
	if !filepath.IsLocal(id) || filepath.Base(id) != id || id == "." {
		return nil, "", fault.New(fault.Invalid, "%.60q cannot be a sandbox's id", id)
	}
	if err = e.openLog(); err == nil && create {
		err = os.MkdirAll(e.keptDir(id), 0o700)
	}
	if err == nil {
		folder, err = lease.Claim(e.keptDir(id), claimPatience)
	}
	switch {
	case errors.Is(err, syscall.EWOULDBLOCK):
		return nil, "", fault.New(fault.Conflict, "another gateway has sandbox %s", id).WithHint("use that one, or stop it")
	case errors.Is(err, fs.ErrNotExist):
		return nil, "", fault.New(fault.NotFound, "there is no sandbox %s", id)
	case err != nil:
		return nil, "", err
	}
	entries, err := os.ReadDir(folder.Path)
	for _, entry := range entries {
		switch dir := filepath.Join(folder.Path, entry.Name()); {
		case !strings.HasPrefix(entry.Name(), guestPrefix):
		case e.lives(dir):
			guest = dir
		default:
			err = cmp.Or(err, e.closeDead(ctx, id, dir))
		}
	}
	if err != nil {
		folder.Release()
		return nil, "", err
	}
	return folder, guest, nil
}

// vacantKept locks the folder of a kept sandbox that has no guest, which it makes if need be.
func (e *Engine) vacantKept(id string) (*lease.Folder, error) {
	folder, guest, err := e.claimKept(context.Background(), id, true)
	if guest != "" {
		folder.Release()
		return nil, fault.New(fault.Conflict, "sandbox %s is still running", id).WithHint("stop it first")
	}
	return folder, err
}

func readRun(guest string) (run, event int64, err error) {
	text, err := os.ReadFile(filepath.Join(guest, runFile))
	if err == nil {
		_, err = fmt.Sscan(string(text), &run, &event)
	}
	return run, event, err
}

// closeDead clears up after a guest that died with no host. Its run is closed as any lost one is.
func (e *Engine) closeDead(ctx context.Context, id, guest string) error {
	if run, event, err := readRun(guest); err == nil { // or else it took no call
		if _, _, err := e.closeCalls(ctx, id, run, event); err != nil {
			return err
		} else if _, err := e.escalateCutOff(id, run); err != nil {
			return err
		}
	}
	if _, err := os.Lstat(filepath.Join(e.keptDir(id), upperDir)); err == nil {
		// A fork's overlay has gone with it, and so has whatever was half restored there.
		if err := e.dropUnfinished(e.keptWorkspace(id), 0); err != nil {
			return err
		}
		removeOverlay(e.keptDir(id))
	}
	return os.RemoveAll(guest)
}

// The folders of a fork's overlay.
const upperDir, workDir = "upper", "work"

func removeOverlay(dir string) {
	// What stays goes with the folder.
	_, _ = lease.RemoveAll(filepath.Join(dir, upperDir)), lease.RemoveAll(filepath.Join(dir, workDir))
}

// makeFolders gives a sandbox that is opening its packages and, if it is to have one, a folder for its workspace.
func (s *Sandbox) makeFolders(scratch bool) (err error) {
	e, id := s.engine, s.options.Kept
	if id == "" {
		if scratch {
			if s.scratch, err = lease.New(e.scratches()); err != nil {
				return fmt.Errorf("make a folder for the workspace: %w", err)
			}
		}
		s.packages, err = packages.Open(e.StateDir)
		return err
	}
	folder, err := e.vacantKept(id)
	if err != nil {
		return err
	}
	s.kept = &kept{folder: folder}
	if s.kept.guest, err = os.MkdirTemp(folder.Path, guestPrefix); err != nil {
		return err
	}
	return s.useKept(scratch)
}

func (s *Sandbox) useKept(scratch bool) (err error) {
	if scratch {
		s.scratch = s.kept.folder
	}
	s.packages, err = packages.Keep(s.engine.StateDir, filepath.Join(s.kept.folder.Path, "packages"))
	return err
}

// guestFolder is for driver.Spec.Kept.
func (k *kept) guestFolder() string {
	if k == nil {
		return ""
	}
	return k.guest
}

// entrust is the last step in opening a kept sandbox. From here on it outlives this process.
func (s *Sandbox) entrust() error {
	k := s.kept
	if k == nil {
		return nil
	}
	keeping := wire.Keeping{Key: make([]byte, keySize)}
	_, _ = rand.Read(keeping.Key) // which never fails
	if s.elder != nil {
		keeping.Until = s.elder.kept.deadline()
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.keeping, k.progress.Published = keeping, s.box.net.ports()
	if err := cmp.Or(
		os.WriteFile(filepath.Join(k.guest, runFile), fmt.Appendln(nil, s.record.id, s.record.event), 0o600),
		seal(k, originFile, s.origin()),
		seal(k, progressFile, &k.progress),
	); err != nil {
		return fmt.Errorf("note how to find the sandbox again: %w", err)
	}
	return s.tellKeeping(keeping)
}

func (k *kept) deadline() time.Time {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.keeping.Until
}

// tellKeeping needs kept.mu.
func (s *Sandbox) tellKeeping(keeping wire.Keeping) error {
	ctx, cancel := context.WithTimeout(s.life, overdue)
	defer cancel()
	_, err := wire.Keep.Do(ctx, s.box.Conn(), keeping)
	if err == nil {
		s.kept.keeping = keeping
	}
	return s.box.Explain(err)
}

// ExpireAt says when a kept sandbox ends itself if it has no host. The zero time is never.
// It may be a sixteenth late, or a minute if that is less, so that most renewals cost nothing.
func (s *Sandbox) ExpireAt(when time.Time) {
	k := s.kept
	if k == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	keeping, latest := k.keeping, when.Add(min(max(time.Until(when)/16, 0), maxLateness))
	if keeping.Until.Before(when) || keeping.Until.After(latest) {
		keeping.Until = latest
		_ = s.tellKeeping(keeping) // the sandbox has ended, or the next renewal tries again
	}
}

// Detach ends the calls and lets go of a kept sandbox, which lives on until Attach or
// its expiry. After it, Close does nothing. For any other sandbox it is Close.
func (s *Sandbox) Detach() error {
	if s.kept != nil {
		s.kept.detaching.Store(true)
	}
	return s.closing()
}

// detach is the rest of that. The caller has the turn.
func (s *Sandbox) detach() error {
	var err error
	if s.relative != nil || s.box.isApart() { // its files last only as long as its guest
		if _, err = s.present(context.Background(), "as its gateway stopped"); err != nil {
			err = fmt.Errorf("save its files: %w", err)
		}
	}
	return errors.Join(err, s.release())
}

// release lets go of all that Attach takes, and removes nothing.
func (s *Sandbox) release() (err error) {
	if s.box != nil {
		if s.box.net != nil {
			s.box.net.close()
		}
		s.box.Detach()
	}
	if s.record != nil {
		s.record.live.release()
	}
	if s.packages != nil {
		err = s.packages.Close()
	}
	err = errors.Join(err, s.family.leave(s))
	s.kept.folder.Release()
	return err
}

// vacate follows the end of a kept sandbox's guest.
func (k *kept) vacate() error {
	defer k.folder.Release()
	removeOverlay(k.folder.Path)
	return os.RemoveAll(k.guest)
}
